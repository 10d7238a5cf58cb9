"""Posts the new concerns of a scheduled inspection to a team's channel."""

from dataclasses import dataclass

from bot.chat.publisher import MessagePublisher, RetryLaterError
from bot.jobs.handlers import JobHandler
from bot.models.jobs import JobType, Priority, Queue
from bot.store.chat_messages import MessageKey
from bot.store.due_jobs import select_scheduled_jobs
from bot.store.schema import inspection_digests


@dataclass
class InspectionDigestJobHandler(JobHandler):
    job_type, queue = JobType.INSPECTION_DIGEST, Queue.CHAT
    backlog = select_scheduled_jobs(inspection_digests.c.id, Priority.ROUTINE, inspection_digests.c.due_at)

    publisher: MessagePublisher

    async def run_job(self, key: str) -> None:
        digest_id, retry_at = int(key), None
        if stored_digest := await self.store.inspections.load_digest(digest_id):
            try:
                await self.publisher.post_card_once(MessageKey(name=f"inspection {digest_id}"), *stored_digest)
            except RetryLaterError as error:
                retry_at = error.retry_at
        await self.store.inspections.reschedule_digest(digest_id, retry_at)
