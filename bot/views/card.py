"""Renders an incident's card in each of its states."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from bot.models.incident import Incident, Run
from bot.models.records import Silence
from bot.views import components, outage
from bot.views.components import describe_run_state, format_alert_groups, punctuate_sentence, render_paragraph
from graphs.actions import ACTIONS
from graphs.formatting import format_count, format_duration, format_list, truncate_text
from graphs.models.card import Button, Card, Choice, FooterTimestamp, Paragraph
from graphs.models.cluster import Target
from graphs.models.fix import Plan
from graphs.models.run import Alert, Report

NOTHING_CHANGED = "Nothing changed."
NEXT_STEPS_BY_OUTCOME = {
    "no_help": "Next: look at what the new pods share with the old: their requests, their node, their dependencies.",
    "undone": "Next: find out why it was reverted. If a controller did it, make the change in its source.",
    "unverified": "Next: check the service yourself. I cannot say that it is fixed.",
}


def render_incident_card(incident: Incident, notices: Sequence[str] = (), page_url: str | None = None) -> Card:
    """Render the card for the current state of `incident`. `notices` explain why a waiting plan cannot start."""
    run, alerts = incident.run, incident.alerts
    title = components.format_incident_title(incident)
    since = min([incident.opened_at, *(alert.starts_at for alert in alerts)])
    stamps = [FooterTimestamp(label=f"Incident {incident.id}, since", at=since)]
    if incident.merged_into_id:
        return Card(headline=f"{title}: {components.describe_incident_state(incident)}", timestamps=tuple(stamps))
    if not run or (incident.rerun and not run.is_fixing):
        stamps += _build_denial_stamps(incident.denied_run)
        paragraphs = (*render_paragraph(format_alert_groups(alerts)), *outage.render_affected_services(incident))
        return Card(headline=f"{title}: checking", paragraphs=paragraphs, timestamps=tuple(stamps))
    card = render_report_card(title, run.report, alerts)
    is_waiting = run.report.status == "waiting"
    headline = card.headline
    if (denied_run := incident.denied_run) and denied_run.id != run.id:
        stamps += _build_denial_stamps(denied_run)
        if _is_denial_in_effect(denied_run.report, run.report):
            headline += f"; {describe_run_state(denied_run.report)} earlier"
    if is_waiting and (first_approval := run.first_approval):
        stamps.append(FooterTimestamp(label="First approval", at=first_approval.at, by=first_approval.by))
    if run.stop_reason and run.is_fixing:
        notices = [f"{run.stop_reason} No further change will be made."]
    elif not is_waiting:
        notices = []
    buttons = [item for item in _build_buttons(run.report, alerts) if not (run.stop_reason and item.action == "stop")]
    buttons += [Button(action="link", label="Open page", value=page_url)] if page_url else []
    if incident.unrecovered_services and incident.is_unhealthy and (scope := outage.describe_outage_scope(incident)):
        headline += f"; {scope}"
    return Card(
        headline=headline,
        paragraphs=(*card.paragraphs, *outage.render_affected_services(incident), *render_paragraph(notices)),
        buttons=tuple(buttons),
        timestamps=(*stamps, *card.timestamps),
    )


def _build_denial_stamps(run: Run | None) -> Iterator[FooterTimestamp]:
    """Yield the footer timestamp for the denial of `run`.

    Later cards repeat it, because a new alert may start another run before Slack has shown the denial.
    """
    if run and run.decision and (plan := run.report.plan):
        label = f"{ACTIONS[plan.action].noun.capitalize()} denied"
        yield FooterTimestamp(label=label, at=run.decision.at, by=run.decision.by)


def _is_denial_in_effect(denied: Report, latest: Report) -> bool:
    """Return whether `latest` has no plan, and has the same cause and suspects as `denied`."""
    if latest.plan or not denied.verdict or not latest.verdict or denied.verdict.cause != latest.verdict.cause:
        return False
    return {pod.uid for pod in denied.verdict.suspects} == {pod.uid for pod in latest.verdict.suspects}


def add_silence_controls(
    card: Card, incident: Incident, silences: Sequence[Silence], duration: timedelta, alert_set_token: str | None
) -> Card:
    """Return `card` with timestamps for the last three `silences`, and a Silence button if `alert_set_token` is set."""
    stamps, buttons = list(card.timestamps), list(card.buttons)
    for silence in silences[-3:]:
        label = f"{format_count(len(silence.fingerprints), 'alert')} silenced"
        stamps.append(FooterTimestamp(label=label, at=silence.at, by=silence.by))
        stamps.append(FooterTimestamp(label="Silent until", at=silence.until))
    if alert_set_token and incident.run and buttons:
        value = f"{incident.run.id}:{alert_set_token}"
        buttons.append(Button(action="silence", label=f"Silence {format_duration(duration)}", value=value))
    return card.model_copy(update={"timestamps": tuple(stamps), "buttons": tuple(buttons)})


def render_report_card(name: str, report: Report, alerts: Sequence[Alert] = ()) -> Card:
    is_approved = report.decision and report.decision.kind == "approved"
    body = _render_fix(report, alerts) if is_approved else _render_diagnosis(report, alerts)
    headline = f"{name}: {describe_run_state(report)}"
    return Card(headline=headline, paragraphs=tuple(body), timestamps=tuple(_build_stamps(report)))


def _render_diagnosis(report: Report, alerts: Sequence[Alert]) -> Iterator[Paragraph]:
    verdict, plan = report.verdict, report.plan
    if not verdict:
        firing_lines = [components.format_alert(alert) for alert in alerts if alert.firing and not alert.summary]
        yield from render_paragraph([*format_alert_groups(alerts), *firing_lines[:3]])
        yield from render_paragraph([report.location.problem if report.location else None])
        return
    active_plan = plan if report.status in ("waiting", "reported") else None
    if plan and not active_plan:
        reason = report.outcome.detail if report.outcome else None
        yield from render_paragraph([reason, f"{NOTHING_CHANGED} When checked: {punctuate_sentence(verdict.headline)}"])
    warning = active_plan.warning if active_plan else None
    yield from render_paragraph([warning, components.describe_impact(verdict), *format_alert_groups(alerts)])
    yield from components.render_findings(verdict)
    if active_plan:
        yield from render_paragraph(components.format_plan(active_plan), "Plan")
    if verdict.next_step:
        yield from render_paragraph([verdict.next_step if active_plan else f"Next: {verdict.next_step}"])
    if verdict.command and report.status == "reported":
        yield from render_paragraph([verdict.command], "By hand", "code")


def _render_fix(report: Report, alerts: Sequence[Alert]) -> Iterator[Paragraph]:
    outcome, verification = report.outcome, report.recovery
    if outcome and outcome.kind == "fixed":
        detail = punctuate_sentence(outcome.detail.capitalize())
        yield from render_paragraph([*components.format_before_and_after(report), detail])
        yield from render_paragraph(components.format_fix_progress(report))
        is_cause_unknown = report.verdict and report.verdict.cause in ("stuck_pods", "only_pod", "deadlock")
        yield from render_paragraph(["Why they went bad is still unknown."] if is_cause_unknown else [])
    elif outcome:
        may_have_changed = any(change.may_be_applied for change in report.changes)
        yield from render_paragraph([punctuate_sentence(outcome.detail), None if may_have_changed else NOTHING_CHANGED])
        if may_have_changed:
            yield from render_paragraph(components.format_fix_progress(report))
            yield from render_paragraph(components.format_before_and_after(report))
        yield from render_paragraph([NEXT_STEPS_BY_OUTCOME.get(outcome.kind)])
    else:
        yield from render_paragraph(components.format_fix_progress(report))
        detail = punctuate_sentence(verification.detail) if verification else "Checking that the plan still holds."
        yield from render_paragraph([detail])
    if outcome and report.plan and report.plan.edit:
        yield from components.render_undo_instructions(report)
    if firing_names := list(dict.fromkeys(truncate_text(alert.name, 100) for alert in alerts if alert.firing)):
        yield from render_paragraph([f"Not resolved yet: {format_list(firing_names)}"])


def _build_stamps(report: Report) -> Iterator[FooterTimestamp]:
    decision = report.decision
    if report.status == "waiting" and report.plan:
        yield FooterTimestamp(label="Rechecked on tap. Expires", at=report.plan.expires_at)
    elif decision:
        for person in decision.approvers:
            yield FooterTimestamp(label=decision.kind.capitalize(), at=decision.at, by=person)
    if report.outcome:
        yield FooterTimestamp(label="Ended" if decision else "Checked", at=report.outcome.at)


def _build_buttons(report: Report, alerts: Sequence[Alert]) -> Iterator[Button]:
    run_id = report.request.run_id
    if report.status == "waiting" and report.plan:
        yield Button(action="approve", label=report.plan.label, value=run_id)
        if ACTIONS[report.plan.action].allows_pod_selection and len(report.plan.pods) > 1:
            yield Button(action="choose", label="Choose pods", value=run_id)
        yield Button(action="deny", label="Deny", value=run_id)
    if report.status == "fixing":
        yield Button(action="stop", label="Stop", value=run_id)
    if report.location:
        yield from build_choice_buttons(report.location.choices)
    if report.verdict:
        for candidate in report.verdict.candidates:
            yield Button(action="triage", label=f"Triage {candidate.name}", value=candidate.path)
        yield Button(action="evidence", label="Evidence", value=run_id)
    if report.status not in ("checking", "fixing", "fixed"):
        yield Button(action="again", label="Check again", value=run_id)
    alert_url = next((alert.url for alert in alerts if alert.url), None)
    if alert_url and (not report.verdict or report.verdict.cause in ("could_not_see", "nothing_found")):
        yield Button(action="link", label="Open alert", value=alert_url)
    sorted_alerts = sorted(alerts, key=lambda alert: not alert.firing)
    if runbook_url := next((alert.runbook for alert in sorted_alerts if alert.runbook), None):
        yield Button(action="link", label="Runbook", value=runbook_url)
    if dashboard_url := next((alert.dashboard for alert in sorted_alerts if alert.dashboard), None):
        yield Button(action="link", label="Dashboard", value=dashboard_url)


def format_choice_name(target: Target, choices: Sequence[Target]) -> str:
    """Return the shortest name that identifies `target` among `choices`."""
    return target.path if sum(str(choice) == str(target) for choice in choices) > 1 else str(target)


def build_choice_buttons(choices: Sequence[Target]) -> Iterator[Button]:
    for target in choices[:10]:
        yield Button(action="triage", label=format_choice_name(target, choices), value=target.path)


def render_pod_selection_card(name: str, plan: Plan, run_id: str) -> Card:
    """Render an ephemeral card with a checkbox for each pod of `plan`.

    The checkboxes are not on the shared card, because each update of that card would reset them.
    """
    return Card(
        headline=f"{name}: tick the pods to restart",
        choices=tuple(Choice(label=pod.name, value=pod.uid) for pod in plan.pods),
        buttons=(Button(action="approve_chosen", label="Restart the ticked pods", value=run_id),),
    )
