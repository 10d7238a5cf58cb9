"""Saves a run's report together with all its effects, in one transaction."""

from datetime import datetime

from bot.incidents.grouping import update_grouping
from bot.incidents.grouping.membership import recheck_children
from bot.incidents.lifecycle import compute_incident_key, request_run
from bot.incidents.verdict_history import record_history
from bot.models.incident import Incident
from bot.models.jobs import Priority
from bot.models.public_json import dump_public_json
from bot.store.alerts import move_alerts
from bot.store.audit import write_audit_entry
from bot.store.database import WriteConnection
from bot.store.events import publish_event
from bot.store.incidents import load_incident, load_latest_by_key, release_key, update_incident
from bot.store.runs import insert_recording, update_run
from bot.store.thread_replies import add_thread_reply
from bot.views import incident_events, thread
from bot.views.components import describe_run_state
from graphs.models.run import Outcome, Report, Subject, TargetResolution


def save_report(
    db: WriteConnection, incident_id: int, report: Report, now: datetime, recording: bytes | None = None
) -> None:
    """Save `report` and its effects on grouping, history, replies and events. `recording` must be gzipped."""
    incident = load_incident(db, incident_id)
    assert incident and incident.run
    is_newly_resolved = report.target and not incident.subject.target
    if is_newly_resolved and _merge_or_assign_subject(db, incident, Subject(target=report.target), now):
        problem = "It is about a workload that has an incident already."
        outcome = Outcome(kind="withdrawn", at=now, detail=problem)
        location = TargetResolution(target=report.target, problem=problem)
        report = Report(request=report.request, location=location, outcome=outcome)
    stage = "over" if report.outcome else report.status
    update_run(db, incident.run.id, report=report, stage=stage, attempts=0)
    if recording:
        insert_recording(db, incident.run.id, recording, now)
    saved = incident.replace_report(report)
    priority_values = {} if incident.rerun else {"priority": int(_compute_priority(saved, report))}
    update_incident(db, incident_id, now, **priority_values)
    _write_audit_entries(db, saved, incident.run.report, report, now)
    if incident.owner == "server" and incident.run.report.status == "checking":
        saved = update_grouping(db, saved, now)
    elif not saved.is_unhealthy:
        recheck_children(db, saved, now)
    record_history(db, saved, incident.run.report, now)
    if not saved.is_grouped and (reply := thread.build_run_reply(saved, was_grouped=incident.is_grouped)):
        add_thread_reply(db, incident_id, reply, now)
    if report.status != incident.run.report.status:
        publish_event(db, saved, incident_events.build_run_event, now)


def _compute_priority(incident: Incident, report: Report) -> Priority:
    if incident.runs[-1].is_fixing:
        return Priority.FIXING
    if incident.is_interactive:
        return Priority.INTERACTIVE
    return Priority.SEVERE if report.verdict and report.verdict.severe else Priority.ROUTINE


def _merge_or_assign_subject(db: WriteConnection, incident: Incident, subject: Subject, now: datetime) -> bool:
    """Assign the newly resolved `subject` to `incident`, or merge `incident` into the open incident of `subject`.

    Return True if `incident` was merged.
    """
    existing = load_latest_by_key(db, key := compute_incident_key(subject))
    if not existing or existing.closed_at:
        if existing:  # lookups return only the latest incident with a key
            release_key(db, key)
        update_incident(db, incident.id, now, subject=subject, has_target=True, key=key)
        return False
    move_alerts(db, incident.id, existing.id)
    request_run(db, existing, "new_kind" if existing.has_new_alerts(incident.alerts, set()) else "new_alert", now)
    update_incident(db, existing.id, now, last_activity_at=now)
    if reply := thread.build_alert_reply(existing, incident.alerts, -incident.id, now):
        add_thread_reply(db, existing.id, reply, now)
    closed_values = {"key": None, "closed_at": now, "rerun": None, "scheduled_at": None}
    update_incident(db, incident.id, now, subject=subject, has_target=True, merged_into_id=existing.id, **closed_values)
    return True


def _write_audit_entries(
    db: WriteConnection, incident: Incident, previous_report: Report, report: Report, now: datetime
) -> None:
    verdict, plan = report.verdict, report.plan
    if plan and not previous_report.plan:
        write_audit_entry(db, "proposal", plan.label, now, incident, plan=dump_public_json(plan))
    # With a plan, the only blockers are missing permissions.
    if verdict and verdict.blockers and not plan and not previous_report.verdict:
        write_audit_entry(db, "refusal", " ".join(verdict.blockers), now, incident)
    if report.outcome and report.decision and report.decision.kind == "approved":
        text = f"{describe_run_state(report)}. {report.outcome.detail}"
        write_audit_entry(db, "outcome", text, now, incident, outcome=report.outcome.kind)
