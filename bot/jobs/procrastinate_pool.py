"""The worker pool that replicas share on PostgreSQL, built on Procrastinate."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta

import structlog
from procrastinate import App, JobContext, PsycopgConnector
from procrastinate.exceptions import AlreadyEnqueued, ConnectorException
from procrastinate.jobs import Job as QueuedJob
from procrastinate.jobs import Status
from procrastinate.manager import JobManager

from bot.errors import StoreError
from bot.jobs.worker_pool import JobRunner
from bot.models.jobs import QUEUE_CONCURRENCY, Job, JobType, Queue
from bot.store.driver import current_job_id
from bot.store.postgres import APPLICATION_NAME, CONNECT_TIMEOUT_SECONDS, IDLE_TIMEOUT_SECONDS, PostgresDriver

POLL_SECONDS = 0.5  # maximum delay after a released lock or a missed notification
SELECT_QUEUED_JOBS = "SELECT id, lock, status, priority FROM procrastinate_jobs"
UPDATE_JOB_PRIORITY = """
    UPDATE procrastinate_jobs SET priority = %(priority)s, queue_name = %(queue)s WHERE id = %(id)s AND status = 'todo'
"""
# The server's own timeout does not cover a client that froze in the middle of sending or receiving.
TERMINATE_STALLED_SESSIONS = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
    AND starts_with(application_name, '{APPLICATION_NAME} serve')
    AND wait_event_type = 'Client' AND xact_start IS NOT NULL
    AND state_change < now() - interval '{IDLE_TIMEOUT_SECONDS} s'
"""
log = structlog.get_logger()


class ProcrastinateWorkerPool:
    def __init__(self, runner: JobRunner, database: PostgresDriver, takeover_timeout: timedelta) -> None:
        self._runner, self._takeover_seconds = runner, takeover_timeout.total_seconds()
        timeout = CONNECT_TIMEOUT_SECONDS
        self._connector = PsycopgConnector(
            conninfo=database.build_conninfo(), min_size=1, max_size=4, timeout=timeout, reconnect_timeout=timeout
        )
        self._app = App(connector=self._connector)
        self._app.job_manager = self._job_manager = RetryingJobManager(self._connector, runner.request_poll)
        self._tasks: list[asyncio.Task[None]] = []

        @self._app.task(name="triaged", pass_context=True)
        async def run_queued_job(context: JobContext, job_type: str, key: str) -> None:
            current_job_id.set(context.job.id)
            await runner.run_job(Job(JobType(job_type), key, context.job.priority))

        self._job_task = run_queued_job

    async def start(self) -> None:
        await self._app.open_async()
        coroutines = (*map(self._supervise_worker, QUEUE_CONCURRENCY), self._reap_stalled_jobs())
        self._tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]

    async def submit_jobs(self, jobs: Sequence[Job]) -> None:
        try:
            rows = await self._connector.execute_query_all_async(SELECT_QUEUED_JOBS) if jobs else []
            queued = {row["lock"]: row for row in rows}
            for job in jobs:
                queue = self._runner.get_queue(job).value
                if not (row := queued.get(job.name)):
                    options = self._job_task.configure(
                        lock=job.name, queueing_lock=job.name, queue=queue, priority=job.priority
                    )
                    with suppress(AlreadyEnqueued):  # another replica enqueued it first
                        await options.defer_async(job_type=job.job_type, key=job.key)
                elif row["status"] == "todo" and row["priority"] < job.priority:
                    await self._connector.execute_query_async(
                        UPDATE_JOB_PRIORITY, id=row["id"], priority=job.priority, queue=queue
                    )
        except ConnectorException as error:
            raise StoreError(f"The job queue is unavailable: {error.__cause__}") from None

    def stop(self) -> None:
        self._job_manager.closing = True
        for task in self._tasks:
            task.cancel()  # a worker then waits for its running jobs

    async def close(self) -> None:
        while (await asyncio.wait(self._tasks, timeout=POLL_SECONDS))[1]:
            self.stop()  # a worker can absorb a cancellation that coincides with a result
        await self._app.close_async()

    async def _supervise_worker(self, queue: Queue) -> None:
        """Run the worker of `queue`, and restart the worker if it loses its connection or is declared stalled."""
        while not self._job_manager.closing:
            try:
                await self._app.run_worker_async(
                    queues=[queue.value],
                    concurrency=QUEUE_CONCURRENCY[queue],
                    delete_jobs="always",
                    install_signal_handlers=False,
                    fetch_job_polling_interval=POLL_SECONDS,
                    update_heartbeat_interval=self._takeover_seconds / 5,
                    stalled_worker_timeout=self._takeover_seconds,
                )
            except ConnectorException as error:
                log.warning("worker lost database connection, restarting", queue=queue, error=str(error.__cause__))
            if not self._job_manager.closing:
                await asyncio.sleep(POLL_SECONDS)

    async def _reap_stalled_jobs(self) -> None:
        """Delete the jobs of stalled replicas, which revokes their write access. The next poll resubmits them."""
        while not self._job_manager.closing:
            with suppress(ConnectorException):  # the dispatcher's poll reports an outage
                await self._connector.execute_query_async(TERMINATE_STALLED_SESSIONS)
                for job in await self._job_manager.get_stalled_jobs(seconds_since_heartbeat=self._takeover_seconds):
                    log.warning("stalled job reclaimed", job=job.lock)
                    await self._job_manager.finish_job(job, Status.FAILED, delete_job=True)
            await asyncio.sleep(min(1, self._takeover_seconds / 5))


class RetryingJobManager(JobManager):
    def __init__(self, connector: PsycopgConnector, on_done: Callable[[], None]) -> None:
        super().__init__(connector)
        self._on_done = on_done
        self.closing = False

    async def finish_job(self, job: QueuedJob, status: Status, delete_job: bool) -> None:
        """Delete `job`, retrying on connection errors until the manager is closing.

        Procrastinate tries only once, and an undeleted job of a live worker would keep its lock.
        """
        while True:
            try:
                await self.connector.execute_query_async("DELETE FROM procrastinate_jobs WHERE id = %(id)s", id=job.id)
                return self._on_done()
            except ConnectorException:
                if self.closing:
                    return None
                await asyncio.sleep(POLL_SECONDS)
