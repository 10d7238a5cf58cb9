"""The schema of a request metric family."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from graphs.models.policy import SettingsSection
from integrations.http.settings import LABEL_NAME_PATTERN, LabelName
from integrations.prometheus.queries import format_matcher

type Labels = Mapping[str, str]
AttributionLevel = Literal["pod", "service", "client"]

PROBE_ROUTE_PATTERN = (
    r"/(actuator|q/health|q/metrics|-)(/.*)?"
    r"|/(health[zy]?|health-?check|livez?|liveness|readyz?|readiness|ping|metrics)(/|/live.*|/read.*)?"
)


def _validate_regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"this is not a regular expression: {error}") from None
    return text


MetricName = Annotated[str, Field(pattern=r"^[a-zA-Z_:][a-zA-Z0-9_:]*$")]
Regex = Annotated[str, AfterValidator(_validate_regex)]


class LabelCondition(SettingsSection):
    """A label matcher. It is configured as a string, because the settings loader lowercases mapping keys."""

    label: LabelName
    operator: Literal["=", "!=", "=~", "!~"]
    value: str

    @model_validator(mode="before")
    @classmethod
    def _parse_matcher(cls, raw_value: object) -> object:
        if not isinstance(raw_value, str):
            return raw_value
        if not (match := re.fullmatch(rf'({LABEL_NAME_PATTERN}) *(=~|!~|!=|=) *("?)(.*)\3', raw_value.strip())):
            raise ValueError("write a matcher such as direction=inbound")
        label, operator, _, value = match.groups()
        return {"label": label, "operator": operator, "value": _validate_regex(value) if "~" in operator else value}

    def __str__(self) -> str:
        return format_matcher(self.label, self.operator, self.value)

    def matches_labels(self, labels: Labels) -> bool:
        label_value = labels.get(self.label, "")
        is_match = bool(re.fullmatch(self.value, label_value)) if "~" in self.operator else label_value == self.value
        return is_match != self.operator.startswith("!")


class CalleeLabels(SettingsSection):
    """The labels that name the callee in an outbound family. The first whose value is not in `no_names` is used."""

    name_labels: tuple[LabelName, ...] = Field(min_length=1)
    namespace_labels: tuple[LabelName, ...] = ()
    no_names: tuple[str, ...] = ()

    def find_callee(self, labels: Labels) -> str | None:
        def find_first_name(candidates: tuple[str, ...]) -> str | None:
            return next((name for key in candidates if (name := labels.get(key)) and name not in self.no_names), None)

        name, namespace = find_first_name(self.name_labels), find_first_name(self.namespace_labels)
        return f"{namespace}/{name}" if name and namespace else name


class MetricFamily(SettingsSection):
    requests: MetricName | None = None  # a counter; defaults to the `_count` series of `duration`
    duration: MetricName | None = None  # a histogram or summary, without its suffix
    quantiles_from: MetricName | None = None  # a histogram with finer buckets; if set, the service must export it
    unit: Literal["seconds", "milliseconds"] = "seconds"
    per: AttributionLevel = "pod"
    namespaces: tuple[str, ...] = ()  # restricts discovery to these, which shortens the query
    match: tuple[LabelCondition, ...] = ()
    duration_match: tuple[LabelCondition, ...] = ()
    status_labels: tuple[LabelName, ...] = Field(("code", "status", "status_code"), min_length=1)
    errors: Regex = "5.."
    successes: Regex = "[1-4].."
    failed_if: LabelCondition | None = None  # marks an error regardless of the status
    route_labels: tuple[LabelName, ...] = ()
    probes: Regex = PROBE_ROUTE_PATTERN
    calls: CalleeLabels | None = None

    @model_validator(mode="after")
    def _validate_has_counter(self) -> Self:
        if not self.requests and not self.duration:
            raise ValueError("a family needs `requests` or `duration`")
        return self

    @property
    def counter(self) -> str:
        return self.requests or f"{self.duration}_count"

    @property
    def outcome_labels(self) -> tuple[str, ...]:
        return (*self.status_labels, self.failed_if.label) if self.failed_if else self.status_labels

    def is_error(self, labels: Labels) -> bool | None:
        """Return whether the series with `labels` counts errors, or None if its labels do not indicate an outcome."""
        if self.failed_if and self.failed_if.matches_labels(labels):
            return True
        return _is_error_status(self.errors, self.successes, *map(labels.get, self.status_labels))

    def is_traffic(self, labels: Labels) -> bool:
        """Return whether the series with `labels` counts non-probe requests and, if inbound, has an outcome label."""
        return (
            all(condition.matches_labels(labels) for condition in self.match)
            and not any(re.fullmatch(self.probes, labels[label]) for label in self.route_labels if label in labels)
            and (self.calls is not None or self.is_error(labels) is not None)
        )


@lru_cache(maxsize=1024)  # a few statuses recur in thousands of samples
def _is_error_status(error_pattern: str, success_pattern: str, *statuses: str | None) -> bool | None:
    present = [status for status in statuses if status is not None]
    if any(re.fullmatch(error_pattern, status) for status in present):
        return True
    return False if any(re.fullmatch(success_pattern, status) for status in present) else None
