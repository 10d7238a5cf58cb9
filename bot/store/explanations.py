"""Requests for model explanations. Finished rows are kept, so that no verdict is explained twice."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, select

from bot.store.database import Repository, write_transaction
from bot.store.schema import explanations


class ExplanationRequest(NamedTuple):
    incident_id: int
    verdict_hash: str


class ExplanationRepository(Repository):
    @write_transaction
    def request_explanation(self, db: Connection, incident_id: int, verdict_hash: str, now: datetime) -> None:
        key = {"incident_id": incident_id, "verdict_hash": verdict_hash}
        if not db.scalar(select(explanations.c.id).filter_by(**key)):
            db.execute(explanations.insert().values(**key, at=now, due_at=now, attempts=0))


def find_request(db: Connection, request_id: int) -> ExplanationRequest | None:
    row = db.execute(select(explanations.c.incident_id, explanations.c.verdict_hash).filter_by(id=request_id)).first()
    return ExplanationRequest(*row) if row else None


def increment_request_attempts(db: Connection, request_id: int) -> int | None:
    """Increment the attempt count of `request_id`. Return the new count, or None if the request is finished."""
    if_pending = explanations.update().filter_by(id=request_id).where(explanations.c.due_at.is_not(None))
    count: int | None = db.scalar(
        if_pending.values(attempts=explanations.c.attempts + 1).returning(explanations.c.attempts)
    )
    return count


def finish_request(db: Connection, request_id: int) -> None:
    db.execute(explanations.update().filter_by(id=request_id).values(due_at=None))


def delete_request(db: Connection, request_id: int) -> None:
    db.execute(explanations.delete().filter_by(id=request_id))
