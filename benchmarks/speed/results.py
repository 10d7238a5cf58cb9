"""Types for benchmark results."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

Unit = Literal["s", "MiB", "%", ""]


class Measure(StrEnum):
    """The measured operations, in the order of the output table."""

    WEBHOOK = "Webhook to card"
    FLOOR = "Floor: the same requests in the same rounds"
    FLOOR_AT_ONCE = "Floor: the same requests all at once"
    REQUESTS = "Requests for one card"
    ROUNDS = "Rounds of requests"
    PLAIN = "Plain graph, webhook to card"
    SLASH = "`/triage` to card"
    CLICK = "Click to first eviction"
    NEXT_WAVE = "Replacement healthy to next wave"
    FIXED = 'Approval to "fixed"'
    UNAVOIDABLE = "Pod start-up and observation windows"
    CHECK = "`triaged check`"
    ASK = "`triaged ask`"
    INSPECT = "`triaged inspect`"
    REPLAY = "`triaged replay`"
    LIST = "`triaged incidents`"
    REPORT = "`triaged incidents ID`"
    LIST_PAGE = "Web page, the list"
    INCIDENT_PAGE = "Web page, one incident"
    HELP = "`triaged --help`"
    IMPORT = "`import langgraph.graph`"
    READY = "`triaged serve` until ready"
    PEAK_MEMORY = "Server's peak memory"
    IDLE_MEMORY = "Idle server's memory"
    IDLE_CPU = "Idle server's share of a core"
    LATER_MEMORY = "Server's memory after"


class WrongResultError(RuntimeError):
    """A timed operation returned a wrong result, so its duration is invalid."""


def check_result(is_correct: object, message: str) -> None:
    if not is_correct:
        raise WrongResultError(message)


@dataclass(frozen=True)
class Measurement:
    measure: Measure
    size: int | None
    of: str  # what `size` counts
    unit: Unit
    warm: Sequence[float]
    cold: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.warm)

    @property
    def p95(self) -> float | None:
        """Return the nearest-rank 95th percentile of the warm runs, or None for a single run."""
        return sorted(self.warm)[math.ceil(0.95 * len(self.warm)) - 1] if len(self.warm) > 1 else None

    @property
    def cold_median(self) -> float | None:
        return statistics.median(self.cold) if self.cold else None


@dataclass
class BenchmarkResults:
    figures: list[Measurement] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)  # the duration of each step
    cpu_seconds: dict[str, dict[str, float]] = field(default_factory=dict)  # by profile, then by component
    profiled_runs: dict[str, int] = field(default_factory=dict)

    def add_measurement(
        self,
        measure: Measure,
        size: int | None,
        warm: Sequence[float],
        cold: Sequence[float] = (),
        *,
        unit: Unit = "s",
        size_label: str = "pods",
    ) -> None:
        self.figures.append(Measurement(measure, size, size_label if size else "", unit, warm, cold))
        self.figures.sort(key=lambda measurement: (list(Measure).index(measurement.measure), measurement.size or 0))

    def get_median(self, measure: Measure, size: int | None = None) -> float | None:
        return next(
            (
                measurement.median
                for measurement in self.figures
                if (measurement.measure, measurement.size) == (measure, size)
            ),
            None,
        )
