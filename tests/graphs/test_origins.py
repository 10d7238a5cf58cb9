"""Tests of origin detection from an alerting workload through the call graph."""

from collections import Counter
from dataclasses import replace
from datetime import timedelta

import pytest

from graphs.collectors.calls.name_resolver import ServiceNameResolver
from graphs.errors import BackendError
from graphs.models.calls import Call, SignalSet, WorkloadListItem
from graphs.models.cluster import Target
from graphs.models.kubernetes.network import ServiceObject
from graphs.models.origins import SignalSeries
from graphs.models.policy import Policy
from integrations.simulated.fleet import Fleet
from tests.simulation import STUCK, add_call_chain, build_context, inject_fault, run_triage
from tests.support.messages import Message


def get_verdict_text(verdict):
    return "\n".join([verdict.headline, *(claim.text for claim in verdict.claims), verdict.next_step])


@pytest.mark.parametrize("fault", [{"error_ratio": 0.4}, {"latency": 1.5}, {"ready": False}])
async def test_origin_is_deepest_service_for_every_caller(fleet, fault):
    *callers, ledger = add_call_chain(fleet, "checkout", "payments", "ledger")
    inject_fault(ledger, ledger.pods, ledger.build_behaviour(**fault))
    for caller in (fleet, *callers):
        report = await run_triage(fleet, target=caller.target)
        origin = report.verdict.origin
        assert origin.target == ledger.target
        assert origin.path[0] == str(caller.target)
        assert report.plan is None
    assert (await run_triage(fleet, target=ledger.target)).verdict.origin is None


async def test_origin_is_failing_intermediate_service_not_its_callees(fleet):
    _, payments, ledger = add_call_chain(fleet, "checkout", "payments", "ledger")
    ledger.set_behaviour(ledger.pods, ledger.build_behaviour(rate=1))
    inject_fault(payments, payments.pods, payments.build_behaviour(error_ratio=0.9))
    assert (await run_triage(fleet)).verdict.origin.target == payments.target


async def test_slow_service_with_unmeasured_database_is_reported_as_intermediate_origin(fleet):
    _, ledger, database = add_call_chain(fleet, "payments", "ledger", "postgres")
    for pod in database.pods:
        pod.phases = [(pod.created_at, database.build_behaviour(scraped=False))]
    ledger.set_behaviour(ledger.pods, ledger.build_behaviour(latency=2))
    inject_fault(fleet, fleet.pods, fleet.build_behaviour(latency=2, log_line="WARN payments timed out"))
    verdict = (await run_triage(fleet)).verdict
    assert verdict.origin.target == ledger.target
    assert Message.ORIGIN_INTERMEDIATE.is_in(verdict.headline)


@pytest.mark.parametrize(
    ("log_line", "headline", "has_origin"),
    [
        ("ERROR call to payments failed", Message.ORIGIN_CONFIRMED, True),
        ("ERROR context deadline exceeded", Message.ORIGIN_CONFIRMED, True),
        ("INFO order served", Message.ORIGIN_UNCONFIRMED, True),
        ("ERROR GET /orders 500", Message.ORIGIN_UNCONFIRMED, True),
        ("ERROR NullPointerException in Basket", Message.ORIGIN_AMBIGUOUS, False),
    ],
)
async def test_simultaneously_failing_callee_is_origin_only_with_log_evidence(fleet, log_line, headline, has_origin):
    (payments,) = add_call_chain(fleet, "payments")
    payments.callers.clear()
    payments.set_behaviour(payments.pods, payments.build_behaviour(error_ratio=0.4))
    inject_fault(fleet, fleet.pods, fleet.build_behaviour(error_ratio=0.4, log_line=log_line))
    report = await run_triage(fleet)
    verdict = report.verdict
    assert headline.is_in(verdict.headline)
    assert "shop/payments" in verdict.headline
    assert Message.DO_NOT_RESTART.is_in(verdict.headline)
    assert bool(verdict.origin) == has_origin
    assert report.plan is None
    assert verdict.candidates == (() if has_origin else (payments.target,))


