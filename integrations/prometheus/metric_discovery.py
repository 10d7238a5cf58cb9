"""Discovers which metric families and owner labels a set of workloads has, with one query, and caches it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from graphs.cache import AsyncCache
from graphs.errors import BackendError
from graphs.models.cluster import Target
from graphs.ports import Clock
from integrations.prometheus.catalog import MetricCatalog, OwnerLabels
from integrations.prometheus.client import PrometheusClient
from integrations.prometheus.family import PROBE_ROUTE_PATTERN, Labels, MetricFamily
from integrations.prometheus.queries import (
    PART_LABEL,
    MatcherScope,
    WorkloadSelection,
    build_metric_regex,
    combine_queries,
    format_matcher,
)
from integrations.prometheus.request_sources import FamilySource
from integrations.prometheus.settings import ServiceMetrics

LOOKBACK_SECONDS = 600  # long enough to include pods that have just crashed
RESULT_TTL = timedelta(minutes=30)
EMPTY_RESULT_TTL = timedelta(seconds=30)  # short, because a new workload may be scraped at any moment


@dataclass(frozen=True)
class DiscoveredMetrics:
    source: FamilySource | None = None
    in_flight_selector: str | None = None


type SeriesByOwner = dict[OwnerLabels, dict[str, list[Labels]]]  # the inner key is the metric name


class MetricDiscovery:
    def __init__(
        self, catalog: MetricCatalog, cluster: MatcherScope, selection: WorkloadSelection, family: str | None = None
    ) -> None:
        if family and family not in catalog.families:
            raise BackendError(f"There is no metric family {family}; use one of {', '.join(catalog.families)}.")
        self._catalog = catalog.select_namespaces(selection.namespaces)
        self._cluster = cluster
        self._selection = selection
        self._family = family
        self._owners = self._catalog.owners

    def build_query(self, seconds: int) -> str:
        """Return the discovery query for the last `seconds`. It costs about one scan of the pods' series, because a
        selector that matches nothing is cheap."""
        # The most likely owner goes last, because each `or` reprocesses all series on its left.
        parts = {
            str(index): f"last_over_time({self._build_candidate_selector(owner)}[{seconds}s])"
            for index, owner in reversed(list(enumerate(self._owners)))
        }
        labels = {label for family in self._catalog.families.values() for label in _list_identifying_labels(family)}
        by_clause = ",".join(sorted({"__name__", PART_LABEL, "quantile", *labels}))
        return f"count by ({by_clause}) ({combine_queries(parts)})"

    async def discover_best_source(self, client: PrometheusClient, seconds: int) -> DiscoveredMetrics:
        series_by_owner = await self._fetch_series(client, seconds)
        source = next(self._list_sources(series_by_owner), None)
        return DiscoveredMetrics(source, next(self._list_in_flight_selectors(series_by_owner), None))

    async def discover_all_sources(self, client: PrometheusClient) -> list[FamilySource]:
        return list(self._list_sources(await self._fetch_series(client, LOOKBACK_SECONDS)))

    async def _fetch_series(self, client: PrometheusClient, seconds: int) -> SeriesByOwner:
        by_part: dict[str, dict[str, list[Labels]]] = defaultdict(lambda: defaultdict(list))
        for labels, _, _ in await client.query_instant(self.build_query(seconds)):
            if "quantile" not in labels:  # a summary's quantile series have the same name as a native histogram
                by_part[labels.get(PART_LABEL, "")][labels.get("__name__", "")].append(labels)
        return {owner: by_part[str(index)] for index, owner in enumerate(self._owners)}

    def _build_namespace_scope(self, owner: OwnerLabels) -> MatcherScope:
        if owner.per == "client":  # a service graph has namespace labels only if configured to
            return self._cluster
        return self._cluster.add_matchers(self._selection.build_namespace_matcher(owner.namespace_label))

    def _build_workload_scope(self, owner: OwnerLabels) -> MatcherScope:
        """Return a scope that selects the workloads by the labels of `owner`. A pod label is matched with the strict
        pod pattern, which excludes workloads with similar names."""
        scope, service = self._build_namespace_scope(owner), self._selection.service
        if owner.per == "pod":
            return scope.add_matcher(owner.label, "=~", self._selection.pod_pattern)
        return scope.add_matcher(owner.label, "=", service) if service else scope.add_matcher(owner.label, "!=", "")

    def _build_candidate_selector(self, owner: OwnerLabels) -> str:
        families = [family for family in self._catalog.families.values() if family.per == owner.per]
        names = [name for family in families for name in _list_identifying_metrics(family)]
        if owner.per == "pod":
            names += self._catalog.in_flight
        relayed = self._catalog.relayed_labels if owner.label == "pod" else ()
        scope = self._build_workload_scope(owner).add_matchers(*(format_matcher(label, "=", "") for label in relayed))
        return scope.add_matcher("__name__", "=~", build_metric_regex(names)).build_selector()

    def _list_sources(self, series_by_owner: SeriesByOwner) -> Iterator[FamilySource]:
        for name, family in self._catalog.families.items():
            for owner, metrics in series_by_owner.items():
                if owner.per != family.per or self._family not in (None, name):
                    continue
                if (histogram := family.quantiles_from) and not (metrics[histogram] or metrics[f"{histogram}_count"]):
                    continue
                native_series = metrics[family.duration] if family.duration else []
                series = native_series if native_series and not family.requests else metrics[family.counter]
                if any(map(family.is_traffic, series)):
                    build_scope = self._build_namespace_scope if owner.per == "pod" else self._build_workload_scope
                    exclusions = _build_probe_exclusions(family.route_labels, family.probes, series)
                    scope = build_scope(owner).add_matchers(*map(str, family.match), *exclusions)
                    yield FamilySource(name, family, self._selection, scope, owner, bool(native_series))

    def _list_in_flight_selectors(self, series_by_owner: SeriesByOwner) -> Iterator[str]:
        routes = sorted({label for family in self._catalog.families.values() for label in family.route_labels})
        for name in self._catalog.in_flight:
            for owner, metrics in series_by_owner.items():
                if series := metrics[name]:
                    exclusions = _build_probe_exclusions(routes, PROBE_ROUTE_PATTERN, series)
                    yield self._build_workload_scope(owner).add_matchers(*exclusions).build_selector(name)


def _list_identifying_metrics(family: MetricFamily) -> list[str]:
    """Return the metric names that identify `family`. A histogram's unsuffixed name exists only if it is native.
    Buckets are excluded, because they are most of the series."""
    quantile_metrics = [family.quantiles_from, f"{family.quantiles_from}_count"] if family.quantiles_from else []
    return [family.counter, *filter(None, [family.duration]), *quantile_metrics]


def _list_identifying_labels(family: MetricFamily) -> list[str]:
    return [*family.outcome_labels, *family.route_labels, *(condition.label for condition in family.match)]


def _build_probe_exclusions(route_labels: Iterable[str], probe_pattern: str, series: list[Labels]) -> list[str]:
    present_labels = (label for label in route_labels if any(label in labels for labels in series))
    return [format_matcher(label, "!~", probe_pattern) for label in present_labels]


class DiscoveryCache:
    def __init__(self, client: PrometheusClient, catalog: MetricCatalog, cluster: MatcherScope, clock: Clock) -> None:
        self._client = client
        self._catalog = catalog
        self._cluster = cluster
        self._cache = AsyncCache(clock)

    async def get_metrics(self, target: Target, overrides: ServiceMetrics) -> DiscoveredMetrics:
        if not target.traits.has_request_metrics:
            return DiscoveredMetrics()
        discover = partial(self._run_discovery, target, overrides, LOOKBACK_SECONDS)
        return await self._cache.get(target, discover, lambda result: RESULT_TTL if result.source else EMPTY_RESULT_TTL)

    async def rediscover_metrics(self, target: Target, overrides: ServiceMetrics, seconds: int) -> DiscoveredMetrics:
        """Discover the metrics of `target` again, after its cached source has stopped reporting. Only the last
        `seconds` are searched, which excludes that source."""
        self._cache.invalidate(target)
        discovered = await self._run_discovery(target, overrides, seconds)
        if discovered.source:
            self._cache.put(target, discovered, RESULT_TTL)
        return discovered

    async def _run_discovery(self, target: Target, overrides: ServiceMetrics, seconds: int) -> DiscoveredMetrics:
        selection = WorkloadSelection.from_target(target, overrides.service)
        discovery = MetricDiscovery(self._catalog, self._cluster, selection, overrides.family)
        return await discovery.discover_best_source(self._client, seconds)
