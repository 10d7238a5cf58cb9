"""The `--json` output for a check and for an incident."""

from collections.abc import Sequence
from typing import Any

from bot.models.incident import Incident
from bot.models.public_json import dump_public_json
from bot.models.records import AuditEntry
from bot.views.components import describe_incident_state
from bot.views.incident_report import build_timeline, select_main_run
from graphs.models.run import Report


def render_check_json(cluster: str, report: Report) -> dict[str, Any]:
    """Return the result of one run, as `triaged check --json` prints it."""
    verdict, resolution = report.verdict, report.location
    unresolved_cause = None if not resolution else "could_not_see" if resolution.lookup_failed else "not_found"
    fields = {
        "cluster": cluster,
        "target": report.target,
        "severe": bool(verdict and verdict.severe),
        "cause": verdict.cause if verdict else unresolved_cause,
        "headline": verdict.headline if verdict else resolution and resolution.problem,
        "suspects": [suspect.name for suspect in verdict.suspects] if verdict else [],
        "action": report.plan.action if report.plan else "none",
        "evidence": verdict.claims + verdict.details if verdict else [],
        "blockers": verdict.blockers if verdict else [],
        "gaps": verdict.gaps if verdict else [],
        "next_step": (verdict and verdict.next_step) or None,
        "origin": verdict and verdict.origin,
        "candidates": verdict.candidates if verdict else [],
        "choices": resolution.choices if resolution else [],
        "status": report.status,
        "before": verdict and verdict.snapshot,
        "after": report.recovery and report.recovery.snapshot,
        "plan": report.plan,
        "decision": report.decision,
        "changes": report.changes,
        "outcome": report.outcome,
    }
    return dump_public_json(fields)


def render_incident_json(incident: Incident, audit_entries: Sequence[AuditEntry]) -> dict[str, Any]:
    main_run = select_main_run(incident)
    fields: dict[str, object] = {
        "id": incident.id,
        "cluster": incident.cluster,
        "opened_at": incident.opened_at,
        "closed_at": incident.closed_at,
        "alerts": incident.alerts,
        "state": describe_incident_state(incident),
        "under": incident.parent_id,
        "affected": incident.affected_services,
        **({"run": main_run.number, **render_check_json(incident.cluster, main_run.report)} if main_run else {}),
        "timeline": build_timeline(incident, audit_entries),
        "runs": [{"number": run.number, **render_check_json(incident.cluster, run.report)} for run in incident.runs],
    }
    return dump_public_json(fields)
