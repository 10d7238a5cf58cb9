"""Implementation of `triaged approve` and `triaged deny`, which record a decision for the server to execute."""

import sys
from typing import Literal

from rich.console import Console

from bot.chat.approvers import ApproverMatcher
from bot.cli.database import open_existing_store, require_incident
from bot.errors import RefusalReason, RefusedError
from bot.incidents import approvals
from bot.incidents.approvals import SHELL_USER_PREFIX
from bot.models.incident import Incident
from bot.settings import Settings, SlackCredentials, TeamSettings
from bot.store import Store
from bot.store.audit import write_audit_entry
from bot.store.pauses import find_active_pause
from bot.views.card import render_incident_card
from bot.views.terminal import get_login_name, print_card, prompt_confirmation
from graphs.models.fix import Decision, Person
from graphs.ports import Clock
lazy from bot.bootstrap.slack import open_slack

ShellDecisionKind = Literal["approved", "denied"]


async def run_decision(
    settings: Settings, kind: ShellDecisionKind, incident_id: int, assume_yes: bool, slack_id: str | None, clock: Clock
) -> None:
    person = _build_shell_person((slack_id or "").strip().upper())
    with open_existing_store(settings) as store:
        incident = await require_incident(store, incident_id)
        try:
            print(await _record_decision(store, settings, incident, kind, person, assume_yes, clock))
        except RefusedError as error:
            action = "approve" if kind == "approved" else "deny"
            await store.write(write_audit_entry, "refusal", str(error), clock(), incident, person, action=action)
            raise


def _build_shell_person(slack_id: str) -> Person:
    """Return the `Person` for the shell user.

    `slack_id` is unauthenticated, so audit entries and cards show it as a claimed identity.
    """
    name = f"{get_login_name()} at the server's shell"
    if not slack_id:
        return Person(id=SHELL_USER_PREFIX, name=name)
    return Person(id=f"{SHELL_USER_PREFIX}:{slack_id}", name=f"{name}, claiming to be {slack_id}")


async def _record_decision(
    store: Store,
    settings: Settings,
    incident: Incident,
    kind: ShellDecisionKind,
    person: Person,
    assume_yes: bool,
    clock: Clock,
) -> str:
    """Prompt for confirmation, record the decision `kind` on `incident`, and return the message to print."""
    run, team, console = incident.run, settings.resolve_team(incident.target), Console()
    if not run or incident.owner != "server":
        raise RefusedError(RefusalReason.NO_PLAN, "No plan of the server's is waiting for approval.")
    if person.id != SHELL_USER_PREFIX:
        await _verify_claimed_id(store, settings, approvals.get_slack_id(person), team, clock)
    elif kind == "approved" and approvals.requires_two_approvals(run, team.second_approver):
        message = "This takes two approvers, so say who you are: --as YOUR_SLACK_ID"
        raise RefusedError(RefusalReason.IDENTITY_REQUIRED, message)
    if kind == "denied" and run.is_fixing:
        await store.write(approvals.stop_fix, run.id, person, clock())
        return f"Stopping the fix. See what stays changed with: triaged incidents {incident.id}"
    approvals.require_open_plan(incident, run.id, clock())
    assert run.report.plan
    pause = await store.read(find_active_pause, clock())
    print_card(console, render_incident_card(incident, [pause.text] if pause else []))
    if not assume_yes and not sys.stdin.isatty():
        message = "Nothing was decided: stdin is not a terminal. To decide on the plan above, add --yes."
        raise RefusedError(RefusalReason.CONFIRMATION_REQUIRED, message)
    if not prompt_confirmation(console, f"{'Deny' if kind == 'denied' else run.report.plan.label}? [y/N] ", assume_yes):
        return "Nothing was decided."
    decision = Decision(kind=kind, at=clock(), by=person)
    if not await store.write(approvals.record_vote, run.id, decision, team.second_approver, settings.fix, decision.at):
        return "Recorded. The plan needs a second approver."
    next_step = f"Follow it with: triaged incidents {incident.id}"
    return f"{kind.capitalize()}. The running server takes it from here. {next_step}"


async def _verify_claimed_id(store: Store, settings: Settings, slack_id: str, team: TeamSettings, clock: Clock) -> None:
    """Raise `RefusedError` unless `slack_id` is in `team.approvers`, directly or as a member of a user group.

    Slack may be down, so a member list that the server cached within `fix.approval_ttl` is accepted.
    """
    async with open_slack(settings, SlackCredentials()) as chat:
        if not chat.is_user_id(slack_id):
            message = f"{slack_id} is not a Slack user's id. Those start with U or W."
            raise RefusedError(RefusalReason.INVALID_USER_ID, message)
        approvers = ApproverMatcher(store.user_groups, chat, clock, max_age=settings.fix.approval_ttl)
        denial = f"{slack_id} is not an approver for this workload."
        await approvers.require_approver(Person(id=slack_id, name=slack_id), team.approvers, denial)
