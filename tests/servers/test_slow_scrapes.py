"""Tests of long scrape intervals and delayed ingestion, on real metric stores with backdated samples."""

import time
from dataclasses import replace
from datetime import timedelta

import pytest
import requests
from pytest import approx

from graphs.collectors import initial
from graphs.models.calls import TimeRange
from graphs.models.chart import ChartRequest
from graphs.models.questions import Question
from graphs.questions.graph import answer_question
from integrations.prometheus.settings import ServiceMetrics
from integrations.simulated.fleet import Fleet
from tests.bot.conftest import harness  # noqa: F401 (a fixture)
from tests.servers.prometheus.scraper import Scraper
from tests.simulation import STUCK, build_context, inject_fault, run_triage
from tests.support.prometheus import processes
from tests.support.prometheus.remote_write import write_series

CUSTOM_QUERIES = ServiceMetrics(
    requests="sum by (pod) (rate(http_requests_total{$selector}[$window]))",
    errors='sum by (pod) (rate(http_requests_total{$cluster,pod=~"$pods",code="500"}[$window]))',
    latency="rate(http_request_duration_seconds_sum{$selector}[$window])"
    " / rate(http_request_duration_seconds_count{$selector}[$window])",
)


@pytest.fixture
def url(tmp_path):
    with processes.start_prometheus(tmp_path) as url:
        yield url


async def triage_each_phase(scraper, service=None):
    """Triage the fleet of `scraper` 12 times, one twelfth of the scrape interval apart, and return the reports."""
    context, reports = scraper.build_context(service), []
    for _ in range(12):
        scraper.fleet.clock.advance(seconds=scraper.interval // 12 or 1)
        reports.append(await run_triage(scraper.fleet, context))
    return reports


@pytest.mark.parametrize(
    ("interval", "delay", "size", "behaviour", "service"),
    [
        (60, 5, 12, STUCK, None),
        (60, 5, 3, STUCK, None),
        (60, 5, 12, STUCK, CUSTOM_QUERIES),
        (60, 5, 12, replace(STUCK, error_ratio=0.15, latency=0.05), None),
        (60, 5, 12, replace(STUCK, error_ratio=0), None),
        (60, 5, 12, replace(STUCK, rate=0), None),
        (15, 5, 12, replace(STUCK, error_ratio=0), None),
        (15, 110, 4, replace(STUCK, latency=0.05), None),
        (120, 20, 4, replace(STUCK, latency=0.05), None),
    ],
    ids=["errors", "3-pods", "own-queries", "moderate", "slow", "stalled", "slow-15s", "long-delay", "120s"],
)
async def test_restart_of_faulty_pods_is_planned_at_every_scrape_phase(url, interval, delay, size, behaviour, service):
    fleet = Fleet(size=size, min_available=1)
    expected = inject_fault(fleet, fleet.pods[: max(1, size // 4)], behaviour, minutes=9)
    for report in await triage_each_phase(Scraper(url, fleet, interval, delay), service):
        assert report.verdict.cause == "stuck_pods", report.verdict.headline
        assert {pod.uid for pod in report.plan.pods} == expected


@pytest.mark.parametrize(("interval", "delay"), [(60, 5), (60, 70), (120, 20)])
async def test_healthy_service_is_reported_healthy_at_every_scrape_phase(url, fleet, interval, delay):
    reports = await triage_each_phase(Scraper(url, fleet, interval, delay))
    assert {report.verdict.headline for report in reports} == {"healthy"}


async def test_short_scrape_interval_detects_faulty_pods_within_30_seconds(url, fleet):
    expected = inject_fault(fleet, fleet.pods[:3], replace(STUCK, latency=0.05), minutes=0.5)
    verdict = (await run_triage(fleet, Scraper(url, fleet, 10, 2).build_context())).verdict
    assert {pod.uid for pod in verdict.suspects} == expected
    assert verdict.snapshot.seconds == 30


@pytest.mark.parametrize("interval", [10, 60])
async def test_stopped_ingestion_yields_could_not_see(url, fleet, interval):
    verdict = (await run_triage(fleet, Scraper(url, fleet, interval, delay=250).build_context())).verdict
    assert verdict.cause == "could_not_see"


async def test_metric_queries_with_60_second_scrape_interval_return_every_series(url, fleet):
    context = Scraper(url, fleet, 60, 5, container_delay=20).build_context()
    metrics, target, nodes = context.metrics, fleet.target, {node.name: "" for node in fleet.nodes}
    for _ in range(12):
        fleet.clock.advance(seconds=5)
        now = fleet.clock()
        start = now - timedelta(minutes=10)
        assert (
            len((await metrics.query_usage(target)).cpu) == len((await metrics.query_throttling(target)).values) == 12
        )
        assert (await metrics.query_node_signals(nodes))["retransmits"].values.keys() == nodes.keys()
        for pod in fleet.pods:
            chart = ChartRequest(title="", target=target, signal="errors", suspects=(pod.name,), start=start, end=now)
            assert (await metrics.query_chart_series(chart)).suspects[-1][0] == now
        signals = await metrics.query_signals([target], TimeRange(start, now, 60))
        (rates,) = (series.values for series in signals.series if series.signal == "request_rate")
        history = await metrics.query_history(target, now)
        assert (rates[-1], history.points[-1].rate) == approx((600, 600), rel=0.06)


@pytest.mark.parametrize("period", ["minute", "2 minutes"])
async def test_question_period_is_extended_to_minimum_window(url, fleet, period):
    context = Scraper(url, fleet, 60, 5).build_context()
    (result,) = (await answer_question(context, Question(text=f"order-service qps in the last {period}"))).results
    assert result.figures["seconds"] == 180
    assert result.figures["rate"] == approx(600, rel=0.05)
    assert "in the last 3 min" in result.headline


async def test_fix_is_verified_with_60_second_scrape_interval(url, harness):  # noqa: F811
    fleet = harness.fleet
    harness.context = Scraper(url, fleet, 60, 5).build_context()
    await harness.start_bot()
    expected = inject_fault(fleet, fleet.pods[:3], STUCK, minutes=5)
    await harness.send_alert()
    await harness.click_button("Restart")
    await harness.advance_time(minutes=7, step=10)
    assert set(fleet.evicted) == expected
    assert ": fixed" in harness.headline


@pytest.mark.parametrize("start_store", [processes.start_prometheus, processes.start_victoria_metrics])
async def test_verification_excludes_requests_before_change(tmp_path, fleet, start_store):
    """Check the error counts of a pod that kept its name and failed every request until a change 100 s ago."""
    now, name = int(time.time()), fleet.pods[0].name
    changed_at, times = now - 100, range(now - 900, now, 15)
    labels = {"__name__": "http_requests_total", "namespace": "shop", "pod": name}
    series = [
        (labels | {"code": "500"}, [(at, 10 * (min(at, changed_at) - times[0])) for at in times]),
        (labels | {"code": "200"}, [(at, 10 * max(at - changed_at, 0)) for at in times]),
    ]
    with start_store(tmp_path) as url:
        write_series(url, series)
        requests.get(f"{url}/internal/force_flush", timeout=10)  # only VictoriaMetrics buffers writes
        processes.wait_until(lambda: processes.run_query(url, "http_requests_total"), "the samples")
        context = replace(build_context(fleet), metrics=processes.create_metrics(url))
        workload = await context.cluster.fetch_workload(fleet.target)
        observations = await initial.fetch_traffic(context, workload, [15, 30, 60, int(time.time()) - changed_at])
    windows = observations.traffic.pods[name]
    assert windows[-1].requests > 300
    assert [counts.errors for counts in windows] == [0] * len(windows)
