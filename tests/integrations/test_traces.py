"""Tests of Jaeger's and Tempo's documented responses."""

import asyncio
import base64
import json
import re
import subprocess
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from graphs.errors import BackendError
from integrations.http.client import create_session
from integrations.traces import TraceSettings, connect_tracing
from integrations.traces.spans import TraceSpan
from integrations.traces.summary import summarize_traces
from tests.support.stub_server import corrupt_document, start_stub_server

NOW = datetime(2026, 1, 1, tzinfo=UTC)
TRACE = f"{0xAB:032x}"
shared_server_settings = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)


@pytest.fixture
async def server():
    async with start_stub_server() as server:
        yield server


def build_otlp_trace(trace=0xAB, failed=True, tempo=False):
    def encode_id(number, size):
        return base64.b64encode(number.to_bytes(size)).decode() if tempo else number.to_bytes(size).hex()

    def build_resource(service, number):
        resource_attributes = {"service.name": service, "k8s.namespace.name": "shop"}
        span = {
            "traceId": encode_id(trace, 16),
            "spanId": encode_id(number, 8),
            "parentSpanId": encode_id(number - 1, 8),
            "name": "charge",
            "kind": "SPAN_KIND_CLIENT" if tempo else 3,
            "startTimeUnixNano": str(number),
            "status": {"code": "STATUS_CODE_ERROR" if tempo else 2} if failed else {},
            "attributes": [{"key": "db.system", "value": {"stringValue": "redis"}}],
            "events": [{"attributes": [{"key": "exception.message", "value": {"stringValue": "refused"}}]}],
        }
        attributes = [{"key": key, "value": {"stringValue": value}} for key, value in resource_attributes.items()]
        return {"resource": {"attributes": attributes}, "scopeSpans": [{"spans": [span]}]}

    resources = [build_resource("orders", 1), build_resource("payments", 2)]
    return {"batches": resources} if tempo else {"result": {"resourceSpans": resources}}


LEGACY_SPAN = {
    "traceID": "ab",
    "spanID": "1",
    "operationName": "checkout",
    "references": [{"refType": "CHILD_OF", "traceID": "ab", "spanID": "9"}],
    "startTime": 1,
    "processID": "p1",
    "tags": [{"key": "error", "type": "bool", "value": True}],
    "logs": [{"fields": [{"key": "event", "value": "error"}, {"key": "message", "value": "no stock"}]}],
}
LEGACY_RESPONSE = {"data": [{"traceID": "ab", "spans": [LEGACY_SPAN], "processes": {"p1": {"serviceName": "orders"}}}]}


def set_routes(server, responses):
    def handle_request(request):
        response = responses.get(request.path, 404)
        return web.Response(status=response, text="no") if type(response) is int and response > 200 else response

    server.respond = handle_request


async def fetch_failing_traces(server, store, service="orders", **options):
    async with create_session() as session:
        tracing = connect_tracing(TraceSettings(**{f"{store}_url": server.address} | options), session)
        return await tracing.fetch_failing_traces(service, NOW)


def list_deepest_spans(sample):
    return [(span.service, span.error, span.peer, span.trace_count) for span in sample.failing_spans]


async def test_jaeger_v3_with_filter_support_returns_sample_from_one_request(server):
    set_routes(
        server,
        {
            "/api/v3/traces": web.Response(
                text=f"{json.dumps(build_otlp_trace())}\n{json.dumps(build_otlp_trace(0xAC))}\n"
            )
        },
    )
    sample = await fetch_failing_traces(server, "jaeger", jaeger_url=server.address.replace("//", "//me:hunter2@"))
    assert list_deepest_spans(sample) == [("payments", "refused", "redis", 2)]
    assert sample.callees == ("shop/payments",)
    assert sample.failing_spans[0].url == f"{server.address}/trace/{TRACE}"
    [request] = server.requests
    assert request.query["query.start_time_min"] == "2025-12-31T23:50:00.000000Z"
    assert json.loads(request.query["query.attributes"]) == {"error": "true"}


@pytest.mark.parametrize("v3", [400, 404, 501, build_otlp_trace(failed=False)])
async def test_jaeger_without_v3_filter_falls_back_to_legacy_api(server, v3):
    set_routes(server, {"/api/v3/traces": v3, "/api/traces": LEGACY_RESPONSE})
    assert list_deepest_spans(await fetch_failing_traces(server, "jaeger")) == [("orders", "no stock", None, 1)]
    assert server.requests[-1].query["end"] == "1767225600000000"


@pytest.mark.parametrize(
    "v3", [build_otlp_trace(failed=False), {"error": {"httpCode": 404, "message": "No traces found"}}]
)
async def test_jaeger_without_matches_returns_empty_sample(server, v3):
    set_routes(server, {"/api/v3/traces": web.json_response(v3, status=404 if "error" in v3 else 200)})
    sample = await fetch_failing_traces(server, "jaeger")
    assert sample.trace_count == 0
    assert sample.failing_spans == (())
    assert sample.callees == (())


@pytest.mark.parametrize("store", ["jaeger", "tempo"])
@pytest.mark.parametrize(
    ("response", "reason"), [(404, "answered 404"), (503, "answered 503"), ({"a": 1}, "Check traces")]
)
async def test_invalid_trace_store_response_raises_backend_error(server, store, response, reason):
    set_routes(server, {"/api/v3/traces": response, "/api/search": response})
    with pytest.raises(BackendError, match=reason):
        await fetch_failing_traces(server, store)


