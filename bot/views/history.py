"""Renders the card's line about earlier incidents, and the verdict feedback buttons."""

from collections.abc import Sequence
from datetime import datetime

from bot.models.incident import MAX_PAST_VERDICTS, Incident, accepts_feedback
from bot.views.components import format_incident_title, punctuate_sentence, render_paragraph
from graphs.formatting import format_duration, format_list
from graphs.models.card import Button, Card
from graphs.models.diagnosis import Verdict
from graphs.models.history import PastVerdict
from graphs.models.run import Report
from graphs.remediation.fix_history import describe_past_fixes


def build_feedback_buttons(report: Report) -> tuple[Button, ...]:
    if not accepts_feedback(report):
        return ()
    return (
        Button(action="right", label="Right verdict", value=report.request.run_id),
        Button(action="wrong", label="Wrong verdict", value=report.request.run_id),
    )


def add_history(card: Card, incident: Incident, similar_verdicts: Sequence[PastVerdict]) -> Card:
    run = incident.run
    if not run or incident.merged_into_id or (incident.rerun and not run.is_fixing):
        return card  # the card shows no verdict
    if not (current := next((past for past in similar_verdicts if past.incident == incident.id), None)):
        return card
    earlier = [past for past in similar_verdicts if past is not current] if current.severe else []
    paragraphs = render_paragraph([describe_past_verdicts(earlier, current.at), _describe_feedback(current)])
    # Only after the incident ends: on an active card, an update could move Restart or Deny just before a click.
    buttons = build_feedback_buttons(run.report) if incident.closed_at or run.report.status == "fixed" else ()
    return card.model_copy(update={"paragraphs": (*card.paragraphs, *paragraphs), "buttons": (*card.buttons, *buttons)})


def describe_past_verdicts(earlier_verdicts: Sequence[PastVerdict], now: datetime) -> str | None:
    """Summarize `earlier_verdicts`, which must be ordered newest first. Return None if there are none."""
    has_more, earlier_verdicts = len(earlier_verdicts) > MAX_PAST_VERDICTS, earlier_verdicts[:MAX_PAST_VERDICTS]
    undisputed = [past_verdict for past_verdict in earlier_verdicts if not past_verdict.marked_wrong]
    wrong_ids = [str(past_verdict.incident) for past_verdict in earlier_verdicts if past_verdict.marked_wrong]
    wrong_note = f"This verdict was marked wrong in incident{'s' * (len(wrong_ids) > 1)} {format_list(wrong_ids, 3)}."
    if not undisputed:
        return wrong_note if wrong_ids else None
    latest = undisputed[0]
    frequency = f"{'at least ' * has_more}{len(undisputed)} times before, last" if len(undisputed) > 1 else "before,"
    incident_text = f"incident {latest.incident}" + (f", from {latest.origin}" if latest.origin else "")
    fixes = [fix for past_verdict in undisputed for fix in reversed(past_verdict.fixes)]
    # The fix may have been applied at the origin.
    fix_summary = f": {describe_past_fixes(fixes)}" if fixes or not latest.origin else ""
    summary = f"Happened {frequency} {format_duration(now - latest.at)} earlier ({incident_text}){fix_summary}."
    return f"{summary} {wrong_note}" if wrong_ids else summary


def _describe_feedback(verdict: PastVerdict) -> str | None:
    counts = {"right": verdict.marked_right, "wrong": verdict.marked_wrong}
    phrases = [f"{mark} by {count} {'person' if count == 1 else 'people'}" for mark, count in counts.items() if count]
    return f"Verdict marked {' and '.join(phrases)}." if phrases else None


def render_feedback_receipt(incident: Incident, verdict: Verdict, is_right: bool) -> Card:
    is_plan_waiting = incident.run and incident.run.report.status == "waiting"
    lines = [
        punctuate_sentence(verdict.headline),
        "This approves and denies nothing. The plan still waits on the card." if is_plan_waiting else None,
        f"To change your mind, tap {'Wrong' if is_right else 'Right'} verdict.",
    ]
    headline = f"{format_incident_title(incident)}: you marked this verdict {'right' if is_right else 'wrong'}"
    return Card(headline=headline, paragraphs=tuple(render_paragraph(lines)))
