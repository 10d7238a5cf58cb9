"""The worker pool interface, and its in-process implementation for SQLite."""

import asyncio
from collections.abc import Sequence
from contextvars import Context
from typing import Protocol

from bot.models.jobs import QUEUE_CONCURRENCY, Job, Queue


class JobRunner(Protocol):
    def get_queue(self, job: Job) -> Queue: ...

    async def run_job(self, job: Job) -> None: ...

    def request_poll(self) -> None:
        """Schedule a poll for due jobs. Called after each job, which may have made other jobs due."""


class WorkerPool(Protocol):
    """Runs jobs, never two with the same name at once. It may drop a job, because due jobs are submitted again."""

    async def submit_jobs(self, jobs: Sequence[Job]) -> None:
        """Submit `jobs`, which are sorted by descending priority."""

    def stop(self) -> None:
        """Stop starting new jobs."""

    async def close(self) -> None: ...


class AsyncioWorkerPool:
    def __init__(self, runner: JobRunner) -> None:
        self._runner = runner
        self._free_slots = dict(QUEUE_CONCURRENCY)
        self._running: dict[str, asyncio.Task[None]] = {}

    async def submit_jobs(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if job.name not in self._running and self._free_slots[queue := self._runner.get_queue(job)]:
                self._free_slots[queue] -= 1
                self._running[job.name] = asyncio.create_task(self._run_in_slot(job, queue), context=Context())

    async def _run_in_slot(self, job: Job, queue: Queue) -> None:
        try:
            await self._runner.run_job(job)
        finally:
            del self._running[job.name]
            self._free_slots[queue] += 1
            self._runner.request_poll()

    def stop(self) -> None:
        """Do nothing: jobs start only on submission, and a closed dispatcher submits none."""

    async def close(self) -> None:
        await asyncio.gather(*self._running.values(), return_exceptions=True)
