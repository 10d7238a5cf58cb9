"""The digests that list the incidents of an alert storm."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, func, literal, select

from bot.models.records import DigestLine
from bot.store.database import Repository, write_transaction
from bot.store.schema import UtcTime, digest_entries, digests
from graphs.models.card import Card

DIGEST_OPEN_DURATION = timedelta(minutes=10)  # a later alert storm gets a new digest, which notifies again
MIN_REPLY_INTERVAL = timedelta(minutes=1)
MAX_DIGEST_CHARACTERS = 8000  # total length of the names, so that all fit in one message
type ReplyRenderer = Callable[[list[DigestLine], list[DigestLine]], Card]  # takes the updated and the urgent lines


class Digest(NamedTuple):
    id: int
    channel: str
    opened_at: datetime
    version: int
    lines: Sequence[DigestLine]
    reply_count: int
    pending_reply: Card | None
    has_pending_updates: bool


class DigestRepository(Repository):
    @write_transaction
    def prepare_digest(self, db: Connection, digest_id: int, render_reply: ReplyRenderer, now: datetime) -> Digest:
        """Return the digest `digest_id`, with a reply from `render_reply` if updated entries are due for one.

        The reply is needed because an edit sends no notification.
        """
        row = db.execute(select(digests).filter_by(id=digest_id)).one()
        query = select(digest_entries).filter_by(digest_id=digest_id).order_by(digest_entries.c.incident_id)
        entries = db.execute(query).all()
        reply_count = row.reply_count
        reply = row.pending_reply
        updated = [entry for entry in entries if entry.pending_update]
        if updated and not reply and (not row.replied_at or now - row.replied_at >= MIN_REPLY_INTERVAL):
            mention_lines = [entry.line for entry in updated if entry.pending_update == "mention"]
            # The digest's first post already announces its initial entries.
            if mention_lines or row.send_after:
                reply_count += 1
                reply = render_reply([entry.line for entry in updated], mention_lines)
                values = {"reply_count": reply_count, "pending_reply": reply, "replied_at": now}
                db.execute(digests.update().filter_by(id=digest_id).values(values))
            db.execute(digest_entries.update().filter_by(digest_id=digest_id).values(pending_update=None))
            updated = []
        lines = [entry.line for entry in entries]
        return Digest(row.id, row.channel, row.opened_at, row.version, lines, reply_count, reply, bool(updated))

    @write_transaction
    def mark_reply_sent(self, db: Connection, digest: Digest) -> None:
        db.execute(digests.update().filter_by(id=digest.id).values(pending_reply=None))

    @write_transaction
    def schedule_next_sync(self, db: Connection, digest: Digest, send_after: datetime, is_sent: bool) -> None:
        statement = digests.update().filter_by(id=digest.id)
        db.execute(statement.values(send_after=send_after))
        if is_sent and not digest.has_pending_updates:
            db.execute(statement.filter_by(version=digest.version).values(unsent_since=None))


def update_digest_entry(db: Connection, incident_id: int, line: DigestLine, now: datetime) -> bool:
    """Update the digest line of `incident_id`. Return False if no digest lists the incident."""
    row = db.execute(select(digest_entries).filter_by(incident_id=incident_id)).first()
    if row and row.line != line:
        db.execute(digest_entries.update().filter_by(incident_id=incident_id).values(line=line))
        _mark_changed(db, row.digest_id, now)
    return bool(row)


def mark_digest_entry_urgent(db: Connection, incident_id: int, now: datetime) -> None:
    """Make the next reply under the digest mention the approvers of `incident_id`."""
    statement = digest_entries.update().filter_by(incident_id=incident_id).values(pending_update="mention")
    _mark_changed(db, db.execute(statement.returning(digest_entries.c.digest_id)).scalar_one(), now)


def is_in_open_digest(db: Connection, incident_id: int, now: datetime) -> bool:
    query = select(digests.c.opened_at).join(digest_entries).where(digest_entries.c.incident_id == incident_id)
    opened_at = db.scalar(query)
    return bool(opened_at and now - opened_at < DIGEST_OPEN_DURATION)


def insert_digest_entry(db: Connection, incident_id: int, line: DigestLine, channel: str, now: datetime) -> None:
    delete_entry = digest_entries.delete().filter_by(incident_id=incident_id)
    if previous_id := db.scalar(delete_entry.returning(digest_entries.c.digest_id)):
        _mark_changed(db, previous_id, now)
    is_open = (digests.c.opened_at > now - DIGEST_OPEN_DURATION) & (digests.c.size < MAX_DIGEST_CHARACTERS)
    select_open = select(func.max(digests.c.id)).where(digests.c.channel == channel, is_open)
    insert_digest = digests.insert().values(channel=channel, opened_at=now, size=0, reply_count=0, version=0)
    digest_id = db.scalar(select_open) or db.scalar(insert_digest.returning(digests.c.id))
    row = {"incident_id": incident_id, "digest_id": digest_id, "line": line, "pending_update": "plain"}
    db.execute(digest_entries.insert().values(row))
    _mark_changed(db, digest_id, now, size=digests.c.size + len(line.name) + len(", "))


def _mark_changed(db: Connection, digest_id: int, now: datetime, **values: object) -> None:
    unsent_since = func.coalesce(digests.c.unsent_since, literal(now, UtcTime))
    values |= {"version": digests.c.version + 1, "unsent_since": unsent_since}
    db.execute(digests.update().filter_by(id=digest_id).values(values))
