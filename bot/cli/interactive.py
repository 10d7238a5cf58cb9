"""Runs one incident interactively in a terminal: card, approval prompt, progress and result."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import datetime

from rich.console import Console
from rich.text import Text

from bot.errors import RefusalReason, RefusedError
from bot.incidents.approvals import close_undecided_plan, record_vote, stop_fix
from bot.incidents.runner import IncidentRunner
from bot.models.incident import Incident
from bot.store.audit import write_audit_entry
from bot.store.pauses import find_active_pause
from bot.views.card import render_incident_card
from bot.views.terminal import get_login_name, print_card, prompt_confirmation
from graphs.actions import ACTIONS
from graphs.errors import BackendError
from graphs.formatting import format_list
from graphs.masking import build_excerpt
from graphs.models.cluster import Target
from graphs.models.fix import Decision, Person
from graphs.remediation.leases import TERMINAL_USER_ID

MAX_REASON_LENGTH = 300
WaitUntil = Callable[[datetime], Awaitable[None]]


async def run_interactively(
    runner: IncidentRunner,
    incident_id: int,
    console: Console,
    wait_until: WaitUntil,
    assume_yes: bool = False,
    selected_pods: Sequence[str] = (),
) -> Incident:
    """Advance `incident_id`, prompt for approval, print the fix's progress, and return the updated incident.

    If `selected_pods` is not empty, a restart is limited to those pods.
    """
    incident = await runner.advance_incident(incident_id)
    print_card(console, render_incident_card(incident))
    run = incident.run
    if not run or not run.report.plan or run.report.status != "waiting":
        return incident

    plan = run.report.plan
    selected_uids = frozenset(pod.uid for pod in plan.pods if pod.name in selected_pods) if selected_pods else None
    can_select = ACTIONS[plan.action].allows_pod_selection
    is_selection_valid = selected_uids is None or (can_select and len(selected_uids) == len(set(selected_pods)))
    label = f"Restart only {format_list(selected_pods)}" if selected_pods else plan.label
    person, clock = Person(id=TERMINAL_USER_ID, name=get_login_name()), runner.context.clock
    action = "approve"
    try:
        assert incident.target
        await _require_no_pause(runner, incident.target)
        if is_selection_valid and prompt_confirmation(console, f"{label}? [y/N] ", assume_yes):
            decision = Decision(kind="approved", at=clock(), by=person, selected_pod_uids=selected_uids)
        else:
            action, decision = "deny", Decision(kind="denied", at=clock(), by=person)
        await runner.store.write(record_vote, run.id, decision, False, runner.context.policy.fix, decision.at)
    except RefusedError as error:  # for example, the plan expired at the prompt, or fixes are paused
        await runner.store.write(write_audit_entry, "refusal", str(error), clock(), incident, person, action=action)
        await runner.store.write(close_undecided_plan, run.id, Decision(kind="expired", at=clock()))
        await runner.advance_incident(incident_id)
        raise RefusedError(error.reason, f"Nothing changed. {error}") from None
    try:
        incident = await _print_progress(runner, incident_id, console, wait_until, len(run.report.timeline))
    except asyncio.CancelledError:  # Ctrl-C: report the applied changes and release the workload's Lease
        with suppress(RefusedError):  # the fix has already ended
            await runner.store.write(stop_fix, run.id, person, runner.context.clock())
        incident = await runner.advance_incident(incident_id)
    console.print()
    print_card(console, render_incident_card(incident))
    return incident


async def _require_no_pause(runner: IncidentRunner, target: Target) -> None:
    """Raise `RefusedError` if the database or the cluster has an active pause. The graph rechecks before each wave."""
    now = runner.context.clock()
    if stored_pause := await runner.store.read(find_active_pause, now):
        raise RefusedError(RefusalReason.PAUSED, stored_pause.text)
    try:
        cluster_pause = await runner.context.get_platform(target).read_pause(target.namespace)
    except BackendError as error:
        message = f"Could not read whether fixes are paused. {error}"
        raise RefusedError(RefusalReason.PAUSE_UNREADABLE, message) from None
    if cluster_pause and cluster_pause.is_active(now):
        end_text = f"at {cluster_pause.until:%F %T} UTC" if cluster_pause.until else "with `/triage resume`"
        message = f"{build_excerpt(cluster_pause.reason, MAX_REASON_LENGTH)} The pause ends {end_text}."
        raise RefusedError(RefusalReason.PAUSED, message)


async def _print_progress(
    runner: IncidentRunner, incident_id: int, console: Console, wait_until: WaitUntil, printed_count: int
) -> Incident:
    """Advance `incident_id` until its run ends, and return the incident.

    Timeline entries are printed as they appear, except the first `printed_count`.
    """
    last_detail = ""
    while True:
        incident = await runner.advance_incident(incident_id)
        report = incident.runs[-1].report
        for entry in report.timeline[printed_count:]:
            console.print(Text(f"{entry.at.astimezone():%H:%M:%S} {entry.text}"), soft_wrap=True)
        printed_count = len(report.timeline)
        if report.outcome or not incident.scheduled_at:
            return incident
        if report.recovery and report.recovery.detail != last_detail:
            last_detail = report.recovery.detail
            console.print(Text(f"{runner.context.clock().astimezone():%H:%M:%S} {last_detail}", "dim"), soft_wrap=True)
        await wait_until(incident.scheduled_at)
