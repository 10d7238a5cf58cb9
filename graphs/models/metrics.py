"""Results from the metrics backend. Each includes its source query."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Literal

from graphs.models.base import Model
from graphs.models.citations import TotalQuery
from graphs.models.sampling import Sampling

MEAN_OUTLIER_FACTOR = 1.5  # a few slow requests move a quantile by a whole bucket, but barely change the mean


class RequestCounts(Model):
    """Request and error counts over the last `seconds`."""

    seconds: int
    requests: float
    errors: float

    @property
    def error_ratio(self) -> float:
        return min(self.errors / self.requests, 1.0) if self.requests else 0.0


Windows = tuple[RequestCounts, ...]  # shortest first; a window with too few scrapes is absent


def sum_windows(pods: Iterable[Windows]) -> Windows:
    totals: dict[int, tuple[float, float]] = {}
    for windows in pods:
        for counts in windows:
            requests, errors = totals.get(counts.seconds, (0.0, 0.0))
            totals[counts.seconds] = requests + counts.requests, errors + counts.errors
    return tuple(
        RequestCounts(seconds=seconds, requests=request_total, errors=error_total)
        for seconds, (request_total, error_total) in sorted(totals.items())
    )


def find_window(windows: Windows, seconds: int) -> RequestCounts | None:
    return next((counts for counts in windows if counts.seconds == seconds), None)


class Traffic(Model):
    pods: dict[str, Windows]
    service: Windows = ()  # set instead of `pods` if the metrics have no pod label
    family: str = ""  # empty if the workload has no request metrics
    query: str  # has the placeholders $window (a range) and $seconds (its length)
    total: TotalQuery | None = None  # `query`, summed over pods
    sampling: Sampling = Sampling()

    def render_query(self, seconds: int) -> str:
        return self.query.replace("$window", f"{seconds}s").replace("$seconds", str(seconds))

    def render_total_query(self, pods: Collection[str], seconds: int) -> str:
        """Return the query for the summed requests of `pods` by outcome over `seconds`.

        If that query is unavailable, return the per-pod query, whose results have the same sum.
        """
        pods_with_series = [pod for pod, windows in self.pods.items() if find_window(windows, seconds)]
        return (self.total and self.total.render_query(pods, pods_with_series, seconds)) or self.render_query(seconds)


class Timing(Model):
    mean: float
    tail: float | None  # may be None for a pod whose mean is normal


class Latency(Model):
    seconds: int
    quantile: float | None
    pods: dict[str, Timing]
    service: Timing | None = None  # set instead of `pods`, as in `Traffic`
    query: str  # for the tail latencies if there are any, else for the means
    mean_query: str = ""  # by pod
    total_mean: TotalQuery | None = None


class Usage(Model):
    """Memory and CPU usage by pod, then by container."""

    memory: dict[str, dict[str, float]]
    cpu: dict[str, dict[str, float]]
    memory_query: str
    cpu_query: str
    memory_total: TotalQuery | None = None
    cpu_total: TotalQuery | None = None


class HistoryPoint(Model):
    at: datetime
    rate: float
    error_ratio: float | None
    mean_latency: float | None


class RequestHistory(Model):
    """The request metrics of the whole workload over the last hour, oldest first."""

    points: tuple[HistoryPoint, ...]
    latency_yesterday: float | None = None  # the baseline for a slowdown that has lasted the whole hour
    query: str  # for the rates by outcome
    mean_query: str = ""
    yesterday_query: str = ""


class Gauge(Model):
    """One value per pod or node."""

    values: dict[str, float]
    query: str


NodeSignal = Literal["cpu", "memory", "disk", "retransmits"]  # ratios from 0 to 1; retransmits per segment sent


class QueueBacklog(Model):
    """Pending work: a queue length, or the number of requests in flight."""

    current: float
    earlier: float | None  # ten minutes ago
    query: str
    earlier_query: str = ""


class Measurement(Model):
    value: float
    query: str


class QueryRow(Model):
    labels: dict[str, str]
    value: float


class QueryTable(Model):
    query: str  # as executed
    rows: tuple[QueryRow, ...]  # in descending order of value


class RefusedQueryError(Exception):
    """A query was rejected before execution. The message names the violated rule and quotes none of the query."""
