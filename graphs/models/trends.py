"""Types for the fleet-wide queries of an inspection."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from graphs.models.cluster import Pod, Target

MEMORY_RANGE, MEMORY_STEP = timedelta(hours=6), timedelta(minutes=10)
EARLIER_MEMORY_RANGE = timedelta(hours=24)  # covers one peak of a daily cycle
VOLUME_RANGE, VOLUME_STEP = timedelta(days=4), timedelta(minutes=30)
RESTART_RANGE = timedelta(hours=24)
RATE_RANGE = timedelta(hours=1)

Trend = Literal[
    "cpu",  # cores, over RATE_RANGE
    "throttled",  # throttled CPU periods per second, over RATE_RANGE
    "cpu_periods",  # all CPU periods per second
    "volume_room",  # bytes available
    "volume_use",  # the minimum bytes used in each VOLUME_STEP of VOLUME_RANGE
    "memory",  # the minimum working set in each MEMORY_STEP of MEMORY_RANGE
    "restarts",  # the count in RESTART_RANGE, if not zero
    "earlier_memory",  # the maximum of `memory` in the EARLIER_MEMORY_RANGE that precedes MEMORY_RANGE
]
SeriesKey = tuple[str, ...]  # (namespace, pod, container) or (namespace, claim)
Points = Sequence[tuple[float, float]]  # (Unix seconds, value), oldest first


class InspectionScope(NamedTuple):
    """All namespaces, one namespace, or one workload."""

    namespace: str | None = None
    target: Target | None = None

    def __str__(self) -> str:
        return str(self.target or (f"namespace {self.namespace}" if self.namespace else "all namespaces"))


class TimeSeriesSet(NamedTuple):
    points: Mapping[SeriesKey, Points] = {}
    query: str = ""

    def get_latest_value(self, key: SeriesKey) -> float | None:
        return points[-1][1] if (points := self.points.get(key)) else None


class PodRequestStats(NamedTuple):
    """The request statistics of one pod over `RATE_RANGE`."""

    requests: float
    errors: float
    mean: float | None  # seconds
    query: str
    mean_query: str


class RequestStats(NamedTuple):
    pods: Mapping[SeriesKey, PodRequestStats] = {}  # by namespace and pod
    aggregate_only_targets: frozenset[Target] = frozenset()  # their request metrics are absent here, or not by pod
    query: str = ""


class PodListItem(NamedTuple):
    """A pod from a namespace or cluster list. `pod.owner` is set if the owner is a long-running workload."""

    pod: Pod
    claims: tuple[str, ...] = ()


def build_query_range(duration: timedelta, step: timedelta, now: datetime) -> tuple[datetime, datetime, int]:
    """Return (start, end, step in seconds) for the `duration` that ends at `now`."""
    return now - duration, now, round(step.total_seconds())
