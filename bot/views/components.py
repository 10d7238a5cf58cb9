"""Paragraphs and lines shared by cards, thread replies and reports."""

from collections.abc import Callable, Iterator, Sequence

from bot.models.incident import Incident
from graphs.actions import ACTIONS
from graphs.formatting import format_count, format_duration, format_latency, format_percent, format_rate, truncate_text
from graphs.models.card import Link, Paragraph
from graphs.models.diagnosis import Verdict
from graphs.models.fix import Plan
from graphs.models.run import Alert, Report

MAX_LISTED_PODS = 10
MAX_PARAGRAPH_LENGTH = 1000
OUTCOME_TEMPLATES = {
    "denied": "{} denied",
    "expired": "nobody approved the {} in time",
    "withdrawn": "checking again",
    "not_needed": "no {} needed",
    "stopped": "{} stopped, needs you",
    "partly_fixed": "the chosen pods are cured, and others are still bad",
    "no_help": "{} did not help, needs you",
    "unverified": "could not verify the {}, needs you",
    "undone": "{} was undone, needs you",
}


def render_paragraph(lines: Sequence[str | None], title: str = "", style: str = "plain") -> Iterator[Paragraph]:
    """Yield one paragraph of the non-empty `lines`, or nothing if all are empty."""
    if any(lines):
        yield Paragraph.model_validate({"title": title, "lines": [line for line in lines if line], "style": style})


def render_name_list(title: str, names: Sequence[str]) -> Iterator[Paragraph]:
    """Render all `names`, split into paragraphs short enough that Slack does not truncate them."""
    rows: list[str] = []
    for name in names:
        if rows and len(rows[-1]) + len(name) < MAX_PARAGRAPH_LENGTH:
            rows[-1] += f", {name}"
        else:
            rows.append(name)
    for index, row in enumerate(rows):
        yield Paragraph(title="" if index else title, lines=(row,))


def punctuate_sentence(text: str) -> str:
    return text if not text or text.endswith((".", "…")) else f"{text}."


def format_incident_name(incident: Incident) -> str:
    alert_name = incident.alerts[0].name if incident.alerts else "alert"
    return str(incident.target or incident.subject.name or truncate_text(alert_name, 100))


def format_incident_title(incident: Incident) -> str:
    return f"{incident.cluster} {format_incident_name(incident)}"


def describe_run_state(report: Report) -> str:
    """Return a short phrase for the status of `report`."""
    plan, resolution = report.plan, report.location
    if plan and report.status == "fixing":
        verified_count = report.recovery.verified_count if report.recovery else 0
        return ACTIONS[plan.action].doing + (f", {verified_count} of {len(plan.pods)} done" if plan.pods else "")
    if plan and report.status == "fixed":
        pod_count = sum(not change.edit for change in report.applied_changes)
        return f"fixed, {ACTIONS[plan.action].done.format(pods=format_count(pod_count, 'pod'))}"
    if plan and report.is_insufficient:
        return f"{ACTIONS[plan.action].noun} helped, but not enough, needs you"
    if plan and report.status in OUTCOME_TEMPLATES:
        return OUTCOME_TEMPLATES[report.status].format(ACTIONS[plan.action].noun)
    if report.verdict:
        return report.verdict.headline
    if resolution and report.outcome:
        return "could not see, needs you" if resolution.lookup_failed else "not checked"
    return "checking"


def describe_incident_state(incident: Incident) -> str:
    if incident.merged_into_id:
        return f"the same trouble as incident {incident.merged_into_id}"
    if incident.is_grouped and not incident.closed_at:
        return f"part of the outage in incident {incident.parent_id}"
    return describe_run_state(incident.run.report) if incident.run else "checking"


def describe_impact(verdict: Verdict) -> str | None:
    snapshot, baseline_ratio = verdict.snapshot, verdict.baseline.error_ratio
    if snapshot.error_ratio is None:
        return None
    phrases = [f"{format_percent(snapshot.error_ratio)} of requests failing"]
    if baseline_ratio is not None and baseline_ratio * 2 < snapshot.error_ratio:
        phrases[0] += f" (usually {format_percent(baseline_ratio)})"
    phrases += [f"{format_rate(snapshot.rate or 0)}", f"{snapshot.ready} of {snapshot.desired} Ready"]
    return ", ".join(phrases)


def format_alert(alert: Alert) -> str:
    """Return the name and summary of `alert`, or its name and labels if it has no summary."""
    labels = ", ".join(f"{name}={value}" for name, value in alert.labels.items() if name != "alertname")
    return f"{truncate_text(alert.name, 100)}: {truncate_text(alert.summary or labels, 300)}"


def format_alert_groups(alerts: Sequence[Alert], max_lines: int = 3) -> list[str]:
    """Return one line per alert name, up to `max_lines`, and a count of the omitted names."""
    alerts_by_name: dict[str, list[Alert]] = {}
    for alert in sorted(alerts, key=lambda alert: not alert.firing):
        alerts_by_name.setdefault(alert.name, []).append(alert)
    lines = []
    for name, (first_alert, *other_alerts) in list(alerts_by_name.items())[:max_lines]:
        firing_count = sum(alert.represented_count for alert in (first_alert, *other_alerts) if alert.firing)
        status = f"firing ({firing_count:,})" if firing_count > 1 else "firing" if firing_count else "resolved"
        summary = f": {truncate_text(first_alert.summary, 200)}" if first_alert.summary and first_alert.firing else ""
        lines.append(f"{truncate_text(name, 100)} {status}{summary}")
    omitted_count = len(alerts_by_name) - max_lines
    return lines + ([f"and {omitted_count} more kinds of alert"] if omitted_count > 0 else [])


