"""One module per job type, with its due query, queue and handler."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from bot.models.jobs import Job, JobType, Queue
from bot.settings import Settings
from bot.store import Store
from bot.store.due_jobs import JobQueries, JobSelect
from bot.telemetry.metrics import Telemetry
from graphs.ports import Context


@dataclass
class JobHandler(ABC):
    job_type: ClassVar[JobType]
    queue: ClassVar[Queue]
    backlog: ClassVar[JobSelect]
    due: ClassVar[JobSelect | None] = None  # set if only a part of `backlog` may start now

    store: Store
    context: Context
    settings: Settings
    telemetry: Telemetry

    def __post_init__(self) -> None:
        self.clock = self.context.clock
        self.queries = JobQueries(self.job_type, self.backlog, self.backlog if self.due is None else self.due)

    def get_queue(self, job: Job) -> Queue:
        return self.queue

    async def start(self) -> None:
        """Write the rows that schedule the handler's first job. The default implementation does nothing."""
        return

    @abstractmethod
    async def run_job(self, key: str, /) -> None:
        """Run the job for `key`.

        Implementations must be idempotent, because a job is repeated while it is due, also after a crash.
        """
