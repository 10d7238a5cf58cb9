"""Answers a stored mention in its thread."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog

from bot.chat.authorization import Authorizer, RequestScope
from bot.chat.chart_uploader import ChartUploader
from bot.chat.publisher import MessagePublisher, RetryLaterError
from bot.chat.questions import QuestionHandler
from bot.errors import RefusedError
from bot.jobs.handlers import JobHandler
from bot.models.jobs import JobType, Priority, Queue
from bot.store.chat_messages import MessageKey
from bot.store.due_jobs import NOW, select_jobs
from bot.store.incidents import load_incident
from bot.store.schema import questions
from graphs.models.card import Card
from graphs.models.questions import Mention, Question
from graphs.ports.chat import PostedMessage

MAX_CHARTS = 2
QUESTION_TTL = timedelta(minutes=15)
EXPIRED_CARD = Card(headline="I could not answer this in time. Ask again if you still need it.")
log = structlog.get_logger()


@dataclass
class QuestionJobHandler(JobHandler):
    job_type, queue = JobType.QUESTION, Queue.QUESTIONS
    backlog = select_jobs(questions.c.key, Priority.INTERACTIVE, questions.c.at).where(questions.c.due_at <= NOW)

    question_handler: QuestionHandler
    authorizer: Authorizer
    publisher: MessagePublisher
    charts: ChartUploader

    async def run_job(self, key: str) -> None:
        if not (stored := await self.store.questions.load_pending(key)):
            return
        mention, card, reply = stored.mention, stored.answer, None
        is_expired = self.clock() - stored.at > QUESTION_TTL
        try:
            scope = await self.authorizer.authorize_request(mention.requester, "read")
        except RefusedError as refusal:
            log.info("question processed", user=mention.by.id, status="refused", channel=mention.channel)
            card, is_public = Card(headline=str(refusal)), False
        else:
            is_public = scope.is_public
            if not card and not is_expired:
                question = await self._build_question(mention, scope)
                reply, card = await self.question_handler.answer_question(question, mention.by, scope)
                await self.store.questions.save_answer(key, card)
        card = card or EXPIRED_CARD
        if is_public:
            retry_at = await self._post_reply(mention, card)
        else:
            retry_at = await self.publisher.post_ephemeral(mention.channel, mention.by, card)
        await self.store.questions.schedule_answer(key, None if is_expired else retry_at)
        if reply and is_public and not retry_at:
            charts = [part.chart for part in reply.results if part.chart]
            self.charts.schedule_uploads(PostedMessage(mention.channel, mention.thread), charts[:MAX_CHARTS])

    async def _post_reply(self, mention: Mention, card: Card) -> datetime | None:
        """Post `card` in the thread of `mention`. Return the retry time, or None on success."""
        try:
            key = MessageKey(name=f"answer {mention.key}")
            await self.publisher.post_card_once(key, mention.channel, card, mention.thread)
        except RetryLaterError as error:
            return error.retry_at
        return None

    async def _build_question(self, mention: Mention, scope: RequestScope) -> Question:
        incident = await self.store.questions.find_thread_incident(mention)
        if not incident or not scope.includes_subject(incident.subject):
            return Question(text=mention.text)
        # In a long outage, a child's own verdict no longer identifies the origin.
        parent = await self.store.read(load_incident, incident.parent_id) if incident.parent_id else None
        outage = parent or incident
        origin = outage.origin.target if outage.origin else outage.target if outage.affected_services else None
        return Question(text=mention.text, incident=incident.id, target=incident.target, origin=origin)