async def test_callee_with_failing_call_metrics_is_origin_regardless_of_logs(fleet):
    (payments,) = add_call_chain(fleet, "payments")
    context = build_context(fleet)
    original_signals = build_context(fleet).metrics.query_signals

    async def query_signals(targets, time_range):
        service_series = (await original_signals(targets, time_range)).series
        calls = [
            replace(series, callee="shop/payments") for series in service_series if series.service == str(fleet.target)
        ]
        return SignalSet([*service_series, *calls], "query")

    context.metrics.query_signals = query_signals
    payments.callers.clear()
    payments.set_behaviour(payments.pods, payments.build_behaviour(error_ratio=0.4))
    inject_fault(
        fleet, fleet.pods, fleet.build_behaviour(error_ratio=0.4, log_line="ERROR NullPointerException in Basket")
    )
    verdict = (await run_triage(fleet, context)).verdict
    assert verdict.origin.target == payments.target
    assert Message.ORIGIN_CONFIRMED.is_in(verdict.headline)


async def test_origin_with_unmeasured_calls_reports_possible_network_fault(fleet):
    payments, _ = add_call_chain(fleet, "payments", "ledger")
    inject_fault(
        payments, payments.pods, payments.build_behaviour(error_ratio=0.4)
    )  # the failed requests never reach ledger
    verdict = (await run_triage(fleet)).verdict
    assert verdict.origin.target == payments.target
    assert Message.ORIGIN_INTERMEDIATE.is_in(verdict.headline)
    assert Message.CALLS_UNMEASURED.format("shop/ledger") in get_verdict_text(verdict)
    assert Message.NETWORK_UNMEASURED.is_in(get_verdict_text((await run_triage(fleet, target=payments.target)).verdict))


async def test_callee_with_long_standing_errors_is_not_origin(fleet):
    (search,) = add_call_chain(fleet, "search")
    search.callers.clear()  # its errors do not propagate to the caller
    inject_fault(search, search.pods, search.build_behaviour(error_ratio=0.3), minutes=300)
    inject_fault(fleet, fleet.pods, fleet.build_behaviour(error_ratio=0.3))
    verdict = (await run_triage(fleet)).verdict
    assert verdict.cause == "service_wide"
    assert verdict.origin is None


async def test_two_failing_callees_yield_candidates_without_origin(fleet):
    (search,), (stock,) = add_call_chain(fleet, "search"), add_call_chain(fleet, "stock")
    search.set_behaviour(search.pods, search.build_behaviour(error_ratio=0.3))
    inject_fault(stock, stock.pods, stock.build_behaviour(error_ratio=0.3))
    report = await run_triage(fleet)
    assert report.verdict.origin is None
    assert report.plan is None
    assert set(report.verdict.candidates) == {search.target, stock.target}
    assert Message.TWO_CANDIDATES.format("shop/order-service") in get_verdict_text(report.verdict)


async def test_single_replica_with_propagated_errors_gets_no_restart():
    fleet = Fleet(size=1, min_available=None)
    *_, ledger = add_call_chain(fleet, "payments", "ledger")
    inject_fault(ledger, ledger.pods[:1], STUCK)
    report = await run_triage(fleet)
    assert report.verdict.origin.target == ledger.target
    assert report.plan is None


@pytest.mark.parametrize(("log_line", "action"), [("ERROR payments: 503", None), (STUCK.log_line, "restart")])
async def test_unhealthy_callee_is_origin_only_if_logs_of_failing_pods_name_it(fleet, log_line, action):
    (payments,) = add_call_chain(fleet, "payments")
    payments.callers.clear()
    payments.set_behaviour(payments.pods[:1], STUCK)
    inject_fault(fleet, fleet.pods[:3], replace(STUCK, log_line=log_line))
    report = await run_triage(fleet)
    assert (report.plan and report.plan.action) == action
    assert bool(report.verdict.origin) == (not action)


@pytest.mark.parametrize("minutes", [20, 180])
async def test_origin_is_unchanged_when_one_failing_pod_escalates_to_all_pods_crashing(fleet, minutes):
    *_, ledger = add_call_chain(fleet, "checkout", "payments", "ledger")
    inject_fault(ledger, ledger.pods[:1], STUCK, minutes=minutes)
    inject_fault(ledger, ledger.pods, ledger.build_behaviour(waiting="CrashLoopBackOff"))
    assert (await run_triage(fleet)).verdict.origin.target == ledger.target


