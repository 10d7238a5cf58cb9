"""Ranks a workload and its dependencies as origins of a fault, with a constant number of queries."""

import statistics
from collections.abc import Iterator
from datetime import timedelta

from graphs.analysis.case import Case
from graphs.analysis.symptoms import is_much_slower
from graphs.collectors.calls.graph import DependencyGraph
from graphs.collectors.initial import WINDOWS
from graphs.models.calls import OriginCandidate, OriginRanking, TimeRange, build_request_series
from graphs.models.origins import RankingInput, SignalSeries
from graphs.models.policy import Thresholds
from graphs.origins import rank
from graphs.ports import Metrics

MAX_CANDIDATES = 3
RECENT_SAMPLE_COUNT = 4
STEP_BOUNDS_SECONDS = 15, 60  # minimum and maximum
SAMPLE_COUNT, MAX_RANGE_SECONDS = 120, 3600
LARGE_GRAPH_SIZE = 100


async def rank_origin_candidates(metrics: Metrics, case: Case, graph: DependencyGraph) -> OriginRanking:
    time_range = _compute_time_range(case, len(graph.workloads))
    signals = await metrics.query_signals([item.target for item in graph.workloads.values()], time_range)
    series = [*graph.normalize_series(signals.series), *_build_deploy_series(graph, time_range)]
    measured = {item.callee or item.service for item in series if item.signal == "request_rate"}
    if graph.root not in measured and (history := case.observations.history):
        # The workload is measured only by custom PromQL or by an ingress.
        series += build_request_series(graph.root, history.points, history.query, history.mean_query)
    ranking = rank(RankingInput(time_range.end.timestamp(), graph.root, time_range.step, graph.calls, series))
    candidates = [
        OriginCandidate(
            name=item.service,
            target=workload_item.target if (workload_item := graph.workloads.get(item.service)) else None,
            path=graph.paths[item.service],
            changes=item.changes[:3],
            alert_share=item.alert_share,
            callees=tuple(callee for caller, callee in graph.calls if caller == item.service),
        )
        for item in ranking.candidates[:MAX_CANDIDATES]
        if item.changes
    ]
    confident = ranking.confident and bool(ranking.candidates[0].changes)
    calls = [item for item in series if item.callee]
    return OriginRanking(
        candidates=tuple(candidates),
        confident=confident,
        measured_services=frozenset(measured),
        query=signals.query,
        measured_calls=frozenset((item.service, item.callee) for item in calls),
        degraded_calls=frozenset((item.service, item.callee) for item in calls if _is_degraded(item, case.thresholds)),
    )


def _is_degraded(series: SignalSeries, limits: Thresholds) -> bool:
    recent_max = max(series.values[-RECENT_SAMPLE_COUNT:], default=0)
    if series.signal == "latency_mean" and series.values:
        return is_much_slower(recent_max, statistics.median_low(series.values[: len(series.values) // 3 + 1]), limits)
    return series.signal == "error_ratio" and recent_max > limits.error_ratio


def _compute_time_range(case: Case, service_count: int) -> TimeRange:
    """Return the query range. Its step is the shortest window that is longer than the scrape interval. If the interval
    is unknown, the step is the shortest window that has samples."""
    traffic, (min_step, max_step) = case.observations.traffic, STEP_BOUNDS_SECONDS
    windows = [traffic.service, *traffic.pods.values()] if traffic else []
    sample_count = SAMPLE_COUNT
    if service_count > LARGE_GRAPH_SIZE:  # halve the resolution and keep the duration
        min_step, sample_count = 2 * min_step, sample_count // 2
    if traffic and (interval := traffic.sampling.interval):
        usable_steps = [seconds for seconds in WINDOWS if seconds > interval]
    else:
        usable_steps = [pod_windows[0].seconds for pod_windows in windows if pod_windows]
    step = max(min_step, min([max_step, *usable_steps]))
    end = case.now.replace(microsecond=0)
    return TimeRange(end - timedelta(seconds=min(sample_count * step, MAX_RANGE_SECONDS)), end, step)


def _build_deploy_series(graph: DependencyGraph, time_range: TimeRange) -> Iterator[SignalSeries]:
    times = range(round(time_range.start.timestamp()), round(time_range.end.timestamp()) + 1, time_range.step)
    for name, workload_item in graph.workloads.items():
        if (rolled_out_at := workload_item.rolled_out_at) and rolled_out_at > time_range.start:
            yield SignalSeries(name, "deploy", times, [float(time >= rolled_out_at.timestamp()) for time in times])
