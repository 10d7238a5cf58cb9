"""Tests that each metric family, scraped by a real Prometheus, is discovered without settings."""

from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client import generate_latest

from graphs.models.calls import TimeRange
from tests.servers.prometheus import documented, libraries
from tests.servers.prometheus.local_http import serve_http
from tests.support.prometheus.processes import (
    build_deployment_target,
    build_pod_name,
    create_metrics,
    run_query,
    start_node_exporter,
    start_prometheus,
    wait_until,
)

# The request kinds that a healthy pod and a failing pod serve between two scrapes.
REQUESTS = (("ok", "ok", "ok", "mistake", "probe", "probe"), ("ok", "mistake", "fault", "fault", "probe", "probe"))
SCRAPE_COUNT = 4
DEFAULT_LABELS = ("pod", "namespace")
OLD_INSTRUMENT, NEW_INSTRUMENT = "http.server.duration", "http.server.request.duration"

# Maps a workload to its metric family, a factory that takes a pod name, and the pod and namespace label names.
POD_LEVEL_WORKLOADS = {
    "code": ("http", lambda _: libraries.instrument_prometheus_client("code"), DEFAULT_LABELS),
    "code-status": ("http", lambda _: libraries.instrument_prometheus_client("status"), DEFAULT_LABELS),
    "legacy": (
        "http",
        lambda _: libraries.instrument_prometheus_client("status_code"),
        ("kubernetes_pod_name", "kubernetes_namespace"),
    ),
    "relayed": ("http", lambda name: libraries.instrument_prometheus_client("code", pod=name, namespace="shop"), None),
    "fastapi": ("fastapi", lambda _: libraries.instrument_fastapi(), DEFAULT_LABELS),
    "otel": (
        "opentelemetry",
        lambda _: libraries.instrument_opentelemetry(dropped_instrument=OLD_INSTRUMENT),
        DEFAULT_LABELS,
    ),
    "pushed": (
        "opentelemetry",
        lambda _: libraries.instrument_opentelemetry(dropped_instrument=OLD_INSTRUMENT),
        ("k8s_pod_name", "k8s_namespace_name"),
    ),
    "otel-old": (
        "opentelemetry-old",
        lambda _: libraries.instrument_opentelemetry(dropped_instrument=NEW_INSTRUMENT),
        DEFAULT_LABELS,
    ),
    "grpc": ("grpc", lambda _: libraries.instrument_grpc(), DEFAULT_LABELS),
    "spring": ("micrometer", lambda _: documented.instrument_micrometer(), DEFAULT_LABELS),
    "spring-summary": ("micrometer", lambda _: documented.instrument_micrometer(summary=True), DEFAULT_LABELS),
    "istio": ("istio", lambda _: documented.instrument_istio(), DEFAULT_LABELS),
    "istio-grpc": ("istio", lambda _: documented.instrument_istio(grpc=True), DEFAULT_LABELS),
    "linkerd": ("linkerd", lambda _: documented.instrument_linkerd(), DEFAULT_LABELS),
}
CALLERS = ("otel-client", "otel-old-client", "rpc-client", "spring-client", "graph")
COLLECTOR = {"pod": build_pod_name("collector", 0), "namespace": "shop"}
CONTROLLER = {"pod": build_pod_name("controller", 0), "namespace": "ingress"}
INGRESSES = {"honored": {}, "annotated": CONTROLLER, "monitored": {**CONTROLLER, "service": "controller-metrics"}}


def render_scrapes(instrumented, kinds):
    """Return the successive scrape bodies of the pod `instrumented`, which serves `kinds` before each scrape.

    The bodies are precomputed so that CPU load cannot fail a scrape.
    """
    bodies = []
    with instrumented as (registry, serve):
        for _ in range(SCRAPE_COUNT):
            for kind in kinds:
                serve(kind)
            bodies.append(generate_latest(registry))
    return bodies


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scraped")
    pending_bodies, targets = {}, []

    def add_target(name, instrumented, kinds, labels):
        pending_bodies[f"/{name}"] = render_scrapes(instrumented, kinds)
        targets.append({"__metrics_path__": f"/{name}", "instance": name, **labels})

    def handle_scrape(request):
        remaining = pending_bodies[request.path]
        return 200, remaining.pop(0) if len(remaining) > 1 else remaining[0]

    for workload, (_, create_pod, label_names) in POD_LEVEL_WORKLOADS.items():
        for number, kinds in enumerate(REQUESTS):
            name = build_pod_name(workload, number)
            add_target(
                name,
                create_pod(name),
                kinds,
                dict(zip(label_names, (name, "shop"), strict=True)) if label_names else COLLECTOR,
            )
    for workload in CALLERS:
        name = build_pod_name(workload, 0)
        add_target(name, documented.instrument_client(workload), REQUESTS[1], {"pod": name, "namespace": "shop"})
    add_target(
        "dns",
        documented.instrument_coredns(),
        REQUESTS[1],
        {"pod": build_pod_name("coredns", 0), "namespace": "kube-system"},
    )
    for service, labels in INGRESSES.items():
        add_target(service, documented.instrument_ingress_nginx(service), REQUESTS[1], labels)

    with serve_http(handle_scrape) as address, start_node_exporter(directory) as node:
        configs = [{"targets": [address], "labels": labels} for labels in targets]
        configs.append({"targets": [node.removeprefix("http://")]})
        with start_prometheus(directory, [{"job_name": "all", "static_configs": configs}]) as url:
            wait_until(
                lambda: len(run_query(url, f"sum_over_time(up[1m]) >= {SCRAPE_COUNT}")) == len(configs), "the scrapes"
            )
            yield url


