"""Crash suite: sends SIGKILL at every boundary between a side effect and its record, and at random points."""

import asyncio
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from lab.postgres import PostgresServer
from stress.calls import EDIT, EVICTION, WRITE_LOCK
from stress.databases import open_database_server
from stress.environment import StressEnvironment
from stress.failpoints import CallDroppedError, Failpoint
from stress.measurements import Measurement, SuiteOptions
from stress.replica import Replica
from stress.scenarios import RESTART, REVERT, STRESS_SCENARIOS, StressScenario
from stress.trials import CPU_COUNT, Trial, TrialResult, gather_with_limit, run_trial, summarize_violations

RANDOM_RUNS = 200
SHORT_RANDOM_RUNS, SHORT_BOUNDARY_RUNS = 4, 6
TRIAL_CONCURRENCY = 3 * CPU_COUNT  # a trial is mostly I/O-bound
MAX_ATTEMPTS = 3
DOWNTIME_SECONDS = (0, 0, 10, 45)  # after 30 s, a wave must be rechecked
MAX_KILL_DELAY_SECONDS = 0.05
# Every sample includes these points, where a side effect has happened but is not yet recorded.
REQUIRED_TRIAL_PREFIXES = (
    f"restart: after {EVICTION} #1",
    "restart: after chat.postMessage #1",
    "restart: after click ack",
    f"revert: after {EDIT} #1",
)


async def run_suite(options: SuiteOptions) -> list[Measurement]:
    measurements = []
    for database in options.databases:
        with open_database_server(database) as postgres:
            measurements += [
                replace(measurement, database=database) for measurement in await _run_crash_trials(options, postgres)
            ]
    return measurements


async def _run_crash_trials(options: SuiteOptions, postgres: PostgresServer | None) -> list[Measurement]:
    rng = random.Random(options.seed)
    scenarios = STRESS_SCENARIOS
    if options.is_short:
        scenarios = (
            RESTART,
            REVERT,
            rng.choice([scenario for scenario in STRESS_SCENARIOS if scenario not in (RESTART, REVERT)]),
        )
    baselines = await gather_with_limit(
        (run_trial(Trial(f"{scenario.name}: clean", scenario=scenario), postgres) for scenario in scenarios), CPU_COUNT
    )
    if any(result.violations for result in baselines):
        return summarize_violations(baselines)

    count = SHORT_RANDOM_RUNS if options.is_short else RANDOM_RUNS
    weights = [2 * (len(baselines) - 1) if result.trial.scenario == RESTART else 1 for result in baselines]
    random_trials = [
        _build_random_trial(number, rng.choices(baselines, weights)[0], options.seed) for number in range(count)
    ]
    boundary_trials = _list_boundary_trials(baselines)
    if options.is_short and not options.name_filter:
        required = [trial for trial in boundary_trials if trial.name.startswith(REQUIRED_TRIAL_PREFIXES)]
        for prefix in REQUIRED_TRIAL_PREFIXES:
            if not any(trial.name.startswith(prefix) for trial in required):
                raise LookupError(f"No trial name starts with {prefix!r}.")
        boundary_trials = required + rng.sample(
            [candidate for candidate in boundary_trials if candidate not in required], SHORT_BOUNDARY_RUNS
        )
    trials = [trial for trial in (*boundary_trials, *random_trials) if options.name_filter in trial.name]

    attempts = await gather_with_limit((_retry_until_triggered(trial, postgres) for trial in trials), TRIAL_CONCURRENCY)
    killed = [results[-1].trial for results in attempts if results[-1].all_triggered]
    missed = [trial.name for trial in trials if trial not in killed]
    if missed:
        print("Failpoints that did not trigger:", *missed, sep="\n    ", file=sys.stderr)
    return [
        *check_kills(random_trials, boundary_trials, killed, options.name_filter),
        *summarize_violations([*baselines, *(result for results in attempts for result in results)]),
    ]


