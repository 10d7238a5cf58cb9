"""Groups the incidents of one outage under a parent incident, so that they share one card."""

from datetime import datetime

from bot.incidents.grouping.membership import attach_to_parent, detach_from_parent, mark_recovered, recheck_children
from bot.incidents.grouping.parents import select_parent
from bot.incidents.lifecycle import request_run
from bot.models.incident import Incident
from bot.store.database import WriteConnection
from bot.store.incidents import list_caller_ids, load_incident, save_dependencies, save_origin
from graphs.models.diagnosis import Verdict


def update_grouping(db: WriteConnection, incident: Incident, now: datetime) -> Incident:
    """Group or ungroup `incident` according to its new verdict, and return the updated incident."""
    save_dependencies(db, incident)
    if parent := select_parent(db, incident, now):
        attach_to_parent(db, incident, parent, now)
    elif _is_recovered_child(incident):
        mark_recovered(db, incident, now)
    else:
        _make_standalone(db, incident, now)
    origin = _get_origin_key(incident.verdict)
    if not (origin or incident.parent_id or _get_origin_key(incident.previous_verdict)):
        return incident  # the common case: not part of an outage, before or now
    save_origin(db, incident.id, origin)
    return load_incident(db, incident.id) or incident


def _get_origin_key(verdict: Verdict | None) -> str | None:
    return verdict.origin.key if verdict and verdict.origin else None


def _is_recovered_child(incident: Incident) -> bool:
    """Return whether `incident` is a child incident whose verdict is all clear.

    Return False if an alert still fires after two all-clear checks, because that alert needs its own card.
    """
    verdict, previous_verdict = incident.verdict, incident.previous_verdict
    is_still_firing = incident.firing_alerts and previous_verdict and previous_verdict.is_all_clear
    return bool(incident.parent_id and verdict and verdict.is_all_clear and not is_still_firing)


def _make_standalone(db: WriteConnection, incident: Incident, now: datetime) -> None:
    verdict, previous_verdict = incident.verdict, incident.previous_verdict
    detach_from_parent(db, incident, now)
    origin_changed = _get_origin_key(previous_verdict) not in (None, _get_origin_key(verdict))
    if not incident.is_unhealthy or origin_changed:
        recheck_children(db, incident, now)
    if verdict and verdict.severe and not verdict.origin and not (previous_verdict and previous_verdict.severe):
        _recheck_callers(db, incident, now)


def _recheck_callers(db: WriteConnection, incident: Incident, now: datetime) -> None:
    """Request a run of each open incident that depends on `incident.target`, which may now be their origin."""
    assert incident.target
    for caller_id in list_caller_ids(db, incident.target):
        if (caller := load_incident(db, caller_id)) and caller.id != incident.id:
            request_run(db, caller, "origin", now)
