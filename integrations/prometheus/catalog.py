"""The metric families and label names that discovery searches: user-defined first, then those in families.yaml."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import resources
from typing import NamedTuple

import yaml

from graphs.models.policy import SettingsSection
from integrations.http.settings import LabelName
from integrations.prometheus.family import AttributionLevel, MetricFamily, MetricName
from integrations.prometheus.settings import PrometheusSettings


class OwnerLabels(NamedTuple):
    """A pair of labels that can attribute a series to a workload."""

    per: AttributionLevel
    label: str
    namespace_label: str


class MetricCatalog(SettingsSection):
    families: dict[str, MetricFamily]
    owner_labels: dict[AttributionLevel, tuple[tuple[LabelName, LabelName], ...]]
    relayed_labels: tuple[LabelName, ...]
    in_flight: tuple[MetricName, ...]

    def select_inbound(self) -> MetricCatalog:
        return self._filter_families(lambda family: not family.calls)

    def select_outbound(self) -> MetricCatalog:
        return self._filter_families(lambda family: bool(family.calls)).model_copy(update={"in_flight": ()})

    def drop_variants(self) -> MetricCatalog:
        """Return a catalog without the families that differ from another only by a finer histogram. Such a histogram
        can be detected only per workload."""
        base_counters = {family.counter for family in self.families.values() if not family.quantiles_from}
        return self._filter_families(lambda family: not (family.quantiles_from and family.counter in base_counters))

    def select_namespaces(self, namespaces: Sequence[str]) -> MetricCatalog:
        """Return a catalog of the families that apply to `namespaces`. An empty sequence means all namespaces."""
        return self._filter_families(
            lambda family: not (namespaces and family.namespaces) or not set(namespaces).isdisjoint(family.namespaces)
        )

    def _filter_families(self, predicate: Callable[[MetricFamily], bool]) -> MetricCatalog:
        families = {name: family for name, family in self.families.items() if predicate(family)}
        return self.model_copy(update={"families": families})

    @property
    def owners(self) -> list[OwnerLabels]:
        levels = {family.per for family in self.families.values()}
        return [OwnerLabels(per, *pair) for per, pairs in self.owner_labels.items() if per in levels for pair in pairs]


@cache
def load_builtin_catalog() -> MetricCatalog:
    text = resources.files(__package__).joinpath("families.yaml").read_bytes()
    return MetricCatalog.model_validate(yaml.load(text, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader))


def build_catalog(settings: PrometheusSettings) -> MetricCatalog:
    builtin = load_builtin_catalog()
    families = {name.lower(): family for name, family in settings.families.items()}
    families |= {name: family for name, family in builtin.families.items() if name not in families}
    pod_labels = dict.fromkeys([(settings.pod_label, settings.namespace_label), *builtin.owner_labels["pod"]])
    owner_labels = {**builtin.owner_labels, "pod": tuple(pod_labels)}
    return builtin.model_copy(update={"families": families, "owner_labels": owner_labels})
