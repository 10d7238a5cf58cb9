"""Queries the call graph and health signals of many workloads at once, with no per-workload queries."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from graphs.models.calls import Call, SignalSet, TimeRange
from graphs.models.cluster import Target
from graphs.models.origins import SignalSeries
from integrations.prometheus.catalog import MetricCatalog
from integrations.prometheus.client import PrometheusClient, Sample, group_by_series
from integrations.prometheus.containers import ContainerQueries
from integrations.prometheus.family import Labels
from integrations.prometheus.metric_discovery import LOOKBACK_SECONDS, MetricDiscovery
from integrations.prometheus.queries import (
    PART_LABEL,
    POD_SUFFIX,
    WORKLOAD_LABEL,
    MatcherScope,
    WorkloadGrouping,
    WorkloadSelection,
    build_name_regex,
    combine_queries,
)
from integrations.prometheus.request_sources import FamilySource, build_combined_query, extract_means, sum_requests
from integrations.prometheus.sampling import SamplingCache

MIN_REQUESTS_FOR_RATIO = 5

type SeriesKey = tuple[str, str, str]  # service, callee, signal


class QueriedSeries(NamedTuple):
    points: dict[float, float]
    query: str  # restricted to this series' workload


type SeriesByKey = dict[SeriesKey, QueriedSeries]


class FleetMetricsReader:
    def __init__(
        self, client: PrometheusClient, sampling_cache: SamplingCache, catalog: MetricCatalog, cluster: MatcherScope
    ) -> None:
        self._client, self._catalog, self._cluster = client, catalog.drop_variants(), cluster
        self._sampling_cache = sampling_cache

    async def query_calls(self) -> list[Call]:
        async def query_source_calls(source: FamilySource) -> list[Call]:
            query = source.build_rates_query(_build_grouping(source), LOOKBACK_SECONDS)
            samples = await self._client.query_instant(f"{query} > 0")
            return [Call(*endpoints) for labels, _, _ in samples if (endpoints := _parse_endpoints(source, labels))]

        sources = await self._discover_sources(self._catalog.select_outbound(), WorkloadSelection())
        return sorted({call for calls in await asyncio.gather(*map(query_source_calls, sources)) for call in calls})

    async def query_signals(self, targets: Sequence[Target], time_range: TimeRange) -> SignalSet:
        selection = WorkloadSelection.from_targets(targets)
        (requests, query), resources = await asyncio.gather(
            self._query_all_requests(selection, time_range), self._query_resources(selection, time_range)
        )
        series = []
        for (service, callee, signal), (points, series_query) in (resources | requests).items():
            times = sorted(points)
            values = [points[timestamp] for timestamp in times]
            series.append(SignalSeries(service, signal, times, values, callee=callee, query=series_query))
        return SignalSet(series, query)

    async def _discover_sources(self, catalog: MetricCatalog, selection: WorkloadSelection) -> list[FamilySource]:
        return await MetricDiscovery(catalog, self._cluster, selection).discover_all_sources(self._client)

    async def _query_all_requests(self, selection: WorkloadSelection, time_range: TimeRange) -> tuple[SeriesByKey, str]:
        catalogs = self._catalog.select_inbound(), self._catalog.select_outbound()
        inbound, outbound = await asyncio.gather(*(self._discover_sources(catalog, selection) for catalog in catalogs))
        sources = [*inbound, *outbound]
        series: SeriesByKey = {}
        results = await asyncio.gather(*(self._read_requests(source, time_range) for source in sources))
        for source_series in reversed(results):  # as for a single workload, the first matching family takes precedence
            series |= source_series
        if not sources:
            return series, "container metrics"
        return series, sources[0].build_rates_query(_build_grouping(sources[0]), 2 * time_range.step)

    async def _read_requests(self, source: FamilySource, time_range: TimeRange) -> SeriesByKey:
        """Query the request series of `source`. The rate window is at least two steps of `time_range`, and long enough
        to contain two samples of every series."""
        return await self._sampling_cache.run_query(
            source.counter,
            partial(self._query_request_series, source, time_range),
            lambda sampling: time_range.step * max(2, math.ceil(sampling.complete_seconds / time_range.step)),
        )

    async def _query_request_series(self, source: FamilySource, time_range: TimeRange, seconds: int) -> SeriesByKey:
        grouping = _build_grouping(source)
        samples = await self._client.query_range(build_combined_query(source, grouping, seconds), *time_range)
        by_endpoints: dict[tuple[str, str], list[Sample]] = defaultdict(list)
        for labels, group in group_by_series(samples):
            if endpoints := _parse_endpoints(source, labels):
                by_endpoints[endpoints] += group
        series: dict[SeriesKey, dict[float, float]] = defaultdict(dict)
        for endpoints, group in by_endpoints.items():
            for timestamp, (rate, errors) in sum_requests(source, group, lambda sample: sample.timestamp).items():
                series[*endpoints, "request_rate"][timestamp] = rate
                if rate * seconds >= MIN_REQUESTS_FOR_RATIO:
                    series[*endpoints, "error_ratio"][timestamp] = min(errors / rate, 1.0)
            if mean_latencies := extract_means(group, lambda sample: sample.timestamp):
                series[*endpoints, "latency_mean"] = mean_latencies
        return {key: QueriedSeries(points, _build_query(source, key, seconds)) for key, points in series.items()}

    async def _query_resources(self, selection: WorkloadSelection, time_range: TimeRange) -> SeriesByKey:
        """Query the resource series of each workload in `selection`, using its worst container's values. Restarts and
        readiness need kube-state-metrics."""
        counter = ContainerQueries(self._cluster, selection, selection.pod_pattern).counter
        return await self._sampling_cache.run_query(counter, partial(self._read_resources, selection, time_range))

    async def _read_resources(self, selection: WorkloadSelection, time_range: TimeRange, seconds: int) -> SeriesByKey:
        @cache
        def build_queries(service: str) -> dict[str, str]:
            return self._build_resource_queries(_select_workload(service), time_range.step, seconds)

        series_by_key: SeriesByKey = {}
        query = combine_queries(self._build_resource_queries(selection, time_range.step, seconds))
        for labels, samples in group_by_series(await self._client.query_range(query, *time_range)):
            service, signal = f"{labels.get('namespace')}/{labels.get(WORKLOAD_LABEL)}", labels.get(PART_LABEL, "")
            signal_query = build_queries(service).get(signal, "")
            series = series_by_key.setdefault((service, "", signal), QueriedSeries({}, signal_query))
            for _, timestamp, value in samples:
                series.points[timestamp] = max(value, series.points.get(timestamp, value))
        return series_by_key

    def _build_resource_queries(self, selection: WorkloadSelection, step: int, seconds: int) -> dict[str, str]:
        containers = ContainerQueries(self._cluster, selection, selection.pod_pattern)
        grouping = WorkloadGrouping("pod", labels=("namespace",))
        pods = selection.select_pods(self._cluster, selection.pod_pattern)
        unready = pods.add_matchers('condition="false"').build_selector("kube_pod_status_ready")
        restarts = pods.build_selector("kube_pod_container_status_restarts_total")
        return {
            "cpu": containers.build_cpu_query(seconds, grouping),
            "memory": containers.build_memory_query(grouping),
            "cpu_throttled": containers.build_throttling_query(seconds, grouping),
            "restarts": grouping.build_aggregation("sum", f"changes({restarts}[{4 * step}s])"),
            "unready_ratio": grouping.build_aggregation("avg", unready),
        }


def _select_workload(service: str) -> WorkloadSelection:
    namespace, _, name = service.rpartition("/")
    pods = build_name_regex([name]) + POD_SUFFIX
    return WorkloadSelection((namespace,) if namespace else (), pods, pods)


def _build_query(source: FamilySource, key: SeriesKey, seconds: int) -> str:
    service, _, signal = key
    source, grouping = replace(source, selection=_select_workload(service)), _build_grouping(source)
    mean_query = source.build_mean_query(seconds, grouping) if signal == "latency_mean" else None
    return mean_query or source.build_rates_query(grouping, seconds)


def _build_grouping(source: FamilySource) -> WorkloadGrouping:
    owner, calls = source.owner, source.family.calls
    labels = [owner.namespace_label, *([] if source.pod_label else [owner.label])]
    labels += (*calls.name_labels, *calls.namespace_labels) if calls else ()
    return WorkloadGrouping(source.pod_label, labels=tuple(labels))


def _parse_endpoints(source: FamilySource, labels: Labels) -> tuple[str, str] | None:
    """Return the service in `labels` and its callee ("" for inbound series), or None if either is unknown."""
    name = labels.get(WORKLOAD_LABEL if source.pod_label else source.owner.label)
    callee = source.family.calls.find_callee(labels) if source.family.calls else ""
    if not name or callee is None:
        return None
    namespace = labels.get(source.owner.namespace_label)
    return f"{namespace}/{name}" if namespace else name, callee
