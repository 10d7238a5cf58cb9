"""Polls for due jobs and submits them to the worker pool. Recovery after a crash or an outage uses the same path."""

import asyncio
from collections.abc import Collection, Sequence
from contextvars import Context
from datetime import datetime, timedelta

import structlog

from bot.errors import StoreError, SupersededError
from bot.jobs.handlers import JobHandler
from bot.jobs.worker_pool import AsyncioWorkerPool, WorkerPool
from bot.models.jobs import Job, JobType, Priority, Queue
from bot.store.database import Database, current_queue
from bot.store.due_jobs import DueJobs
from bot.store.sqlite import SqliteDriver
from bot.telemetry.metrics import Telemetry
from graphs.ports import Clock
lazy from bot.jobs.procrastinate_pool import ProcrastinateWorkerPool
lazy from bot.store.postgres import PostgresDriver

FAILURE_RETRY_DELAY = timedelta(seconds=5)
# With this many deliveries in one commit, senders are queueing, and one that times out may lose its alert.
BACKPRESSURE_THRESHOLD = 10
BACKPRESSURE_DURATION = timedelta(seconds=1)
# Under backpressure, jobs of these priorities are submitted once per this many seconds.
THROTTLE_INTERVALS = {Priority.ROUTINE: 10, Priority.NEW: 4, Priority.SEVERE: 2}
THROTTLED_POLL_SECONDS = 0.1
log = structlog.get_logger()


class Dispatcher:
    _pool: WorkerPool
    due_jobs: DueJobs

    def __init__(self, database: Database, telemetry: Telemetry, clock: Clock) -> None:
        self._database, self._telemetry, self._clock = database, telemetry, clock
        self._handlers: dict[JobType, JobHandler] = {}
        self._retry_times: dict[str, datetime] = {}
        self._running: set[asyncio.Task[object]] = set()
        self._poll_task: asyncio.Task[None] | None = None
        self._poll_lock = asyncio.Lock()
        self._throttled_until = clock()
        self._last_submit_times = dict.fromkeys(THROTTLE_INTERVALS, clock())
        self._poll_requested = False
        self.closed = False

    async def start(self, handlers: Sequence[JobHandler], takeover_timeout: timedelta) -> None:
        self._handlers = {handler.job_type: handler for handler in handlers}
        self.due_jobs = DueJobs(self._database, [handler.queries for handler in handlers])
        for handler in handlers:
            await handler.start()
        if isinstance(driver := self._database.driver, SqliteDriver):
            self._pool = AsyncioWorkerPool(self)
        else:
            assert isinstance(driver, PostgresDriver)
            self._pool = pool = ProcrastinateWorkerPool(self, driver, takeover_timeout)
            await pool.start()

    def get_queue(self, job: Job) -> Queue:
        return self._handlers[job.job_type].get_queue(job)

    def record_commit(self, delivery_count: int) -> None:
        """Request a poll, and throttle low-priority jobs when `delivery_count` reaches `BACKPRESSURE_THRESHOLD`."""
        if delivery_count >= BACKPRESSURE_THRESHOLD:
            self._throttled_until = self._clock() + BACKPRESSURE_DURATION
        self.request_poll()

    def request_poll(self) -> None:
        """Schedule a poll for due jobs. Requests made during a poll are coalesced into one further poll."""
        self._poll_requested = True
        if not self.closed and (not self._poll_task or self._poll_task.done()):
            self._poll_task = asyncio.create_task(self._poll_while_requested(), context=Context())

    async def _poll_while_requested(self) -> None:
        while self._poll_requested and not self.closed:
            self._poll_requested = False
            now = self._clock()
            is_throttled = now < self._throttled_until
            allowed_priorities = [
                priority
                for priority, submitted_at in self._last_submit_times.items()
                if not is_throttled or (now - submitted_at).seconds >= THROTTLE_INTERVALS[priority]
            ]
            self._last_submit_times |= dict.fromkeys(allowed_priorities, now)
            try:
                await self.poll_due_jobs(skipped_priorities=THROTTLE_INTERVALS.keys() - allowed_priorities)
                self._telemetry.record_health("work", None)
            except StoreError as error:
                self._telemetry.record_health("work", error)
            await asyncio.sleep(THROTTLED_POLL_SECONDS if is_throttled else 0)

    async def poll_due_jobs(self, skipped_priorities: Collection[int] = ()) -> list[Job]:
        async with self._poll_lock:
            now = self._clock()
            self._retry_times = {name: retry_at for name, retry_at in self._retry_times.items() if now < retry_at}
            jobs = await self.due_jobs.load_jobs(now)
            jobs = [job for job in jobs if job.priority not in skipped_priorities and job.name not in self._retry_times]
            if not self.closed:
                await self._pool.submit_jobs(jobs)
            return jobs

    async def run_job(self, job: Job) -> None:
        task = asyncio.current_task()
        assert task
        if self.closed or job.name in self._retry_times:
            return
        self._running.add(task)
        current_queue.set(self.get_queue(job))
        log_fields = {"incident": int(job.key)} if job.job_type in (JobType.INCIDENT, JobType.CARD) else {}
        structlog.contextvars.bind_contextvars(job=job.job_type, **log_fields)
        try:
            with self._telemetry.job_duration.labels(job.job_type).time():
                await self._handlers[job.job_type].run_job(job.key)
        except SupersededError:
            log.warning("job superseded by another replica")
        except Exception as error:
            log.error("job failed, retry scheduled", error=str(error), exc_info=not isinstance(error, StoreError))
            self._telemetry.job_failures.labels(job.job_type).inc()
            self._retry_times[job.name] = self._clock() + FAILURE_RETRY_DELAY
        finally:
            self._running.discard(task)

    async def wait_until_idle(self) -> None:
        """Wait until no job is due or running."""
        while (running := set(self._running)) or await self.poll_due_jobs() or self._running:
            await (asyncio.wait(running) if running else asyncio.sleep(0))

    async def close(self, shutdown_timeout: float) -> None:
        """Wait up to `shutdown_timeout` seconds for running jobs, then cancel them and close the pool.

        Cancelled jobs remain due, as after a crash.
        """
        self.closed = True
        self._pool.stop()
        await asyncio.gather(*filter(None, [self._poll_task]))
        while self._running:
            await asyncio.wait(self._running, timeout=shutdown_timeout)
            for task in self._running:
                task.cancel()
            shutdown_timeout = 1
        await self._pool.close()
