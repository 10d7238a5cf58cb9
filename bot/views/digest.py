"""Renders the digest: one message that lists every incident of an alert storm."""

from collections.abc import Sequence
from datetime import datetime

from bot.models.incident import Incident
from bot.models.records import DigestLine
from bot.views import components
from bot.views.components import describe_incident_state, describe_run_state, render_paragraph
from graphs.formatting import format_count, format_list, truncate_text
from graphs.models.card import Button, Card, FooterTimestamp

GROUP_TITLES = {
    "severe": "Severe",
    "unchecked": "Not checked",
    "checking": "Being checked",
    "quiet": "Nothing severe found",
    "over": "Over",
}
MAX_DETAILED_LINES, MAX_BUTTONS = 10, 5
MAX_NAME_LENGTH, MAX_STATE_LENGTH = 100, 150


def build_digest_line(incident: Incident, approvers: Sequence[str]) -> DigestLine:
    """Return the digest line for `incident`.

    The line uses the latest run that has a result, so that the digest is stable during a recheck.
    """
    report = next((run.report for run in reversed(incident.runs) if run.report.status != "checking"), None)
    group, state = "checking", next(iter(components.format_alert_groups(incident.alerts)), "checking")
    if incident.closed_at:
        group, state = "over", describe_incident_state(incident)
    elif incident.is_grouped:
        group, state = "severe", describe_incident_state(incident)
    elif report and report.verdict and not report.is_data_unavailable:
        group, state = "severe" if report.verdict.severe else "quiet", describe_run_state(report)
    elif report:
        group = "unchecked"
        state = components.format_alert(incident.alerts[0]) if incident.alerts else describe_run_state(report)
    name = truncate_text(components.format_incident_name(incident), MAX_NAME_LENGTH)
    if not incident.subject.target:  # /triage accepts only workload names
        name += f" (incident {incident.id})"
    fields = {"incident": incident.id, "name": name, "state": truncate_text(state, MAX_STATE_LENGTH), "group": group}
    return DigestLine.model_validate(fields | {"approvers": approvers})


def render_digest_card(cluster: str, lines: Sequence[DigestLine], since: datetime) -> Card:
    groups = {group: [line for line in lines if line.group == group] for group in GROUP_TITLES}
    urgent_lines = [*groups["severe"], *groups["unchecked"], *groups["checking"]][:MAX_DETAILED_LINES]
    counts = ", ".join(f"{len(members)} {GROUP_TITLES[group].lower()}" for group, members in groups.items() if members)
    paragraphs = list(render_paragraph([f"{line.name}: {line.state}" for line in urgent_lines], style="bullets"))
    for group, members in groups.items():
        remaining_names = [line.name for line in members if line not in urgent_lines]
        title = GROUP_TITLES[group] + (", too" if remaining_names != [line.name for line in members] else "")
        paragraphs += components.render_name_list(title, remaining_names)
    hint = "They came too fast for a card each. One with a fix to approve gets its own, as does any that you ask for"
    paragraphs += render_paragraph([f"{hint}: /triage NAME, or /triage incident NUMBER."])
    buttons = [Button(action="triage", label=line.name, value=f"incident {line.incident}") for line in urgent_lines]
    return Card(
        headline=f"{cluster}: {format_count(len(lines), 'more incident')} ({counts or 'moved to a later digest'})",
        paragraphs=tuple(paragraphs),
        buttons=tuple(buttons[:MAX_BUTTONS]),
        timestamps=(FooterTimestamp(label="Kept current. Since", at=since),),
    )


def render_digest_notification(
    cluster: str, new_lines: Sequence[DigestLine], mention_lines: Sequence[DigestLine]
) -> Card:
    """Render the digest's notification. `mention_lines` are the incidents whose card would mention approvers."""
    names = format_list([line.name for line in mention_lines or new_lines], 3)
    verb = "need" if len(mention_lines) > 1 else "needs"
    details = [f"{line.name}: {line.state}" for line in mention_lines[:MAX_DETAILED_LINES]]
    return Card(
        headline=f"{cluster}: {names} {verb} you" if mention_lines else f"{cluster}: also alerting: {names}",
        paragraphs=tuple(render_paragraph(details, style="bullets")),
        mentions=tuple(dict.fromkeys(approver for line in mention_lines for approver in line.approvers)),
    )
