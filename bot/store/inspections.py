"""The inspection schedule, the concerns already reported, and the inspection digests not yet posted."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select

from bot.store import key_values
from bot.store.database import Repository, read_transaction, write_transaction
from bot.store.key_values import INSPECTION_KEY
from bot.store.schema import concerns, inspection_digests
from graphs.models.card import Card
from graphs.models.inspection import Concern, Inspection

UNCHECKED = "unchecked"  # a check that could not run is also reported only once
type DigestRenderer = Callable[[InspectionDelta], Mapping[str, Card]]  # returns the cards by channel


class InspectionDelta(NamedTuple):
    concerns: Sequence[Concern]
    escalated_keys: frozenset[str]  # concerns reported earlier with a lower urgency
    has_new_gaps: bool


class InspectionDigest(NamedTuple):
    channel: str
    card: Card


class InspectionRepository(Repository):
    @write_transaction
    def save_schedule(self, db: Connection, schedule: str | None, next_at: datetime) -> None:
        """Store `schedule` and `next_at`. An unchanged schedule keeps its time, so that a restart skips no run."""
        if not schedule:
            key_values.delete_entry(db, INSPECTION_KEY)
        elif key_values.read_value(db, INSPECTION_KEY) != schedule:
            key_values.upsert_entry(db, INSPECTION_KEY, next_at, schedule)

    @write_transaction
    def claim_run(self, db: Connection, now: datetime, retry_at: datetime) -> bool:
        """Claim the due inspection by moving its due time to `retry_at`.

        Return False if no inspection is due, for example because another replica has claimed it.
        """
        if is_due := (due_at := key_values.read_time(db, INSPECTION_KEY)) is not None and due_at <= now:
            _set_next_run(db, retry_at)
        return is_due

    @write_transaction
    def save_result(
        self, db: Connection, inspection: Inspection, render_digests: DigestRenderer, next_at: datetime
    ) -> InspectionDelta:
        """Store the concerns of `inspection` and the cards from `render_digests`, and return the delta.

        One transaction stores both, so a concern is marked as reported only if its digest exists.
        """
        delta = _update_concerns(db, inspection)
        for channel, card in render_digests(delta).items():
            row = {"channel": channel, "card": card, "at": inspection.at, "due_at": inspection.at}
            db.execute(inspection_digests.insert().values(row))
        _set_next_run(db, next_at)
        return delta

    @read_transaction
    def load_digest(self, db: Connection, digest_id: int) -> InspectionDigest | None:
        row = db.execute(select(*inspection_digests.c["channel", "card"]).filter_by(id=digest_id)).first()
        return InspectionDigest._make(row) if row else None

    @write_transaction
    def reschedule_digest(self, db: Connection, digest_id: int, retry_at: datetime | None) -> None:
        """Schedule a retry of `digest_id` at `retry_at`, or delete the posted digest if `retry_at` is None."""
        statement = inspection_digests.update().values(due_at=retry_at) if retry_at else inspection_digests.delete()
        db.execute(statement.where(inspection_digests.c.id == digest_id))


def _set_next_run(db: Connection, next_at: datetime) -> None:
    if schedule := key_values.read_value(db, INSPECTION_KEY):
        key_values.upsert_entry(db, INSPECTION_KEY, next_at, schedule)


def _update_concerns(db: Connection, inspection: Inspection) -> InspectionDelta:
    """Store the concerns of `inspection`, and return the changes since the previous inspection.

    A stored concern is deleted only if `inspection` ran the concern's check on the concern's target.
    """
    reported = {row.key: row for row in db.execute(select(concerns))}
    current = {concern.key: (concern.check, concern.target.path, concern.urgency) for concern in inspection.concerns}
    current |= {f"{UNCHECKED} {check}": (UNCHECKED, "", 0) for check in inspection.unchecked}
    evaluated = {
        key for key, row in reported.items() if row.kind == UNCHECKED or inspection.has_evaluated(row.kind, row.target)
    }
    if stale := [{"stale": key} for key in reported if key in evaluated or key in current]:
        db.execute(concerns.delete().where(concerns.c.key == bindparam("stale")), stale)
    previous_urgency = {key: row.urgency for key, row in reported.items()}
    rows = []
    for key, (kind, target, urgency) in current.items():
        max_urgency = max(urgency, previous_urgency.get(key, 0))
        rows.append({"key": key, "kind": kind, "target": target, "urgency": max_urgency, "seen_at": inspection.at})
    if rows:
        db.execute(concerns.insert(), rows)
    new_concerns = [item for item in inspection.concerns if item.urgency > previous_urgency.get(item.key, -1)]
    escalated_keys = frozenset(concern.key for concern in new_concerns if concern.key in reported)
    has_new_gaps = any(f"{UNCHECKED} {check}" not in reported for check in inspection.unchecked)
    return InspectionDelta(new_concerns, escalated_keys, has_new_gaps)