@pytest.mark.parametrize(
    ("fault", "minutes", "faulty_count", "log_line"),
    [
        ({"error_ratio": 0.5}, 600, 3, "ERROR deadlock in the local template cache"),
        ({"ready": False}, 600, 12, "ERROR no cache column in table orders"),
        ({"error_ratio": 0.06}, 0, 12, "ERROR NullPointerException in the cache handler"),
        ({"error_ratio": 0.5}, 0, 3, "ERROR pool for cache.staging.svc:6379 exhausted"),
    ],
)
async def test_callee_name_in_log_alone_does_not_set_origin(fleet, fault, minutes, faulty_count, log_line):
    (cache,) = add_call_chain(fleet, "cache")
    cache.callers.clear()
    inject_fault(cache, cache.pods, cache.build_behaviour(**fault), minutes=minutes)
    inject_fault(fleet, fleet.pods[:faulty_count], fleet.build_behaviour(error_ratio=0.9, log_line=log_line))
    assert (await run_triage(fleet)).verdict.origin is None


async def test_single_replica_with_unreadable_dependencies_gets_no_restart():
    fleet = Fleet(size=1, min_available=None)
    (ledger,) = add_call_chain(fleet, "ledger")
    context = build_context(fleet)
    inject_fault(ledger, ledger.pods[:1], STUCK)
    context.cluster.list_workloads = build_async_stub(BackendError("Kubernetes did not answer within 10 s."))
    assert (await run_triage(fleet, context)).plan is None


async def test_firing_alert_below_thresholds_is_traced_to_origin(fleet):
    (ledger,) = add_call_chain(fleet, "ledger")
    ledger.set_behaviour(ledger.pods, ledger.build_behaviour(latency=2))
    inject_fault(fleet, fleet.pods, fleet.build_behaviour(latency=0.14))  # only some of its requests call ledger
    assert (await run_triage(fleet, alert_firing=True)).verdict.origin.target == ledger.target
    assert (await run_triage(fleet)).verdict.cause == "healthy"


async def test_origin_search_with_cycle_and_unknown_host_finds_failing_callee(fleet):
    checkout, ledger = add_call_chain(fleet, "checkout", "ledger")
    ledger.template = ledger.template.model_copy(update={"hosts": ("checkout", "order-service", "ledger", "a.b.c.d")})
    inject_fault(ledger, ledger.pods, ledger.build_behaviour(waiting="CrashLoopBackOff"))
    verdict = (await run_triage(fleet)).verdict
    assert verdict.origin.target == ledger.target
    assert set(verdict.depends_on) == {checkout.target, ledger.target}


async def test_call_graph_merges_metrics_traces_and_settings(fleet):
    checkout, payments, ledger = add_call_chain(fleet, "checkout", "payments", "ledger")
    for service in (fleet, checkout, payments):
        service.template = service.template.model_copy(update={"hosts": ()})
    policy = Policy(services={"payments": {"dependencies": ["Ledger"], "trace_name": "Pay API"}})
    context = replace(build_context(fleet, policy), tracing=FakeTracing([Call("checkout", "Pay API")]))
    context.metrics.query_calls = build_async_stub([Call("shop/order-service", "checkout.shop.svc.cluster.local:80")])
    inject_fault(ledger, ledger.pods[:1], STUCK)
    path = (await run_triage(fleet, context)).verdict.origin.path
    assert path == ("shop/order-service", "shop/checkout", "shop/payments", "shop/ledger")


def build_async_stub(result):
    """Return an async function that raises `result` if `result` is an exception, and returns `result` if not."""

    async def return_or_raise(*args):
        if isinstance(result, Exception):
            raise result
        return result

    return return_or_raise


class FakeTracing:
    def __init__(self, calls):
        self.fetch_calls = build_async_stub(calls)
        self.fetch_failing_traces = build_async_stub(None)


async def test_external_host_with_failing_call_metrics_is_origin(fleet):
    context = build_context(fleet)
    host = "db.example.com"
    original_signals = build_context(fleet).metrics.query_signals

    async def query_signals(targets, time_range):
        service_series = (await original_signals(targets, time_range)).series
        return SignalSet(
            [
                *service_series,
                *(SignalSeries(s.service, s.signal, s.times, s.values, callee=host) for s in service_series),
            ],
            "query",
        )

    context.metrics.query_calls = build_async_stub([Call(str(fleet.target), host)])
    context.metrics.query_signals = query_signals
    inject_fault(fleet, fleet.pods, fleet.build_behaviour(error_ratio=0.4))
    origin = (await run_triage(fleet, context)).verdict.origin
    assert origin.name == host
    assert origin.target is None


