"""Jaeger adapter. It uses API v3 or the legacy search API, whichever can filter for errors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

from aiohttp import ClientSession
from pydantic import HttpUrl

from graphs.masking import build_excerpt
from graphs.models.calls import Call
from graphs.models.traces import TraceSample
from integrations.http.client import JsonClient, Query
from integrations.http.errors import HttpStatusError
from integrations.traces.otlp import parse_otlp_spans
from integrations.traces.settings import TraceSettings, build_default_link
from integrations.traces.spans import LOOKBACK_SECONDS, TraceSpan, normalize_trace_id
from integrations.traces.summary import MAX_NAME_LENGTH, summarize_traces

MAX_TRACES = 10
DEPENDENCY_LOOKBACK_MS = 2 * 86_400_000  # most storage backends compute dependencies in a nightly job
ERROR_FILTER = '{"error":"true"}'
UNSUPPORTED_STATUSES = (400, 404, 405, 501)


class JaegerTracing:
    def __init__(self, url: HttpUrl, settings: TraceSettings, session: ClientSession) -> None:
        self._api = JsonClient(session, "Jaeger", settings, "traces.jaeger_url")
        self._link_template = settings.link or build_default_link(url, "trace")

    async def fetch_failing_traces(self, service: str, until: datetime) -> TraceSample:
        spans = await self._search_spans(service, until - timedelta(seconds=LOOKBACK_SECONDS), until)
        return summarize_traces(spans, service, self._link_template, f"Jaeger: service {service}, error=true")

    async def fetch_calls(self, until: datetime) -> list[Call]:
        query = {"endTs": round(until.timestamp() * 1000), "lookback": DEPENDENCY_LOOKBACK_MS}
        with _suppress_unsupported_api():
            return await self._api.get("/api/dependencies", query, _parse_dependencies)
        return []

    async def _search_spans(self, service: str, start: datetime, end: datetime) -> list[TraceSpan]:
        deadline = self._api.compute_deadline()
        spans = None
        with _suppress_unsupported_api():
            spans = await self._search_v3(service, start, end, deadline)
        if spans is None:
            return await self._search_legacy(service, start, end, deadline)
        if not _has_only_failed_traces(service, spans):  # before 2.19, API v3 ignores the filter
            with _suppress_unsupported_api():
                return await self._search_legacy(service, start, end, deadline)
        return spans

    async def _search_v3(self, service: str, start: datetime, end: datetime, deadline: float) -> list[TraceSpan]:
        query: Query = {
            "query.service_name": service,
            "query.start_time_min": _format_rfc3339(start),
            "query.start_time_max": _format_rfc3339(end),
            "query.attributes": ERROR_FILTER,
            "query.search_depth": MAX_TRACES,
            "query.num_traces": MAX_TRACES,  # the parameter's name in Jaeger 1
        }
        try:
            return await self._api.get("/api/v3/traces", query, _parse_v3_response, deadline)
        except HttpStatusError as error:
            if error.status == 404 and "no traces found" in error.detail.lower():
                return []
            raise

    async def _search_legacy(self, service: str, start: datetime, end: datetime, deadline: float) -> list[TraceSpan]:
        query: Query = {
            "service": service,
            "start": round(start.timestamp() * 10**6),
            "end": round(end.timestamp() * 10**6),
            "tags": ERROR_FILTER,
            "limit": MAX_TRACES,
        }
        return await self._api.get("/api/traces", query, _parse_legacy_response, deadline)


@contextmanager
def _suppress_unsupported_api() -> Iterator[None]:
    try:
        yield
    except HttpStatusError as error:
        if error.status not in UNSUPPORTED_STATUSES:
            raise


def _has_only_failed_traces(service: str, spans: list[TraceSpan]) -> bool:
    failed_trace_ids = {span.trace_id for span in spans if span.failed and span.service == service}
    return all(span.trace_id in failed_trace_ids for span in spans)


def _parse_v3_response(body: bytes) -> list[TraceSpan]:
    """Parse `body`, a stream of zero or more concatenated JSON documents."""
    spans: list[TraceSpan] = []
    remaining_text, decoder = body.decode().strip(), json.JSONDecoder()
    while remaining_text:
        document, end = decoder.raw_decode(remaining_text)
        spans += parse_otlp_spans(document["result"].get("resourceSpans"))
        remaining_text = remaining_text[end:].lstrip()
    return spans


def _parse_dependencies(body: bytes) -> list[Call]:
    links = json.loads(body)["data"] or ()
    return [Call(*(build_excerpt(link[key], MAX_NAME_LENGTH) for key in ("parent", "child"))) for link in links]


def _parse_legacy_response(body: bytes) -> list[TraceSpan]:
    return [
        _parse_legacy_span(span, trace["processes"].get(span["processID"], {}))
        for trace in json.loads(body)["data"] or ()
        for span in trace["spans"]
    ]


def _format_rfc3339(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _parse_legacy_span(span: Any, process: Any) -> TraceSpan:
    tags = _parse_tags(span.get("tags"))
    events = [_parse_tags(log.get("fields")) for log in span.get("logs") or ()]
    # OpenTracing records the error message in a span log.
    logged_message = next((event.get("message") for event in events if event.get("event") == "error"), None)
    parents = [reference for reference in span.get("references") or () if reference["traceID"] == span["traceID"]]
    parents.sort(key=lambda reference: reference.get("refType") != "CHILD_OF")
    return TraceSpan(
        trace_id=normalize_trace_id(span["traceID"]),
        id=str(span["spanID"]),
        parent_id=str(parents[0]["spanID"]) if parents else None,
        service=str(process.get("serviceName", "unknown")),
        namespace=_parse_tags(process.get("tags")).get("k8s.namespace.name"),
        operation=str(span.get("operationName", "")),
        kind=tags.get("span.kind", "other"),
        start=int(str(span.get("startTime", 0))),
        failed=tags.get("error", "").lower() == "true" or tags.get("otel.status_code") == "ERROR",
        message=tags.get("otel.status_description") or logged_message or "",
        attributes={key: value for event in events for key, value in event.items()} | tags,
    )


def _parse_tags(tags: Any) -> dict[str, str]:
    return {tag["key"]: str(tag.get("value", "")) for tag in tags or ()}
