"""The replies under an incident's card."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection, select

from bot.models.incident import ALERT_REPLY_KEY_PREFIX, ThreadReply
from bot.store.incidents import update_incident
from bot.store.schema import thread_replies


def add_thread_reply(db: Connection, incident_id: int, reply: ThreadReply, now: datetime) -> None:
    """Queue `reply`, unless `incident_id` already has a reply with the same key."""
    key = {"incident_id": incident_id, "key": reply.key}
    if not db.scalar(select(thread_replies.c.id).filter_by(**key)):
        db.execute(thread_replies.insert().values(**key, at=now, reply=reply, sent=False))
        update_incident(db, incident_id, now)


def mark_replies_sent(db: Connection, incident_id: int, replies: Sequence[ThreadReply]) -> None:
    is_listed = thread_replies.c.key.in_([reply.key for reply in replies])
    db.execute(thread_replies.update().where(thread_replies.c.incident_id == incident_id, is_listed).values(sent=True))


def load_replies_since(db: Connection, incident_id: int, since: datetime) -> Sequence[ThreadReply]:
    query = select(thread_replies.c.reply).filter_by(incident_id=incident_id)
    return db.scalars(query.where(thread_replies.c.at > since)).all()


def has_alert_reply_backlog(db: Connection, incident_id: int, mentions_approvers: bool) -> bool:
    """Return whether `incident_id` has at least three unsent alert replies, so that another can be skipped.

    The card still counts all alerts. If `mentions_approvers` is set, one of the unsent replies must also mention the
    approvers.
    """
    unsent = select(thread_replies.c.reply).where(thread_replies.c.incident_id == incident_id, ~thread_replies.c.sent)
    queued = db.scalars(unsent.where(thread_replies.c.key.startswith(ALERT_REPLY_KEY_PREFIX))).all()
    return len(queued) >= 3 and (not mentions_approvers or any(reply.mentions_approvers for reply in queued))
