"""Silences that users requested, each stored as an intent and a result, and then polled until it ends."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select, tuple_

from bot.models.incident import AffectedService, Incident
from bot.models.records import Silence
from bot.store.database import Repository, read_transaction, write_transaction
from bot.store.incidents import load_incident, update_incident
from bot.store.schema import alerts, incidents, silences
from graphs.models.run import Alert
from graphs.targets.alerts import HEARTBEAT_ALERTS

SOURCE = "alertmanager"


class SilenceStatus(NamedTuple):
    silences: Sequence[Silence]  # active silences
    alert_set_token: str | None  # identifies the card's alerts; None if none can be silenced


class SilenceRepository(Repository):
    @read_transaction
    def load_if_due(self, db: Connection, idempotency_key: str, now: datetime) -> Silence | None:
        query = select(silences.c.silence).filter_by(idempotency_key=idempotency_key)
        silence: Silence | None = db.scalar(query.where(silences.c.due_at <= now))
        return silence

    @read_transaction
    def load_status(self, db: Connection, incident: Incident, services: Sequence[AffectedService]) -> SilenceStatus:
        active, in_scope = load_active_silences(db, incident.id), build_scope_condition(incident.id, services)
        created = [silence for silence in active if silence.state == "made"]
        # If the version differs, the token could cover alerts that the card lacks, and the card is about to be updated.
        is_current = db.scalar(select(incidents.c.version).filter_by(id=incident.id)) == incident.version
        can_silence = is_current and load_unsilenced_alerts(db, in_scope, active, 1)
        return SilenceStatus(created, compute_alert_set_token(db, in_scope) if can_silence else None)

    @read_transaction
    def load_alerts(self, db: Connection, silence: Silence) -> list[Alert]:
        """Return the latest stored state of the alerts of `silence`, from any incident."""
        is_silenced = alerts.c.fingerprint.in_(silence.fingerprints)
        latest = select(func.max(alerts.c.id)).where(is_silenced).group_by(alerts.c.fingerprint)
        rows = db.execute(select(alerts.c.alert, alerts.c.firing).where(alerts.c.id.in_(latest)))
        return [alert.model_copy(update={"firing": firing}) for alert, firing in rows]

    @read_transaction
    def find_fix_time(self, db: Connection, silence: Silence) -> datetime | None:
        """Return the time at which a fix closed the incident of `silence` or that incident's parent, or None."""
        owner = load_incident(db, silence.incident)
        for incident in (owner, load_incident(db, owner.parent_id) if owner and owner.parent_id else None):
            if incident and incident.closed_at and incident.runs[-1].report.status == "fixed":
                return incident.closed_at
        return None

    @write_transaction
    def mark_attempted(self, db: Connection, silence: Silence) -> Silence:
        attempted = silence.model_copy(update={"was_attempted": True})
        db.execute(silences.update().filter_by(idempotency_key=silence.idempotency_key).values(silence=attempted))
        return attempted

    @write_transaction
    def record_poll(self, db: Connection, silence: Silence, still_firing: bool, now: datetime) -> None:
        if still_firing:  # replaces the suppressed repeats, without which the incident would close
            in_group = incidents.update().where(_build_group_condition(silence.incident))
            db.execute(in_group.filter_by(closed_at=None).values(last_activity_at=now))
        save_silence(db, silence, now)


def has_silence(db: Connection, idempotency_key: str) -> bool:
    return bool(db.scalar(select(silences.c.idempotency_key).filter_by(idempotency_key=idempotency_key)))


def insert_silence(db: Connection, silence: Silence) -> None:
    row = {"idempotency_key": silence.idempotency_key, "incident_id": silence.incident, "due_at": silence.at}
    db.execute(silences.insert().values(**row, silence=silence))


def save_silence(db: Connection, silence: Silence, now: datetime) -> None:
    previous = db.scalar(select(silences.c.silence).filter_by(idempotency_key=silence.idempotency_key))
    statement = silences.update().filter_by(idempotency_key=silence.idempotency_key)
    db.execute(statement.values(silence=silence, due_at=silence.compute_next_poll_time(now)))
    if previous and (previous.state, previous.until) != (silence.state, silence.until):
        update_incident(db, silence.incident, now)


def load_active_silences(db: Connection, incident_id: int) -> list[Silence]:
    query = select(silences.c.silence).where(silences.c.incident_id == incident_id, silences.c.due_at.is_not(None))
    active = (silence for silence in db.scalars(query) if silence.state != "ended")
    return sorted(active, key=lambda silence: silence.at)


def _build_group_condition(incident_id: int) -> ColumnElement[bool]:
    return (incidents.c.id == incident_id) | (incidents.c.parent_id == incident_id)


def build_scope_condition(
    incident_id: int, services: Sequence[AffectedService], max_alert_id: int | None = None
) -> ColumnElement[bool]:
    """Return a condition for the alerts of `incident_id`, and the alerts of `services` that its card lists by name.

    If `max_alert_id` is set, alerts with a higher id are excluded.
    """
    listed = [(service.target.path, name) for service in services if service.target for name in service.alerts]
    is_listed = tuple_(incidents.c.key, alerts.c.name).in_(listed)
    in_scope = _build_group_condition(incident_id) & ((incidents.c.id == incident_id) | is_listed)
    return in_scope if max_alert_id is None else in_scope & (alerts.c.id <= max_alert_id)


def compute_alert_set_token(db: Connection, in_scope: ColumnElement[bool]) -> str:
    """Return the token "max id/count" of the alerts that match `in_scope`.

    The count detects alerts with lower ids that a merged incident adds.
    """
    query = select(func.max(alerts.c.id), func.count()).join_from(alerts, incidents).where(in_scope)
    return "/".join(map(str, db.execute(query).one()))


def load_unsilenced_alerts(
    db: Connection, in_scope: ColumnElement[bool], active: Sequence[Silence], limit: int
) -> list[Alert]:
    """Return up to `limit` firing alerts that match `in_scope` and that no silence in `active` covers.

    Alerts of closed incidents are skipped, so that a silence cannot hide a recurrence.
    """
    covered = {fingerprint for silence in active for fingerprint in silence.fingerprints}
    firing = select(alerts.c.id, alerts.c.fingerprint).join(incidents).where(incidents.c.closed_at.is_(None))
    firing = firing.where(in_scope, alerts.c.firing, alerts.c.source == SOURCE)
    # Silencing a heartbeat would trigger its dead man's switch.
    firing = firing.where(alerts.c.name.not_in(HEARTBEAT_ALERTS))
    silence_ids = [row.id for row in db.execute(firing.limit(len(covered) + limit)) if row.fingerprint not in covered]
    return list(db.scalars(select(alerts.c.alert).where(alerts.c.id.in_(silence_ids[:limit]))))
