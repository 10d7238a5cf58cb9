"""Implements the `Metrics` port on a simulated fleet."""

import bisect
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from statistics import fmean

from graphs.errors import BackendError
from graphs.models.calls import Call, SignalSet, TimeRange, build_request_series
from graphs.models.chart import ChartRequest, ChartSeries
from graphs.models.cluster import Target
from graphs.models.metrics import (
    Gauge,
    HistoryPoint,
    Latency,
    Measurement,
    NodeSignal,
    QueryTable,
    QueueBacklog,
    RefusedQueryError,
    RequestCounts,
    RequestHistory,
    Timing,
    Traffic,
    Usage,
)
from graphs.models.origins import SignalSeries
from graphs.models.trends import (
    RATE_RANGE,
    InspectionScope,
    PodRequestStats,
    RequestStats,
    SeriesKey,
    TimeSeriesSet,
    Trend,
)
from integrations.simulated import trends
from integrations.simulated.cluster import CPU_LIMIT, MEMORY_LIMIT
from integrations.simulated.fleet import Behaviour, Fleet, SimulatedPod

SCRAPE_SECONDS = 10
TAIL_TO_MEAN_RATIO = 4
SOURCE = "simulated metrics"

type ServedRequests = list[tuple[float, Behaviour]]  # request counts, each with the behaviour that served them


