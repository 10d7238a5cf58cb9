"""Tests of the metrics adapter on known historical samples in Prometheus and VictoriaMetrics, directly and through a
proxy."""

import ssl
import time
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import requests
import trustme
from pytest import approx

from graphs.errors import BackendError
from graphs.models.calls import TimeRange
from graphs.models.chart import ChartRequest
from integrations.prometheus.queries import PART_LABEL
from tests.servers.prometheus.local_http import serve_http
from tests.support.prometheus import processes
from tests.support.prometheus.processes import build_deployment_target, build_pod_name, run_query, wait_until
from tests.support.prometheus.remote_write import NativeHistogram, write_series

WEB = build_deployment_target("web")
HEALTHY_POD, SECOND_HEALTHY_POD, FAILING_POD = (build_pod_name("web", number) for number in range(3))
CUSTOM_QUERIES = {
    "requests": "sum by (pod) (rate(jobs_total{$selector}[$window]))",
    "errors": 'rate(jobs_total{$cluster,namespace="$namespace",pod=~"$pods",result="failed"}[$window]) # a comment',
    "latency": "job_seconds{$selector}",
    "tail": "job_seconds{$selector} * (1 + $quantile)",
    "backlog": 'queue_length{$cluster,queue="$workload"}',
}


def create_cluster_metrics(url, service=None, **settings):
    return processes.create_metrics(url, service, cluster_value="east", **settings)


class SeriesBuilder:
    """Builds series with a sample every 15 seconds.

    The series extend 10 minutes past `now`, so that query results do not depend on the test's duration.
    """

    def __init__(self, now, minutes):
        self.times = range(now - minutes * 60, now + 600, 15)
        self.series = []

    def add_gauge(self, metric, value, **labels):
        points = [(at, value(at - self.times[0]) if callable(value) else value) for at in self.times]
        self.series.append(({"__name__": metric, "namespace": "shop", "cluster": "east", **labels}, points))

    def add_counter(self, metric, rate, **labels):
        self.add_gauge(metric, lambda age: age * rate, **labels)

    def add_request_metrics(self, pod_name, success_rate, error_rate, latency, **labels):
        self.add_counter("http_requests_total", success_rate, pod=pod_name, code="200", **labels)
        self.add_counter("http_requests_total", error_rate, pod=pod_name, code="500", **labels)
        self.add_counter("http_request_duration_seconds_count", success_rate + error_rate, pod=pod_name, **labels)
        self.add_counter(
            "http_request_duration_seconds_sum", (success_rate + error_rate) * latency, pod=pod_name, **labels
        )
        for bound in ("0.25", "2", "+Inf"):
            rate = (success_rate + error_rate) * (latency <= float(bound))
            self.add_counter("http_request_duration_seconds_bucket", rate, pod=pod_name, le=bound, **labels)


