"""Records verdicts, their fixes and users' ratings in the history."""

from datetime import datetime

from bot.errors import RefusalReason, RefusedError
from bot.models.incident import Incident, accepts_feedback
from bot.store import history
from bot.store.audit import write_audit_entry
from bot.store.database import WriteConnection
from bot.store.history import Feedback
from bot.store.incidents import list_incident_ids, load_incident_by_run, update_incident
from bot.store.runs import load_report
from graphs.models.diagnosis import Verdict
from graphs.models.fix import Person
from graphs.models.run import Report


def record_history(db: WriteConnection, incident: Incident, previous_report: Report, now: datetime) -> None:
    """Record the latest verdict and fix of `incident`, in the transaction that replaces `previous_report`."""
    report = incident.runs[-1].report
    if not report.target or not report.verdict or not accepts_feedback(report):
        return
    if not previous_report.verdict:
        history.upsert_verdict(db, incident, report.target, report.verdict, now)
        history.record_recurrence(db, incident, report.target, report.verdict, now)
    if not report.plan or not report.outcome or previous_report.outcome:
        return
    may_have_changed = any(change.may_be_applied for change in report.changes)
    if may_have_changed and (verdict_id := history.find_verdict_id(db, incident, report.verdict)):
        history.insert_fix(db, verdict_id, report.request.run_id, report.plan.action, report.outcome.kind, now)


def save_feedback(db: WriteConnection, run_id: str, user: Person, is_right: bool, at: datetime) -> tuple[Verdict, bool]:
    """Store `is_right` as the rating by `user` of the verdict of `run_id`, unless `user` has a newer rating.

    Return the verdict and the rating in effect.
    """
    incident, report = load_incident_by_run(db, run_id), load_report(db, run_id)
    target, verdict = (report.target, report.verdict) if report else (None, None)
    if not incident or not target or not verdict or not (verdict_id := history.find_verdict_id(db, incident, verdict)):
        raise RefusedError(RefusalReason.UNKNOWN_VERDICT, "This verdict is no longer stored.")
    previous = history.find_feedback(db, verdict_id, user)
    if previous and (previous.at > at or previous == Feedback(is_right, at)):
        return verdict, previous.is_right
    history.replace_feedback(db, verdict_id, user, Feedback(is_right, at))
    details = {"on": run_id, "cause": verdict.cause, "headline": verdict.headline}
    write_audit_entry(db, "feedback", "right" if is_right else "wrong", at, incident, user, **details)
    # An open card may cite this verdict.
    for incident_id in {incident.id, *list_incident_ids(db, key=target.path, closed_at=None)}:
        update_incident(db, incident_id, at)
    return verdict, is_right
