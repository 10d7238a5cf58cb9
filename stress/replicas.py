"""Three replicas on PostgreSQL: during a fix, one is killed, terminated or suspended, or the database restarts."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from lab.postgres import PostgresServer
from stress.calls import EVICTION, FETCH_WORKLOAD, LIST_HOSTS, WRITE_LOCK
from stress.environment import StressEnvironment, WaitTimeoutError
from stress.failpoints import Failpoint
from stress.measurements import Measurement, SuiteOptions
from stress.replica import Replica
from stress.replica_faults import (
    has_fix_ended,
    has_fix_progressed,
    kill_replica,
    restart_postgres,
    suspend_replica,
    terminate_replica,
)
from stress.scenario_runner import ZONES, ScenarioRunner
from stress.trials import CPU_COUNT, Trial, TrialResult, gather_with_limit, run_trial, summarize_violations

REPLICA_COUNT = 3
TAKEOVER_LIMIT_SECONDS = 60
SHORT_SAMPLE_SIZE = 2
ReplicaFault = Callable[[StressEnvironment, Replica], Awaitable[None]]


class InjectionPoint(NamedTuple):
    event_pattern: str
    occurrence: int = 1
    armed_by: str | None = "click sent"


INJECTION_POINTS = {
    "with its card in flight": InjectionPoint("before chat.postMessage", armed_by=None),
    "before its card's response": InjectionPoint("after chat.postMessage", armed_by=None),
    "with its reply in flight": InjectionPoint("before chat.postMessage", 2, armed_by=None),
    "with an edit of its card in flight": InjectionPoint("before chat.update", armed_by=f"after {EVICTION}"),
    "during recheck": InjectionPoint(f"read {LIST_HOSTS}"),
    "while acquiring the Lease": InjectionPoint(f"before {WRITE_LOCK}"),
    "inside the transaction of an intent": InjectionPoint("before commit *changes*"),
    "inside a transaction on the incident": InjectionPoint("before commit *incidents*", armed_by=f"after {EVICTION}"),
    "with its eviction in flight": InjectionPoint(f"before {EVICTION}"),
    "before its eviction's response": InjectionPoint(f"after {EVICTION}"),
    "with its second eviction in flight": InjectionPoint(f"before {EVICTION}", 2),
    "before a checkpoint": InjectionPoint("before checkpoint aput", armed_by=f"after {EVICTION}"),
}
REPLICA_FAULTS: dict[str, ReplicaFault] = {
    "killed": kill_replica,
    "terminated": terminate_replica,
    "suspended until the fix progresses": partial(suspend_replica, has_fix_progressed),
    "suspended until the fix ends": partial(suspend_replica, has_fix_ended),
    "PostgreSQL restarted": restart_postgres,
}


def _build_trial(name: str, *faults: tuple[ReplicaFault, InjectionPoint]) -> Trial:
    def build_failpoints(environment: StressEnvironment) -> list[Failpoint]:
        return [
            Failpoint(point.event_pattern, partial(fault, environment), point.occurrence, point.armed_by)
            for fault, point in faults
        ]

    return Trial(name, build_failpoints, replica_count=REPLICA_COUNT)


SINGLE_FAULT_TRIALS = [
    _build_trial(f"{what} {where}", (fault, point))
    for what, fault in REPLICA_FAULTS.items()
    for where, point in INJECTION_POINTS.items()
]
COMBINED_FAULT_TRIAL = _build_trial(
    "killed, suspended and PostgreSQL restarted",
    (kill_replica, InjectionPoint(f"after {EVICTION}")),
    (partial(suspend_replica, has_fix_ended), InjectionPoint(f"before {EVICTION}", 2)),
    (restart_postgres, InjectionPoint(f"after {EVICTION}", 3)),
)
DEFAULT_SETTINGS_TRIAL = replace(
    _build_trial("killed, with default settings", (kill_replica, InjectionPoint(f"before {EVICTION}"))),
    takeover_timeout=None,
)


async def run_suite(options: SuiteOptions) -> list[Measurement]:
    if "postgres" not in options.databases:
        return []
    is_sampled = options.is_short and not options.name_filter
    selected_trials = (
        random.Random(options.seed).sample(SINGLE_FAULT_TRIALS, SHORT_SAMPLE_SIZE)
        if is_sampled
        else SINGLE_FAULT_TRIALS
    )
    replica_measurements: list[Measurement] = []
    round_robin_trial = Trial(
        "each replica in turn",
        replica_count=REPLICA_COUNT,
        procedure=partial(_exercise_each_replica, replica_measurements),
    )
    trials = [
        trial
        for trial in (DEFAULT_SETTINGS_TRIAL, COMBINED_FAULT_TRIAL, round_robin_trial, *selected_trials)
        if options.name_filter in trial.name
    ]
    with PostgresServer() as shared_postgres:
        results = await gather_with_limit(
            (_run_isolated_trial(trial, shared_postgres) for trial in trials), CPU_COUNT + 1
        )
    return [
        Measurement.expect_at_least("Runs with three replicas", len(results), 1),
        Measurement.expect_zero(
            "Runs whose failpoint did not trigger", sum(not result.all_triggered for result in results)
        ),
        Measurement.expect_zero(
            "Failed concurrent starts on an empty database", sum(not result.started_cleanly for result in results)
        ),
        *replica_measurements,
        *(_measure_takeover(result) for result in results if result.trial == DEFAULT_SETTINGS_TRIAL),
        *summarize_violations(results),
    ]


async def _run_isolated_trial(trial: Trial, shared_postgres: PostgresServer) -> TrialResult:
    if "PostgreSQL" not in trial.name:
        return await run_trial(trial, shared_postgres)
    # Its restart must not affect the other trials.
    dedicated_postgres = await asyncio.to_thread(PostgresServer().__enter__)
    try:
        return await run_trial(trial, dedicated_postgres)
    finally:
        await asyncio.to_thread(dedicated_postgres.__exit__)


def _measure_takeover(result: TrialResult) -> Measurement:
    """Measure the time in `result` from the kill to another replica's first workload read.

    Only the incident job reads the workload, so that read marks the takeover.
    """
    kill_event = next((event for event in result.events if event.name == "failpoint triggered"), None)
    later_events = (
        event
        for event in result.events
        if kill_event and event.at > kill_event.at and event.pid not in (None, kill_event.pid)
    )
    seconds = next(
        (event.at - kill_event.at for event in later_events if kill_event and f" {FETCH_WORKLOAD}" in event.name),
        float("inf"),
    )
    return Measurement.expect_at_most(
        "Takeover of a killed replica's incident, by default", seconds, TAKEOVER_LIMIT_SECONDS, "s", 1
    )


async def _exercise_each_replica(measurements: list[Measurement], runner: ScenarioRunner) -> None:
    environment, slack = runner.environment, runner.environment.slack
    accepted_count = sum(
        [await runner.post_alert(replica, zone) for replica, zone in zip(environment.replicas, ZONES, strict=True)]
    )
    await runner.wait_until(lambda: runner.find_plan_card() and environment.is_idle(), "a card with a plan")
    for _ in environment.replicas:  # the fake Slack uses its connections round-robin
        with suppress(TimeoutError):
            await slack.click(slack.cards[0], "Evidence")
    with suppress(WaitTimeoutError):
        await environment.wait_until(lambda: len(slack.ephemerals) >= REPLICA_COUNT, "the evidence", 10)
    measurements.append(Measurement.expect_at_least("Replicas that accepted a webhook", accepted_count, REPLICA_COUNT))
    measurements.append(
        Measurement.expect_at_least("Replicas that accepted a click", len(slack.ephemerals), REPLICA_COUNT)
    )
    await runner.run_scenario()