def write_history(url):
    """Write the test series to the store at `url`, and return the number of current series."""
    now = int(time.time())
    yesterday = SeriesBuilder(now - 86400, 20)
    yesterday.add_request_metrics(build_pod_name("web", 3), 10, 0, 0.05)
    write_series(url, yesterday.series)

    history = SeriesBuilder(now, 30)
    for name, success_rate, error_rate, latency, memory in (
        (HEALTHY_POD, 10, 0, 0.1, 100),
        (SECOND_HEALTHY_POD, 10, 0, 0.1, 200),
        (FAILING_POD, 2, 2, 1, 900),
    ):
        for cluster, factor in (("east", 1), ("west", 7)):
            history.add_request_metrics(name, success_rate, error_rate * factor, latency * factor, cluster=cluster)
            series_labels = {"pod": name, "cluster": cluster}
            history.add_gauge("container_memory_working_set_bytes", memory * factor, container="app", **series_labels)
            history.add_counter("container_cpu_usage_seconds_total", 0.5 * factor, container="app", **series_labels)
            for container, throttled in (("app", error_rate), ("proxy", 0.1)):
                history.add_counter("container_cpu_cfs_periods_total", 10, container=container, **series_labels)
                history.add_counter(
                    "container_cpu_cfs_throttled_periods_total",
                    throttled * factor,
                    container=container,
                    **series_labels,
                )
            history.add_gauge("kube_pod_status_ready", int(name == FAILING_POD), condition="false", **series_labels)
            history.add_gauge("kube_pod_status_ready", int(name != FAILING_POD), condition="true", **series_labels)
            history.add_gauge(
                "kube_pod_container_status_restarts_total",
                lambda age, error_rate=error_rate: error_rate * (age // 60),
                **series_labels,
            )
            history.add_gauge("http_requests_in_flight", 3 * factor, **series_labels)
            history.add_counter("jobs_total", success_rate * factor, result="done", **series_labels)
            history.add_counter("jobs_total", error_rate, result="failed", **series_labels)
            history.add_gauge("job_seconds", latency * factor, **series_labels)
    history.add_gauge("container_memory_working_set_bytes", 5000, pod=HEALTHY_POD, container="")
    history.add_counter("http_requests_total", 50, pod=FAILING_POD, code="timeout")
    history.add_counter("http_server_requests_seconds_count", 9, pod=build_pod_name("web-api", 0), status="500")
    history.add_request_metrics(build_pod_name("web-api", 0), 0, 100, 5)
    history.add_counter("queue_length", 1, queue="web")
    history.add_counter("http_requests_total", 5, pod=build_pod_name("mixed", 0), code="200", path="/healthz")
    history.add_counter("grpc_server_handled_total", 5, pod=build_pod_name("mixed", 0), grpc_code="DataLoss")
    history.add_counter(
        "istio_requests_total", 5, pod=build_pod_name("mixed", 0), reporter="destination", response_code="200"
    )
    for name, metric in (("summary", "count"), ("histogram", "gcount"), ("legacy", "active_count")):
        history.add_counter("http_server_requests_seconds_count", 5, pod=build_pod_name(name, 0), status="200")
        history.add_gauge(
            f"http_server_requests_active_seconds_{metric}", 4, pod=build_pod_name(name, 0), uri="UNKNOWN"
        )
    history.add_counter("http_requests_total", 5, pod="bare", code="200")
    history.add_counter("http_requests_total", 5, replica=build_pod_name("odd", 0), code="200")

    nodes = {"192.0.2.1:9100": {}, "a:9100": {"node": "by-label"}, "b:9100": {}, "by-instance": {}, "other:9100": {}}
    for instance, labels in nodes.items():
        series_labels = {"instance": instance, **labels}
        history.add_gauge(
            "node_uname_info", 1, nodename="by-uname" if instance == "b:9100" else "host", **series_labels
        )
        history.add_counter("node_cpu_seconds_total", 0.25, cpu="0", mode="idle", **series_labels)
        history.add_counter("node_cpu_seconds_total", 0.75, cpu="0", mode="user", **series_labels)
        history.add_gauge("node_memory_MemAvailable_bytes", 40, **series_labels)
        history.add_gauge("node_memory_MemTotal_bytes", 100, **series_labels)
        history.add_counter("node_netstat_Tcp_RetransSegs", 2, **series_labels)
        history.add_counter("node_netstat_Tcp_OutSegs", 100, **series_labels)
        for mountpoint, fstype, available_bytes, read_only in (
            ("/", "ext4", 10, 0),
            ("/usr", "ext4", 0, 1),
            ("/run", "tmpfs", 0, 0),
        ):
            for part, value in (("avail_bytes", available_bytes), ("size_bytes", 100), ("readonly", read_only)):
                history.add_gauge(
                    f"node_filesystem_{part}", value, mountpoint=mountpoint, fstype=fstype, **series_labels
                )
    write_series(url, history.series)
    return len(history.series)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    with processes.start_prometheus(tmp_path_factory.mktemp("prometheus")) as url:
        write_history(url)
        yield url


@pytest.fixture(scope="module")
def victoria_metrics(tmp_path_factory):
    with processes.start_victoria_metrics(tmp_path_factory.mktemp("victoria")) as url:
        series_count = write_history(url)
        requests.get(f"{url}/internal/force_flush", timeout=10)
        wait_until(lambda: len(run_query(url, '{namespace="shop"}')) == series_count, "the samples to be searchable")
        yield f"{url}/prometheus/"


@pytest.fixture(params=["prometheus", "victoria_metrics"])
def url(request):
    return request.getfixturevalue(request.param)


def build_chart_request(signal, suspects=(FAILING_POD,)):
    now = datetime.now(UTC)
    start = now - timedelta(minutes=20)
    return ChartRequest(title="", target=WEB, signal=signal, suspects=suspects, start=start, end=now)


@pytest.mark.parametrize("service", [None, CUSTOM_QUERIES], ids=["found", "own"])
async def test_traffic_and_latency_match_written_samples(url, service):
    metrics = create_cluster_metrics(url, service)
    traffic = await metrics.query_traffic(WEB, [60, 600])
    assert traffic.family == ("custom" if service else "http")
    assert [(counts.requests, counts.errors) for counts in traffic.pods[FAILING_POD]] == [
        approx((240, 120)),
        approx((2400, 1200)),
    ]
    assert traffic.pods[HEALTHY_POD][0].errors == 0
    latency = await metrics.query_latency(WEB, 60, 0.9)
    assert (latency.pods[HEALTHY_POD].mean, latency.pods[FAILING_POD].mean) == approx((0.1, 1))
    assert latency.pods[FAILING_POD].tail == approx(1.9 if service else 1.825)


@pytest.mark.parametrize("service", [None, CUSTOM_QUERIES], ids=["found", "own"])
async def test_history_excludes_similarly_named_workloads(url, service):
    history = await create_cluster_metrics(url, service).query_history(WEB, datetime.now(UTC))
    last = history.points[-1]
    assert (last.rate, last.error_ratio, last.mean_latency) == approx((24, 1 / 12, 0.4 if service else 0.25))
    assert history.latency_yesterday == (None if service else approx(0.05))


async def test_usage_and_throttling_match_written_samples(url):
    metrics = create_cluster_metrics(url)
    usage = await metrics.query_usage(WEB)
    assert usage.memory[HEALTHY_POD] == {"app": 100}
    assert usage.cpu[HEALTHY_POD] == {"app": approx(0.5)}
    assert (await metrics.query_throttling(WEB)).values == approx(
        {HEALTHY_POD: 0.01, SECOND_HEALTHY_POD: 0.01, FAILING_POD: 0.2}
    )


@pytest.mark.parametrize("absent_count", [0, 500])
async def test_signals_exclude_similar_names_and_other_clusters(url, absent_count):
    now, targets = (
        datetime.now(UTC),
        [
            WEB,
            build_deployment_target("web-api"),
            *(build_deployment_target(f"absent-{n}") for n in range(absent_count)),
        ],
    )
    signals = await create_cluster_metrics(url).query_signals(targets, TimeRange(now - timedelta(minutes=10), now, 30))
    web = {
        series.signal: series.values[len(series.values) // 2]
        for series in signals.series
        if series.service == "shop/web"
    }
    assert web.pop("restarts") >= 1
    assert web == approx(
        {
            "request_rate": 24,
            "error_ratio": 1 / 12,
            "latency_mean": 0.25,
            "cpu": 0.5,
            "memory": 900,
            "cpu_throttled": 0.2,
            "unready_ratio": 1 / 3,
        }
    )


async def test_backlog_returns_current_and_earlier_values(url):
    in_flight, queue = (
        await create_cluster_metrics(url).query_backlog(WEB),
        await create_cluster_metrics(url, CUSTOM_QUERIES).query_backlog(WEB),
    )
    assert in_flight.current == 9
    assert in_flight.earlier == 9
    assert queue.current - queue.earlier == approx(600, abs=45)


@pytest.mark.parametrize("name", ["summary", "histogram", "legacy"])
async def test_query_backlog_returns_current_value_for_each_micrometer_format(url, name):
    assert (await create_cluster_metrics(url).query_backlog(build_deployment_target(name))).current == 4


async def test_cluster_placeholder_without_cluster_value_matches_all_clusters(url):
    metrics = processes.create_metrics(url, CUSTOM_QUERIES)
    assert (await metrics.query_backlog(WEB)).current > 0
    assert (await metrics.query_traffic(WEB, [60])).pods[FAILING_POD][0].errors == approx(240)


@pytest.mark.parametrize("service", [None, CUSTOM_QUERIES], ids=["found", "own"])
@pytest.mark.parametrize(
    ("pods", "requests", "mean"), [([FAILING_POD], 240, 1), ([HEALTHY_POD, FAILING_POD], 840, 5 / 14)]
)
async def test_total_queries_cover_only_given_pods(url, service, pods, requests, mean):
    metrics = create_cluster_metrics(url, service)
    traffic, latency = await metrics.query_traffic(WEB, [60]), await metrics.query_latency(WEB, 60, 0.9)
    rows = run_query(url.rstrip("/"), traffic.render_total_query(pods, 60))
    counted = (
        row for row in rows if row["metric"].get(PART_LABEL) != "errors" and row["metric"].get("code") != "timeout"
    )
    assert sum(float(row["value"][1]) for row in counted) == approx(requests)
    (row,) = run_query(url.rstrip("/"), latency.total_mean.render_query(pods, latency.pods, 60))
    assert float(row["value"][1]) == approx(mean)


@pytest.mark.parametrize("unscraped_count", [0, 100])
async def test_node_signals_match_nodes_by_address_label_or_name(url, unscraped_count):
    addresses = {"by-address": "192.0.2.1", "by-label": "", "by-uname": "192.0.2.3", "by-instance": "192.0.2.4"}
    signals = await create_cluster_metrics(url).query_node_signals(
        addresses | {f"node-{number}": "" for number in range(unscraped_count)}
    )
    for signal, ratio in {"cpu": 0.75, "memory": 0.6, "disk": 0.9, "retransmits": 0.02}.items():
        assert signals[signal].values == approx(dict.fromkeys(addresses, ratio))
    assert await create_cluster_metrics(url).query_node_signals({"unknown": "192.0.2.9"}) == {}


@pytest.mark.parametrize(
    ("signal", "service", "suspects", "others", "all_pods"),
    [
        ("errors", None, 0.5, 0, 1 / 12),
        ("errors", CUSTOM_QUERIES, 0.5, 0, 1 / 12),
        ("latency", None, 1, 0.1, 0.25),
        ("latency", CUSTOM_QUERIES, 1, 0.1, 0.4),
        ("requests", None, 54, 10, 74 / 3),
        ("requests", CUSTOM_QUERIES, 4, 10, 8),
        ("memory", None, 900, 150, 400),
    ],
)
async def test_chart_series_split_suspects_from_other_pods(url, signal, service, suspects, others, all_pods):
    metrics = create_cluster_metrics(url, service)
    series, ungrouped = (
        await metrics.query_chart_series(build_chart_request(signal)),
        await metrics.query_chart_series(build_chart_request(signal, ())),
    )
    assert len(series.suspects) == len(series.others) > 100
    assert (series.suspects[-1][1], series.others[-1][1]) == approx((suspects, others))
    assert ungrouped.suspects == (())
    assert ungrouped.others[-1][1] == approx(all_pods)


async def test_discovery_selects_family_with_traffic_unless_overridden(url):
    traffic = await create_cluster_metrics(url).query_traffic(build_deployment_target("mixed"), [60])
    assert traffic.family == "grpc"
    assert traffic.pods[build_pod_name("mixed", 0)][0].error_ratio == 1
    assert (
        await create_cluster_metrics(url, {"family": "Istio"}).query_traffic(build_deployment_target("mixed"), [60])
    ).family == "istio"


async def test_custom_family_takes_precedence_over_builtin(url):
    jobs = {"requests": "jobs_total", "status_labels": ["result"], "errors": "failed", "successes": "done"}
    traffic = await create_cluster_metrics(url, families={"jobs": jobs}).query_traffic(WEB, [60])
    assert traffic.family == "jobs"
    assert traffic.pods[FAILING_POD][0].error_ratio == approx(0.5)


async def test_query_traffic_finds_unmanaged_pod_and_pod_with_custom_label(url):
    unmanaged_pod = WEB.model_copy(update={"kind": "Pod", "name": "bare"})
    assert list((await create_cluster_metrics(url).query_traffic(unmanaged_pod, [60])).pods) == ["bare"]
    assert list(
        (
            await create_cluster_metrics(url, pod_label="replica").query_traffic(build_deployment_target("odd"), [60])
        ).pods
    ) == [build_pod_name("odd", 0)]


async def test_custom_queries_without_pod_label_return_service_traffic_unless_mixed(url):
    service_queries = {key: f"sum({CUSTOM_QUERIES[key]}\n)" for key in ("requests", "errors")}
    traffic = await create_cluster_metrics(url, service_queries).query_traffic(WEB, [60])
    assert traffic.pods == {}
    assert traffic.service[0].error_ratio == approx(1 / 12)
    with pytest.raises(BackendError, match="`pod` label"):
        await create_cluster_metrics(url, {**CUSTOM_QUERIES, "errors": service_queries["errors"]}).query_traffic(
            WEB, [60]
        )


@pytest.mark.parametrize(
    ("family", "histogram", "status_label", "counter"),
    [
        ("http", "http_request_duration_seconds", "code", "http_requests_total"),
        ("opentelemetry", "http_server_request_duration_seconds", "http_response_status_code", None),
    ],
)
async def test_native_histograms_yield_traffic_latency_and_chart_series(
    prometheus, family, histogram, status_label, counter
):
    history, name = SeriesBuilder(int(time.time()), 10), build_pod_name(family, 0)
    for status, rate in (("200", 3), ("500", 1)):
        labels = {"pod": name, status_label: status}
        history.add_gauge(histogram, lambda age, rate=rate: NativeHistogram((age + 1) * rate, 0.2, -2), **labels)
        if counter:
            history.add_counter(counter, rate, **labels)
    write_series(prometheus, history.series)

    metrics, target = create_cluster_metrics(prometheus), build_deployment_target(family)
    traffic = await metrics.query_traffic(target, [60])
    counts = traffic.pods[name][0]
    assert traffic.family == family
    assert counts.requests == pytest.approx(240)
    assert counts.errors == pytest.approx(60)
    timing = (await metrics.query_latency(target, 60, 0.9)).pods[name]
    assert (timing.mean, timing.tail) == approx((0.2, 0.2375))
    last = (await metrics.query_history(target, datetime.now(UTC))).points[-1]
    assert (last.rate, last.mean_latency) == approx((4, 0.2))
    lines = await metrics.query_chart_series(
        build_chart_request("latency", (name,)).model_copy(update={"target": target})
    )
    assert lines.suspects[-1][1] == approx(0.2)


@pytest.fixture
def gateway(prometheus):
    """Yield the URL of a proxy to `prometheus`, and a mutable dict of the headers that the proxy requires.

    Like a Mimir gateway, the proxy has a TLS certificate from a private CA, a path prefix and a URL length limit.
    """

    def forward_request(request):
        if len(request.path) > 8000:
            return 414, b"too long"
        if any(request.headers.get(name) != value for name, value in required_headers.items()):
            return 401, b"no entry"
        if not request.path.startswith("/prometheus/api/"):
            return 404, b"no such path"
        response = requests.request(
            request.command,
            prometheus + request.path.removeprefix("/prometheus"),
            data=request.body,
            headers={"Content-Type": request.headers.get("Content-Type")},
            timeout=10,
        )
        return response.status_code, response.content

    required_headers = {}
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path("ca.pem")
    with serve_http(forward_request, tls) as address:
        yield f"https://{address}/prometheus", required_headers


@pytest.mark.parametrize(
    ("settings", "headers"),
    [
        ({"tenant": "team-a", "token": "s3cret"}, {"X-Scope-OrgID": "team-a", "Authorization": "Bearer s3cret"}),
        ({"tenant": 42, "tenant_header": "THANOS-TENANT"}, {"THANOS-TENANT": "42"}),
        (
            {"username": "bot", "password": "pä:ss"},
            {"Authorization": f"Basic {b64encode('bot:pä:ss'.encode()).decode()}"},
        ),
        ({"headers": {"x-api-key": "s3cret"}}, {"X-Api-Key": "s3cret"}),
    ],
)
async def test_credentials_and_tenant_are_sent_as_headers(gateway, settings, headers):
    url, required_headers = gateway
    required_headers.update(headers)
    assert (
        FAILING_POD in (await create_cluster_metrics(url, ca_file="ca.pem", **settings).query_traffic(WEB, [60])).pods
    )
    with pytest.raises(BackendError, match="401"):
        await create_cluster_metrics(url, ca_file="ca.pem").query_traffic(WEB, [60])


async def test_token_file_is_reloaded_after_rotation(gateway):
    url, required_headers = gateway
    metrics = create_cluster_metrics(url, ca_file="ca.pem", token_file="token")
    with pytest.raises(BackendError, match="token_file: cannot read"):
        await metrics.query_usage(WEB)
    for token in ("first", "second"):
        Path("token").write_text(f"{token}\n")
        required_headers["Authorization"] = f"Bearer {token}"
        assert (await metrics.query_usage(WEB)).memory


async def test_private_ca_without_ca_file_fails_verification(gateway):
    with pytest.raises(BackendError, match="certificate verify failed"):
        await create_cluster_metrics(gateway[0]).query_usage(WEB)


async def test_query_for_1000_suspects_stays_within_url_limit(gateway):
    suspects = (*(f"web-7d9c8b6f5-{number:05}" for number in range(999)), FAILING_POD)
    lines = await create_cluster_metrics(gateway[0], ca_file="ca.pem").query_chart_series(
        build_chart_request("errors", suspects)
    )
    assert (lines.suspects[-1][1], lines.others[-1][1]) == approx((0.5, 0))
