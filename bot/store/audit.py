"""The audit log of proposals, clicks, refusals and changes. Triggers prevent updates and early deletion."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, func, select

from bot.models.incident import Incident
from bot.models.records import AuditEntry, AuditEntryKind
from bot.store.database import Repository, read_transaction
from bot.store.schema import audit
from graphs.models.fix import Person

PAGE_SIZE = 1000


class AuditRepository(Repository):
    async def iterate_entries(
        self, incident_id: int | None = None, since: datetime | None = None
    ) -> AsyncIterator[tuple[int, AuditEntry]]:
        """Yield `(id, entry)` pairs, oldest first, filtered by `incident_id` and `since`."""
        entry_id = await self._find_start_cursor(since) if since else 0
        while entry_id is not None and (page := await self._load_page(entry_id, incident_id, since)):
            for entry_id, entry in page.items():
                yield entry_id, entry

    async def load_for_incident(self, incident_id: int) -> list[AuditEntry]:
        return [entry async for _, entry in self.iterate_entries(incident_id)]

    @read_transaction
    def _find_start_cursor(self, db: Connection, since: datetime) -> int | None:
        """Return the id before the first entry at or after `since`, or None if there is no such entry.

        Subtracting inside `min` makes the query use the time index instead of scanning the ids.
        """
        cursor: int | None = db.scalar(select(func.min(audit.c.id - 1)).where(audit.c.at >= since))
        return cursor

    @read_transaction
    def _load_page(
        self, db: Connection, after_id: int, incident_id: int | None, since: datetime | None
    ) -> dict[int, AuditEntry]:
        query = select(audit.c.id, audit.c.entry).where(audit.c.id > after_id).order_by(audit.c.id).limit(PAGE_SIZE)
        query = query.where(audit.c.incident == incident_id) if incident_id else query
        return dict(db.execute(query.where(audit.c.at >= since) if since else query).all())


def write_audit_entry(
    db: Connection,
    /,
    kind: AuditEntryKind,
    text: str,
    now: datetime,
    incident: Incident | None,
    user: Person | None = None,
    **details: Any,
) -> None:
    entry = AuditEntry(
        at=now,
        kind=kind,
        text=text,
        by=user,
        cluster=incident.cluster if incident else None,
        target=incident.target.path if incident and incident.target else None,
        incident=incident.id if incident else None,
        run=incident.run.id if incident and incident.run else None,
        details=details,
    )
    insert_audit_entry(db, entry)


def insert_audit_entry(db: Connection, entry: AuditEntry) -> None:
    db.execute(audit.insert(), {"at": entry.at, "incident": entry.incident, "entry": entry})
