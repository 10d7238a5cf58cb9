"""Runs the benchmark groups on each fleet. A failed group is recorded, and the remaining groups still run."""

import compileall
import sys
import time
import traceback
from collections.abc import Collection, Iterator
from contextlib import AsyncExitStack, contextmanager, nullcontext
from functools import partial

from benchmarks.speed.commands import benchmark_commands
from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.endurance import benchmark_endurance
from benchmarks.speed.fix import benchmark_fix
from benchmarks.speed.history import benchmark_history
from benchmarks.speed.hollow.fleet import deploy_hollow_service
from benchmarks.speed.results import BenchmarkResults
from benchmarks.speed.server import ROOT
from benchmarks.speed.service import HUGE_SIZE, LARGE_SIZE, SMALL_SIZE, prepare_lab_service
from benchmarks.speed.startup import benchmark_idle, benchmark_startup
from benchmarks.speed.triage import benchmark_plain, benchmark_scale, benchmark_triage

GROUPS = {
    "startup": benchmark_startup,
    "idle": benchmark_idle,
    "triage": benchmark_triage,
    "plain": benchmark_plain,
    "commands": benchmark_commands,
    "history": benchmark_history,
    "endurance": benchmark_endurance,
    "fix": benchmark_fix,
    "scale": benchmark_scale,
}
# The groups of a fleet share its setup. The fix group repairs the service, so it runs last.
SUITE = (
    ("no pods", nullcontext, ("startup", "idle")),
    (f"{SMALL_SIZE} pods", prepare_lab_service, ("triage", "plain", "commands", "history", "endurance", "fix")),
    (f"{LARGE_SIZE:,} pods", partial(deploy_hollow_service, LARGE_SIZE), ("triage", "plain", "commands", "fix")),
    (f"{HUGE_SIZE:,} pods", partial(deploy_hollow_service, HUGE_SIZE), ("scale",)),
)


async def run_suite(benchmark: BenchmarkContext, group_names: Collection[str]) -> None:
    for package in ("bot", "graphs", "integrations"):  # precompile like an install; bytecode writing may be disabled
        compileall.compile_dir(ROOT / package, quiet=2)
    for fleet, set_up, groups in SUITE:
        if not (selected := [group for group in groups if group in group_names]):
            continue
        stack = AsyncExitStack()
        try:
            with _record_step(benchmark.results, setup_step := f"{fleet}, setting up"):
                service = await stack.enter_async_context(set_up())
            for group in () if setup_step in benchmark.results.failures else selected:
                with _record_step(benchmark.results, f"{fleet}, {group}"):
                    await (GROUPS[group](benchmark, service) if service else GROUPS[group](benchmark))
        finally:
            with _record_step(benchmark.results, f"{fleet}, clearing up"):
                await stack.aclose()


@contextmanager
def _record_step(results: BenchmarkResults, name: str) -> Iterator[None]:
    print(name, end=": ", file=sys.stderr, flush=True)
    started = time.perf_counter()
    try:
        yield
    except Exception as error:  # noqa: BLE001 (the other groups' figures must not be lost)
        traceback.print_exc()
        results.failures[name] = f"{type(error).__name__}: {error}".splitlines()[0]
    results.seconds[name] = round(time.perf_counter() - started, 1)
    print(f"{results.seconds[name]:.0f} s", file=sys.stderr)
