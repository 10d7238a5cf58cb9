"""Types for the call graph and for origin candidates. A data source identifies a service by `namespace/name`, by host,
or by its name in traces."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple, Self

from graphs.models.base import Model
from graphs.models.cluster import Target
from graphs.models.metrics import HistoryPoint
from graphs.models.origins import SignalChange, SignalSeries

MIN_CONFIDENT_SHARE, MIN_UNCONFIDENT_SHARE = 0.5, 0.8


class Call(NamedTuple):
    caller: str
    callee: str


class WorkloadListItem(Model):
    """The fields of a workload that a list request returns."""

    target: Target
    labels: dict[str, str]  # pod template labels
    hosts: tuple[str, ...] = ()  # host names in its environment variables
    desired: int
    ready: int
    rolled_out_at: datetime | None = None

    @property
    def is_down(self) -> bool:
        return self.ready * 2 < self.desired


class TimeRange(NamedTuple):
    """The range of a query. Each sample is a rate over two steps, or longer if the scrape interval requires it."""

    start: datetime
    end: datetime
    step: int


class SignalSet(NamedTuple):
    series: Sequence[SignalSeries]
    query: str


def build_request_series(
    service: str, points: Sequence[HistoryPoint], rates_query: str = "", mean_query: str = ""
) -> Iterator[SignalSeries]:
    signals: dict[str, list[float | None]] = {
        "request_rate": [point.rate for point in points],
        "error_ratio": [point.error_ratio for point in points],
        "latency_mean": [point.mean_latency for point in points],
    }
    for signal, values in signals.items():
        pairs = zip(points, values, strict=True)
        by_time = {point.at.timestamp(): value for point, value in pairs if value is not None}
        query = mean_query if signal == "latency_mean" else rates_query
        yield SignalSeries(service, signal, list(by_time), list(by_time.values()), query=query)


class OriginCandidate(Model):
    """A service that may be the origin of a fault."""

    name: str
    target: Target | None = None  # None if it is outside the cluster
    path: tuple[str, ...] = ()  # the call path from the diagnosed workload
    changes: tuple[SignalChange, ...] = ()
    alert_share: float = 0  # the share of the workload's errors and latency that it explains
    callees: tuple[str, ...] = ()


class OriginRanking(Model):
    """The result of ranking a workload and its dependencies."""

    candidates: tuple[OriginCandidate, ...]  # services with a signal change, most likely first
    confident: bool
    measured_services: frozenset[str]  # services that have request metrics
    query: str
    measured_calls: frozenset[tuple[str, str]] = frozenset()  # (caller, callee)
    degraded_calls: frozenset[tuple[str, str]] = frozenset()  # measured calls that fail or are slow

    @property
    def top_candidate(self) -> OriginCandidate | None:
        """Return the first candidate if its `alert_share` reaches the minimum, else None.

        Unless `confident` is true, the origin may be a callee of that candidate.
        """
        min_share = MIN_CONFIDENT_SHARE if self.confident else MIN_UNCONFIDENT_SHARE
        return self.candidates[0] if self.candidates and self.candidates[0].alert_share >= min_share else None


class Origin(Model):
    """The source of a workload's failure: another workload, a node, or a host outside the cluster."""

    name: str
    target: Target | None = None
    path: tuple[str, ...] = ()  # from the workload to the origin

    @classmethod
    def from_node(cls, name: str, affected: Target) -> Self:
        node = Target(namespace="", kind="Node", name=name)
        return cls(name=str(node), target=node, path=tuple(dict.fromkeys([str(affected), str(node)])))

    @property
    def key(self) -> str:
        return self.target.path if self.target else self.name

    @property
    def workload(self) -> Target | None:
        """Return `target` if it is a workload to triage next. Return None for a node or an external host.

        The pods of a node are moved by the plans of their own workloads.
        """
        return self.target if self.target and self.target.kind != "Node" else None
