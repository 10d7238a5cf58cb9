"""Inspection queries. Each covers all pods or volume claims at once."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from graphs.models import trends
from graphs.models.cluster import Target
from graphs.models.trends import InspectionScope, PodRequestStats, RequestStats, SeriesKey, TimeSeriesSet, Trend
from integrations.prometheus.catalog import MetricCatalog
from integrations.prometheus.client import PrometheusClient, Sample, group_by_series
from integrations.prometheus.containers import ContainerQueries
from integrations.prometheus.metric_discovery import MetricDiscovery
from integrations.prometheus.queries import Grouping, MatcherScope, WorkloadSelection, combine_queries
from integrations.prometheus.request_sources import FamilySource, build_combined_query, extract_means, sum_requests
from integrations.prometheus.settings import ServiceMetrics

CONTAINER_LABELS, CLAIM_LABELS = ("namespace", "pod", "container"), ("namespace", "persistentvolumeclaim")
TREND_RANGES: dict[Trend, tuple[timedelta, timedelta]] = {
    "memory": (trends.MEMORY_RANGE, trends.MEMORY_STEP),
    "volume_use": (trends.VOLUME_RANGE, trends.VOLUME_STEP),
}


class TrendReader:
    def __init__(self, client: PrometheusClient, catalog: MetricCatalog, cluster: MatcherScope) -> None:
        self._client, self._catalog, self._cluster = client, catalog.select_inbound().drop_variants(), cluster

    async def query_trend(self, trend: Trend, scope: InspectionScope, now: datetime) -> TimeSeriesSet:
        group_labels, series = self._build_trend_queries(_build_selection(scope))[trend]
        # The series of terminated containers overlap with live ones.
        query = Grouping().build_aggregation("max", series, *group_labels)
        if trend in TREND_RANGES:
            samples = await self._client.query_range(query, *trends.build_query_range(*TREND_RANGES[trend], now))
        else:
            samples = await self._client.query_instant(query)
        points: dict[SeriesKey, list[tuple[float, float]]] = {}
        for labels, group in group_by_series(samples):
            key = tuple(labels.get(label, "") for label in group_labels)
            points.setdefault(key, []).extend((timestamp, value) for _, timestamp, value in group)
        return TimeSeriesSet(points, query)

    def _build_trend_queries(self, selection: WorkloadSelection) -> dict[Trend, tuple[tuple[str, ...], str]]:
        select_container = ContainerQueries(self._cluster, selection, selection.loose_pod_pattern).scope.build_selector
        select_claim = self._cluster.add_matchers(selection.build_namespace_matcher("namespace")).build_selector
        rate_window, restart_window = _format_range(trends.RATE_RANGE), _format_range(trends.RESTART_RANGE)
        by_clause = ", ".join(CONTAINER_LABELS)
        cpu = select_container("container_cpu_usage_seconds_total")
        periods = select_container("container_cpu_cfs_periods_total")
        throttled_periods = select_container("container_cpu_cfs_throttled_periods_total")
        working_set = select_container("container_memory_working_set_bytes")
        min_memory = f"min_over_time({working_set}[{_format_range(trends.MEMORY_STEP)}])"
        restart_count = select_container("kube_pod_container_status_restarts_total")
        # Each container restart starts a cAdvisor series with a new `id`, or resets the counter if `id` is dropped.
        resets = f"max by ({by_clause}, id) (resets({cpu}[{restart_window}]))"
        restarts = {
            "cadvisor": f"sum by ({by_clause}) ({resets} + 1) - 1 > 0",
            "kube-state-metrics": f"increase({restart_count}[{restart_window}]) > 0",
        }
        subquery = f"{_format_range(trends.EARLIER_MEMORY_RANGE)}:{_format_range(3 * trends.MEMORY_STEP)}"
        earlier_range = f"[{subquery}] offset {_format_range(trends.MEMORY_RANGE)}"
        used_bytes = select_claim("kubelet_volume_stats_used_bytes")
        return {
            "cpu": (CONTAINER_LABELS, f"rate({cpu}[{rate_window}])"),
            "throttled": (CONTAINER_LABELS, f"rate({throttled_periods}[{rate_window}])"),
            "cpu_periods": (CONTAINER_LABELS, f"rate({periods}[{rate_window}])"),
            "memory": (CONTAINER_LABELS, min_memory),
            "earlier_memory": (CONTAINER_LABELS, f"max_over_time({min_memory}{earlier_range})"),
            "restarts": (CONTAINER_LABELS, combine_queries(restarts)),
            "volume_room": (CLAIM_LABELS, select_claim("kubelet_volume_stats_available_bytes")),
            "volume_use": (CLAIM_LABELS, f"min_over_time({used_bytes}[{_format_range(trends.VOLUME_STEP)}])"),
        }

    async def query_request_stats(
        self, scope: InspectionScope, overrides: Mapping[Target, ServiceMetrics]
    ) -> RequestStats:
        """Return the request statistics for `scope`, with one query per metric family in use. A service with custom
        PromQL in `overrides` is assumed to have metrics, which saves a query."""
        service = overrides[scope.target].service if scope.target else None
        discovery = MetricDiscovery(self._catalog, self._cluster, _build_selection(scope, service))
        sources = await discovery.discover_all_sources(self._client)
        pods: dict[SeriesKey, PodRequestStats] = {}
        services: dict[SeriesKey, PodRequestStats] = {}
        for source in reversed(sources):  # as for a single workload, the first matching family takes precedence
            (pods if source.pod_label else services).update(await self._query_source_stats(source))
        service_level = (
            target
            for target, override in overrides.items()
            if override.requests or (target.namespace, override.service or target.name) in services
        )
        families = ", ".join(self._catalog.families)
        return RequestStats(pods, frozenset(service_level), f"the request metrics of {families}")

    async def _query_source_stats(self, source: FamilySource) -> dict[SeriesKey, PodRequestStats]:
        seconds = round(trends.RATE_RANGE.total_seconds())
        group_labels = source.owner.namespace_label, source.owner.label
        grouping = Grouping(", ".join(group_labels))
        queries = source.build_rates_query(grouping, seconds), source.build_mean_query(seconds, grouping) or ""
        samples = await self._client.query_instant(build_combined_query(source, grouping, seconds))

        def get_key(sample: Sample) -> SeriesKey:
            return tuple(sample.labels.get(label, "") for label in group_labels)

        mean_latencies = extract_means(samples, get_key)
        return {
            series_key: PodRequestStats(rate * seconds, errors * seconds, mean_latencies.get(series_key), *queries)
            for series_key, (rate, errors) in sum_requests(source, samples, get_key).items()
        }


def _build_selection(scope: InspectionScope, service: str | None = None) -> WorkloadSelection:
    if scope.target:
        return WorkloadSelection.from_target(scope.target, service)
    return WorkloadSelection((scope.namespace,) if scope.namespace else ())


def _format_range(duration: timedelta) -> str:
    minutes = duration // timedelta(minutes=1)
    return f"{minutes}m" if minutes % 60 else f"{minutes // 60}h"