def render_findings(verdict: Verdict) -> Iterator[Paragraph]:
    links = tuple(Link(label="Open a failing trace", url=claim.url) for claim in verdict.claims if claim.url)
    for bullet_list in render_paragraph([claim.text for claim in verdict.claims], style="bullets"):
        yield bullet_list.model_copy(update={"links": links})
    gaps_by_reason: dict[str, list[str]] = {}
    for gap in verdict.gaps:
        gaps_by_reason.setdefault(gap.reason, []).append(gap.what)
    gap_lines = [f"Could not read {', '.join(sorted(names))}. {reason}" for reason, names in gaps_by_reason.items()]
    yield from render_paragraph(gap_lines)
    yield from render_paragraph(verdict.blockers, "Why there is no button")


def format_plan(plan: Plan) -> list[str]:
    lines = [punctuate_sentence(plan.edit.text[0].upper() + plan.edit.text[1:])] if plan.edit else []
    if plan.pods:
        lines += ["Save the logs, then restart:", *(f"· {pod.name}" for pod in plan.pods[:MAX_LISTED_PODS])]
    if len(plan.pods) > MAX_LISTED_PODS:
        lines.append(f"and {len(plan.pods) - MAX_LISTED_PODS} more")
    if len(plan.pods) > 1:
        lines.append("One goes first, and the rest only if its replacement is healthy.")
    return [*lines, *plan.notes, *(["It takes two approvers."] if plan.approvals > 1 else [])]


def format_fix_progress(report: Report) -> list[str]:
    """Return one status line for each applied edit and for each pod of the plan."""
    evicted_uids = [change.uid for change in report.applied_changes if not change.edit]
    verified_uids = set(evicted_uids[: report.recovery.verified_count if report.recovery else 0])
    uncertain_uids = {change.uid for change in report.changes if change.result in ("unknown", "intended")}
    pods = sorted(report.plan.pods if report.plan else (), key=lambda pod: pod.uid not in evicted_uids)
    edits = [change for change in report.changes if change.edit and change.may_be_applied]
    lines = [f"{'✓' if change.result == 'done' else '?'} {change.text}" for change in edits]
    if report.status == "undone":
        lines = [f"✗ {change.text}, since reverted" for change in edits]
    for pod in pods[:MAX_LISTED_PODS]:
        if pod.uid in verified_uids:
            lines.append(f"✓ {pod.name} replaced, healthy")
        elif pod.uid in evicted_uids:
            lines.append(f"… {pod.name} evicted")
        elif pod.uid in uncertain_uids:
            lines.append(f"? {pod.name} may have been evicted")
        else:
            lines.append(f"· {pod.name} {'untouched' if report.outcome else 'waiting'}")
    return lines + ([f"and {len(pods) - MAX_LISTED_PODS} more"] if len(pods) > MAX_LISTED_PODS else [])


def format_before_and_after(report: Report) -> list[str]:
    before = report.verdict.snapshot if report.verdict else None
    after = report.recovery.snapshot if report.recovery else None
    if not before or not after or not after.seconds:
        return [f"Ready: {before.ready} → {after.ready} of {after.desired}"] if before and after else []
    rows: list[tuple[str, float | None, float | None, Callable[[float], str]]] = [
        ("Failing", before.error_ratio, after.error_ratio, format_percent),
        ("Mean latency", before.mean_latency, after.mean_latency, format_latency),
        ("Traffic", before.rate, after.rate, format_rate),
    ]
    lines = [
        f"{label}: {'unknown' if old is None else formatter(old)} → {'unknown' if new is None else formatter(new)}"
        for label, old, new, formatter in rows
        if old is not None or new is not None
    ]
    lines.append(f"Ready: {before.ready} → {after.ready} of {after.desired}")
    sample_text = f"{format_count(after.requests or 0, 'request')} in {format_duration(after.seconds)}"
    return [*lines, f"Measured on {sample_text}, all after the change"]


def render_evidence(verdict: Verdict) -> Iterator[Paragraph]:
    """Render every claim of `verdict` with a numbered reference to its source."""
    claims = verdict.evidence
    sources = list(dict.fromkeys(claim.source for claim in claims))
    lines = [f"{claim.text} [{sources.index(claim.source) + 1}] {claim.url or ''}".strip() for claim in claims]
    yield from render_paragraph(lines, f"Evidence, read at {verdict.snapshot.at:%H:%M:%S} UTC", "bullets")
    yield from render_paragraph([f"[{number}] {source}" for number, source in enumerate(sources, 1)], style="code")


def render_undo_instructions(report: Report) -> Iterator[Paragraph]:
    is_uncordoned = any(change.edit and change.edit.is_uncordon for change in report.applied_changes)
    is_reverted = report.status == "undone" or is_uncordoned
    if report.plan and not is_reverted and any(change.may_be_applied for change in report.changes):
        yield from render_paragraph([report.plan.undo], "To undo it", "code" if report.plan.edit else "plain")
