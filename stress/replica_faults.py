"""Faults that a failpoint injects into the replica that is processing an incident."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from stress.environment import WAIT_TIMEOUT_SECONDS, StressEnvironment, WaitTimeoutError
from stress.failpoints import CallDroppedError
from stress.replica import Replica

MAX_SUSPEND_SECONDS = 2 * WAIT_TIMEOUT_SECONDS  # so that replicas blocked by a suspended one fail the run
POST_RESUME_SECONDS = 2  # time for the resumed replica to attempt stale writes
OUTAGE_SECONDS = 1
DRAIN_START_SECONDS = 4
ResumeCondition = Callable[[StressEnvironment, int], bool]


def has_fix_progressed(environment: StressEnvironment, evicted_before: int) -> bool:
    return len(environment.fleet.evicted) > evicted_before or environment.fix_ended


def has_fix_ended(environment: StressEnvironment, evicted_before: int) -> bool:
    return environment.fix_ended


async def kill_replica(environment: StressEnvironment, replica: Replica) -> None:
    """Kill `replica` without a restart, so that another replica must take over."""
    replica.kill()
    raise CallDroppedError


async def terminate_replica(environment: StressEnvironment, replica: Replica) -> None:
    """Send SIGTERM to `replica`, as in a rolling update.

    The intercepted call continues while `replica` drains. The process must exit with code 0.
    """
    replica.terminate()
    await asyncio.sleep(DRAIN_START_SECONDS)


async def suspend_replica(should_resume: ResumeCondition, environment: StressEnvironment, replica: Replica) -> None:
    """Suspend `replica`, and block its call until `should_resume` returns True."""
    replica.suspend_process()
    environment.suspended_pids.add(replica.pid)
    evicted_before, resumed = len(environment.fleet.evicted), asyncio.Event()

    async def resume_when_ready() -> None:
        try:
            with suppress(WaitTimeoutError):
                await environment.wait_until(
                    lambda: should_resume(environment, evicted_before), "the others", MAX_SUSPEND_SECONDS
                )
            replica.resume_process()
        finally:
            resumed.set()
        await asyncio.sleep(POST_RESUME_SECONDS)

    environment.start_background_task(resume_when_ready())
    await resumed.wait()


async def restart_postgres(environment: StressEnvironment, replica: Replica) -> None:
    """Stop PostgreSQL for `OUTAGE_SECONDS`. The intercepted call continues during the outage."""
    postgres = environment.postgres
    assert postgres

    async def start_after_outage() -> None:
        await asyncio.sleep(OUTAGE_SECONDS)
        await asyncio.to_thread(postgres.start)

    await asyncio.to_thread(postgres.stop)
    environment.start_background_task(start_after_outage())
