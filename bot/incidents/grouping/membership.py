"""Attaches child incidents to a parent incident, and detaches them."""

from datetime import datetime

from bot.incidents.lifecycle import request_run
from bot.models.incident import OUTAGE_ALERT_WINDOW, AffectedService, Incident
from bot.store.database import WriteConnection
from bot.store.incidents import iterate_incidents, load_affected_services, load_incident, update_incident
from bot.store.thread_replies import add_thread_reply, has_alert_reply_backlog, load_replies_since
from bot.views import outage


def attach_to_parent(db: WriteConnection, incident: Incident, parent: Incident, now: datetime) -> None:
    previous = next((candidate for candidate in parent.affected_services if candidate.target == incident.target), None)
    service = outage.build_affected_service(incident, previous)
    for child_id, child in load_affected_services(db, parent_id=incident.id).items():
        extended = child.model_copy(update={"path": tuple(dict.fromkeys(child.path + service.path))})
        update_incident(db, child_id, now, parent_id=parent.id, affected_service=extended)
    _set_parent(db, incident, parent.id, service, now)
    update_incident(db, parent.id, now, last_activity_at=now)
    reply = outage.build_affected_service_reply(parent, incident, has_paged=_has_paged_recently(db, parent, now))
    if reply and not has_alert_reply_backlog(db, parent.id, reply.mentions_approvers):
        add_thread_reply(db, parent.id, reply, now)


def detach_from_parent(db: WriteConnection, incident: Incident, now: datetime) -> None:
    _set_parent(db, incident, None, None, now)


def mark_recovered(db: WriteConnection, incident: Incident, now: datetime) -> None:
    service = load_affected_services(db, id=incident.id)[incident.id]
    update = {"recovered": True, "alerts": outage.build_affected_service(incident, service).alerts}
    _set_parent(db, incident, incident.parent_id, service.model_copy(update=update), now)
    parent = load_incident(db, incident.parent_id) if incident.parent_id else None
    if parent and not parent.firing_alerts and not parent.unrecovered_services:
        request_run(db, parent, "resolved", now)  # the parent has no alert whose resolution would trigger this
    recheck_children(db, incident, now)


def recheck_children(db: WriteConnection, parent: Incident, now: datetime) -> None:
    """Request a run of each open child of `parent`. Each child stays grouped until its run ends."""
    for child in iterate_incidents(db, parent_id=parent.id, closed_at=None) if parent.affected_services else ():
        request_run(db, child, "origin", now)


def _has_paged_recently(db: WriteConnection, parent: Incident, now: datetime) -> bool:
    """Return whether `parent` mentioned its approvers within `OUTAGE_ALERT_WINDOW`, or its first verdict is pending."""
    if not parent.run or (parent.run.number == 1 and parent.run.report.status == "checking"):
        return True
    return any(reply.mentions_approvers for reply in load_replies_since(db, parent.id, now - OUTAGE_ALERT_WINDOW))


def _set_parent(
    db: WriteConnection, incident: Incident, parent_id: int | None, service: AffectedService | None, now: datetime
) -> None:
    if incident.parent_id or parent_id:
        update_incident(db, incident.id, now, parent_id=parent_id, affected_service=service)
    if incident.parent_id:
        update_incident(db, incident.parent_id, now)
