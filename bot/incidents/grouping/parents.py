"""Selects the parent incident of an outage.

If the origin is a workload, that workload's incident is the parent, and is opened if no alert has opened it. A node or
an external host has no plan of its own, so the parent is the first incident to offer a fix, or else the first to find
the origin.
"""

from datetime import datetime

from bot.incidents.grouping.membership import attach_to_parent
from bot.incidents.lifecycle import request_run
from bot.models.incident import MAX_CHILD_INCIDENTS, Incident
from bot.models.jobs import Priority
from bot.store.database import WriteConnection
from bot.store.incidents import create_incident, iterate_incidents, load_incident, load_latest_by_key, update_incident
from graphs.models.cluster import Target
from graphs.models.run import Subject
from graphs.verdicts.builder import CAUSES_WITHOUT_ORIGIN


def select_parent(db: WriteConnection, incident: Incident, now: datetime) -> Incident | None:
    return _select_by_origin(db, incident, now) or _find_retained_parent(db, incident)


def _select_by_origin(db: WriteConnection, incident: Incident, now: datetime) -> Incident | None:
    verdict = incident.verdict
    if not verdict or not (origin := verdict.origin):
        return None
    if origin.workload:
        parent: Incident | None = _ensure_origin_incident(db, incident, origin.workload, now)
    else:
        parent = _select_among_peers(db, incident, origin.key, now)
    if parent and parent.parent_id == incident.id:  # a cycle: each names the other as its origin
        return None
    if parent and parent.parent_id and not parent.closed_at:
        parent = _resolve_grandparent(db, parent)
    if not parent or parent.id == incident.id or not parent.is_unhealthy:
        return None
    child_count = len(parent.affected_services) + len(incident.affected_services)
    return parent if incident.parent_id == parent.id or child_count < MAX_CHILD_INCIDENTS else None


def _find_retained_parent(db: WriteConnection, incident: Incident) -> Incident | None:
    """Return the unhealthy parent of `incident` if `incident` has no cause of its own, else None.

    The parent is retained because an outage can outlast the data that identified its origin.
    """
    verdict = incident.verdict
    if not incident.parent_id or not verdict or verdict.origin or verdict.cause not in CAUSES_WITHOUT_ORIGIN:
        return None
    parent = load_incident(db, incident.parent_id)
    return parent if parent and parent.is_unhealthy else None


def _resolve_grandparent(db: WriteConnection, child: Incident) -> Incident | None:
    """Return the parent of `child` if that parent is unhealthy, else `child` itself.

    In the second case, the next check of `child` decides its grouping.
    """
    parent = load_incident(db, child.parent_id) if child.parent_id else None
    return parent if parent and parent.is_unhealthy else child


def _ensure_origin_incident(db: WriteConnection, incident: Incident, target: Target, now: datetime) -> Incident:
    other = load_latest_by_key(db, target.path)
    if other and other.is_unhealthy:
        if incident.parent_id != other.id:  # a new child may mean that its last verdict is outdated
            request_run(db, other, "repeat", now, Priority.INTERACTIVE)
        return load_incident(db, other.id) or other
    if other and not (other.run and other.run.report.status == "fixed"):
        previous_origin = incident.previous_verdict.origin if incident.previous_verdict else None
        if incident.runs[-1].reason == "origin" and previous_origin and previous_origin.target == target:
            return other  # `other` was just checked for `incident`, and was healthy
        if not other.closed_at or other.can_reopen(now):
            update_incident(db, other.id, now, closed_at=None, last_activity_at=now)
            request_run(db, other.model_copy(update={"closed_at": None}), "origin", now, Priority.INTERACTIVE)
            return load_incident(db, other.id) or other
    subject = Subject(target=target)
    return create_incident(db, target.path, subject, incident.cluster, "server", "origin", Priority.INTERACTIVE, now)


def _select_among_peers(db: WriteConnection, incident: Incident, origin_key: str, now: datetime) -> Incident | None:
    peers = iterate_incidents(db, incident.id, origin=origin_key, parent_id=None, closed_at=None, owner="server")
    first = next((peer for peer in peers if peer.is_unhealthy), None)
    run = incident.runs[-1]
    if run.report.status != "waiting":
        return first or _find_rechecking_sibling(db, incident, origin_key)
    if not first:
        return None
    if first.run and not first.run.report.outcome:  # the plan of `first` is open, running or pending
        return None if run.reason == "person" else first
    if not (first.run and first.run.report.changes):  # with changes, `first` keeps the card that lists them
        attach_to_parent(db, first, incident, now)
    return None


def _find_rechecking_sibling(db: WriteConnection, incident: Incident, origin_key: str) -> Incident | None:
    """Return a sibling of `incident` that has `origin_key` and is being rechecked, or None.

    After the parent's fix, such a sibling may offer the next plan.
    """
    if not incident.parent_id:
        return None
    siblings = iterate_incidents(db, incident.id, origin=origin_key, parent_id=incident.parent_id, closed_at=None)
    return next((other for other in siblings if other.rerun or other.runs[-1].report.status == "checking"), None)