@pytest.mark.parametrize("dns_is_up", [True, False])
async def test_cluster_dns_is_origin_only_if_unhealthy(fleet, dns_is_up):
    dns = fleet.add_workload("coredns", 2, namespace="kube-system")
    dns.set_behaviour(dns.pods, dns.build_behaviour(ready=dns_is_up))
    inject_fault(
        fleet,
        fleet.pods,
        fleet.build_behaviour(error_ratio=0.9, log_line="ERROR lookup db on 10.96.0.10:53: no such host"),
    )
    origin = (await run_triage(fleet)).verdict.origin
    assert (origin and origin.target) == (None if dns_is_up else dns.target)


async def test_direct_callee_is_origin_when_signal_query_fails(fleet):
    (payments,) = add_call_chain(fleet, "payments")
    inject_fault(payments, payments.pods, payments.build_behaviour(error_ratio=0.4))
    context = build_context(fleet)
    context.metrics.query_signals = build_async_stub(BackendError("Prometheus did not answer within 10 s."))
    verdict = (await run_triage(fleet, context)).verdict
    assert verdict.origin.target == payments.target
    assert [gap.what for gap in verdict.gaps] == ["dependencies"]


class CallCountingPort:
    def __init__(self, port, counts):
        self._port = port
        self._counts = counts

    def __getattr__(self, name):
        attribute = getattr(self._port, name)
        self._counts[name] += callable(attribute)
        return attribute


async def count_backend_calls(service_count):
    fleet = Fleet()
    counts = Counter()
    for number in range(service_count):
        last_callee = add_call_chain(fleet, f"api-{number}", f"store-{number}", size=2)[-1]
    inject_fault(last_callee, last_callee.pods, last_callee.build_behaviour(error_ratio=0.4))
    context = build_context(fleet)
    ports = {name: CallCountingPort(getattr(context, name), counts) for name in ("cluster", "metrics", "kubernetes")}
    assert (await run_triage(fleet, replace(context, **ports))).verdict.origin.target == last_callee.target
    return counts


async def test_backend_call_count_is_independent_of_service_count():
    assert await count_backend_calls(5) == await count_backend_calls(40)


async def test_call_graph_is_cached_for_five_minutes(fleet):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    context = build_context(fleet)
    query_times = []
    context.metrics.query_calls = lambda: build_async_stub([])(query_times.append(fleet.clock()))
    for _ in range(4):
        await run_triage(fleet, context)
        fleet.clock.advance(minutes=2)
    assert [at - query_times[0] for at in query_times] == [timedelta(0), timedelta(minutes=6)]


def build_workload(path, **labels):
    namespace, name = path.split("/")
    target = Target(namespace=namespace, kind="Deployment", name=name)
    return WorkloadListItem(target=target, labels={"app": name} | labels, desired=1, ready=1)


NAMES = ServiceNameResolver(
    [
        build_workload("shop/db-main", role="db"),
        build_workload("shop/web"),
        build_workload("staging/web"),
        build_workload("bank/pay"),
    ],
    [
        ServiceObject(
            metadata={"namespace": "shop", "name": "db", "uid": "1"},
            spec={"selector": {"role": "db"}, "clusterIPs": ["10.0.0.7"]},
        )
    ],
    Policy(),
)


@pytest.mark.parametrize(
    ("text", "expected_for_host", "expected_for_trace"),
    [
        *((host, "shop/db-main", "shop/db-main") for host in ("db", "DB:5432", "db.shop", "shop/db", "10.0.0.7:5432")),
        *((host, "shop/db-main", "shop/db-main") for host in ("db-0.db", "db-0.db.shop.svc.cluster.local.")),
        ("web", "shop/web", "shop/web"),
        ("web.staging", "staging/web", "staging/web"),
        ("pay", None, "bank/pay"),
        ("api.web", None, None),
        ("db.example.com", None, None),
        ("", None, None),
    ],
)
def test_host_and_trace_callee_lookups_resolve_each_name_format_to_expected_workload(
    text, expected_for_host, expected_for_trace
):
    matches = [
        [str(workload.target) for workload in lookup(text, "shop")]
        for lookup in (NAMES.resolve_host, NAMES.resolve_callee)
    ]
    assert matches == [[name] if name else [] for name in (expected_for_host, expected_for_trace)]


def test_callee_lookup_with_ambiguous_namespace_returns_empty_list():
    assert NAMES.resolve_callee("web", "bank") == []


def test_callee_lookup_prefers_namespace_with_both_services():
    assert NAMES.resolve_callee("db-main", "staging", "web") == []
    assert len(NAMES.resolve_callee("db-main", "bank", "pay")) == 1
