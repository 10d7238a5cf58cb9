"""Renders the response to `/triage status`."""

from collections import Counter

from bot.models.incident import Incident
from bot.views.components import describe_incident_state, format_incident_name, render_paragraph
from graphs.formatting import format_count, truncate_text
from graphs.models.card import Card


def render_status_card(
    cluster: str, incidents: list[Incident], open_count: int, stage_counts: Counter[str], warnings: list[str | None]
) -> Card:
    lines = [
        f"{incident.id} {format_incident_name(incident)}: {truncate_text(describe_incident_state(incident), 120)}"
        for incident in incidents
    ]
    lines += [f"and {open_count - len(incidents):,} more"] if open_count > len(incidents) else []
    counts = f"{stage_counts['waiting']} waiting for approval, {stage_counts['fixing']} being fixed"
    return Card(
        headline=f"{cluster}: {format_count(open_count, 'open incident')}, {counts}",
        paragraphs=(*render_paragraph(warnings), *render_paragraph(lines, style="bullets")),
    )
