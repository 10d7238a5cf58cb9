"""Alert labels with normalized names, and their comparison with the pod labels of matches."""

import re
from collections.abc import Mapping, Sequence

from graphs.targets.alerts import label_names as names
from graphs.targets.matches import TargetMatch

EMPTY_VALUES = ("", "<none>", "[no value]", "-")


def normalize_label_name(label: str) -> str:
    """Return `label` in Prometheus syntax, for example k8s_pod_name for k8s.pod.name."""
    return re.sub(r"[^a-z0-9]", "_", label.lower())


class AlertLabels(dict[str, str]):
    def __init__(self, labels: Mapping[str, str]) -> None:
        values = ((key, value.strip()) for key, value in labels.items())
        super().__init__({normalize_label_name(key): value for key, value in values if value not in EMPTY_VALUES})
        for key in names.DISTINGUISHING:  # labels joined from kube-state-metrics describe the subject
            if value := self.pop(f"label_{key}", None):
                self[key] = value
        if self["cluster_name"].startswith(("outbound|", "inbound|")):  # Envoy's cluster, as Istio labels it
            self["envoy_cluster_name"] = self.pop("cluster_name")

    def __missing__(self, key: str) -> str:
        return ""

    def get_first(self, keys: Sequence[str]) -> str:
        return next((self[key] for key in keys if key in self), "")

    @property
    def namespace(self) -> str | None:
        return self.get_first(names.NAMESPACE) or None

    @property
    def pod(self) -> str:
        return self.get_first((*names.SUBJECT_POD, *names.SCRAPED_POD))

    @property
    def is_scraped_elsewhere(self) -> bool:
        """Return whether the namespace of the scrape target differs from the namespace of the alert's subject."""
        return self.get_first(names.SCRAPED_NAMESPACE) not in ("", self.namespace)

    @property
    def scrape_target_text(self) -> str:
        """Return the job, Service and app labels of the scrape target, joined for pattern matching."""
        return " ".join(self[key] for key in ("job", *names.SCRAPED_SERVICE, "app", "app_kubernetes_io_name"))

    @property
    def process_text(self) -> str:
        """Return `scrape_target_text` followed by the pod and container names."""
        return f"{self.scrape_target_text} {self.pod} {self['container']}"


def narrow_matches(matches: list[TargetMatch], labels: Mapping[str, str]) -> list[TargetMatch]:
    """Return the `matches` whose pod labels equal the distinguishing `labels`, ignoring a label that no match has."""
    for key in names.DISTINGUISHING:
        if key in labels:
            matches = [match for match in matches if _get_pod_label(match, key) == labels[key]] or matches
    return matches


def exclude_other_variants(matches: list[TargetMatch], labels: Mapping[str, str]) -> list[TargetMatch]:
    """Return the `matches` whose variant labels do not conflict with `labels`.

    For example, an alert for v3 never resolves to v2, even if only v2 exists.
    """
    keys = [key for key in names.VARIANT if key in labels]
    return [match for match in matches if all(_get_pod_label(match, key) in (None, labels[key]) for key in keys)]


def _get_pod_label(match: TargetMatch, key: str) -> str | None:
    return next((value for label, value in match.pod_labels.items() if normalize_label_name(label) == key), None)
