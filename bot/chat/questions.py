"""Answers questions from the chat, and starts the triages that users request."""

import asyncio

import structlog

from bot.chat.authorization import RequestScope
from bot.incidents.lifecycle import request_triage
from bot.models.jobs import QUEUE_CONCURRENCY, Queue
from bot.store import Store
from bot.views.answer import render_answer_card
from bot.views.components import format_incident_title
from graphs.masking import mask_secrets
from graphs.models.card import Card
from graphs.models.fix import Person
from graphs.models.questions import Mention, Question, QuestionReply
from graphs.models.run import Subject
from graphs.ports import Context
from graphs.tools.text import MAX_QUESTION_LENGTH
lazy from graphs.questions.graph import answer_question

MAX_PENDING_QUESTIONS = 20
BUSY_CARD = Card(headline="I have too many questions waiting. Ask again in a minute.")
TOO_LONG_CARD = Card(headline=f"A question may have {MAX_QUESTION_LENGTH} characters.")
log = structlog.get_logger()


class QuestionHandler:
    def __init__(self, store: Store, context: Context) -> None:
        self._store, self._context = store, context
        self._semaphore = asyncio.Semaphore(QUEUE_CONCURRENCY[Queue.QUESTIONS])
        self._pending_command_count = 0

    async def enqueue_mention(self, mention: Mention) -> None:
        questions, refusal = self._store.questions, None
        if len(mention.text) > MAX_QUESTION_LENGTH:
            refusal = TOO_LONG_CARD
        elif await questions.count_unanswered() >= MAX_PENDING_QUESTIONS:
            refusal = BUSY_CARD
        masked = mention.model_copy(update={"text": "" if refusal else mask_secrets(mention.text)})
        await questions.insert_mention(masked, refusal, self._context.clock())

    async def answer_command(self, text: str, user: Person, scope: RequestScope) -> Card:
        if self._pending_command_count >= MAX_PENDING_QUESTIONS:
            return BUSY_CARD
        self._pending_command_count += 1
        try:
            return (await self.answer_question(Question(text=text), user, scope))[1]
        finally:
            self._pending_command_count -= 1

    async def answer_question(
        self, question: Question, user: Person, scope: RequestScope
    ) -> tuple[QuestionReply, Card]:
        async with self._semaphore:
            reply = await answer_question(scope.restrict_context(self._context), question)
        tasks = [result.task for result in reply.expert_results]
        log.info("question processed", user=user.id, status=reply.status, topics=[task.topic for task in tasks])
        subjects = [Subject(target=part.triage_target) for part in reply.results if part.triage_target]
        triage_cards = [await start_triage(self._store, self._context, subject, user, scope) for subject in subjects]
        notes = [card.headline for card in triage_cards]
        if scope.is_restricted and (not reply.results or any(task.namespace for task in tasks)):
            notes.append(scope.notice)  # the restriction may be why the answer is missing or partial
        return reply, render_answer_card(reply, notes)


async def start_triage(store: Store, context: Context, subject: Subject, user: Person, scope: RequestScope) -> Card:
    if not scope.includes_subject(subject):
        return Card(headline=f"That workload belongs to another team. {scope.notice}")
    incident = await store.write(request_triage, subject, context.cluster.name, "server", context.clock())
    log.info("triage requested", incident=incident.id, user=user.id)
    title = format_incident_title(incident)
    if incident.run and incident.run.is_fixing:
        return Card(headline=f"{title} is being fixed now. Its card shows the progress.")
    destination = f"the card of incident {incident.id}" if incident.run else "a new card"
    return Card(headline=f"Checking {title}. The result goes on {destination} in its on-call channel.")
