"""PromQL builders for one workload's request metrics. Each query covers all of its pods."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from graphs.models.citations import TotalQuery
from graphs.models.cluster import Target
from integrations.prometheus.catalog import OwnerLabels
from integrations.prometheus.client import Sample
from integrations.prometheus.family import Labels, MetricFamily
from integrations.prometheus.placeholders import fill_placeholders
from integrations.prometheus.queries import (
    PART_LABEL,
    Grouping,
    MatcherScope,
    WorkloadSelection,
    build_name_regex,
    combine_queries,
    filter_pods,
)
from integrations.prometheus.settings import ServiceMetrics

MEAN_PART = "mean"
UNGROUPED = Grouping()
_STRING = r"""\"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`"""
_RANGE_SELECTOR = re.compile(rf"""([a-zA-Z_:][\w:]*\s*(?:\{{(?:{_STRING}|[^}}"'`])*\}})?)\s*\[\s*\$window\s*\]""")


class RequestSource(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def pod_label(self) -> str | None: ...

    @property
    def counter(self) -> str | None:
        """The request counter's selector, used to measure its scrape interval. None if unknown."""

    def build_total_counts_query(self) -> TotalQuery:
        """Return the counts query, summed over a set of pods."""

    def build_total_mean_query(self) -> TotalQuery | None:
        """Return the mean latency query over the requests of a set of pods."""

    def build_counts_query(self, seconds: int | None) -> str:
        """Return the query for request counts by pod and outcome. If `seconds` is None, return a display template with
        `$window` or `$seconds` as its range."""

    def build_rates_query(self, grouping: Grouping, seconds: int) -> str:
        """Return the query for requests per second by outcome, including deleted pods."""

    def get_weights(self, labels: Labels) -> tuple[int, int] | None:
        """Return the request and error multipliers of a counts or rates result with `labels`, or None to skip it."""

    def build_pod_rates_query(self, seconds: int) -> str:
        """Return the query for total requests per second by pod."""

    def build_mean_query(self, seconds: int, grouping: Grouping = UNGROUPED) -> str | None:
        """Return the query for mean latency in seconds, or None without a duration metric."""

    def build_pod_quantile_query(self, seconds: int, quantile: float, pods: Sequence[str] = ()) -> str | None:
        """Return the query for the latency `quantile` in seconds by pod. The query covers at least `pods`, or all pods
        if `pods` is empty."""

    def build_quantile_query(self, seconds: int, quantile: float) -> str | None:
        """Return the query for the latency `quantile` in seconds over the requests of all pods."""


def sum_requests[K](
    source: RequestSource, samples: Iterable[Sample], key: Callable[[Sample], K]
) -> dict[K, list[float]]:
    """Return the request and error totals of `samples`, grouped by `key`."""
    totals_by_key: dict[K, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for sample in samples:
        if sample.labels.get(PART_LABEL) != MEAN_PART and (weights := source.get_weights(sample.labels)):
            total = totals_by_key[key(sample)]
            total[0] += sample.value * weights[0]
            total[1] += sample.value * weights[1]
    return totals_by_key


def extract_means[K](samples: Iterable[Sample], key: Callable[[Sample], K]) -> dict[K, float]:
    """Return the highest mean latency in `samples` for each `key`."""
    mean_samples = (sample for sample in samples if sample.labels.get(PART_LABEL) == MEAN_PART)
    return {key(sample): sample.value for sample in sorted(mean_samples, key=lambda sample: sample.value)}


def build_combined_query(source: RequestSource, grouping: Grouping, seconds: int) -> str:
    """Return one query for request rates and mean latency. `sum_requests` and `extract_means` parse its result."""
    rates, mean = source.build_rates_query(grouping, seconds), source.build_mean_query(seconds, grouping)
    return f"{rates} or {combine_queries({MEAN_PART: mean})}" if mean else rates


@dataclass(frozen=True)
class FamilySource:
    name: str
    family: MetricFamily
    selection: WorkloadSelection
    scope: MatcherScope  # matches non-probe traffic; has no pod matcher
    owner: OwnerLabels
    is_native_histogram: bool

    @property
    def pod_label(self) -> str | None:
        return self.owner.label if self.owner.per == "pod" else None

    @property
    def counter(self) -> str:
        metric = self.family.duration if self.is_native_histogram and not self.family.requests else self.family.counter
        return self._strict_scope.build_selector(str(metric))

    def build_total_counts_query(self) -> TotalQuery:
        series = self._build_requests_query("increase", self._loose_scope.add_pods_placeholder(), _format_window(None))
        template = UNGROUPED.build_aggregation("sum", series, *self.family.outcome_labels)
        return TotalQuery(template=template, pod_label=self.pod_label)

    def build_total_mean_query(self) -> TotalQuery | None:
        template = self._build_mean(self._loose_scope.add_pods_placeholder(), None, UNGROUPED)
        return TotalQuery(template=template, pod_label=self.pod_label) if template else None

    @property
    def _loose_scope(self) -> MatcherScope:
        """The scope for per-pod results, which the caller matches to live pods."""
        return self._build_pod_scope(self.selection.loose_pod_pattern)

    @property
    def _strict_scope(self) -> MatcherScope:
        """The scope for a sum across pods, which must exclude other workloads."""
        return self._build_pod_scope(self.selection.pod_pattern)

    def _build_pod_scope(self, pattern: str) -> MatcherScope:
        return self.scope.add_matcher(self.pod_label, "=~", pattern) if self.pod_label else self.scope

    def _build_grouping_scope(self, grouping: Grouping) -> MatcherScope:
        return self._loose_scope if grouping.pod_label and not grouping.suspects else self._strict_scope

    def _build_histogram_query(self, part: str, function: str, scope: MatcherScope, window: str) -> str:
        if self.is_native_histogram:
            return f"histogram_{part}({function}({scope.build_selector(str(self.family.duration))}[{window}]))"
        return f"{function}({scope.build_selector(f'{self.family.duration}_{part}')}[{window}])"

    def _build_requests_query(self, function: str, scope: MatcherScope, window: str) -> str:
        if self.family.requests:
            return f"{function}({scope.build_selector(self.family.requests)}[{window}])"
        return self._build_histogram_query("count", function, scope, window)

    def _convert_to_seconds(self, query: str) -> str:
        return f"{query} / 1000" if self.family.unit == "milliseconds" else query

    def build_counts_query(self, seconds: int | None) -> str:
        series = self._build_requests_query("increase", self._loose_scope, _format_window(seconds))
        return Grouping(self.pod_label).build_aggregation("sum", series, *self.family.outcome_labels)

    def build_rates_query(self, grouping: Grouping, seconds: int) -> str:
        series = self._build_requests_query("rate", self._build_grouping_scope(grouping), _format_window(seconds))
        return grouping.build_aggregation("sum", series, *self.family.outcome_labels)

    def get_weights(self, labels: Labels) -> tuple[int, int] | None:
        is_error = self.family.is_error(labels)
        return None if is_error is None else (1, int(is_error))

    def build_pod_rates_query(self, seconds: int) -> str:
        series = self._build_requests_query("rate", self._strict_scope, _format_window(seconds))
        return Grouping(self.pod_label).build_aggregation("sum", series)

    def build_mean_query(self, seconds: int, grouping: Grouping = UNGROUPED) -> str | None:
        return self._build_mean(self._build_grouping_scope(grouping), seconds, grouping)

    def _build_mean(self, pod_scope: MatcherScope, seconds: int | None, grouping: Grouping) -> str | None:
        if not self.family.duration:
            return None
        scope = pod_scope.add_matchers(*map(str, self.family.duration_match))
        parts = (self._build_histogram_query(part, "rate", scope, _format_window(seconds)) for part in ("sum", "count"))
        return self._convert_to_seconds(" / ".join(grouping.build_aggregation("sum", part) for part in parts))

    def build_pod_quantile_query(self, seconds: int, quantile: float, pods: Sequence[str] = ()) -> str | None:
        pod_pattern = build_name_regex(pods) or self.selection.loose_pod_pattern
        return self._build_quantile(seconds, quantile, pod_pattern, Grouping(self.pod_label))

    def build_quantile_query(self, seconds: int, quantile: float) -> str | None:
        return self._build_quantile(seconds, quantile, self.selection.pod_pattern, UNGROUPED)

    def _build_quantile(self, seconds: int, quantile: float, pod_pattern: str, grouping: Grouping) -> str | None:
        if not (histogram := self.family.quantiles_from or self.family.duration):
            return None
        scope = self._build_pod_scope(pod_pattern).add_matchers(*map(str, self.family.duration_match))
        metric, bounds = (histogram, ()) if self.is_native_histogram else (f"{histogram}_bucket", ("le",))
        buckets = grouping.build_aggregation("sum", f"rate({scope.build_selector(metric)}[{seconds}s])", *bounds)
        return self._convert_to_seconds(f"histogram_quantile({quantile}, {buckets})")


@dataclass(frozen=True)
class CustomSource:
    """User-defined PromQL. Results without a `pod` label apply to the whole service."""

    queries: ServiceMetrics
    target: Target
    cluster: MatcherScope
    name: str = "custom"
    pod_label: str = "pod"

    @property
    def counter(self) -> str | None:
        """The first selector in `requests` whose range is `$window`."""
        match = _RANGE_SELECTOR.search(self._fill_placeholders(self.queries.requests, None))
        return match[1] if match else None

    def build_total_counts_query(self) -> TotalQuery:
        counts = filter_pods(self.build_counts_query(None))
        return TotalQuery(template=f"sum by ({PART_LABEL}) ({counts})", pod_label=self.pod_label)

    def build_total_mean_query(self) -> TotalQuery | None:
        """Return the query for the pods' mean latencies, weighted by their request rates."""
        if not (mean := self.build_mean_query(None, Grouping(self.pod_label))):
            return None
        weights = f"({filter_pods(self.build_pod_rates_query(None))})"
        return TotalQuery(template=f"sum({mean} * on (pod) {weights}) / sum({weights})", pod_label=self.pod_label)

    def _fill_placeholders(self, query: str | None, seconds: int | None) -> str:
        return fill_placeholders(str(query), self.target, self.cluster, _format_window(seconds))

    def build_rates_query(self, grouping: Grouping, seconds: int | None) -> str:
        parts = {"requests": self.queries.requests, "errors": self.queries.errors}
        filled = {part: self._fill_placeholders(query, seconds) for part, query in parts.items()}
        return combine_queries({part: grouping.build_aggregation("sum", query) for part, query in filled.items()})

    def build_counts_query(self, seconds: int | None) -> str:
        rates = self.build_rates_query(Grouping(self.pod_label), seconds)
        return f"({rates}) * {seconds or '$seconds'}"

    def get_weights(self, labels: Labels) -> tuple[int, int] | None:
        return {"requests": (1, 0), "errors": (0, 1)}.get(labels.get(PART_LABEL, ""))

    def build_pod_rates_query(self, seconds: int | None) -> str:
        requests = self._fill_placeholders(self.queries.requests, seconds)
        return Grouping(self.pod_label).build_aggregation("sum", requests)

    def build_mean_query(self, seconds: int | None, grouping: Grouping = UNGROUPED) -> str | None:
        if not self.queries.latency:
            return None
        # The comparison drops an idle pod's NaN, which would make the average NaN.
        return grouping.build_aggregation("avg", f"{self._fill_placeholders(self.queries.latency, seconds)} >= 0")

    def build_pod_quantile_query(self, seconds: int, quantile: float, pods: Sequence[str] = ()) -> str | None:
        if not self.queries.tail:
            return None
        tails = fill_placeholders(self.queries.tail, self.target, self.cluster, _format_window(seconds), quantile)
        return Grouping(self.pod_label).build_aggregation("max", tails)

    def build_quantile_query(self, seconds: int, quantile: float) -> str | None:
        return None  # per-pod quantiles cannot be aggregated into a service quantile


def _format_window(seconds: int | None) -> str:
    return f"{seconds}s" if seconds else "$window"