class SimulatedMetrics:
    def __init__(self, fleet: Fleet) -> None:
        self._main_fleet = fleet

    def _get_fleet(self, target: Target | None = None) -> Fleet:
        if not self._main_fleet.prometheus_up:
            raise BackendError("Prometheus did not answer within 10 s.")
        return next((other for other in self._main_fleet.other_fleets if other.target == target), self._main_fleet)

    async def query_traffic(self, target: Target, windows: Sequence[int]) -> Traffic:
        fleet = self._get_fleet(target)
        rng = _create_rng(fleet, "traffic")
        pods: dict[str, tuple[RequestCounts, ...]] = {}
        for seconds in windows:
            for name, served in _group_requests_by_pod(fleet, seconds).items():
                requests, errors = _sum_requests(served)
                if fleet.noise:  # a longer window includes the random counts of the shorter one
                    shorter = pods[name][-1] if name in pods else RequestCounts(seconds=0, requests=0, errors=0)
                    shorter_expected = _sum_requests(_list_pod_requests(fleet, name, shorter.seconds))
                    extra_requests = _sample_poisson(rng, requests - shorter_expected[0])
                    errors = shorter.errors + min(extra_requests, _sample_poisson(rng, errors - shorter_expected[1]))
                    requests = shorter.requests + extra_requests
                pods[name] = (*pods.get(name, ()), RequestCounts(seconds=seconds, requests=requests, errors=errors))
        return Traffic(pods=pods, family="simulated", query=f"{SOURCE}: requests by pod over $window")

    async def query_latency(self, target: Target, seconds: int, quantile: float) -> Latency:
        fleet = self._get_fleet(target)
        sample_jitter = partial(_sample_jitter, _create_rng(fleet, "latency"), fleet)
        pods = {
            name: Timing(mean=mean * sample_jitter(), tail=mean * TAIL_TO_MEAN_RATIO * sample_jitter() ** 2)
            for name, served in _group_requests_by_pod(fleet, seconds).items()
            if (mean := _compute_mean_latency(served))
        }
        return Latency(seconds=seconds, quantile=quantile, pods=pods, query=f"{SOURCE}: latency by pod")

    async def query_service_latency(self, target: Target, seconds: int, quantile: float | None) -> Measurement | None:
        served = _list_requests(self._get_fleet(target), seconds)
        if not (mean := _compute_mean_latency(served)):
            return None
        value = _compute_latency_quantile(served, quantile) if quantile else mean
        return Measurement(value=value, query=f"{SOURCE}: latency over {seconds}s")

    async def list_metric_names(self, target: Target) -> dict[str, tuple[str, ...]]:
        return {}

    async def run_restricted_query(self, target: Target, query: str) -> QueryTable:
        raise RefusedQueryError("a simulated fleet has no PromQL.")

    async def query_usage(self, target: Target) -> Usage:
        behaviours = _get_current_behaviours(self._get_fleet(target))
        return Usage(
            memory={name: {"app": behaviour.memory_share * MEMORY_LIMIT} for name, behaviour in behaviours.items()},
            cpu={name: {"app": behaviour.cpu_share * CPU_LIMIT} for name, behaviour in behaviours.items()},
            memory_query=f"{SOURCE}: memory by pod",
            cpu_query=f"{SOURCE}: CPU by pod",
        )

    async def query_throttling(self, target: Target) -> Gauge:
        behaviours = _get_current_behaviours(self._get_fleet(target))
        shares = {name: trends.get_throttled_ratio(behaviour) for name, behaviour in behaviours.items()}
        return Gauge(values=shares, query=f"{SOURCE}: throttling by pod")

    async def query_backlog(self, target: Target) -> QueueBacklog | None:
        if (length := self._get_fleet(target).backlog) is None:
            return None
        return QueueBacklog(current=length, earlier=length / 3, query=f"{SOURCE}: queue length")

    async def query_calls(self) -> list[Call]:
        return []

    async def query_signals(self, targets: Sequence[Target], time_range: TimeRange) -> SignalSet:
        series: list[SignalSeries] = []
        for target in targets:
            points = list(_generate_points(self._get_fleet(target), *time_range))
            series += (signal for signal in build_request_series(str(target), points) if signal.values)
        return SignalSet(series, f"{SOURCE}: requests by workload")

    async def query_trend(self, trend: Trend, scope: InspectionScope, now: datetime) -> TimeSeriesSet:
        fleets = trends.list_fleets_in_scope(self._get_fleet(), scope)
        return TimeSeriesSet(dict(trends.generate_series(fleets, trend, now)), f"{SOURCE}: {trend.replace('_', ' ')}")

    async def query_request_stats(self, scope: InspectionScope, targets: Sequence[Target]) -> RequestStats:
        query = f"{SOURCE}: requests by pod"
        pods: dict[SeriesKey, PodRequestStats] = {}
        for fleet in trends.list_fleets_in_scope(self._get_fleet(), scope):
            rng = _create_rng(fleet, "served")
            for name, served in _group_requests_by_pod(fleet, RATE_RANGE.seconds).items():
                (requests, errors), mean = _sum_requests(served), _compute_mean_latency(served)
                errors = _sample_poisson(rng, errors) if fleet.noise else errors
                mean = mean and mean * _sample_jitter(rng, fleet)
                pods[fleet.target.namespace, name] = PodRequestStats(requests, errors, mean, query, query)
        return RequestStats(pods, query=query)

    async def query_node_signals(self, addresses: Mapping[str, str]) -> dict[NodeSignal, Gauge]:
        faults = self._get_fleet().node_faults
        shares = {name: 0.12 if name in faults else 0.001 for name in addresses}
        return {"retransmits": Gauge(values=shares, query=f"{SOURCE}: TCP retransmits by node")}

    async def query_history(self, target: Target, until: datetime) -> RequestHistory:
        fleet = self._get_fleet(target)
        points = _generate_points(fleet, until - timedelta(hours=1), until, step=120)
        yesterday = _compute_mean_latency(_list_requests(fleet, 600, until - timedelta(days=1)))
        return RequestHistory(points=tuple(points), latency_yesterday=yesterday, query=f"{SOURCE}: the last hour")

    async def query_chart_series(self, chart: ChartRequest) -> ChartSeries:
        fleet = self._get_fleet(chart.target)
        times = [chart.start + (chart.end - chart.start) * step / 40 for step in range(41)]

        def generate_points(is_suspect: bool) -> Iterator[tuple[datetime, float]]:
            for at in times:
                by_pod = _group_requests_by_pod(fleet, 60, at)
                group = [served for name, served in by_pod.items() if (name in chart.suspects) == is_suspect]
                if any(group):
                    yield at, _compute_chart_value(chart, group)

        suspects, others = tuple(generate_points(True)), tuple(generate_points(False))
        return ChartSeries(suspects=suspects, others=others, query=f"{SOURCE}: {chart.signal}")


def _generate_points(fleet: Fleet, start: datetime, end: datetime, step: int) -> Iterator[HistoryPoint]:
    rng, seconds = _create_rng(fleet, "history"), min(2 * step, 120)
    for offset in range(0, round((end - start).total_seconds()) + 1, step):
        at = start + timedelta(seconds=offset)
        served = _list_requests(fleet, seconds, at)
        (requests, errors), mean = _sum_requests(served), _compute_mean_latency(served)
        yield HistoryPoint(
            at=at,
            rate=requests / seconds * _sample_jitter(rng, fleet) ** 0.5,
            error_ratio=(_sample_poisson(rng, errors) if fleet.noise else errors) / requests if requests else None,
            mean_latency=mean and mean * _sample_jitter(rng, fleet),
        )


