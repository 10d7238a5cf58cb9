"""The performance targets, evaluated on the medians of one benchmark run."""

from dataclasses import dataclass

from benchmarks.speed.results import BenchmarkResults, Measure, Unit
from benchmarks.speed.service import HUGE_SIZE, LARGE_SIZE, SMALL_SIZE

MAX_MEMORY_GROWTH = 1.05


@dataclass(frozen=True)
class PerformanceTarget:
    name: str
    measured: float | None
    limit: float
    unit: Unit = ""  # empty for a ratio
    at_least: bool = False

    @property
    def is_met(self) -> bool | None:
        if self.measured is None:
            return None
        return self.measured >= self.limit if self.at_least else self.measured <= self.limit


def evaluate_targets(results: BenchmarkResults) -> list[PerformanceTarget]:
    def compute_ratio(
        measure: Measure, size: int | None, reference: Measure, reference_size: int | None
    ) -> float | None:
        median, reference_median = results.get_median(measure, size), results.get_median(reference, reference_size)
        return median / reference_median if median and reference_median else None

    def build_ratio_target(
        size: int, name: str, measure: Measure, reference: Measure, limit: float, at_least: bool = False
    ) -> PerformanceTarget:
        return PerformanceTarget(
            f"{name}, {size:,} pods", compute_ratio(measure, size, reference, size), limit, at_least=at_least
        )

    sizes = (SMALL_SIZE, LARGE_SIZE)
    memory = [measurement.median for measurement in results.figures if measurement.measure == Measure.LATER_MEMORY]
    return [
        *(
            build_ratio_target(size, "Webhook to card / floor in rounds", Measure.WEBHOOK, Measure.FLOOR, 3)
            for size in sizes
        ),
        *(
            build_ratio_target(size, "Webhook to card / floor all at once", Measure.WEBHOOK, Measure.FLOOR_AT_ONCE, 3)
            for size in sizes
        ),
        build_ratio_target(
            SMALL_SIZE, "Plain graph / webhook to card", Measure.PLAIN, Measure.WEBHOOK, 2, at_least=True
        ),
        build_ratio_target(
            LARGE_SIZE, "Plain graph / webhook to card", Measure.PLAIN, Measure.WEBHOOK, 10, at_least=True
        ),
        PerformanceTarget(
            f"Webhook to card, {HUGE_SIZE:,} / {LARGE_SIZE:,} pods",
            compute_ratio(Measure.WEBHOOK, HUGE_SIZE, Measure.WEBHOOK, LARGE_SIZE),
            10,
        ),
        PerformanceTarget(
            f"Server's peak memory, {HUGE_SIZE:,} pods", results.get_median(Measure.PEAK_MEMORY, HUGE_SIZE), 500, "MiB"
        ),
        *(
            build_ratio_target(size, "Click to first eviction / webhook to card", Measure.CLICK, Measure.WEBHOOK, 1)
            for size in sizes
        ),
        build_ratio_target(
            SMALL_SIZE, 'Approval to "fixed" / start-up and windows', Measure.FIXED, Measure.UNAVOIDABLE, 1.1
        ),
        PerformanceTarget(
            "`triaged --help` / the import", compute_ratio(Measure.HELP, None, Measure.IMPORT, None), 0.25
        ),
        PerformanceTarget(
            f"`triaged check` / the import, {SMALL_SIZE} pods",
            compute_ratio(Measure.CHECK, SMALL_SIZE, Measure.IMPORT, None),
            1.5,
        ),
        PerformanceTarget(
            f"`triaged check` / the import, {LARGE_SIZE:,} pods",
            compute_ratio(Measure.CHECK, LARGE_SIZE, Measure.IMPORT, None),
            1.5,
        ),
        PerformanceTarget(Measure.IDLE_MEMORY, results.get_median(Measure.IDLE_MEMORY), 150, "MiB"),
        PerformanceTarget(Measure.IDLE_CPU, results.get_median(Measure.IDLE_CPU), 1, "%"),
        PerformanceTarget(
            "Memory after all incidents / after a fifth", memory[-1] / memory[0] if memory else None, MAX_MEMORY_GROWTH
        ),
    ]
