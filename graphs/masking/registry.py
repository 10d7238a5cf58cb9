"""The credentials of this process, which are masked by value wherever they occur.

The registry is global because any adapter can receive an echo of another adapter's credential.
"""

import re
import threading
from collections import deque
from collections.abc import Iterable

MASK = "[masked]"
RETAINED_ROTATIONS = 4

# A password such as "postgres" is also a workload name, a label value and a word in error messages.
AMBIGUOUS_VALUE = re.compile(r".{0,5}|(?=.{6,15}$)(?:[A-Za-z][a-z_-]*\d?|\d+)")


class SecretRegistry:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._values_by_source: dict[str, deque[frozenset[str]]] = {}
        self._encodings: tuple[str, ...] = ()

    def register_secrets(self, source: str, encodings: Iterable[str]) -> None:
        """Register `encodings` as the current secret values of `source`.

        The last `RETAINED_ROTATIONS` distinct sets of values of each source stay masked.
        """
        current = frozenset(encodings)
        with self._lock:
            history = self._values_by_source.setdefault(source, deque(maxlen=RETAINED_ROTATIONS))
            if not current or current in history:
                return
            history.append(current)
            retained = {value for entries in self._values_by_source.values() for entry in entries for value in entry}
            self._encodings = tuple(sorted(retained, key=len, reverse=True))

    def clear(self) -> None:
        with self._lock:
            self._values_by_source, self._encodings = {}, ()

    def mask_text(self, text: str) -> str:
        return replace_encodings(text, self._encodings)


def replace_encodings(text: str, encodings: Iterable[str]) -> str:
    for encoding in filter(text.__contains__, encodings):
        if AMBIGUOUS_VALUE.fullmatch(encoding):  # the password "postgres" is not in the pod name postgres-0
            text = re.sub(rf"(?<![A-Za-z-]){re.escape(encoding)}(?![\w-])", MASK, text)
        else:
            text = text.replace(encoding, MASK)
    return text


OWN_SECRETS = SecretRegistry()
