"""Builds silence matchers that match a given set of alerts and no others."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from pydantic import BaseModel, Field

type Labels = Mapping[str, str]

MAX_SILENCES = 10  # per click
WORKLOAD_LABELS = ("workload", "deployment", "statefulset", "daemonset")
# A silence ignores labels that it has no matcher for, so one that the alert lacks is matched against "".
OWNER_LABELS = ("cluster", "namespace", "service", "job", "app", *WORKLOAD_LABELS, "pod")
POD_DERIVED_LABELS = ("node", "instance", "uid")  # determined by the `pod` label, if present
EXPLICIT_ABSENCE_LABELS = (*OWNER_LABELS, *POD_DERIVED_LABELS, "container", "severity", "priority")


class Matcher(BaseModel):
    name: str
    value: str
    is_regex: bool = Field(False, alias="isRegex")


def matches_labels(matchers: Sequence[Matcher], labels: Labels) -> bool:
    return all(
        re.fullmatch(matcher.value, labels.get(matcher.name, ""))
        if matcher.is_regex
        else labels.get(matcher.name, "") == matcher.value
        for matcher in matchers
    )


def build_silence_matchers(alerts: Sequence[Labels], other_alerts: Sequence[Labels]) -> list[list[Matcher]]:
    """Return the matchers of one silence per alert, or per group if `alerts` has more than MAX_SILENCES. A group that
    cannot be distinguished from `other_alerts` is omitted."""
    groups = [[labels] for labels in alerts] if len(alerts) <= MAX_SILENCES else _group_similar_alerts(alerts)
    return list(filter(None, (_build_exclusive_matchers(group, other_alerts) for group in groups[:MAX_SILENCES])))


def _group_similar_alerts(alerts: Sequence[Labels]) -> list[list[Labels]]:
    """Return `alerts` in groups that each vary in only one label, largest group first. Value lists for two labels would
    also match every other combination of those values."""
    groups: list[list[Labels]] = []
    for similar in _group_alerts(alerts, lambda labels: (labels.get("alertname"), *sorted(labels))):
        partitions = [_group_ignoring_label(name, similar) for name in sorted(similar[0])]
        groups.extend(min(partitions, key=lambda partition: len(partition)))
    return sorted(groups, key=len, reverse=True)


def _group_ignoring_label(ignored_label: str, alerts: Sequence[Labels]) -> list[list[Labels]]:
    key_labels = sorted(alerts[0].keys() - {ignored_label, *(POD_DERIVED_LABELS if ignored_label == "pod" else ())})
    return _group_alerts(alerts, lambda labels: tuple(labels[name] for name in key_labels))


def _group_alerts(alerts: Sequence[Labels], key: Callable[[Labels], Hashable]) -> list[list[Labels]]:
    groups = defaultdict(list)
    for labels in alerts:
        groups[key(labels)].append(labels)
    return list(groups.values())


def _build_exclusive_matchers(group: Sequence[Labels], other_alerts: Sequence[Labels]) -> list[Matcher] | None:
    """Return matchers for `group` that exclude `other_alerts`, or None if that is impossible."""
    allowed = {name: {labels[name] for labels in group} for name in group[0]}
    overlapping = [
        other for other in other_alerts if all(other.get(name) in values for name, values in allowed.items())
    ]
    if any(other.keys() == allowed.keys() for other in overlapping):
        return None
    absent = {name: {""} for name in (*EXPLICIT_ABSENCE_LABELS, *(name for other in overlapping for name in other))}
    return [_build_matcher(name, sorted(values)) for name, values in sorted((absent | allowed).items())]


def _build_matcher(name: str, values: Sequence[str]) -> Matcher:
    if len(values) == 1:
        return Matcher(name=name, value=values[0], isRegex=False)
    # Alertmanager anchors the pattern. Go's regexp rejects some of the escapes that `re.escape` produces.
    literals = (re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in values)
    return Matcher(name=name, value="|".join(literals), isRegex=True)


def get_common_labels(alerts: Sequence[Labels]) -> dict[str, str]:
    """Return the owner labels and `alertname` common to all `alerts`, as a filter that keeps responses small. Masked or
    truncated values never match the value pattern, so they are excluded."""
    common_pairs = set.intersection(*(set(labels.items()) for labels in alerts))
    return {
        name: value
        for name, value in sorted(common_pairs)
        if name in ("alertname", *OWNER_LABELS) and re.fullmatch(r"[\w.:/-]{1,253}", value, re.ASCII)
    }
