"""Validates and records approvals, denials and stop requests, each in one transaction."""

from datetime import datetime
from typing import Any

from bot.errors import RefusalReason, RefusedError
from bot.models.incident import Incident, Run
from bot.models.jobs import Priority
from bot.store.audit import write_audit_entry
from bot.store.database import WriteConnection
from bot.store.incidents import load_incident_by_run, update_incident
from bot.store.pauses import find_active_pause
from bot.store.runs import count_running_fixes, update_run
from bot.store.thread_replies import add_thread_reply
from bot.views import thread
from graphs.actions import guards
from graphs.models.fix import Decision, Person
from graphs.models.policy import FixRules

SHELL_USER_PREFIX = "shell"  # id of a CLI approver, optionally followed by the Slack id that they claim


def record_vote(
    db: WriteConnection, run_id: str, vote: Decision, needs_second_approver: bool, rules: FixRules, now: datetime
) -> bool:
    """Record `vote`. Return True if it decides the plan, False if a second approver is needed. Idempotent."""
    incident = load_incident_by_run(db, run_id)
    assert incident and vote.by
    run = next((run for run in incident.runs if run.id == run_id), None)
    votes = (run.decision, run.first_approval) if run else ()
    if run and any(recorded and (recorded.by, recorded.at) == (vote.by, vote.at) for recorded in votes):
        return bool(run.decision)
    require_open_plan(incident, run_id, vote.at)
    assert run
    if vote.kind == "approved":
        _require_fix_allowed(db, rules, now)
        if requires_two_approvals(run, needs_second_approver) and not run.first_approval:
            update_run(db, run_id, first_approval=vote)
            add_thread_reply(db, incident.id, thread.build_second_approver_reply(incident, run, vote.by), now)
            details = _build_selection_details(vote)
            write_audit_entry(db, "decision", "approved, as the first of two", now, incident, vote.by, **details)
            return False
        vote = _merge_approvals(run.first_approval, vote) if run.first_approval else vote
    _record_decision(db, incident, run, vote, now)
    return True


def close_undecided_plan(db: WriteConnection, run_id: str, decision: Decision) -> None:
    """Record `decision` for `run_id`, unless the run already has a decision."""
    if (incident := load_incident_by_run(db, run_id)) and incident.run and not incident.run.decision:
        _record_decision(db, incident, incident.run, decision, decision.at)


def stop_fix(db: WriteConnection, run_id: str, user: Person, now: datetime) -> None:
    incident = load_incident_by_run(db, run_id)
    if not incident or not incident.run or incident.run.id != run_id or not incident.run.is_fixing:
        raise RefusedError(RefusalReason.FIX_NOT_RUNNING, "This fix is not running.")
    request_stop(db, incident, f"{user.name} stopped it.", user, now)


def request_stop(db: WriteConnection, incident: Incident, reason: str, user: Person, now: datetime) -> None:
    if incident.run and not incident.run.stop_reason:
        update_run(db, incident.run.id, stop_reason=reason)
        update_incident(db, incident.id, now, scheduled_at=now)
        write_audit_entry(db, "stop", reason, now, incident, user)


def requires_two_approvals(run: Run, needs_second_approver: bool) -> bool:
    """Return whether the current setting `needs_second_approver` or the plan of `run` requires two approvals."""
    return needs_second_approver or bool(run.report.plan and run.report.plan.approvals > 1)


def is_shell_user(person: Person) -> bool:
    return person.qualified_id.partition(":")[0] == SHELL_USER_PREFIX


def get_slack_id(person: Person) -> str:
    return person.qualified_id.removeprefix(f"{SHELL_USER_PREFIX}:")


def require_open_plan(incident: Incident, run_id: str, decided_at: datetime) -> None:
    run = next((run for run in incident.runs if run.id == run_id), None)
    decision, plan = (run.decision, run.report.plan) if run else (None, None)
    if decision and decision.by:
        raise RefusedError(RefusalReason.ALREADY_DECIDED, f"{decision.by.name} has already {decision.kind} this.")
    if (decision and decision.kind == "recovered") or incident.rerun == "resolved":
        raise RefusedError(RefusalReason.PLAN_WITHDRAWN, "The alerts resolved first, so this plan was withdrawn.")
    if incident.rerun or not run or run is not incident.run:
        raise RefusedError(RefusalReason.PLAN_REPLACED, "A newer check has replaced this plan. Look at the card again.")
    if not plan or run.report.status in ("reported", "checking"):
        raise RefusedError(RefusalReason.NO_PLAN, "No plan is waiting for approval.")
    if decision or decided_at >= plan.expires_at:
        raise RefusedError(RefusalReason.PLAN_EXPIRED, "This plan has expired. Check again for a fresh one.")


def _require_fix_allowed(db: WriteConnection, rules: FixRules, now: datetime) -> None:
    """Raise `RefusedError` during a pause or a freeze, or at the limit of concurrent fixes.

    Unlike a guard's blocker, the refusal keeps the plan open.
    """
    if pause := find_active_pause(db, now):
        raise RefusedError(RefusalReason.PAUSED, pause.text)
    if message := guards.check_freeze(rules, now):
        raise RefusedError(RefusalReason.FROZEN, message)
    if message := guards.check_concurrency_limit(count_running_fixes(db), rules):
        raise RefusedError(RefusalReason.CONCURRENCY_LIMIT, message)


def _merge_approvals(first: Decision, second: Decision) -> Decision:
    if first.by and second.by and get_slack_id(first.by) == get_slack_id(second.by):
        raise RefusedError(RefusalReason.SAME_APPROVER, "You have approved this already. It takes a second approver.")
    if first.by and second.by and is_shell_user(first.by) and is_shell_user(second.by):
        message = "A shell counts as one approver, whatever --as says. The second must approve in Slack."
        raise RefusedError(RefusalReason.SECOND_SHELL_APPROVER, message)
    selections = [vote.selected_pod_uids for vote in (first, second) if vote.selected_pod_uids is not None]
    common_uids = frozenset.intersection(*selections) if selections else None
    if selections and not common_uids:
        message = "The first approver chose other pods, and both must agree on each."
        raise RefusedError(RefusalReason.DISJOINT_SELECTIONS, message)
    return second.model_copy(update={"first_approver": first.by, "selected_pod_uids": common_uids})


def _record_decision(db: WriteConnection, incident: Incident, run: Run, decision: Decision, now: datetime) -> None:
    is_approved = decision.kind == "approved"
    update_run(db, run.id, decision=decision, stage="fixing" if is_approved else "waiting")
    recheck_values = {"recheck_at": None} if is_approved else {}  # the fix starts with its own recheck
    priority = Priority.FIXING if is_approved else Priority.INTERACTIVE
    update_incident(db, incident.id, now, scheduled_at=now, priority=int(priority), **recheck_values)
    write_audit_entry(db, "decision", decision.kind, now, incident, decision.by, **_build_selection_details(decision))


def _build_selection_details(decision: Decision) -> dict[str, Any]:
    return {} if decision.selected_pod_uids is None else {"only": sorted(decision.selected_pod_uids)}
