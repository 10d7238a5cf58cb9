"""Tests of the Prometheus adapter against a scripted server: invalid responses and request counts."""

import asyncio
import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from graphs.errors import BackendError
from graphs.models.chart import ChartRequest, ChartSeries
from graphs.models.cluster import Target
from integrations.prometheus.catalog import OwnerLabels
from integrations.prometheus.client import Sample
from integrations.prometheus.family import MetricFamily
from integrations.prometheus.metric_discovery import EMPTY_RESULT_TTL, RESULT_TTL
from integrations.prometheus.metrics import PrometheusMetrics
from integrations.prometheus.queries import PART_LABEL, MatcherScope, WorkloadSelection
from integrations.prometheus.request_sources import FamilySource, sum_requests
from integrations.prometheus.settings import PrometheusSettings, ServiceMetrics

TARGET = Target(namespace="shop", kind="Deployment", name="web")
HTTP_SERIES = {"__name__": "http_requests_total", PART_LABEL: "0", "status": "2xx"}
MICROMETER_SERIES = {"__name__": "http_server_requests_seconds_count", PART_LABEL: "0", "status": "200"}
SUCCESS_SAMPLE = ({"pod": "a", "status": "200"}, "30")


def build_vector_response(*samples, **extra):
    result = [{"metric": labels, "value": [1, value]} for labels, value in samples]
    return json.dumps({"status": "success", "data": {"result": result}, **extra})


class FakePrometheus:
    """Responds to a discovery query with `series`, and to any other query with `query_handler`."""

    def __init__(self):
        self.series = [HTTP_SERIES]
        self.query_handler = lambda _: (200, build_vector_response(SUCCESS_SAMPLE))
        self.discovery_queries, self.sampling_queries, self.queries, self.methods = [], [], [], set()
        self.interval = 10
        self.now = datetime(2030, 1, 1, tzinfo=UTC)

    async def handle_request(self, request):
        query = (request.query or await request.post())["query"]
        self.methods.add(request.method)
        if "last_over_time" in query and self.series is not None:
            self.discovery_queries.append(query)
            return web.Response(body=build_vector_response(*((labels, "1") for labels in self.series)))
        if "timestamp(" in query:
            self.sampling_queries.append(query)
            return web.Response(
                body=build_vector_response(({PART_LABEL: "interval"}, str(self.interval)), ({PART_LABEL: "age"}, "2"))
            )
        self.queries.append(query)
        response = self.query_handler(query)
        status, body = await asyncio.shield(response) if asyncio.isfuture(response) else response
        return web.Response(status=status, body=body)

    def create_metrics(self, service=None, **settings):
        return PrometheusMetrics(PrometheusSettings(url=self.url, **settings), lambda _: service, lambda: self.now)


@pytest.fixture
async def backend():
    backend, app = FakePrometheus(), web.Application()
    app.router.add_route("*", "/{path:.*}", backend.handle_request)
    async with TestServer(app) as server:
        backend.url = str(server.make_url(""))
        yield backend


@pytest.mark.parametrize("series", [None, [HTTP_SERIES]], ids=["survey", "counts"])
@pytest.mark.parametrize(
    ("status", "body", "expected_message"),
    [
        (503, "overloaded", "answered 503: overloaded"),
        (200, "<html>Log in</html>", "not a query result"),
        (200, '{"data": {"result": [1]}}', "not a query result"),
        (200, build_vector_response(warnings=["store 10.0.0.1 is down"]), "partial"),
        (200, build_vector_response(isPartial=True), "partial"),
    ],
)
async def test_invalid_response_raises_error_and_is_not_cached(backend, series, status, body, expected_message):
    metrics = backend.create_metrics()
    backend.series, backend.query_handler = series, lambda _: (status, body)
    with pytest.raises(BackendError, match=expected_message):
        await metrics.query_traffic(TARGET, [30])
    backend.series, backend.query_handler = [HTTP_SERIES], lambda _: (200, build_vector_response(SUCCESS_SAMPLE))
    assert (await metrics.query_traffic(TARGET, [30])).pods


async def test_unresponsive_prometheus_raises_timeout_error(backend):
    pending_response = asyncio.Future()
    backend.query_handler = lambda _: pending_response
    with pytest.raises(BackendError, match=r"did not answer|timed out"):
        await backend.create_metrics(timeout="0.05s").query_usage(TARGET)
    pending_response.set_result((200, build_vector_response()))


async def test_traffic_omits_pod_with_nan_value(backend):
    samples = [
        ({"pod": "a", "status": "2xx"}, "30"),
        ({"pod": "a", "status": "5xx"}, "10"),
        ({"pod": "b", "status": "2xx"}, "NaN"),
    ]
    backend.query_handler = lambda _: (
        200,
        build_vector_response(*samples, warnings=["PromQL info: might not be a counter"]),
    )
    traffic = await backend.create_metrics().query_traffic(TARGET, [30])
    assert {pod: windows[0].error_ratio for pod, windows in traffic.pods.items()} == {"a": 0.25}


@pytest.mark.parametrize("labels", [{"status": "error"}, {"code": "0"}, {}])
async def test_traffic_ignores_series_without_http_status(backend, labels):
    backend.query_handler = lambda _: (200, build_vector_response(({"pod": "a", **labels}, "30")))
    assert (await backend.create_metrics().query_traffic(TARGET, [30])).pods == {}
    backend.series = [{"__name__": "http_requests_total", PART_LABEL: "0", **labels}]
    assert (await backend.create_metrics().query_traffic(TARGET, [30])).family == ""


