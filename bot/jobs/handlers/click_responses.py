"""Sends the ephemeral response to a processed click."""

from dataclasses import dataclass
from datetime import timedelta

from bot.chat.publisher import MessagePublisher
from bot.jobs.handlers import JobHandler
from bot.models.jobs import JobType, Priority, Queue
from bot.store.clicks import IS_PENDING
from bot.store.due_jobs import NOW, select_jobs
from bot.store.schema import clicks

RESPONSE_TTL = timedelta(minutes=15)


@dataclass
class ClickResponseJobHandler(JobHandler):
    job_type, queue = JobType.CLICK_RESPONSE, Queue.CHAT
    backlog = select_jobs(clicks.c.key, Priority.FIXING, clicks.c.at).where(IS_PENDING, clicks.c.acted)
    due = backlog.where(clicks.c.due_at <= NOW)

    publisher: MessagePublisher

    async def run_job(self, key: str) -> None:
        if not (stored := await self.store.clicks.load_pending(key)) or not stored.response:
            return
        retry_at = await self.publisher.post_ephemeral(stored.click.channel, stored.click.by, stored.response)
        await self.store.clicks.schedule_response(key, retry_at if self.clock() - stored.at < RESPONSE_TTL else None)
