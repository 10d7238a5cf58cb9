"""The inputs and outputs of origin ranking."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphs.models.base import Model


@dataclass(frozen=True, slots=True)
class SignalSeries:
    """One signal of one service. Any sample may be missing."""

    service: str
    signal: str
    times: Sequence[float]  # Unix seconds, ascending
    values: Sequence[float]  # all finite
    pod: str = ""
    callee: str = ""  # set if it measures the calls to that service
    query: str = ""  # evaluates to `values` at `times`


@dataclass(frozen=True)
class RankingInput:
    alert_time: float
    alert_service: str
    step: float  # seconds between samples
    calls: Sequence[tuple[str, str]]  # caller and callee; may be partial and have cycles
    series: Sequence[SignalSeries]


class SignalChange(Model):
    """The change of one signal at the onset of a fault."""

    service: str  # whose series it is: the caller for a call, the callee for traffic that a candidate stopped sending
    signal: str
    before: float
    after: float | None  # None if it stopped reporting
    pod: str = ""
    callee: str = ""
    sources: tuple[str, ...] = ()  # the queries that reproduce `before` and `after`


class ScoredService(Model):
    service: str
    score: float
    changes: tuple[SignalChange, ...] = ()  # the evidence for this origin, strongest first
    alert_share: float = 0.0  # of the alerting service's errors and latency that it explains; 0 without either


class ServiceRanking(Model):
    candidates: tuple[ScoredService, ...]  # every service, highest score first
    confident: bool  # refers to the first candidate
    onset: float | None = None  # Unix seconds of the first faulty sample; None if no signal increased
