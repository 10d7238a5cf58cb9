"""Renders the full report of an incident, for a thread and as Markdown."""

import re
from collections.abc import Iterator, Sequence

from bot.models.incident import Incident, Run
from bot.models.records import AuditEntry
from bot.views import components, outage
from bot.views.components import describe_run_state, punctuate_sentence, render_paragraph
from graphs.models.card import Paragraph
from graphs.models.run import Report, TimelineEntry


def render_fix_sections(report: Report, timeline: Sequence[TimelineEntry]) -> Iterator[Paragraph]:
    verdict, decision, outcome = report.verdict, report.decision, report.outcome
    if verdict:
        summary = [punctuate_sentence(verdict.headline), components.describe_impact(verdict)]
        yield from render_paragraph([*summary, *(claim.text for claim in verdict.claims)], "What happened", "bullets")
    if decision and decision.by:
        people = " and ".join(f"{person.name} ({person.id})" for person in decision.approvers)
        decision_line = f"{decision.kind.capitalize()} by {people} at {decision.at:%H:%M:%S} UTC"
        yield from render_paragraph([decision_line], "Decision")
    change_lines = [
        f"{'Done' if change.result == 'done' else 'Possibly done'}: {change.text} (UID {change.uid})"
        for change in report.changes
        if change.may_be_applied
    ]
    yield from render_paragraph(change_lines or ["Nothing"], "What changed", "bullets")
    yield from render_paragraph(components.format_before_and_after(report), "Before and after", "bullets")
    yield from components.render_undo_instructions(report)
    if outcome and outcome.detail:
        result_line = f"{describe_run_state(report).capitalize()}: {punctuate_sentence(outcome.detail)}"
        yield from render_paragraph([result_line], "Result")
    yield from _build_timeline_section(timeline)


def _build_timeline_section(timeline: Sequence[TimelineEntry]) -> Iterator[Paragraph]:
    yield from render_paragraph([f"{entry.at:%H:%M:%S} {entry.text}" for entry in timeline], "Timeline, UTC", "bullets")


def select_main_run(incident: Incident) -> Run | None:
    """Return the latest run of `incident` with a plan or a severe verdict, or else its latest run."""
    for run in reversed(incident.runs):
        if run.report.plan or (run.report.verdict and run.report.verdict.severe):
            return run
    return incident.run


def select_significant_runs(incident: Incident) -> list[Run]:
    """Return the latest run, the main run, and each run whose plan was approved, denied or expired, newest first."""
    main_run = select_main_run(incident)
    kinds = ("approved", "denied", "expired")
    decided_ids = {run.id for run in incident.runs if run.decision and run.decision.kind in kinds}
    return [run for run in reversed(incident.runs) if run is incident.run or run is main_run or run.id in decided_ids]


def describe_run(run: Run) -> str:
    """Return the number, start time, verdict and plan result of `run`."""
    report = run.report
    results = [report.verdict.headline] if report.verdict else []
    results.append("plan withdrawn" if report.plan and report.status == "withdrawn" else describe_run_state(report))
    return f"Check {run.number}, {run.started_at:%H:%M:%S} UTC: {'; '.join(dict.fromkeys(results))}"


def build_timeline(incident: Incident, audit_entries: Sequence[AuditEntry] = ()) -> list[TimelineEntry]:
    timeline = []
    for alert in incident.alerts:
        name = f"{alert.name} ({alert.labels['pod']})" if "pod" in alert.labels else alert.name
        timeline.append(TimelineEntry(at=alert.starts_at, text=f"{name} began to fire"))
        if alert.ends_at:
            timeline.append(TimelineEntry(at=alert.ends_at, text=f"{name} resolved"))
    for entry in audit_entries:
        if entry.kind == "refusal" and entry.by:
            text = f"Refused {entry.details['action']} by {entry.by.name}: {entry.text}"
            timeline.append(TimelineEntry(at=entry.at, text=text))
    timeline += (entry for run in incident.runs for entry in run.report.timeline)
    if incident.closed_at:
        timeline.append(TimelineEntry(at=incident.closed_at, text="Incident closed"))
    return sorted(timeline, key=lambda entry: entry.at)


def render_postmortem(incident: Incident, audit_entries: Sequence[AuditEntry]) -> str:
    """Return the Markdown report, followed by empty sections for the team to complete."""
    headings = ("Effect on users", "Why it happened", "What went well, and what did not", "Follow-ups")
    empty_sections = "".join(f"\n## {heading}\n\nTo be written.\n" for heading in headings)
    return render_markdown(incident, audit_entries) + empty_sections


def render_markdown(incident: Incident, audit_entries: Sequence[AuditEntry]) -> str:
    title = f"{components.format_incident_title(incident)}: {components.describe_incident_state(incident)}"
    heading = f"# Incident {incident.id}: {_escape_markdown(title)}"
    dates = f"Opened {incident.opened_at:%Y-%m-%d %H:%M:%S} UTC, {'closed' if incident.closed_at else 'still open'}."
    overview = [
        *render_paragraph(components.format_alert_groups(incident.alerts, max_lines=50), "Alerts", "bullets"),
        *outage.render_affected_services(incident),
    ]
    blocks = [heading, dates, *map(_format_section, overview)]
    for run in select_significant_runs(incident):
        blocks.append(f"## {_escape_markdown(describe_run(run))}")
        blocks += (_format_section(section, heading_level=3) for section in _build_run_sections(run.report))
    blocks += map(_format_section, _build_timeline_section(build_timeline(incident, audit_entries)))
    return "\n\n".join(blocks) + "\n"


def _build_run_sections(report: Report) -> Iterator[Paragraph]:
    yield from render_fix_sections(report, timeline=())
    if verdict := report.verdict:
        yield from render_paragraph(verdict.blockers, "Why nothing was offered", "bullets")
        yield from render_paragraph([f"{gap.what}: {gap.reason}" for gap in verdict.gaps], "Not read", "bullets")
        yield from components.render_evidence(verdict)


def _format_section(section: Paragraph, heading_level: int = 2) -> str:
    if section.style == "code":
        body = "\n".join(["```", *(" ".join(line.replace("`", "'").split()) for line in section.lines), "```"])
    else:
        prefix = "- " if section.style == "bullets" else ""
        body = "\n".join(prefix + _escape_markdown(line) for line in section.lines)
    return f"{'#' * heading_level} {section.title}\n\n{body}" if section.title else body


def _escape_markdown(text: str) -> str:
    """Escape `text`, so that labels and log lines cannot become links, HTML or headings."""
    return re.sub(r"[\\`*<>]|\](?=[(:\[])|(?<!\w)_|^#", r"\\\g<0>", " ".join(text.split()))
