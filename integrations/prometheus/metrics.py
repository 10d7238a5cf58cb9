"""Implements the `Metrics` port on Prometheus."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib.util import find_spec

from graphs.errors import BackendError
from graphs.models.calls import Call, SignalSet, TimeRange
from graphs.models.chart import ChartRequest, ChartSeries
from graphs.models.citations import pin_query
from graphs.models.cluster import Target
from graphs.models.metrics import (
    MEAN_OUTLIER_FACTOR,
    Gauge,
    HistoryPoint,
    Latency,
    Measurement,
    NodeSignal,
    QueryRow,
    QueryTable,
    QueueBacklog,
    RefusedQueryError,
    RequestCounts,
    RequestHistory,
    Timing,
    Traffic,
    Usage,
    Windows,
)
from graphs.models.sampling import Sampling
from graphs.models.trends import InspectionScope, RequestStats, TimeSeriesSet, Trend
from graphs.ports import Clock
from integrations.prometheus.catalog import build_catalog
from integrations.prometheus.charts import query_memory_series, query_request_series
from integrations.prometheus.client import PrometheusClient, Sample
from integrations.prometheus.containers import ContainerQueries
from integrations.prometheus.fleet import FleetMetricsReader
from integrations.prometheus.metric_discovery import DiscoveredMetrics, DiscoveryCache
from integrations.prometheus.nodes import query_node_signals
from integrations.prometheus.placeholders import fill_placeholders
from integrations.prometheus.queries import (
    MAX_NAMES,
    PART_LABEL,
    Grouping,
    MatcherScope,
    WorkloadSelection,
    build_loose_pod_pattern,
    combine_queries,
    format_matcher,
)
from integrations.prometheus.request_sources import (
    CustomSource,
    FamilySource,
    RequestSource,
    build_combined_query,
    extract_means,
    sum_requests,
)
from integrations.prometheus.sampling import SamplingCache
from integrations.prometheus.settings import PrometheusSettings, ServiceMetrics
from integrations.prometheus.trends import TrendReader
lazy from integrations.prometheus.query_guard import restrict_query

HISTORY_RANGE = timedelta(hours=1)
HISTORY_STEP_SECONDS = 30
YESTERDAY_WINDOW_SECONDS = 600
BACKLOG_COMPARISON_OFFSET = timedelta(minutes=10)
BASELINE_POD_COUNT = 10
MAX_RESTRICTED_SERIES, MAX_RESTRICTED_SAMPLES = 5_000, 2_000_000  # read by one model-written query
ASSUMED_SCRAPE_SECONDS = 15
SCRAPE_LABELS = {"__name__", "namespace", "job", "instance", "endpoint", "service", "id", "image", "name", "node"}
NO_POD = ""  # the key of a service-level result


class PrometheusMetrics:
    def __init__(
        self, settings: PrometheusSettings, find_overrides: Callable[[Target], ServiceMetrics | None], clock: Clock
    ) -> None:
        self._client = PrometheusClient(settings)
        self._find_overrides = find_overrides
        self._clock = clock
        label, value = settings.cluster_label, settings.cluster_value
        self._cluster = MatcherScope((format_matcher(label, "=", value),) if value else ())
        catalog = build_catalog(settings)
        self._discovery = DiscoveryCache(self._client, catalog.select_inbound(), self._cluster, clock)
        self._sampling_cache = SamplingCache(self._client, clock)
        self._trend_reader = TrendReader(self._client, catalog, self._cluster)
        self._fleet_reader = FleetMetricsReader(self._client, self._sampling_cache, catalog, self._cluster)

    def close(self) -> None:
        self._client.close()

    async def query_traffic(self, target: Target, windows: Sequence[int]) -> Traffic:
        if not (source := await self._find_source(target)):
            return Traffic(pods={}, query="")
        was_cached = bool(self._sampling_cache.get_cached_sampling(source.counter).interval)
        traffic = await self._query_traffic(source, windows)
        if was_cached and _lacks_recent_samples(traffic, windows):  # the scrape interval or the delay may have grown
            self._sampling_cache.invalidate(source.counter)
            sampling = await self._sampling_cache.get_sampling(source.counter)
            if sampling.recent_seconds > traffic.sampling.recent_seconds:
                traffic = await self._query_traffic(source, windows)
        if isinstance(source, FamilySource) and _lacks_recent_samples(traffic, windows):  # a release may rename metrics
            overrides, seconds = self._get_metric_overrides(target), traffic.sampling.recent_seconds
            new_source = (await self._discovery.rediscover_metrics(target, overrides, seconds)).source
            if new_source and new_source != source:
                return await self._query_traffic(new_source, windows)
        return traffic

    async def query_latency(self, target: Target, seconds: int, quantile: float) -> Latency:
        source = await self._find_source(target)
        if not source or not (mean_query := source.build_mean_query(seconds, Grouping(source.pod_label))):
            return Latency(seconds=seconds, quantile=quantile, pods={}, query="")
        pod_means = await self._query_by_pod(mean_query, source.pod_label)
        tail_query = pod_means and source.build_pod_quantile_query(seconds, quantile, _select_quantile_pods(pod_means))
        tails = await self._query_by_pod(tail_query, source.pod_label) if tail_query else {}
        pods = {pod: Timing(mean=value, tail=tails.get(pod)) for pod, value in pod_means.items()}
        service = pods.pop(NO_POD, None)
        query = source.build_pod_quantile_query(seconds, quantile) if tails else None
        return Latency(
            seconds=seconds,
            quantile=quantile,
            pods=pods,
            service=None if pods else service,
            query=query or mean_query,
            mean_query=mean_query,
            total_mean=source.build_total_mean_query(),
        )

    async def query_service_latency(self, target: Target, seconds: int, quantile: float | None) -> Measurement | None:
        if not (source := await self._find_source(target)):
            return None
        query = source.build_quantile_query(seconds, quantile) if quantile else source.build_mean_query(seconds)
        value = await self._query_value(query)
        return None if value is None else Measurement(value=value, query=str(query))

    async def list_metric_names(self, target: Target) -> dict[str, tuple[str, ...]]:
        selector = self._cluster.select_target(target).build_selector()
        samples = await self._client.query_instant(f"topk by (__name__) (1, {selector})")
        return {row.labels["__name__"]: tuple(sorted(row.labels.keys() - SCRAPE_LABELS)) for row in samples}

    async def run_restricted_query(self, target: Target, query: str) -> QueryTable:
        """Return the result of `query` on the pods of `target`. Its cost is estimated before it runs."""
        if not find_spec("promql_parser"):
            raise RefusedQueryError("checking it needs the package promql-parser.")
        restricted = restrict_query(query, self._cluster.select_target(target), await self.list_metric_names(target))
        query_instant = self._client.query_instant
        results = await asyncio.gather(*(query_instant(f"count({read.selector})") for read in restricted.reads))
        series_counts = [result[0].value if result else 0 for result in results]
        samples_per_series = [max(1, read.range.total_seconds() / ASSUMED_SCRAPE_SECONDS) for read in restricted.reads]
        sample_count = sum(count * length for count, length in zip(series_counts, samples_per_series, strict=True))
        if (series_count := sum(series_counts)) > MAX_RESTRICTED_SERIES or sample_count > MAX_RESTRICTED_SAMPLES:
            raise RefusedQueryError(f"it would read {series_count:,.0f} series and about {sample_count:,.0f} samples.")
        rows = [QueryRow(labels=labels, value=value) for labels, _, value in await query_instant(restricted.query)]
        return QueryTable(query=restricted.query, rows=tuple(sorted(rows, key=lambda row: -row.value)))

    async def query_usage(self, target: Target) -> Usage:
        containers = self._select_containers(target)
        return await self._sampling_cache.run_query(containers.counter, partial(self._read_usage, containers))

    async def _read_usage(self, containers: ContainerQueries, seconds: int) -> Usage:
        memory, cpu = containers.build_memory_query(), containers.build_cpu_query(seconds)
        memory_total, cpu_total = containers.build_totals(seconds)
        parts: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
        for labels, _, value in await self._client.query_instant(combine_queries({"memory": memory, "cpu": cpu})):
            parts[labels.get(PART_LABEL, "")][labels.get("pod", "")][labels.get("container", "")] = value
        return Usage(
            memory=parts["memory"],
            cpu=parts["cpu"],
            memory_query=memory,
            cpu_query=cpu,
            memory_total=memory_total,
            cpu_total=cpu_total,
        )

    async def query_history(self, target: Target, until: datetime) -> RequestHistory:
        if not (source := await self._find_source(target)):
            return RequestHistory(points=(), query="")
        return await self._sampling_cache.run_query(source.counter, partial(self._read_history, source, until))

    async def _read_history(self, source: RequestSource, until: datetime, seconds: int) -> RequestHistory:
        query = build_combined_query(source, Grouping(), seconds)
        day_before = until - timedelta(days=1)
        yesterday_query = source.build_mean_query(max(YESTERDAY_WINDOW_SECONDS, seconds))
        samples, yesterday = await asyncio.gather(
            self._client.query_range(query, until - HISTORY_RANGE, until, HISTORY_STEP_SECONDS),
            self._query_value(yesterday_query, day_before),
        )
        return RequestHistory(
            points=_build_history_points(source, samples),
            latency_yesterday=yesterday,
            query=source.build_rates_query(Grouping(), seconds),
            mean_query=source.build_mean_query(seconds) or "",
            yesterday_query=pin_query(yesterday_query, day_before) if yesterday_query else "",
        )

    async def query_throttling(self, target: Target) -> Gauge:
        containers = self._select_containers(target)
        sampling = await self._sampling_cache.get_sampling(containers.counter)
        query = containers.build_throttling_query(sampling.recent_seconds)
        return Gauge(values=await self._query_by_pod(query, "pod"), query=query)

    async def query_backlog(self, target: Target) -> QueueBacklog | None:
        if custom_query := self._get_metric_overrides(target).backlog:
            source = await self._find_source(target)
            sampling = await self._sampling_cache.get_sampling(source.counter if source else None)
            series: str | None = fill_placeholders(custom_query, target, self._cluster, f"{sampling.recent_seconds}s")
        else:
            series = (await self._discover_metrics(target)).in_flight_selector
        if not series:
            return None
        query, earlier_at = f"sum({series})", self._clock() - BACKLOG_COMPARISON_OFFSET
        now, earlier = await asyncio.gather(self._query_value(query), self._query_value(query, earlier_at))
        if now is None:
            return None
        earlier_query = "" if earlier is None else pin_query(query, earlier_at)
        return QueueBacklog(current=now, earlier=earlier, query=query, earlier_query=earlier_query)

    async def query_calls(self) -> list[Call]:
        return await self._fleet_reader.query_calls()

    async def query_signals(self, targets: Sequence[Target], time_range: TimeRange) -> SignalSet:
        return await self._fleet_reader.query_signals(targets, time_range)

    async def query_trend(self, trend: Trend, scope: InspectionScope, now: datetime) -> TimeSeriesSet:
        return await self._trend_reader.query_trend(trend, scope, now)

    async def query_request_stats(self, scope: InspectionScope, targets: Sequence[Target]) -> RequestStats:
        overrides = {target: self._get_metric_overrides(target) for target in targets}
        return await self._trend_reader.query_request_stats(scope, overrides)

    async def query_node_signals(self, addresses: Mapping[str, str]) -> dict[NodeSignal, Gauge]:
        return await query_node_signals(self._client, self._sampling_cache, self._cluster, addresses)

    async def query_chart_series(self, chart: ChartRequest) -> ChartSeries:
        if chart.signal == "memory":
            return await query_memory_series(self._client, self._cluster, chart)
        if not (source := await self._find_source(chart.target)):
            return ChartSeries()
        query_series = partial(query_request_series, self._client, source, chart)
        return await self._sampling_cache.run_query(source.counter, query_series)

    def _select_containers(self, target: Target) -> ContainerQueries:
        return ContainerQueries(self._cluster, WorkloadSelection.from_target(target), build_loose_pod_pattern(target))

    def _get_metric_overrides(self, target: Target) -> ServiceMetrics:
        return self._find_overrides(target) or ServiceMetrics()

    async def _discover_metrics(self, target: Target) -> DiscoveredMetrics:
        return await self._discovery.get_metrics(target, self._get_metric_overrides(target))

    async def _find_source(self, target: Target) -> RequestSource | None:
        if (overrides := self._get_metric_overrides(target)).requests:
            return CustomSource(overrides, target, self._cluster)
        return (await self._discover_metrics(target)).source

    async def _query_traffic(self, source: RequestSource, windows: Sequence[int]) -> Traffic:
        """Return the traffic of `source` in each of `windows`. If the scrape interval is not cached, measure it
        concurrently. Only a long scrape interval needs a second round trip."""
        assumed_windows = self._sampling_cache.get_cached_sampling(source.counter).adapt_windows(windows)
        sampling, by_window = await asyncio.gather(
            self._sampling_cache.get_sampling(source.counter), self._read_counts(source, assumed_windows)
        )
        adapted = sampling.adapt_windows(windows)
        by_window |= await self._read_counts(source, [seconds for seconds in adapted if seconds not in by_window])
        pods: dict[str, Windows] = {}
        for seconds in _drop_partial_windows(adapted, by_window, sampling):
            for pod, (requests, errors) in by_window[seconds].items():
                pods[pod] = (*pods.get(pod, ()), RequestCounts(seconds=seconds, requests=requests, errors=errors))
        service = pods.pop(NO_POD, ())
        if pods and service:  # errors without a pod label would make every pod look healthy
            raise BackendError("Only some results of the service's own `requests` and `errors` have a `pod` label.")
        return Traffic(
            pods=pods,
            service=service,
            family=source.name,
            query=source.build_counts_query(None),
            total=source.build_total_counts_query(),
            sampling=sampling,
        )

    async def _read_counts(self, source: RequestSource, windows: Sequence[int]) -> dict[int, dict[str, list[float]]]:
        """Return the request and error counts of `source` for each of `windows`, by window and pod."""
        queries = map(source.build_counts_query, windows)
        responses = zip(windows, await asyncio.gather(*map(self._client.query_instant, queries)), strict=True)
        get_pod = partial(_get_pod_name, pod_label=source.pod_label)
        return {seconds: sum_requests(source, samples, get_pod) for seconds, samples in responses}

    async def _query_by_pod(self, query: str, pod_label: str | None) -> dict[str, float]:
        return {_get_pod_name(sample, pod_label): sample.value for sample in await self._client.query_instant(query)}

    async def _query_value(self, query: str | None, time: datetime | None = None) -> float | None:
        if not query:
            return None
        samples = await (self._client.query_at_time(query, time) if time else self._client.query_instant(query))
        return samples[0].value if samples else None


def _get_pod_name(sample: Sample, pod_label: str | None) -> str:
    return sample.labels.get(pod_label, NO_POD) if pod_label else NO_POD


def _drop_partial_windows(windows: Sequence[int], pods: Mapping[int, Collection[str]], sampling: Sampling) -> list[int]:
    """Return `windows` without those that are shorter than `sampling.complete_seconds` and lack some pods. Such a
    window includes a pod or not depending on its scrape times, which would distort sums over pods."""
    complete = next((seconds for seconds in windows if seconds >= sampling.complete_seconds), windows[-1])
    return [seconds for seconds in windows if seconds >= complete or set(pods[complete]) <= set(pods[seconds])]


def _lacks_recent_samples(traffic: Traffic, windows: Sequence[int]) -> bool:
    recent_seconds = max(traffic.sampling.recent_seconds, min(windows, default=0))
    all_counts = (traffic.service, *traffic.pods.values())
    return not any(counts and counts[0].seconds <= recent_seconds for counts in all_counts)


def _build_history_points(source: RequestSource, samples: list[Sample]) -> tuple[HistoryPoint, ...]:
    rates = sum_requests(source, samples, lambda sample: sample.timestamp)
    mean_latencies = extract_means(samples, lambda sample: sample.timestamp)
    return tuple(
        HistoryPoint(
            at=datetime.fromtimestamp(timestamp, UTC),
            rate=requests,
            error_ratio=min(errors / requests, 1.0) if requests else None,
            mean_latency=mean_latencies.get(timestamp),
        )
        for timestamp, (requests, errors) in sorted(rates.items())
    )


def _select_quantile_pods(pod_means: dict[str, float]) -> list[str]:
    """Return the pods with outlying `pod_means` plus some baseline pods. An empty list means all pods. Buckets are most
    of a service's series, so querying them for every pod of a large fleet is slow."""
    ranked = sorted(pod_means, key=lambda pod: pod_means[pod])
    baseline_pods = ranked[len(ranked) // 5 :][:BASELINE_POD_COUNT]
    slow_pods = [pod for pod in ranked if pod_means[pod] >= pod_means[baseline_pods[0]] * MEAN_OUTLIER_FACTOR]
    return [*baseline_pods, *slow_pods] if len(slow_pods) <= MAX_NAMES < len(ranked) else []
