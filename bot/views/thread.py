"""Builds the replies in a card's thread. A card update notifies nobody, so anything urgent is also a reply."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from bot.models.incident import ALERT_REPLY_KEY_PREFIX, FLAPPING_WINDOW, OUTAGE_ALERT_WINDOW, Incident, Run, ThreadReply
from bot.models.records import Silence
from bot.views import components
from bot.views.components import describe_run_state, format_alert, format_incident_title, render_paragraph
from bot.views.history import build_feedback_buttons
from bot.views.incident_report import render_fix_sections
from graphs.formatting import format_count, format_duration, truncate_text
from graphs.models.card import Card, Paragraph
from graphs.models.chart import ChartMarker, ChartRequest
from graphs.models.explanation import ModelExplanation
from graphs.models.fix import Person
from graphs.models.run import Alert, Report

CHART_LOOKBACK = timedelta(minutes=30)
MAX_LISTED_ALERTS = 10
TIER_TITLES = {"cheap": "Summary", "strong": "Opinion"}
DISCLAIMER = "Its words and figures match the evidence; a cause is its guess. It changes no verdict or plan."


def build_run_reply(incident: Incident, was_grouped: bool = False) -> ThreadReply | None:
    """Return the reply with the verdict or result of the latest run of `incident`, or None if no reply is needed."""
    run = incident.runs[-1]
    report, headline = run.report, f"{format_incident_title(incident)}: {describe_run_state(run.report)}"
    if report.status in ("waiting", "reported"):
        if not _needs_verdict_reply(incident, run, was_grouped):
            return None
        verdict = report.verdict
        problem = report.location.problem if report.location else None
        body = components.render_evidence(verdict) if verdict else render_paragraph([problem])
        card = Card(headline=headline, paragraphs=tuple(body), buttons=build_feedback_buttons(report))
        is_failure = report.is_data_unavailable or (verdict and verdict.severe) or incident.unrecovered_services
        is_alerting = report.request.alert_firing or any(service.alerts for service in incident.unrecovered_services)
        mentions_approvers = bool(report.plan or (is_alerting and is_failure))
        chart = _build_chart_request(incident, report)
        return ThreadReply(key=f"{run.number}:verdict", card=card, mentions_approvers=mentions_approvers, chart=chart)
    if not report.outcome or report.status == "withdrawn":
        return None
    command = f"triaged incidents {incident.id}"
    footer = render_paragraph([command], "Full report, and with --logs the saved logs", "code")
    paragraphs = (*render_fix_sections(report, report.timeline), *footer)
    card = Card(headline=headline, paragraphs=paragraphs, buttons=build_feedback_buttons(report))
    chart = _build_chart_request(incident, report) if report.applied_changes else None
    return ThreadReply(key=f"{run.number}:report", card=card, mentions_approvers=report.needs_attention, chart=chart)


def list_chart_requests(incident: Incident, report: Report | None) -> list[ChartRequest]:
    """Return the chart requests for the verdict and for the fix of `report`."""
    if not report:
        return []
    stages = [report.model_copy(update={"changes": ()})]
    stages += [report] if report.applied_changes and report.outcome else []
    return [chart for stage in stages if (chart := _build_chart_request(incident, stage))]


def _build_chart_request(incident: Incident, report: Report) -> ChartRequest | None:
    """Return the chart request for `report`, or None if `report` has no signal to plot.

    The chart compares the suspects with the healthy pods, or shows the whole service after a fix.
    """
    verdict, target, applied_changes = report.verdict, report.target, report.applied_changes
    if not verdict or not verdict.signal or not target:
        return None
    start = verdict.snapshot.at - CHART_LOOKBACK
    end = report.outcome.at if report.outcome and applied_changes else verdict.snapshot.at
    marks = [ChartMarker(at=change.at, label="fix", kind="fix") for change in applied_changes[:1]]
    marks += [ChartMarker(at=alert.starts_at, label="alert", kind="alert") for alert in incident.alerts[:1]]
    marks += [ChartMarker(at=verdict.deployed_at, label="deploy", kind="deploy")] if verdict.deployed_at else []
    separates_suspects = not applied_changes and len(verdict.suspects) < verdict.snapshot.desired
    return ChartRequest(
        title=f"{target}, before and after" if applied_changes else str(target),
        target=target,
        signal=verdict.signal,
        suspects=tuple(suspect.name for suspect in verdict.suspects) if separates_suspects else (),
        start=start,
        end=end,
        markers=tuple(mark for mark in marks if start <= mark.at <= end),
    )


def _needs_verdict_reply(incident: Incident, run: Run, was_grouped: bool) -> bool:
    if len(incident.runs) == 1 or was_grouped:
        verdict = run.report.verdict
        return not verdict.is_all_clear if verdict else run.report.is_data_unavailable
    previous = incident.runs[-2].report
    if previous.status == "expired" or (run.report.status == "waiting" and previous.status != "withdrawn"):
        return True  # a new approval may be needed
    return run.reason == "person" or _compute_comparison_key(run.report) != _compute_comparison_key(previous)


def _compute_comparison_key(report: Report) -> tuple[object, ...]:
    verdict = report.verdict
    return verdict and verdict.cause, report.plan and report.plan.fingerprint, bool(verdict and verdict.blockers)


def build_expiry_reminder(incident: Incident, run: Run, remaining_time: timedelta) -> ThreadReply:
    title = format_incident_title(incident)
    headline = f"{title}: the plan still waits for approval, and expires in {format_duration(remaining_time)}"
    return ThreadReply(key=f"{run.number}:reminder", card=Card(headline=headline), mentions_approvers=True)


def build_second_approver_reply(incident: Incident, run: Run, first_approver: Person) -> ThreadReply:
    title = format_incident_title(incident)
    headline = f"{title}: {first_approver.name} has approved, and the plan needs a second approver"
    return ThreadReply(key=f"{run.number}:second", card=Card(headline=headline), mentions_approvers=True)


def build_silence_reply(incident: Incident, silence: Silence, omitted_count: int) -> ThreadReply:
    lines = [
        "Until then Alertmanager tells nobody of them, pagers included.",
        "It ends sooner once the trouble is over, or if you expire it in Alertmanager.",
        f"Not silenced: {format_count(omitted_count, 'other alert')} of this incident." if omitted_count else None,
    ]
    headline = f"{format_incident_title(incident)}: {silence.text}"
    card = Card(headline=headline, paragraphs=tuple(render_paragraph(lines)))
    return ThreadReply(key=f"silenced:{silence.idempotency_key}", card=card)


def build_silence_failure_reply(incident: Incident, silence: Silence, reason: str) -> ThreadReply:
    unknown_outcome_note = "Some of it may have been made. I will look again in a minute, and say so here if it was."
    card = Card(
        headline=f"{format_incident_title(incident)}: the silence failed",
        paragraphs=tuple(render_paragraph([reason, unknown_outcome_note if silence.state == "in_doubt" else None])),
        mentions=(silence.by.qualified_id,),
    )
    return ThreadReply(key=f"not silenced:{silence.idempotency_key}", card=card)


def build_alert_reply(incident: Incident, alerts: Sequence[Alert], number: int, now: datetime) -> ThreadReply | None:
    """Return a reply about those `alerts` whose name is not yet firing in `incident`, or None.

    If `incident` has no target, the reply covers all `alerts`.
    """
    firing_names = {alert.name for alert in incident.firing_alerts}
    alerts = [alert for alert in alerts if alert.name not in firing_names or not incident.subject.target]
    if not alerts or incident.is_grouped:  # the parent incident's card lists them
        return None
    lines = [format_alert(alert) for alert in alerts[:MAX_LISTED_ALERTS]]
    lines += [f"and {len(alerts) - MAX_LISTED_ALERTS:,} more"] if len(alerts) > MAX_LISTED_ALERTS else []
    headline = f"{format_incident_title(incident)}: {truncate_text(alerts[0].name, 100)} is firing"
    card = Card(headline=headline, paragraphs=tuple(render_paragraph(lines, style="bullets")))
    # One outage triggers several alert rules at once, and the card has already mentioned the approvers.
    is_fixing = incident.run and incident.run.is_fixing
    is_same_burst = firing_names and now - incident.opened_at < OUTAGE_ALERT_WINDOW and not is_fixing
    are_names_known = {alert.name for alert in alerts} <= {alert.name for alert in incident.alerts}
    is_flapping = not firing_names and now - incident.last_activity_at < FLAPPING_WINDOW and are_names_known
    mentions_approvers = not (is_same_burst or (is_flapping and incident.subject.target))
    return ThreadReply(key=f"{ALERT_REPLY_KEY_PREFIX}{number}", card=card, mentions_approvers=mentions_approvers)


def render_explanation_card(incident: Incident, explanations: Sequence[ModelExplanation]) -> Card:
    """Return the card with the statements of `explanations` and the facts that they cite."""
    paragraphs: list[Paragraph] = []
    for explanation in explanations:
        lines = [f"{statement.text} {list(statement.cites)}" for statement in explanation.statements]
        title = f"{TIER_TITLES[explanation.tier]} by the model {explanation.model}"
        paragraphs += render_paragraph(lines, title, "bullets")
    facts = {fact.number: fact.text for explanation in explanations for fact in explanation.cited_facts}
    paragraphs += render_paragraph([f"[{number}] {text}" for number, text in sorted(facts.items())], style="code")
    dropped_count = sum(explanation.rejected_count for explanation in explanations)
    dropped_note = f"The verifier removed {format_count(dropped_count, 'statement')}." if dropped_count else None
    paragraphs += render_paragraph([DISCLAIMER, dropped_note])
    return Card(headline=f"{format_incident_title(incident)}: a model's explanation", paragraphs=tuple(paragraphs))
