"""The format-independent span model."""

import re
from collections.abc import Mapping
from typing import NamedTuple

LOOKBACK_SECONDS = 600
OUTBOUND_KINDS = ("client", "producer")
HOST_KEYS = ("server.address", "net.peer.name", "peer.hostname")
PEER_KEYS = ("peer.service", "service.peer.name", *HOST_KEYS, "db.system.name", "db.system", "messaging.system")
ERROR_KEYS = ("exception.message", "error.message", "error.object", "exception.type", "error.kind")
STATUS_KEYS = {"http.response.status_code": "HTTP", "http.status_code": "HTTP", "rpc.grpc.status_code": "gRPC status"}


class TraceSpan(NamedTuple):
    trace_id: str
    id: str
    parent_id: str | None
    service: str
    namespace: str | None
    operation: str
    kind: str
    start: int  # comparable only within a trace
    failed: bool
    message: str
    attributes: Mapping[str, str]  # includes the attributes of its events

    @property
    def error(self) -> str:
        if text := self.message or self._get_first_attribute(ERROR_KEYS):
            return text
        for key, protocol in STATUS_KEYS.items():
            if key in self.attributes:
                return f"{protocol} {self.attributes[key]}"
        return self.attributes.get("error.type") or "no message"

    @property
    def peer(self) -> str | None:
        if self.kind not in OUTBOUND_KINDS:
            return None
        if name := self._get_first_attribute(PEER_KEYS):
            return name
        host = re.match(r"\w+://(?:[^/]*@)?([\w.-]+)", self._get_first_attribute(("url.full", "http.url")))
        return host[1] if host else None

    def _get_first_attribute(self, keys: tuple[str, ...]) -> str:
        return next(filter(None, map(self.attributes.get, keys)), "")


def normalize_trace_id(text: str) -> str:
    """Validate `text`, which is used in links and request paths, and return it as 32 lowercase hex digits."""
    if not re.fullmatch(r"[0-9a-fA-F]{1,32}", text):
        raise ValueError("not a trace id")
    return text.lower().zfill(32)