def _compute_chart_value(chart: ChartRequest, pods: list[ServedRequests]) -> float:
    served = _flatten_requests(pods)
    requests, errors = _sum_requests(served)
    return {
        "errors": errors / requests if requests else 0,
        "latency": _compute_mean_latency(served) or 0,
        "requests": requests / 60 / len(pods),
        "memory": fmean(behaviour.memory_share for _, behaviour in served) * MEMORY_LIMIT,
    }[chart.signal]


def _group_requests_by_pod(fleet: Fleet, seconds: int, end: datetime | None = None) -> dict[str, ServedRequests]:
    """Return the requests in the `seconds` before `end`, by pod name. As in Prometheus, deleted pods are included and a
    rate requires two scrapes."""
    end = end or fleet.clock()
    start = end - timedelta(seconds=seconds)
    requests_by_pod: dict[str, ServedRequests] = {}
    for pod in fleet.all_pods:
        if _is_scraped(pod, start, end):
            requests_by_pod.setdefault(pod.name, []).extend(pod.count_requests(start, end))
    return requests_by_pod


def _list_requests(fleet: Fleet, seconds: int, end: datetime | None = None) -> ServedRequests:
    return _flatten_requests(_group_requests_by_pod(fleet, seconds, end).values())


def _list_pod_requests(fleet: Fleet, name: str, seconds: int) -> ServedRequests:
    end = fleet.clock()
    start = end - timedelta(seconds=seconds)
    return _flatten_requests(pod.count_requests(start, end) for pod in fleet.all_pods if pod.name == name)


def _is_scraped(pod: SimulatedPod, start: datetime, end: datetime) -> bool:
    seconds = (min(end, pod.deleted_at or end) - max(start, pod.ready_at)).total_seconds()
    behaviour = pod.get_behaviour(start)
    return seconds >= 2 * SCRAPE_SECONDS and behaviour.scraped and not behaviour.waiting


def _get_current_behaviours(fleet: Fleet) -> dict[str, Behaviour]:
    scraped = _group_requests_by_pod(fleet, 120)
    return {pod.name: pod.get_behaviour(fleet.clock()) for pod in fleet.pods if pod.name in scraped}


def _flatten_requests(pods: Iterable[Iterable[tuple[float, Behaviour]]]) -> ServedRequests:
    return [phase for served in pods for phase in served]


def _sum_requests(served: ServedRequests) -> tuple[float, float]:
    """Return the request count and the error count of `served`."""
    error_count = sum(requests * behaviour.error_ratio for requests, behaviour in served)
    return sum(requests for requests, _ in served), error_count


def _compute_mean_latency(served: ServedRequests) -> float | None:
    weights = [requests for requests, _ in served]
    return fmean([behaviour.latency for _, behaviour in served], weights) if any(weights) else None


def _compute_latency_quantile(served: ServedRequests, quantile: float) -> float:
    """Return the latency at `quantile`, assuming an exponential distribution for each behaviour."""
    max_slower_count = (1 - quantile) * sum(requests for requests, _ in served)

    def is_upper_bound(milliseconds: int) -> bool:
        slower_counts = (count * math.exp(-milliseconds / 1000 / behaviour.latency) for count, behaviour in served)
        return sum(slower_counts) <= max_slower_count

    return bisect.bisect_left(range(3_600_000), True, key=is_upper_bound) / 1000


def _create_rng(fleet: Fleet, purpose: str) -> random.Random:
    return random.Random(f"{fleet.uid} {purpose} {fleet.clock()}")


def _sample_jitter(rng: random.Random, fleet: Fleet) -> float:
    return rng.lognormvariate(0, fleet.noise)


def _sample_poisson(rng: random.Random, mean: float) -> int:
    if mean > 30:
        return max(0, round(rng.gauss(mean, math.sqrt(mean))))
    count, time = 0, rng.expovariate(1)
    while time < mean:
        count, time = count + 1, time + rng.expovariate(1)
    return count
