"""Button clicks, stored before they are acknowledged and pending until they are processed and answered."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, select
from sqlalchemy.exc import IntegrityError

from bot.store.audit import write_audit_entry
from bot.store.database import Repository, append_transaction, read_transaction, write_transaction
from bot.store.incidents import load_incident_by_run
from bot.store.schema import clicks
from graphs.models.card import Card, Click

IS_PENDING = clicks.c.due_at.is_not(None)


class StoredClick(NamedTuple):
    click: Click
    at: datetime
    is_processed: bool
    response: Card | None


class ClickRepository(Repository):
    @append_transaction
    def insert_click(self, db: Connection, click: Click, now: datetime) -> None:
        with suppress(IntegrityError), db.begin_nested():  # duplicate delivery from Slack
            db.execute(clicks.insert().values(key=click.key, at=now, click=click, due_at=now, acted=False))

    @read_transaction
    def load_pending(self, db: Connection, key: str) -> StoredClick | None:
        query = select(*clicks.c["click", "at", "acted", "answer"]).filter_by(key=key)
        row = db.execute(query.where(IS_PENDING)).first()
        return StoredClick(*row) if row else None

    @write_transaction
    def mark_processed(self, db: Connection, stored: StoredClick, response: Card | None, refusal: str | None) -> None:
        click = stored.click
        values = {"acted": True, "answer": response, "due_at": stored.at if response else None}
        db.execute(clicks.update().filter_by(key=click.key).values(values))
        incident, details = load_incident_by_run(db, click.run_id), {"action": click.action, "channel": click.channel}
        write_audit_entry(db, "click", click.action, stored.at, incident, click.by, **details, on=click.value)
        if refusal:
            write_audit_entry(db, "refusal", refusal, stored.at, incident, click.by, **details)

    @write_transaction
    def schedule_response(self, db: Connection, key: str, due_at: datetime | None) -> None:
        """Schedule the response to the click `key` for `due_at`, or mark the click finished if `due_at` is None."""
        db.execute(clicks.update().filter_by(key=key).values(due_at=due_at))