def check_kills(
    random_trials: Sequence[Trial], boundary_trials: Sequence[Trial], killed: Sequence[Trial], name_filter: str
) -> list[Measurement]:
    """Check that enough of the trials that match `name_filter` are in `killed`.

    Except at cluster writes, a few misses are allowed: edit and checkpoint counts vary between runs, so some kill
    points are never reached.
    """
    groups = {
        "at random points": random_trials,
        "at a cluster write": [trial for trial in boundary_trials if "platform." in trial.name],
        "at another boundary": [trial for trial in boundary_trials if "platform." not in trial.name],
    }
    measurements = []
    for name, group in groups.items():
        if trials := [trial for trial in group if name_filter in trial.name]:
            tolerance = 0 if name == "at a cluster write" else max(2, len(trials) // 20)
            kill_count = sum(trial in killed for trial in trials)
            measurements.append(
                Measurement.expect_at_least(f"Runs killed {name}", kill_count, max(1, len(trials) - tolerance))
            )
    return measurements or [Measurement.expect_at_least("Runs that match --only", 0, 1)]


async def _retry_until_triggered(trial: Trial, postgres: PostgresServer | None) -> list[TrialResult]:
    results = [await run_trial(trial, postgres)]
    while not results[-1].all_triggered and len(results) < MAX_ATTEMPTS:
        results.append(await run_trial(trial, postgres))
    return results


def _list_boundary_trials(baselines: Sequence[TrialResult]) -> list[Trial]:
    """Return a trial for each boundary of `RESTART`, and for each cluster write, click and previously unseen boundary
    of the other scenarios in `baselines`.

    For `REVERT`, also include every commit and checkpoint between the edit and the release of the Lease.
    """
    trials, seen_events = [], set()
    for result in baselines:
        scenario = result.trial.scenario
        counts = Counter(event.name for event in result.events if event.name.startswith(("before ", "after ")))
        for name, count in sorted(counts.items()):
            if name not in seen_events or name.endswith((EDIT, EVICTION, "click acknowledged")):
                # A kill before a commit equals a kill after the previous write, so one of each kind is enough.
                last_occurrence = 1 if name.startswith(("before commit", "before checkpoint")) else count
                trials += [
                    _build_boundary_trial(scenario, name, occurrence) for occurrence in range(1, last_occurrence + 1)
                ]
        seen_events |= set(counts)
        if scenario == REVERT:
            trials += _list_boundaries_after_edit(result)
    return list({trial.name: trial for trial in trials}.values())


def _list_boundaries_after_edit(baseline: TrialResult) -> Iterator[Trial]:
    names = [event.name for event in baseline.events]
    lease_release_index = max(index for index, name in enumerate(names) if name == f"after {WRITE_LOCK}")
    for index in range(names.index(f"after {EDIT}"), lease_release_index):
        if names[index].startswith(("after commit", "after checkpoint")):
            yield _build_boundary_trial(baseline.trial.scenario, names[index], names[: index + 1].count(names[index]))


def _build_boundary_trial(scenario: StressScenario, event_name: str, occurrence: int) -> Trial:
    return Trial(
        f"{scenario.name}: {event_name} #{occurrence}",
        lambda environment: [Failpoint(event_name, partial(_crash_and_drop_call, environment, 0), occurrence)],
        scenario,
    )


def _build_random_trial(number: int, baseline: TrialResult, seed: int) -> Trial:
    """Return a trial that kills the server shortly after a random event of `baseline`, which may be a read.

    One trial in three kills the server a second time, during recovery.
    """
    rng = random.Random(f"{seed} {number}")
    occurrence, downtime = 1 + int(rng.random() * len(baseline.events)), rng.choice(DOWNTIME_SECONDS)
    delays = [rng.uniform(0, MAX_KILL_DELAY_SECONDS), *([rng.uniform(0, 1.5)] if rng.random() < 1 / 3 else [])]

    async def crash_after_delays(environment: StressEnvironment, replica: Replica) -> None:
        for delay in delays:
            await asyncio.sleep(delay)
            _restart_replica(environment, downtime, replica)

    async def schedule_crash(environment: StressEnvironment, replica: Replica) -> None:
        environment.start_background_task(crash_after_delays(environment, replica))

    scenario = baseline.trial.scenario
    return Trial(
        f"{scenario.name}: random #{number}.",
        lambda environment: [Failpoint("*", partial(schedule_crash, environment), occurrence)],
        scenario,
    )


async def _crash_and_drop_call(environment: StressEnvironment, downtime: float, replica: Replica) -> None:
    _restart_replica(environment, downtime, replica)
    raise CallDroppedError


def _restart_replica(environment: StressEnvironment, downtime: float, replica: Replica) -> None:
    replica.kill()
    environment.clock.advance(seconds=downtime)
    replica.start()