async def test_concurrent_callers_share_discovery_until_ttl_expires(backend):
    metrics = backend.create_metrics()
    await asyncio.gather(metrics.query_traffic(TARGET, [30, 60]), metrics.query_backlog(TARGET))
    await metrics.query_traffic(TARGET, [30, 60])
    assert len(backend.discovery_queries) == 1
    assert len(backend.sampling_queries) == 1
    assert len(backend.queries) == 4
    assert all(query.count("{") == 1 for query in backend.queries)  # each window's query has one selector
    backend.now += RESULT_TTL
    await metrics.query_traffic(TARGET, [30])
    assert len(backend.discovery_queries) == 2


@pytest.mark.parametrize(
    ("interval", "first_windows", "cached_windows"),
    [(10, [30, 120, 600], [30, 120, 600]), (60, [30, 120, 180, 240, 600], [120, 180, 240, 600])],
)
async def test_sampling_is_measured_once_and_determines_windows(backend, interval, first_windows, cached_windows):
    backend.interval, metrics = interval, backend.create_metrics()
    for expected in (first_windows, cached_windows):
        backend.queries.clear()
        await metrics.query_traffic(TARGET, [30, 120, 600])
        assert sorted(int(re.search(r"\[(\d+)s\]", query)[1]) for query in backend.queries) == expected
    assert len(backend.sampling_queries) == 1


async def test_sampling_is_remeasured_when_recent_windows_are_empty(backend):
    metrics = backend.create_metrics()
    await metrics.query_traffic(TARGET, [30, 120, 600])
    backend.interval = 120
    backend.query_handler = lambda query: (
        200,
        build_vector_response() if re.search(r"\[(30|120|180)s", query) else build_vector_response(SUCCESS_SAMPLE),
    )
    traffic = await metrics.query_traffic(TARGET, [30, 120, 600])
    assert traffic.sampling.recent_seconds == 420
    assert traffic.pods["a"][0].seconds == 240


async def test_cancelled_caller_does_not_cancel_shared_discovery(backend):
    metrics = backend.create_metrics()
    cancelled_task, waiting_task = (asyncio.create_task(metrics.query_traffic(TARGET, [30])) for _ in range(2))
    await asyncio.sleep(0)
    cancelled_task.cancel()
    assert (await waiting_task).pods


async def test_discovery_query_with_long_names_uses_get(backend):
    target = Target(namespace="n" * 20, kind="Deployment", name="w" * 30)
    await backend.create_metrics(cluster_value="production-europe-west").query_traffic(target, [30])
    assert backend.methods == {"GET"}


async def test_empty_discovery_result_is_cached_until_ttl_expires(backend):
    backend.series, metrics, now = [], backend.create_metrics(), backend.now
    chart = ChartRequest(title="", target=TARGET, signal="errors", start=now - timedelta(hours=1), end=now)
    assert (await metrics.query_traffic(TARGET, [30])).family == ""
    assert (await metrics.query_latency(TARGET, 30, 0.9)).pods == {}
    assert (await metrics.query_history(TARGET, now)).points == ()
    assert await metrics.query_backlog(TARGET) is None
    assert await metrics.query_chart_series(chart) == ChartSeries()
    assert len(backend.discovery_queries) == 1
    assert backend.queries == []
    backend.series, backend.now = [HTTP_SERIES], now + EMPTY_RESULT_TTL
    assert (await metrics.query_traffic(TARGET, [30])).family == "http"


async def test_changed_metric_family_is_rediscovered_immediately(backend):
    metrics = backend.create_metrics()
    await metrics.query_traffic(TARGET, [30, 600])
    backend.series = [MICROMETER_SERIES]
    backend.query_handler = lambda query: (
        200,
        build_vector_response(SUCCESS_SAMPLE)
        if "http_server" in query or "[600s]" in query
        else build_vector_response(),
    )
    traffic = await metrics.query_traffic(TARGET, [30, 600])
    assert traffic.family == "micrometer"
    assert len(traffic.pods["a"]) == 2


async def test_latency_in_large_fleet_queries_quantiles_for_pod_subset(backend):
    means = [({"pod": f"web-{number}"}, "5" if number == 777 else "0.1") for number in range(1000)]
    backend.query_handler = lambda _: (200, build_vector_response(*means))
    await backend.create_metrics().query_latency(TARGET, 30, 0.9)
    _, quantile_query = backend.queries
    assert "web-777" in quantile_query
    assert quantile_query.count("web-") == 11


async def test_unknown_metric_family_raises_error_with_name(backend):
    with pytest.raises(BackendError, match=r"no metric family istoi.*istio"):
        await backend.create_metrics(ServiceMetrics(family="istoi")).query_traffic(TARGET, [30])


def test_totals_exclude_mean_sample_from_error_count():
    family = MetricFamily(requests="jobs_total", duration="job_seconds", failed_if="result!=done")
    source = FamilySource(
        "jobs",
        family,
        WorkloadSelection(),
        MatcherScope(),
        OwnerLabels("pod", "pod", "namespace"),
        is_native_histogram=False,
    )
    samples = [Sample({"code": "200", "result": "done"}, 0, 20), Sample({PART_LABEL: "mean"}, 0, 3)]
    assert sum_requests(source, samples, lambda sample: sample.timestamp) == {0: [20, 0]}
