"""User-configurable thresholds and rules."""

import re
from collections.abc import Mapping
from datetime import timedelta
from enum import StrEnum, auto
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_settings import NoDecode

from graphs.formatting import format_duration
from graphs.models.cluster import Target
from graphs.models.freeze import parse_freeze
from graphs.models.kinds import KINDS
from graphs.models.schedule import parse_schedule

UNIT_PATTERN = "|[smhd]|(?:sec|second|min|minute|hr|hour|day)s?"
UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


class CheckName(StrEnum):
    """The checks of an inspection."""

    MEMORY = auto()
    VOLUME = auto()
    RESTARTS = auto()
    AUTOSCALER = auto()
    THROTTLING = auto()
    DRIFT = auto()
    BUDGET = auto()
    UNSEEN = auto()


def _parse_duration(value: object) -> object:
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(rf"(\d{{1,9}}(?:\.\d+)?) *({UNIT_PATTERN})", value.strip().lower()):
        return float(match[1]) * UNIT_SECONDS[match[2][:1]]
    if value.startswith("P"):  # ISO 8601, as stored in recordings
        return value
    raise ValueError("write a duration such as 30s, 15m, 1h or 7d")


def _parse_percent(value: object) -> object:
    if isinstance(value, str) and value.strip().endswith("%"):
        return float(value.strip().removesuffix("%")) / 100
    return value


def _parse_list(value: object) -> object:
    """Split a comma-separated or JSON list in the string `value` into items. Return any other type unchanged."""
    if not isinstance(value, str):
        return value
    return [item for part in re.split(r"[,\n]", value) if (item := part.strip(" \t\r[]\"'"))]


def _validate_freeze(text: str) -> str:
    parse_freeze(text)
    return text


def _validate_schedule(text: str) -> str:
    parse_schedule(text)
    return text


def _validate_ignore_rule(text: str) -> str:
    if not re.fullmatch(r"[a-z_*]+ [a-z0-9*-]+(/[a-z0-9.*-]+){1,2}", rule := " ".join(text.lower().split())):
        raise ValueError("write CHECK NAMESPACE/NAME, such as `budget shop/db` or `unseen kube-system/*`")
    if (check := rule.split()[0]) not in ("*", *CheckName):
        raise ValueError(f"{check} is not a check; use * or one of {', '.join(CheckName)}")
    return rule


def _validate_namespace(text: str) -> str:
    """Return `text` stripped and lowercased. Raise `ValueError` for an invalid namespace, which no rule would match."""
    if not re.fullmatch("[a-z0-9-]{1,63}", name := text.strip().lower()):
        raise ValueError(f"{text!r} is not a namespace's name. Write each in full, with commas between them")
    return name


def _validate_service_key(text: str) -> str:
    kinds = "|".join(KINDS).lower()
    if not re.fullmatch(rf"([a-z0-9-]+/(({kinds})/)?)?[a-z0-9.-]+", key := text.strip().lower()):
        raise ValueError("write name, namespace/name or namespace/kind/name. A whole namespace goes under namespaces")
    return key


Namespace = Annotated[str, AfterValidator(_validate_namespace)]
ServiceKey = Annotated[str, AfterValidator(_validate_service_key)]
type SettingList[T] = Annotated[tuple[T, ...], NoDecode, BeforeValidator(_parse_list)]


def require_min_duration(minimum: timedelta) -> AfterValidator:
    """Return a validator that rejects a duration below `minimum`. pydantic's `ge` error would show a `repr`."""

    def validate_duration(value: timedelta) -> timedelta:
        if value < minimum:
            limit = format_duration(minimum)
            raise ValueError(f"Input should be greater than or equal to {limit}. A number with no unit is seconds.")
        return value

    return AfterValidator(validate_duration)


LongDuration = Annotated[
    timedelta, Field(ge=timedelta(days=1), le=timedelta(days=36_500)), BeforeValidator(_parse_duration)
]
Duration = Annotated[timedelta, Field(gt=timedelta(0), le=timedelta(days=1)), BeforeValidator(_parse_duration)]
Ratio = Annotated[float, Field(gt=0, lt=1), BeforeValidator(_parse_percent)]


