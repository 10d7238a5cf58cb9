"""The event log for destinations other than Slack, and each destination's cursor in it."""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from bot.models.incident import Incident
from bot.models.records import IncidentEvent
from bot.store.database import Repository, read_transaction, write_transaction
from bot.store.key_values import RateLimiter
from bot.store.schema import destinations, events

MAX_SUMMARY_INCIDENTS = 20
RETRY_DELAY_RANGE = timedelta(seconds=10), timedelta(minutes=15)  # initial and maximum
type EventBuilder = Callable[[Incident, IncidentEvent | None, datetime], IncidentEvent | None]


class PendingEvents(NamedTuple):
    events: Sequence[IncidentEvent]
    incident_count: int  # includes incidents omitted from `events`
    last_event_id: int  # the cursor after this batch


class EventRepository(Repository):
    @write_transaction
    def register_destinations(self, db: Connection, names: Collection[str]) -> None:
        """Replace the destinations with `names`. A new destination receives no earlier events."""
        db.execute(destinations.delete().where(destinations.c.name.not_in(names)))
        latest_event_id = db.scalar(select(func.max(events.c.id))) or 0
        for name in set(names) - set(db.scalars(select(destinations.c.name))):
            db.execute(destinations.insert().values(name=name, last_event_id=latest_event_id, failures=0))

    @read_transaction
    def load_pending(self, db: Connection, name: str, coalesce: bool, now: datetime) -> PendingEvents | None:
        """Return the pending events of the destination `name`, or None if the destination is not due.

        With `coalesce`, the result has the latest event of each incident; without it, only the oldest event.
        """
        select_cursor = select(destinations.c.last_event_id).filter_by(name=name)
        cursor = db.scalar(select_cursor.where(destinations.c.due_at <= now))
        if cursor is None:
            return None
        is_pending, query = events.c.id > cursor, select(events.c.id, events.c.event)
        if coalesce:
            latest = select(func.max(events.c.id)).where(is_pending).group_by(events.c.incident_id)
            newest_first = query.where(events.c.id.in_(latest)).order_by(events.c.id.desc())
            rows = db.execute(newest_first.limit(MAX_SUMMARY_INCIDENTS)).all()
            incident_count = db.scalar(select(func.count()).select_from(latest.subquery())) or 0
        else:
            rows, incident_count = db.execute(query.where(is_pending).order_by(events.c.id).limit(1)).all(), 1
        return PendingEvents([row.event for row in rows], incident_count, rows[0].id if rows else cursor)

    @write_transaction
    def advance_cursor(
        self, db: Connection, name: str, last_event_id: int, rate_limiter: RateLimiter | None, now: datetime
    ) -> None:
        due_at = now
        if rate_limiter:
            rate_limiter.consume_token(db, now)
            due_at = max(now, rate_limiter.get_next_allowed_time(db, now))
        # While rate limited, `due_at` stays set even without events, so that a new event cannot move it earlier.
        has_more = due_at > now or db.scalar(select(events.c.id).where(events.c.id > last_event_id).limit(1))
        values = {"last_event_id": last_event_id, "failures": 0, "due_at": due_at if has_more else None}
        db.execute(destinations.update().filter_by(name=name).values(values))

    @write_transaction
    def record_failure(
        self, db: Connection, name: str, rate_limiter: RateLimiter | None, ttl: timedelta, now: datetime
    ) -> int:
        """Schedule a retry of the destination `name` with backoff, and drop its events older than `ttl`.

        Return the number of dropped events.
        """
        if not (row := db.execute(select(destinations).filter_by(name=name)).first()):
            return 0
        retry_delay = min(RETRY_DELAY_RANGE[0] * 2 ** min(row.failures, 10), RETRY_DELAY_RANGE[1])
        if rate_limiter:  # a failed attempt may still have been delivered
            rate_limiter.consume_token(db, now)
            retry_delay = max(retry_delay, rate_limiter.interval)
        expired = select(func.count(), func.max(events.c.id)).where(events.c.id > row.last_event_id)
        dropped_count, last_dropped_id = db.execute(expired.where(events.c.at <= now - ttl)).one()
        cursor = last_dropped_id or row.last_event_id
        values = {"last_event_id": cursor, "failures": row.failures + 1, "due_at": now + retry_delay}
        db.execute(destinations.update().filter_by(name=name).values(values))
        return dropped_count


def publish_event(db: Connection, incident: Incident, build_event: EventBuilder, now: datetime) -> None:
    """Insert the event that `build_event` returns for `incident`, if any.

    The insert is part of the caller's transaction, so a crash cannot lose or duplicate the event.
    """
    if incident.owner != "server" or not db.scalar(select(destinations.c.name).limit(1)):
        return
    latest_event = select(events.c.event).filter_by(incident_id=incident.id).order_by(events.c.id.desc()).limit(1)
    if event := build_event(incident, db.scalar(latest_event), now):
        db.execute(events.insert().values(incident_id=incident.id, at=now, event=event))
        db.execute(destinations.update().filter_by(due_at=None).values(due_at=now))