@pytest.mark.parametrize("workload", POD_LEVEL_WORKLOADS)
async def test_pod_error_ratio_excludes_probes_and_client_errors(url, workload):
    traffic = await create_metrics(url).query_traffic(build_deployment_target(workload), [120])
    assert traffic.family == POD_LEVEL_WORKLOADS[workload][0]
    assert traffic.service == (())
    healthy, failing = (traffic.pods[build_pod_name(workload, number)][0] for number in (0, 1))
    assert healthy.requests > 4
    assert healthy.error_ratio == 0
    assert failing.error_ratio == pytest.approx(0.5)
    assert run_query(url, traffic.render_query(120))


@pytest.mark.parametrize("workload", POD_LEVEL_WORKLOADS)
async def test_latency_is_converted_to_seconds(url, workload):
    latency = await create_metrics(url).query_latency(build_deployment_target(workload), 120, 0.9)
    timing = latency.pods[build_pod_name(workload, 0)]
    assert libraries.LATENCY_SECONDS * 0.99 < timing.mean < 1
    assert timing.tail is None if workload == "spring-summary" else 0.01 < timing.tail < 2.5
    assert run_query(url, latency.query)


@pytest.mark.parametrize("service", INGRESSES)
async def test_ingress_metrics_apply_to_service_not_pods(url, service):
    metrics = create_metrics(url)
    traffic = await metrics.query_traffic(build_deployment_target(service), [120])
    latency = await metrics.query_latency(build_deployment_target(service), 120, 0.9)
    assert traffic.family == "ingress-nginx"
    assert traffic.pods == {}
    assert latency.pods == {}
    assert traffic.service[0].error_ratio == pytest.approx(0.5)
    assert latency.service.mean == pytest.approx(libraries.LATENCY_SECONDS, rel=0.05)
    assert 0.01 < latency.service.tail < 0.025


async def test_service_setting_maps_workload_to_differently_named_service(url):
    assert (
        await create_metrics(url, {"service": "honored"}).query_traffic(build_deployment_target("backend"), [120])
    ).service


@pytest.mark.parametrize("workload", ["collector", "absent"])
async def test_workload_without_request_metrics_returns_empty_traffic(url, workload):
    traffic = await create_metrics(url).query_traffic(build_deployment_target(workload), [120])
    assert traffic.family == ""
    assert traffic.pods == {}
    assert traffic.service == (())


async def test_call_graph_includes_mesh_client_and_service_graph_metrics(url):
    assert set(await create_metrics(url).query_calls()) == {
        *((f"shop/{name}", callee) for name in ("istio", "istio-grpc") for callee in ("bank/payments", "shop/stock")),
        ("shop/linkerd", "bank/payments"),
        *((f"shop/{name}", "payments.bank.svc") for name in CALLERS if name != "graph"),
        ("checkout", "payments"),
    }


@pytest.mark.parametrize("absent_count", [0, 500])
async def test_query_signals_for_many_workloads_returns_service_and_call_error_ratios(url, absent_count):
    names = [*POD_LEVEL_WORKLOADS, *CALLERS, *(f"absent-{number}" for number in range(absent_count))]
    now = datetime.now(UTC) + timedelta(seconds=1)
    signals = await create_metrics(url).query_signals(
        [*map(build_deployment_target, names)], TimeRange(now - timedelta(minutes=2), now, 60)
    )
    latest_values = {(series.service, series.callee, series.signal): series.values[-1] for series in signals.series}
    for name in POD_LEVEL_WORKLOADS:
        assert latest_values[f"shop/{name}", "", "error_ratio"] == pytest.approx(0.25, abs=0.05), name
        assert libraries.LATENCY_SECONDS * 0.3 < latest_values[f"shop/{name}", "", "latency_mean"] < 1, name
    assert latest_values["shop/istio", "bank/payments", "error_ratio"] == 1
    for caller, callee in [
        ("checkout", "payments"),
        *((f"shop/{name}", "payments.bank.svc") for name in CALLERS if name != "graph"),
    ]:
        assert latest_values[caller, callee, "error_ratio"] == pytest.approx(1 / 3), caller
    assert run_query(url, signals.query)


async def test_coredns_counts_only_servfail_as_error(url):
    target = build_deployment_target("coredns").model_copy(update={"namespace": "kube-system"})
    (windows,) = (await create_metrics(url).query_traffic(target, [120])).pods.values()
    assert windows[0].error_ratio == pytest.approx(1 / 3)


async def test_backlog_uses_in_flight_gauge_if_exported(url):
    metrics = create_metrics(url)
    backlog = await metrics.query_backlog(build_deployment_target("otel"))
    assert backlog.current == 0
    assert backlog.earlier is None
    assert await metrics.query_backlog(build_deployment_target("code")) is None


async def test_node_signals_are_read_from_node_exporter(url):
    signals = await create_metrics(url).query_node_signals({"here": "127.0.0.1", "unscraped": "192.0.2.1"})
    assert {"cpu", "memory", "retransmits"} <= set(signals)  # a container may expose no disk metrics
    assert all(list(gauge.values) == ["here"] for gauge in signals.values())
    assert 0 < signals["memory"].values["here"] < 1
