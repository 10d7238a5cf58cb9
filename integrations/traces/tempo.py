"""Tempo adapter. Its search returns only trace ids, so each trace needs a separate request."""

import asyncio
import json
import math
from datetime import datetime

from aiohttp import ClientSession
from pydantic import HttpUrl

from graphs.errors import BackendError
from graphs.models.calls import Call
from graphs.models.traces import TraceSample
from integrations.http.client import JsonClient, Query
from integrations.traces.otlp import parse_otlp_spans
from integrations.traces.settings import TraceSettings, build_default_link
from integrations.traces.spans import LOOKBACK_SECONDS, TraceSpan, normalize_trace_id
from integrations.traces.summary import summarize_traces

MAX_TRACES = 5


class TempoTracing:
    def __init__(self, url: HttpUrl, settings: TraceSettings, session: ClientSession) -> None:
        self._api = JsonClient(session, "Tempo", settings, "traces.tempo_url")
        self._link_template = settings.link or build_default_link(url, "api/traces")

    async def fetch_failing_traces(self, service: str, until: datetime) -> TraceSample:
        deadline = self._api.compute_deadline()
        traceql = f"{{ resource.service.name = {json.dumps(service, ensure_ascii=False)} && status = error }}"
        end = math.ceil(until.timestamp())
        query: Query = {"q": traceql, "start": end - LOOKBACK_SECONDS, "end": end, "limit": MAX_TRACES}
        trace_ids = await self._api.get("/api/search", query, _parse_trace_ids, deadline)
        results = await asyncio.gather(*(self._fetch_trace(trace_id, deadline) for trace_id in trace_ids))
        # The traces are only a sample, so partial results are acceptable.
        spans = [span for result in results if isinstance(result, list) for span in result]
        errors = [result for result in results if isinstance(result, BackendError)]
        if errors and not spans:
            raise errors[0]
        return summarize_traces(spans, service, self._link_template, f"Tempo: {traceql}")

    async def fetch_calls(self, until: datetime) -> list[Call]:
        """Return an empty list: Tempo writes its service graph to Prometheus, where the Prometheus adapter reads it."""
        return []

    async def _fetch_trace(self, trace_id: str, deadline: float) -> list[TraceSpan] | BackendError:
        try:
            return await self._api.get(f"/api/traces/{trace_id}", {}, _parse_trace, deadline)
        except BackendError as error:
            return error


def _parse_trace_ids(body: bytes) -> list[str]:
    response = json.loads(body)
    if response.keys() and not response.keys() & {"traces", "metrics"}:  # Tempo omits empty fields
        raise ValueError("not a search result")
    trace_ids = (normalize_trace_id(trace["traceID"]) for trace in response.get("traces") or ())
    return list(dict.fromkeys(trace_ids))[:MAX_TRACES]


def _parse_trace(body: bytes) -> list[TraceSpan]:
    trace = json.loads(body)
    return list(parse_otlp_spans(trace.get("batches") or trace.get("resourceSpans")))
