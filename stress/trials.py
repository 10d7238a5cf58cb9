"""Runs scenarios concurrently, each with its own fault, and counts the invariant violations."""

import asyncio
import os
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass

from integrations.simulated.scenarios import SCENARIOS
from lab.postgres import PostgresServer
from stress.environment import StressEnvironment, WaitTimeoutError, open_environment
from stress.failpoints import Failpoint, TraceEvent
from stress.invariants import InvariantViolation, ViolationKind, check_invariants
from stress.measurements import Measurement
from stress.scenario_runner import ScenarioRunner
from stress.scenarios import RESTART, StressScenario
from stress.store_reader import StoreUnreadableError

CPU_COUNT = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Trial:
    name: str
    build_failpoints: Callable[[StressEnvironment], list[Failpoint]] = lambda environment: []
    scenario: StressScenario = RESTART
    replica_count: int = 1
    takeover_timeout: str | None = "2s"  # None for the default
    procedure: Callable[[ScenarioRunner], Awaitable[None]] = ScenarioRunner.run_scenario


@dataclass(frozen=True)
class TrialResult:
    trial: Trial
    violations: list[InvariantViolation]
    events: list[TraceEvent]
    all_triggered: bool  # every failpoint was triggered
    started_cleanly: bool


async def run_trial(trial: Trial, postgres: PostgresServer | None) -> TrialResult:
    build_fleet = SCENARIOS[trial.scenario.simulation].build_fleet
    async with open_environment(build_fleet, postgres, trial.replica_count, trial.takeover_timeout) as environment:
        runner, violations, started_cleanly = ScenarioRunner(environment, trial.scenario), [], False
        environment.backends.revert_delay_seconds = trial.scenario.revert_delay_seconds
        environment.trace.failpoints += trial.build_failpoints(environment)
        try:
            for replica in environment.replicas:
                replica.start()
            await environment.wait_until_ready()
            started_cleanly = not environment.unexpected_exit_count
            await trial.procedure(runner)
        except WaitTimeoutError as timeout_error:
            violations.append(InvariantViolation(ViolationKind.UNFINISHED_INCIDENT, str(timeout_error)))
        environment.restart_exited_replicas()  # counts an exit since the last poll
        try:
            violations += check_invariants(runner)
        except StoreUnreadableError as error:
            violations.append(
                InvariantViolation(ViolationKind.UNFINISHED_INCIDENT, f"the store cannot be read: {error}")
            )
        if violations:
            environment.keep_directory = True
            lines = [f"{kind}: {detail}" for kind, detail in violations]
            print(f"{trial.name} (logs in {environment.directory})", *lines, sep="\n    ", file=sys.stderr)
        all_triggered = all(failpoint.triggered_at for failpoint in environment.trace.failpoints)
        return TrialResult(trial, violations, environment.trace.events, all_triggered, started_cleanly)


async def gather_with_limit[T](awaitables: Iterable[Awaitable[T]], concurrency: int) -> list[T]:
    semaphore = asyncio.Semaphore(concurrency)

    async def await_with_limit(awaitable: Awaitable[T]) -> T:
        async with semaphore:
            return await awaitable

    return await asyncio.gather(*map(await_with_limit, awaitables))


def summarize_violations(results: Sequence[TrialResult]) -> list[Measurement]:
    counts = Counter(violation.kind for result in results for violation in result.violations)
    return [Measurement.expect_zero(kind, counts[kind]) for kind in ViolationKind]
