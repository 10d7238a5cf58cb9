"""Synchronizes a digest, the one card for many incidents, with the store."""

from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from sqlalchemy import func

from bot.chat.publisher import MessagePublisher, RetryLaterError, get_message_ref
from bot.jobs.handlers import JobHandler
from bot.models.jobs import JobType, Priority, Queue
from bot.store.chat_messages import MessageKey
from bot.store.due_jobs import NOW, select_jobs
from bot.store.schema import digests
from bot.views.digest import render_digest_card, render_digest_notification

DIGEST_UPDATE_INTERVAL = timedelta(seconds=5)


@dataclass
class DigestJobHandler(JobHandler):
    job_type, queue = JobType.DIGEST, Queue.CHAT
    backlog = select_jobs(digests.c.id, Priority.INTERACTIVE, digests.c.unsent_since)
    backlog = backlog.where(digests.c.unsent_since.is_not(None))
    due = backlog.where(func.coalesce(digests.c.send_after, NOW) <= NOW)

    publisher: MessagePublisher

    async def run_job(self, digest_id: str) -> None:
        cluster = self.context.cluster.name
        render_reply = partial(render_digest_notification, cluster)
        digest = await self.store.digests.prepare_digest(int(digest_id), render_reply, self.clock())
        message_key = MessageKey(digest_id=digest.id)
        card = render_digest_card(cluster, digest.lines, digest.opened_at)
        try:
            if digest.pending_reply:  # before the edit, which may be rate limited
                message = get_message_ref(await self.publisher.post_card_once(message_key, digest.channel, card))
                reply_key = message_key._replace(name=f"call {digest.reply_count}")
                await self.publisher.post_card_once(
                    reply_key, message.channel, digest.pending_reply, message.message_id
                )
                await self.store.digests.mark_reply_sent(digest)
            await self.publisher.upsert_card(message_key, digest.channel, card)
            is_sent = True
        except RetryLaterError:  # ignores the retry time: a reply has a separate rate limit and may be due earlier
            is_sent = False
        await self.store.digests.schedule_next_sync(digest, self.clock() + DIGEST_UPDATE_INTERVAL, is_sent)
