"""Slack mentions, stored before they are acknowledged and pending until they are answered."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, func, select
from sqlalchemy.exc import IntegrityError

from bot.models.incident import Incident
from bot.store.database import Repository, append_transaction, read_transaction, write_transaction
from bot.store.incidents import load_incident
from bot.store.schema import chat_messages, questions
from graphs.models.card import Card
from graphs.models.questions import Mention

IS_PENDING = questions.c.due_at.is_not(None)


class StoredQuestion(NamedTuple):
    mention: Mention
    at: datetime
    answer: Card | None


class QuestionRepository(Repository):
    @append_transaction
    def insert_mention(self, db: Connection, mention: Mention, answer: Card | None, now: datetime) -> None:
        with suppress(IntegrityError), db.begin_nested():  # duplicate delivery from Slack
            db.execute(questions.insert().values(key=mention.key, at=now, mention=mention, due_at=now, answer=answer))

    @read_transaction
    def count_unanswered(self, db: Connection) -> int:
        return db.scalar(select(func.count()).where(IS_PENDING, questions.c.answer.is_(None))) or 0

    @read_transaction
    def load_pending(self, db: Connection, key: str) -> StoredQuestion | None:
        row = db.execute(select(*questions.c["mention", "at", "answer"]).filter_by(key=key).where(IS_PENDING)).first()
        return StoredQuestion(*row) if row else None

    @read_transaction
    def find_thread_incident(self, db: Connection, mention: Mention) -> Incident | None:
        """Return the incident whose card starts the thread of `mention`, or None."""
        query = select(chat_messages.c.incident_id).filter_by(provider=mention.by.provider)
        query = query.filter_by(channel_id=mention.channel, message_id=mention.thread)
        return load_incident(db, incident_id) if (incident_id := db.scalar(query)) else None

    @write_transaction
    def save_answer(self, db: Connection, key: str, answer: Card) -> None:
        db.execute(questions.update().filter_by(key=key).values(answer=answer))

    @write_transaction
    def schedule_answer(self, db: Connection, key: str, due_at: datetime | None) -> None:
        """Schedule the answer to the question `key` for `due_at`, or mark the question finished if `due_at` is None."""
        db.execute(questions.update().filter_by(key=key).values(due_at=due_at))
