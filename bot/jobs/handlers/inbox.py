"""Classifies the stored deliveries into new, repeated and resolved alerts."""

from collections.abc import Callable
from dataclasses import dataclass

from bot.incidents.ingestion import process_inbox_batch
from bot.jobs.handlers import JobHandler
from bot.models.jobs import JobType, Priority, Queue
from bot.store.due_jobs import select_jobs
from bot.store.schema import inbox


@dataclass
class InboxJobHandler(JobHandler):
    job_type, queue = JobType.INBOX, Queue.INTAKE
    backlog = select_jobs(None, Priority.INTERACTIVE, inbox.c.received_at)
    due = backlog.order_by(inbox.c.id).limit(1)

    request_poll: Callable[[], None]
    is_closing: Callable[[], bool]

    async def run_job(self, key: str) -> None:
        while await self.store.write(process_inbox_batch, self.clock()) and not self.is_closing():
            self.request_poll()