class SettingsSection(BaseModel):
    """A group of settings that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_strip_whitespace=True, coerce_numbers_to_str=True)


class Thresholds(SettingsSection):
    error_ratio: Ratio = Field(0.05, description="The maximum ratio of failed requests, for a pod or the service")
    min_requests: int = Field(
        20, ge=1, description="The minimum request count. With fewer requests, a signal is unknown"
    )
    latency_factor: float = Field(
        3,
        gt=1,
        description="A pod is slow at this multiple of its siblings' latency, and a service at this multiple of its "
        "baseline",
    )
    latency_floor: Duration = Field(
        timedelta(seconds=0.25),
        description="The minimum latency increase that counts as slow. It is halved once the ratio reaches "
        "`latency_factor` squared",
    )
    memory_ratio: Ratio = Field(0.9, description="The maximum ratio of a container's memory usage to its limit")
    warm_up: Duration = Field(timedelta(minutes=2), description="How long a new pod may be slow")
    start_up: Duration = Field(timedelta(minutes=5), description="How long a new pod may take to become Ready")


class FixRules(SettingsSection):
    approval_ttl: Duration = Field(
        timedelta(minutes=15), description="How long a plan can be approved. A reminder is sent after 80% of this time"
    )
    ready_timeout: Duration = Field(timedelta(minutes=5), description="The timeout for a replacement to become Ready")
    wave_time: Duration = Field(
        timedelta(seconds=30), description="How long each replacement must be healthy before the next wave"
    )
    wave_requests: int = Field(
        30, ge=1, description="How many requests each replacement must serve before the next wave"
    )
    steady_time: Duration = Field(
        timedelta(minutes=2), description='How long the service must be healthy before the result is "fixed"'
    )
    eviction_retry: Duration = Field(timedelta(minutes=2), description="How long a refused eviction is retried")
    verify_timeout: Duration = Field(
        timedelta(minutes=10),
        description='The timeout of a wave\'s verification, after which the result is "unverified"',
    )
    poll: Duration = Field(timedelta(seconds=5), description="The interval between measurements")
    repeats_per_day: int = Field(
        2,
        ge=1,
        description="The daily limit for each workload and action. A further fix is reported, but has no button",
    )
    at_once: int = Field(
        3,
        ge=1,
        description="The maximum concurrent fixes in the cluster. A click beyond it is refused, and the plan stays "
        "open. If a terminal's fix reaches the limit first, the plan ends instead",
    )
    protected_namespaces: SettingList[Namespace] = Field(
        ("kube-system",), description="Namespaces that are diagnosed but never changed. Your list replaces the default"
    )
    freezes: SettingList[Annotated[str, AfterValidator(_validate_freeze)]] = Field(
        (), description="Periods in which no fix starts, and a running fix stops before its next wave"
    )


class InspectionRules(SettingsSection):
    enabled: bool = Field(True, description="Whether the server inspects on its schedule")
    schedule: Annotated[str, AfterValidator(_validate_schedule)] = Field(
        "Mon-Fri 14:00 UTC", description="Days, times and a time zone, such as `daily 09:00,15:00 Asia/Shanghai`"
    )
    horizon: LongDuration = Field(
        timedelta(days=3), description="Memory or a volume is a concern only if it will run out within this time"
    )
    ignore: SettingList[Annotated[str, AfterValidator(_validate_ignore_rule)]] = Field(
        (), description="Concerns to suppress, such as `budget shop/db` or `unseen kube-system/*`"
    )


class ServicePolicy(SettingsSection):
    thresholds: Thresholds = Field(Thresholds(), description="Any of the keys under `thresholds`")
    dependencies: tuple[str, ...] = Field(
        (), description="Services that it calls, as `name` or `namespace/name`, besides those that are discovered"
    )
    trace_name: str | None = Field(None, description="Its name in traces, if that differs")


class Policy(SettingsSection):
    thresholds: Thresholds = Thresholds()
    fix: FixRules = FixRules()
    inspection: InspectionRules = InspectionRules()
    services: Mapping[ServiceKey, ServicePolicy] = {}

    def get_thresholds(self, target: Target) -> Thresholds:
        thresholds = self.thresholds
        for service in list_service_entries(self.services, target):
            thresholds = thresholds.model_copy(update=service.thresholds.model_dump(exclude_unset=True))
        return thresholds


def list_service_entries[T](services: Mapping[str, T], target: Target) -> list[T]:
    """Return the `services` entries for `target`, least specific first: name, namespace/name, namespace/kind/name."""
    return [services[key] for key in dict.fromkeys((target.name, str(target), target.path)) if key in services]
