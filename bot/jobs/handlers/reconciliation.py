"""Deletes the duplicates of a chat message whose post had an unknown outcome."""

from dataclasses import dataclass

from bot.chat.publisher import MessagePublisher
from bot.jobs.handlers import JobHandler
from bot.models.jobs import JobType, Priority, Queue
from bot.store.due_jobs import select_scheduled_jobs
from bot.store.schema import chat_messages


@dataclass
class ReconciliationJobHandler(JobHandler):
    job_type, queue = JobType.RECONCILIATION, Queue.CHAT
    backlog = select_scheduled_jobs(chat_messages.c.idempotency_key, Priority.ROUTINE, chat_messages.c.reconcile_at)
    backlog = backlog.where(chat_messages.c.message_id.is_not(None))

    publisher: MessagePublisher

    async def run_job(self, idempotency_key: str) -> None:
        await self.publisher.reconcile_message(idempotency_key)
