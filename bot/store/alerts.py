"""Stored alerts and their attachment to incidents."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, select

from bot.store.database import Repository, read_transaction, write_transaction
from bot.store.schema import alerts, incidents
from graphs.models.run import Alert

ROUTING_BATCH_SIZE = 5000
ROUTING_BATCH_CHARACTERS = 3_000_000  # of stored JSON, which takes up to 15 times as much memory when parsed
# Ordered by id alone, PostgreSQL would scan every routed alert to find the first unrouted one.
ROUTING_ORDER = alerts.c.incident_id, alerts.c.id
MAX_GROUP_RESOLUTIONS = 20_000  # alerts resolved per group; more could exceed the statement timeout
MAX_INDEXED_LENGTH = 200  # PostgreSQL limits the size of an index entry


class UnroutedAlert(NamedTuple):
    id: int
    received_at: datetime
    alert: Alert


@dataclass
class TrackedAlert:
    alert: Alert
    group_key: str | None
    received_at: datetime
    id: int | None = None
    incident_id: int | None = None
    closed_at: datetime | None = None
    scheduled_at: datetime | None = None

    @property
    def is_monitored(self) -> bool:
        """Return whether the alert's incident is open, or was just fixed and has a recurrence check scheduled."""
        return not self.closed_at or bool(self.scheduled_at)

    def is_repeated_by(self, alert: Alert) -> bool:
        """Return whether `alert` repeats the tracked alert.

        The severity is compared too, because some sources keep the fingerprint when the severity rises.
        """
        same_severity = alert.labels.get("severity") in (None, self.alert.labels.get("severity"))
        return same_severity and (not alert.start_is_known or alert.starts_at <= self.alert.starts_at)


class AlertRepository(Repository):
    @read_transaction
    def load_unrouted(self, db: Connection) -> list[UnroutedAlert]:
        sizes = select(func.length(alerts.c.alert)).where(alerts.c.incident_id.is_(None)).order_by(*ROUTING_ORDER)
        totals = accumulate(db.scalars(sizes.limit(ROUTING_BATCH_SIZE)))
        row_count = max(sum(total <= ROUTING_BATCH_CHARACTERS for total in totals), 1)
        query = select(*alerts.c["id", "received_at", "alert"]).where(alerts.c.incident_id.is_(None))
        return [UnroutedAlert(*row) for row in db.execute(query.order_by(*ROUTING_ORDER).limit(row_count))]

    @write_transaction
    def requeue_firing_alerts(self, db: Connection, incident_id: int, now: datetime) -> None:
        """Queue the firing alerts of the closed incident `incident_id` for routing.

        The alert source may not repeat them for hours.
        """
        for row in db.execute(select(alerts).where(alerts.c.incident_id == incident_id, alerts.c.firing)).all():
            if row.id == db.scalar(select(func.max(alerts.c.id)).where(alerts.c.fingerprint == row.fingerprint)):
                db.execute(alerts.insert(), _build_alert_row(row.alert, row.group_key, now))


def load_firing_alerts(db: Connection, fingerprints: set[str]) -> list[TrackedAlert]:
    """Return the latest alert for each of `fingerprints`, omitting those that are not firing."""
    latest_ids = select(func.max(alerts.c.id)).where(alerts.c.fingerprint.in_(fingerprints))
    latest_ids = latest_ids.group_by(alerts.c.fingerprint)
    columns = alerts.c["alert", "group_key", "received_at", "id", "incident_id"]
    query = select(*columns, incidents.c.closed_at, incidents.c.scheduled_at).outerjoin_from(alerts, incidents)
    rows = db.execute(query.where(alerts.c.id.in_(latest_ids), alerts.c.firing)).mappings()
    return [TrackedAlert(**row) for row in rows]


def insert_alerts(db: Connection, new_alerts: Sequence[TrackedAlert]) -> None:
    if rows := [_build_alert_row(tracked.alert, tracked.group_key, tracked.received_at) for tracked in new_alerts]:
        db.execute(alerts.insert().returning(alerts.c.id), rows)  # with RETURNING, many rows share a statement


def mark_alerts_ended(db: Connection, ended: Sequence[TrackedAlert]) -> None:
    if rows := [{"row": item.id, "firing": False, "ends_at": item.alert.ends_at} for item in ended if item.id]:
        db.execute(alerts.update().where(alerts.c.id == bindparam("row")), rows)


def resolve_alert_group(db: Connection, group_key: str, ended_at: datetime) -> Sequence[int | None]:
    """Resolve the alerts of `group_key` that started before `ended_at`, and return their incident ids.

    Alerts of closed incidents are skipped.
    """
    ids = select(alerts.c.id).outerjoin(incidents).where(alerts.c.group_key == group_key, alerts.c.firing)
    ids = ids.where(alerts.c.starts_at < ended_at, incidents.c.closed_at.is_(None)).limit(MAX_GROUP_RESOLUTIONS)
    statement = alerts.update().where(alerts.c.id.in_(ids.correlate(None))).values(firing=False, ends_at=ended_at)
    return db.scalars(statement.returning(alerts.c.incident_id)).all()


def assign_alerts(db: Connection, alert_ids: Sequence[int], incident_id: int) -> None:
    db.execute(alerts.update().where(alerts.c.id.in_(alert_ids)).values(incident_id=incident_id))


def move_alerts(db: Connection, from_incident_id: int, to_incident_id: int) -> None:
    db.execute(alerts.update().filter_by(incident_id=from_incident_id).values(incident_id=to_incident_id))


def load_known_pods(db: Connection, incident_id: int, received: Sequence[Alert]) -> set[str]:
    """Return the pods of `received` that an earlier alert of `incident_id` names."""
    has_pod = alerts.c.pod.in_({_get_pod_name(alert) for alert in received})
    return set(db.scalars(select(alerts.c.pod).where(alerts.c.incident_id == incident_id, has_pod).distinct()))


def _build_alert_row(alert: Alert, group_key: str | None, received_at: datetime) -> dict[str, Any]:
    copied = {name: getattr(alert, name) for name in ("fingerprint", "starts_at", "firing", "ends_at", "source")}
    indexed = {"name": alert.name[:MAX_INDEXED_LENGTH], "pod": _get_pod_name(alert), "group_key": group_key}
    return {"alert": alert, "received_at": received_at} | copied | indexed


def _get_pod_name(alert: Alert) -> str | None:
    return alert.labels.get("pod", "")[:MAX_INDEXED_LENGTH] or None