async def test_tempo_fetches_concurrently_and_skips_missing_or_slow_trace(server):
    pending_response = asyncio.get_running_loop().create_future()
    search = {"traces": [{"traceID": "ad"}, {"traceID": "ac"}, {"traceID": "ab"}]}
    set_routes(
        server,
        {
            "/api/search": search,
            f"/api/traces/{TRACE}": build_otlp_trace(tempo=True),
            f"/api/traces/{0xAD:032x}": pending_response,
        },
    )
    link = 'https://grafana.example.com/explore?q={"id":"{trace_id}"}'
    sample = await fetch_failing_traces(server, "tempo", tenant="shop", link=link, timeout=0.7)
    pending_response.cancel()
    assert list_deepest_spans(sample) == [("payments", "refused", "redis", 1)]
    assert sample.failing_spans[0].url == link.replace("{trace_id}", TRACE)
    assert server.requests[0].query["end"] == "1767225600"
    assert {request.headers["X-Scope-OrgID"] for request in server.requests} == {"shop"}


@pytest.mark.parametrize(("trace_id", "reason"), [("ab", "answered 404"), ("../x", "not a query result")])
async def test_tempo_without_fetchable_trace_raises_backend_error(server, trace_id, reason):
    set_routes(server, {"/api/search": {"traces": [{"traceID": trace_id}]}})
    with pytest.raises(BackendError, match=reason):
        await fetch_failing_traces(server, "tempo")


@shared_server_settings
@given(name=st.text('"\\`{}|&\n é😀a') | st.text())
async def test_service_name_is_escaped_in_traceql(server, name):
    set_routes(server, {"/api/search": {"metrics": {}}})
    assert (await fetch_failing_traces(server, "tempo", name)).trace_count == 0
    query = server.requests[-1].query["q"]
    match = re.fullmatch(r'\{ resource.service.name = ("(?:[^"\\\n]|\\.)*") && status = error \}', query)
    assert json.loads(match[1]) == name


@shared_server_settings
@given(
    v3=corrupt_document(build_otlp_trace()),
    legacy_response=corrupt_document(LEGACY_RESPONSE),
    trace=corrupt_document(build_otlp_trace(tempo=True)),
)
async def test_corrupt_trace_response_raises_only_backend_error(server, v3, legacy_response, trace):
    for store, responses in (
        ("jaeger", {"/api/v3/traces": v3}),
        ("jaeger", {"/api/traces": legacy_response}),
        ("tempo", {"/api/search": {"traces": [{"traceID": "ab"}]}, f"/api/traces/{TRACE}": trace}),
    ):
        set_routes(server, responses)
        with suppress(BackendError):
            (await fetch_failing_traces(server, store)).model_dump_json()


def build_span(number, parent, service="orders", failed=True, kind="other", message="boom", **attributes):
    return TraceSpan(TRACE, str(number), str(parent), service, None, "op", kind, number, failed, message, attributes)


def build_sample(*spans):
    return summarize_traces(spans, "orders", "{trace_id}", "test")


def test_sample_ignores_failure_in_unrelated_trace_branch():
    unrelated_spans = [build_span(3, 1, "ads"), build_span(4, 3, "ads"), build_span(5, 4, "ads")]
    assert list_deepest_spans(build_sample(build_span(1, 0, "gateway"), build_span(2, 1), *unrelated_spans)) == [
        ("orders", "boom", None, 1)
    ]


def test_sample_names_peer_only_without_server_span():
    call = build_span(1, 0, kind="client", message="", **{"url.full": "http://a:b@pay:80/x", "http.status_code": "503"})
    assert list_deepest_spans(build_sample(call)) == [("orders", "HTTP 503", "pay", 1)]
    with_server_span = build_sample(
        call, build_span(2, 1, "payments", failed=False), build_span(3, 2, "bank", failed=False)
    )
    assert with_server_span.failing_spans[0].peer is None
    assert list(with_server_span.callees) == ["payments"]


def test_sample_with_client_and_server_spans_sharing_id_reports_server_span():
    assert (
        build_sample(build_span(1, 0), build_span(2, 1, "payments"), build_span(2, 1, kind="client"))
        .failing_spans[0]
        .service
        == "payments"
    )


def test_sample_with_5000_nested_spans_reports_deepest_failure():
    assert (
        build_sample(*(build_span(n + 1, n) for n in range(5000)), build_span(5001, 5000, "db"))
        .failing_spans[0]
        .service
        == "db"
    )


def test_sample_masks_and_truncates_span_text():
    text = "password=hunter2\n" + "x" * 9000
    sample = build_sample(
        build_span(1, 0), build_span(2, 1, text, kind="client", message=text, **{"peer.service": text})
    )
    assert "hunter2" not in sample.model_dump_json()
    assert len(sample.model_dump_json()) < 1000


IDS = st.integers(0, 6)


@given(
    st.lists(
        st.builds(build_span, IDS, IDS, st.sampled_from(["orders", "db"]), st.booleans(), st.just("client") | st.none())
    )
)
def test_sample_detects_failure_despite_cycles_orphans_and_duplicates(spans):
    assert build_sample(*spans).trace_count == any(span.failed and span.service == "orders" for span in spans)


@pytest.mark.parametrize(
    "values", [{"jaeger_url": "http://a", "tempo_url": "http://b"}, {"link": "https://a/"}, {"link": "a/{trace_id}"}]
)
def test_invalid_trace_settings_raise_validation_error(values):
    with pytest.raises(ValidationError):
        TraceSettings(**values)


def test_unconfigured_tracing_does_not_import_requests():
    code = (
        "import sys, integrations.loki, integrations.traces as traces;"
        "assert traces.connect_tracing(traces.TraceSettings(), None) is None and 'requests' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
