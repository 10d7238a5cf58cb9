"""PromQL building blocks. Every external name is escaped here."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from typing import Self

from graphs.models.cluster import GENERATED_NAME_CHARACTER, MAX_NAME_PREFIX_LENGTH, Target

PART_LABEL = "triaged_part"  # identifies each subquery's results in a combined query
SUSPECT_LABEL = "triaged_suspect"
WORKLOAD_LABEL = "triaged_workload"
SELECTED_LABEL = "triaged_selected"
# The suffix that a controller appends to a workload's name. A long name truncates the template hash.
POD_SUFFIX = (
    f"-(?:{GENERATED_NAME_CHARACTER}{{6,10}}-{GENERATED_NAME_CHARACTER}{{5}}|{GENERATED_NAME_CHARACTER}{{5,15}}|[0-9]+)"
)
MAX_NAMES = 40  # keeps the query short enough for a URL
MAX_WORKLOADS = 200  # a query with this many names is sent by POST


def quote_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def format_matcher(label: str, operator: str, value: str) -> str:
    return f"{label}{operator}{quote_string(value)}"


def build_name_regex(names: Iterable[str]) -> str:
    """Return a regular expression that matches exactly `names`."""
    return "|".join(re.escape(name).replace(r"\-", "-") for name in names)


def build_metric_regex(names: Iterable[str]) -> str:
    """Return a regular expression for the metric `names`, with common prefixes factored out to fit in a URL."""
    branches = []
    for _, group in groupby(sorted(set(names)), key=lambda name: name[1:].partition("_")[0]):
        similar = list(group)
        character_pairs = zip(similar[0], similar[-1], strict=False)  # sorted, so these two differ earliest
        prefix = "".join(first for first, _ in takewhile(lambda pair: pair[0] == pair[1], character_pairs))
        if len(similar) == 1 or not prefix:
            branches += similar
        else:
            branches.append(f"{prefix}({build_metric_regex(name.removeprefix(prefix) for name in similar)})")
    return "|".join(branches)


def build_loose_pod_pattern(target: Target) -> str:
    """Return a pattern looser than `target.pod_pattern`, for per-pod results that are later matched to live pods."""
    if target.kind == "Pod":
        return build_name_regex([target.name])
    return build_name_regex([f"{target.name}-"[:MAX_NAME_PREFIX_LENGTH]]) + ".+"


def combine_queries[K: str](parts: Mapping[K, str]) -> str:
    return " or ".join(
        f'label_replace({query}, "{PART_LABEL}", {quote_string(name)}, "", "")' for name, query in parts.items()
    )


def filter_pods(query: str) -> str:
    """Return a `TotalQuery` template that filters the results of `query`, whose selectors cannot be changed."""
    marked = f'label_replace({query}, "{SELECTED_LABEL}", "1", "pod", $pattern)'
    return f'{marked} $operator on ({SELECTED_LABEL}) label_replace(vector(1), "{SELECTED_LABEL}", "1", "", "")'


@dataclass(frozen=True)
class MatcherScope:
    """Immutable label matchers shared by a set of selectors. Every scope derives from the cluster's."""

    matchers: tuple[str, ...] = ()

    def add_matchers(self, *matchers: str) -> MatcherScope:
        return MatcherScope((*self.matchers, *matchers))

    def add_matcher(self, label: str, operator: str, value: str) -> MatcherScope:
        return self.add_matchers(format_matcher(label, operator, value))

    def select_target(self, target: Target) -> MatcherScope:
        """Return a new scope that matches only the pods of `target`."""
        return self.add_matcher("namespace", "=", target.namespace).add_matcher("pod", "=~", target.pod_pattern)

    def build_selector(self, metric: str = "") -> str:
        return f"{metric}{{{','.join(self.matchers)}}}"

    def add_pods_placeholder(self) -> MatcherScope:
        """Return a new scope with `$pods` appended, for a `TotalQuery` template."""
        return MatcherScope((*self.matchers[:-1], f"{self.matchers[-1]}$pods"))


@dataclass(frozen=True)
class WorkloadSelection:
    """The workloads whose series a query selects. The default is all workloads."""

    namespaces: tuple[str, ...] = ()
    pod_pattern: str = ".+"
    loose_pod_pattern: str = ".+"
    service: str | None = None

    @classmethod
    def from_target(cls, target: Target, service: str | None = None) -> Self:
        return cls((target.namespace,), target.pod_pattern, build_loose_pod_pattern(target), service or target.name)

    @classmethod
    def from_targets(cls, targets: Sequence[Target]) -> Self:
        """Return a selection that includes `targets`. With more than MAX_WORKLOADS names it covers their whole
        namespaces, so the caller must filter the query results."""
        names = sorted({target.name for target in targets})
        namespaces = sorted({target.namespace for target in targets})
        pod_pattern = f"({build_name_regex(names)}){POD_SUFFIX}" if len(names) <= MAX_WORKLOADS else ".+"
        return cls(tuple(namespaces) if len(namespaces) <= MAX_NAMES else (), pod_pattern, pod_pattern)

    def select_pods(self, scope: MatcherScope, pod_pattern: str) -> MatcherScope:
        return scope.add_matchers(self.build_namespace_matcher("namespace")).add_matcher("pod", "=~", pod_pattern)

    def build_namespace_matcher(self, label: str) -> str:
        if len(self.namespaces) == 1:
            return format_matcher(label, "=", self.namespaces[0])
        return format_matcher(label, "=~", build_name_regex(self.namespaces) or ".+")


@dataclass(frozen=True)
class Grouping:
    """Aggregates series per pod, into suspects and other pods, or into a single result."""

    pod_label: str | None = None
    suspects: tuple[str, ...] = ()

    def build_aggregation(self, operator: str, series: str, *extra_labels: str) -> str:
        labels = [self.pod_label] if self.pod_label else []
        if self.pod_label and self.suspects:
            pattern = quote_string(build_name_regex(self.suspects))
            series = f'label_replace({series}, "{SUSPECT_LABEL}", "YES", "{self.pod_label}", {pattern})'
            # If the regex does not match, old VictoriaMetrics versions copy the pod name into the label.
            series = f'label_replace({series}, "{SUSPECT_LABEL}", "$1", "{SUSPECT_LABEL}", "(YES)|.*")'
            labels = [SUSPECT_LABEL]
        by_clause = ", ".join([*labels, *extra_labels])
        return f"{operator} by ({by_clause}) ({series})" if by_clause else f"{operator}({series})"


@dataclass(frozen=True)
class WorkloadGrouping(Grouping):
    """Aggregates series per workload, derived from pod names, and per value of `labels`."""

    labels: tuple[str, ...] = ()

    def build_aggregation(self, operator: str, series: str, *extra_labels: str) -> str:
        if self.pod_label:
            series = f'label_replace({series}, "{WORKLOAD_LABEL}", "$1", "{self.pod_label}", "(.+?){POD_SUFFIX}")'
        return Grouping(WORKLOAD_LABEL).build_aggregation(operator, series, *self.labels, *extra_labels)
