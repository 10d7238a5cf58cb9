"""Opens and closes incidents, and requests and starts their runs."""

import hashlib
import uuid
from datetime import datetime

from bot.models.incident import ALERT_RESOLUTION_LAG, Incident, IncidentOwner, RunReason
from bot.models.jobs import Priority
from bot.store.database import WriteConnection
from bot.store.events import publish_event
from bot.store.incidents import create_incident, load_incident, load_latest_by_key, update_incident
from bot.store.runs import insert_run
from bot.views import incident_events
from graphs import targets
from graphs.models.run import Subject


def compute_incident_key(subject: Subject) -> str:
    """Return a key that is equal for subjects that belong to the same incident."""
    if subject.target:
        return subject.target.path
    identity = subject.name or f"{subject.labels.get('alertname', '')}:{targets.compute_routing_key(subject.labels)}"
    return hashlib.sha256(identity.encode()).hexdigest()


def request_triage(
    db: WriteConnection, subject: Subject, cluster: str, owner: IncidentOwner, now: datetime
) -> Incident:
    """Request a user's check of `subject`, and return the open or newly created incident of `subject`."""
    key = compute_incident_key(subject) if owner == "server" else None
    if key and (incident := load_latest_by_key(db, key)) and not incident.closed_at:
        first_run = {} if incident.run else {"rerun": "person", "priority": int(Priority.INTERACTIVE)}
        update_incident(db, incident.id, now, last_activity_at=now, **first_run)
        request_run(db, incident, "person", now)
        return incident
    return create_incident(db, key, subject, cluster, owner, "person", Priority.INTERACTIVE, now)


def request_rerun(db: WriteConnection, incident_id: int, reason: RunReason, now: datetime) -> None:
    if reason == "new_kind":
        update_incident(db, incident_id, now, recheck_at=None)
    if incident := load_incident(db, incident_id):
        request_run(db, incident, reason, now)


def request_run(
    db: WriteConnection, incident: Incident, reason: RunReason, now: datetime, priority: Priority | None = None
) -> None:
    parent = load_incident(db, incident.parent_id) if incident.parent_id and reason in ("repeat", "new_alert") else None
    if parent and parent.is_unhealthy:  # a child's alert also counts as activity of its parent
        update_incident(db, parent.id, now, last_activity_at=now)
        request_run(db, parent, reason, now)
    is_already_requested = incident.rerun not in (None, "resolved") and reason != "person"
    if is_already_requested or not incident.should_rerun(reason, now):
        return
    if (next_run_at := incident.compute_next_run_time(reason, now)) > now and not incident.rerun:
        scheduled_at = min(next_run_at, incident.scheduled_at or next_run_at)
        update_incident(db, incident.id, now, recheck_at=next_run_at, scheduled_at=scheduled_at)
        return
    if reason == "person" or incident.unrecovered_services or incident.runs[-1].report.status == "waiting":
        priority = Priority.INTERACTIVE
    # A rerun does not precede other incidents' first checks, unless the caller passed `priority`.
    priority = priority or (Priority.NEW if incident.priority >= Priority.SEVERE else Priority.ROUTINE)
    update_incident(db, incident.id, now, rerun=reason, rerun_at=now, scheduled_at=now, priority=int(priority))


def start_run(db: WriteConnection, incident_id: int, now: datetime) -> Incident:
    incident = load_incident(db, incident_id)
    assert incident
    insert_run(db, incident, incident.build_next_request(uuid.uuid4().hex), now)
    update_incident(db, incident_id, now, rerun=None, recheck_at=None)
    return load_incident(db, incident_id) or incident


def close_incident(db: WriteConnection, incident_id: int, now: datetime) -> None:
    if (incident := load_incident(db, incident_id)) and incident.should_close(now):
        needs_relapse_check = incident.firing_alerts and incident.runs[-1].report.status == "fixed"
        relapse_check_at = now + ALERT_RESOLUTION_LAG if needs_relapse_check else None
        update_incident(db, incident_id, now, closed_at=now, scheduled_at=relapse_check_at)
        publish_event(db, incident, incident_events.build_recovery_event, now)
