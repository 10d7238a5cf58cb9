"""Builds the queries that claims cite."""

import re
from collections.abc import Collection, Iterable
from datetime import datetime

from graphs.models.base import Model

SOURCE_SEPARATOR = " ; "
MAX_LISTED_PODS = 40
_STRING_OR_PLACEHOLDER = re.compile(r'"(?:\\.|[^"\\\n])*"|\$[a-z]+')


class TotalQuery(Model):
    """An aggregate over a set of pods.

    `template` has $window or $seconds for its range. It selects pods by $pods, which follows the last matcher of a
    selector, or by the set operator $operator and the string $pattern.
    """

    template: str
    pod_label: str | None = None  # None if the series do not name a pod

    def render_query(self, pods: Collection[str], all_pods: Collection[str], seconds: int = 0) -> str | None:
        """Return the query for `pods` out of `all_pods`, or None if it would list over `MAX_LISTED_PODS` names."""
        included, excluded = set(pods) & set(all_pods), set(all_pods) - set(pods)
        values = {
            "$window": f"{seconds}s",
            "$seconds": str(seconds),
            "$pods": "",
            "$operator": "and",
            "$pattern": "`.*`",
        }
        if self.pod_label and excluded:
            is_negated = len(excluded) < len(included)
            if len(names := excluded if is_negated else included) > MAX_LISTED_PODS:
                return None
            pattern = "|".join(_escape_name(name) for name in sorted(names))
            values["$pattern"] = f"`{pattern}`"
            values["$pods"] = f",{self.pod_label}{'!~' if is_negated else '=~'}`{pattern}`"
            values["$operator"] = "unless" if is_negated else "and"
        return _STRING_OR_PLACEHOLDER.sub(lambda match: values.get(match[0], match[0]), self.template)


def _escape_name(name: str) -> str:
    """Escape `name`, an arbitrary label value, for a regular expression in a raw PromQL string."""
    return re.sub(r"[^a-zA-Z0-9-]", lambda match: f"\\x{{{ord(match[0]):x}}}", name)


def pin_query(query: str, at: datetime | float) -> str:
    """Return an instant query that evaluates `query` at time `at`, reproducing one point of a range query."""
    timestamp = at.timestamp() if isinstance(at, datetime) else at
    return f"last_over_time(({query})[1s:1s] @ {round(timestamp)})"


def join_sources(sources: Iterable[str | None]) -> str:
    parts = (part for source in sources if source for part in source.split(SOURCE_SEPARATOR))
    return SOURCE_SEPARATOR.join(dict.fromkeys(parts))
