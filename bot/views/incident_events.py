"""Builds the events for notification destinations other than Slack, and decides when one is due."""

import uuid
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from bot.models.incident import Incident
from bot.models.records import IncidentEvent, IncidentEventType
from bot.views.card import render_report_card
from bot.views.components import describe_run_state, format_incident_title
from graphs.formatting import format_count, format_list, truncate_text
from graphs.models.run import Outcome

PAYLOAD_VERSION = 1  # schema version of the webhook's JSON
MAX_LINES, MAX_SUSPECTS = 30, 100


def build_run_event(incident: Incident, last_event: IncidentEvent | None, now: datetime) -> IncidentEvent | None:
    """Return the event for the latest run, or None if it needs no notification or only repeats `last_event`."""
    report = incident.runs[-1].report
    if report.outcome and report.decision and report.decision.kind == "approved":
        return _build_event("incident.fix_ended", incident, now)
    was_waiting = last_event is not None and last_event.facts["status"] == "waiting"
    if report.status in ("denied", "expired"):
        return _build_event("incident.plan_ended", incident, now) if was_waiting else None
    is_failure = report.request.alert_firing or (report.verdict and report.verdict.severe)
    if report.status not in ("waiting", "reported") or not is_failure:
        return None
    event = _build_event("incident.verdict", incident, now)
    if not last_event or last_event.type not in (event.type, "incident.plan_ended"):
        return event
    if last_event.facts["cause"] != event.facts["cause"]:
        return event
    is_same_fix = event.facts["action"] in ("none", last_event.facts["action"])
    return None if is_same_fix and was_waiting == (event.facts["status"] == "waiting") else event


def build_recovery_event(incident: Incident, last_event: IncidentEvent | None, now: datetime) -> IncidentEvent | None:
    """Return the recovery event for the closing `incident`, or None.

    No recovery event follows a fix, which has its own event, or an incident that closes for inactivity.
    """
    report = incident.runs[-1].report
    is_clear = report.verdict.is_all_clear if report.verdict else not report.is_data_unavailable
    if not last_event or last_event.is_recovery or incident.firing_alerts or not is_clear:
        return None
    state = "recovered" if report.verdict else "its alerts have resolved"
    return _build_event("incident.recovered", incident, now).model_copy(update={"state": state})


def _build_event(event_type: IncidentEventType, incident: Incident, now: datetime) -> IncidentEvent:
    report = incident.runs[-1].report
    if incident.parent_id:  # grouping invalidates its plan
        report = report.model_copy(update={"plan": None, "outcome": Outcome(kind="reported", at=now)})
    verdict, approval = report.verdict, report.decision if event_type == "incident.fix_ended" else None
    card = render_report_card(format_incident_title(incident), report, incident.alerts)
    # Commands appear only on the card and the page, where they can be copied unmodified.
    sections = [paragraph for paragraph in card.paragraphs if paragraph.style != "code"]
    lines = [line for section in sections for line in (section.title and f"{section.title}:", *section.lines) if line]
    lines = lines[:MAX_LINES]
    affected_names = [service.name for service in incident.unrecovered_services]
    lines += [f"Also affected: {format_list(affected_names, 20)}"] if affected_names else []
    lines += ["It waits for approval in Slack."] if report.status == "waiting" else []
    lines += [f"Approved by {' and '.join(person.name for person in approval.approvers)}."] if approval else []
    return IncidentEvent(
        id=f"msg_{uuid.uuid4().hex}",
        type=event_type,
        at=now,
        incident=incident.id,
        name=format_incident_title(incident),
        state=describe_run_state(report),
        lines=tuple(lines),
        facts={
            "cluster": incident.cluster,
            "target": report.target and report.target.model_dump(include={"namespace", "kind", "name"}),
            "status": report.status,
            "severe": bool(verdict and verdict.severe),
            "cause": verdict and verdict.cause,
            "suspects": [suspect.name for suspect in verdict.suspects[:MAX_SUSPECTS]] if verdict else [],
            "action": report.plan.action if report.plan else "none",
            "approved_by": [person.qualified_id for person in approval.approvers] if approval else [],
            "alerts": sorted({alert.name for alert in incident.firing_alerts}),
        },
    )


def build_webhook_payload(event: IncidentEvent, url: str | None) -> dict[str, Any]:
    data = {"incident": event.incident, "url": url, "headline": event.headline, "lines": event.lines, **event.facts}
    timestamp = event.at.isoformat()
    return {"version": PAYLOAD_VERSION, "id": event.id, "type": event.type, "timestamp": timestamp, "data": data}


def summarize_events(latest_events: Sequence[IncidentEvent], incident_count: int) -> tuple[str, list[str]]:
    """Return a title and one line for each of `latest_events`, plus a count of the omitted incidents.

    `incident_count` is the total, including the omitted incidents.
    """
    lines = [truncate_text(f"{event.incident} {event.headline}", 150) for event in latest_events]
    lines += [f"and {incident_count - len(lines):,} more"] if incident_count > len(lines) else []
    return f"{latest_events[0].facts['cluster']}: news of {format_count(incident_count, 'incident')}", lines
