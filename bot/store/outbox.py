"""Incident updates not yet sent to Slack. They persist across outages and restarts."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, select

from bot.models.incident import Incident, ThreadReply
from bot.models.records import FixPauseRecord
from bot.store.chat_messages import MessageKey, find_message
from bot.store.database import Repository, read_transaction, write_transaction
from bot.store.incidents import INCIDENT_ID, load_incident
from bot.store.pauses import find_active_pause
from bot.store.schema import digest_entries, incidents, thread_replies

CONCURRENT_OPEN_WINDOW = timedelta(seconds=5)
_REPLIES = select(thread_replies.c.reply).where(thread_replies.c.incident_id == INCIDENT_ID)
SELECT_UNSENT_REPLIES = _REPLIES.where(~thread_replies.c.sent).order_by(thread_replies.c.id)
SELECT_DIGEST_ID = select(digest_entries.c.digest_id).where(digest_entries.c.incident_id == INCIDENT_ID)


class PendingUpdate(NamedTuple):
    """An incident, with the state that determines where and how it is published."""

    incident: Incident
    replies: Sequence[ThreadReply]
    has_own_card: bool  # it has a card, and no digest lists it
    opened_with_others: bool
    parent: Incident | None
    pause: FixPauseRecord | None  # the pause that blocks its plan


class OutboxRepository(Repository):
    @read_transaction
    def load_pending_update(self, db: Connection, incident_id: int, now: datetime) -> PendingUpdate:
        incident, parameters = load_incident(db, incident_id), {"incident": incident_id}
        assert incident
        has_card = bool(find_message(db, MessageKey(incident_id)))
        return PendingUpdate(
            incident,
            replies=db.scalars(SELECT_UNSENT_REPLIES, parameters).all(),
            has_own_card=has_card and not db.scalar(SELECT_DIGEST_ID, parameters),
            opened_with_others=incident.is_checking and _was_opened_with_others(db, incident),
            parent=load_incident(db, incident.parent_id) if incident.parent_id else None,
            pause=find_active_pause(db, now) if incident.run and incident.run.report.status == "waiting" else None,
        )

    @write_transaction
    def schedule_next_sync(self, db: Connection, incident: Incident, retry_at: datetime | None) -> None:
        """Schedule a retry for `incident` at `retry_at`, or mark `incident` as sent if `retry_at` is None.

        Has no effect if the row changed after `incident` was read.
        """
        unchanged = incidents.update().filter_by(id=incident.id, version=incident.version)
        db.execute(unchanged.values({"send_after": retry_at} if retry_at else {"unsent_since": None}))


def _was_opened_with_others(db: Connection, incident: Incident) -> bool:
    """Return whether `incident` is in its first check and one with an adjacent id opened at about the same time."""
    if not incident.subject.target or incident.is_interactive or len(incident.runs) > 1 or incident.affected_services:
        return False
    adjacent = select(incidents.c.opened_at).where(incidents.c.id.in_((incident.id - 1, incident.id + 1)))
    return any(abs(opened_at - incident.opened_at) < CONCURRENT_OPEN_WINDOW for opened_at in db.scalars(adjacent))
