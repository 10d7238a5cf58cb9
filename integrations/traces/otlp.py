"""Parses spans from OTLP JSON, in the variants of Jaeger's API v3 and of Tempo."""

import base64
from collections.abc import Iterator
from typing import Any

from integrations.traces.spans import TraceSpan, normalize_trace_id

SPAN_KINDS = frozendict({3: "client", "SPAN_KIND_CLIENT": "client", 4: "producer", "SPAN_KIND_PRODUCER": "producer"})
ERROR_STATUS_CODES = (2, "STATUS_CODE_ERROR")


def parse_otlp_spans(resources: Any) -> Iterator[TraceSpan]:
    for resource in resources or ():
        resource_attributes = _parse_attributes(resource.get("resource") or {})
        for scope in resource.get("scopeSpans") or resource.get("instrumentationLibrarySpans") or ():
            for span in scope.get("spans") or ():
                yield _parse_span(span, resource_attributes)


def _parse_span(span: Any, resource_attributes: dict[str, str]) -> TraceSpan:
    status = span.get("status") or {}
    events = map(_parse_attributes, span.get("events") or ())
    event_attributes = {key: value for event in events for key, value in event.items()}
    return TraceSpan(
        trace_id=_parse_trace_id(span["traceId"]),
        id=str(span["spanId"]),
        parent_id=str(span.get("parentSpanId") or "") or None,
        service=resource_attributes.get("service.name", "unknown"),
        namespace=resource_attributes.get("k8s.namespace.name"),
        operation=str(span.get("name", "")),
        kind=SPAN_KINDS.get(span.get("kind"), "other"),
        start=int(str(span.get("startTimeUnixNano", 0))),
        failed=status.get("code") in ERROR_STATUS_CODES,
        message=str(status.get("message") or ""),
        attributes=event_attributes | _parse_attributes(span),
    )


def _parse_trace_id(text: str) -> str:
    """Return `text` as a hex trace id. OTLP specifies hex, but Tempo returns base64."""
    return normalize_trace_id(base64.b64decode(text).hex() if text.endswith("=") else text)


def _parse_attributes(item: Any) -> dict[str, str]:
    return {
        attribute["key"]: str(value)
        for attribute in item.get("attributes") or ()
        for value in (attribute.get("value") or {}).values()
    }
