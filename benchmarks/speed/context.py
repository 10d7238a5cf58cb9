"""The options and results that all benchmark groups share."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.speed.results import BenchmarkResults, Measure


@dataclass(frozen=True)
class BenchmarkContext:
    root: Path
    runs: int
    incident_count: int
    profile_directory: Path | None
    results: BenchmarkResults = field(default_factory=BenchmarkResults)

    @property
    def slow_runs(self) -> int:
        """Return the run count for operations that take about one second."""
        return math.ceil(self.runs / 3)

    @property
    def very_slow_runs(self) -> int:
        """Return the run count for operations that take many seconds."""
        return math.ceil(self.runs / 5)

    def create_directory(self) -> Path:
        return Path(mkdtemp(dir=self.root))

    async def measure_runs(
        self,
        measure: Measure,
        size: int | None,
        run_once: Callable[[], Awaitable[float]],
        runs: int,
        size_label: str = "pods",
    ) -> None:
        """Call `run_once` for one cold run and `runs` warm runs, and record the durations under `measure`."""
        cold, *warm = [await run_once() for _ in range(1 + runs)]
        self.results.add_measurement(measure, size, warm, [cold], size_label=size_label)
