"""Data for the incident page: the graph steps, the evidence, the pod table and the phase durations."""

from datetime import datetime
from typing import Literal, NamedTuple

from bot.models.incident import Incident
from graphs import formatting
from graphs.analysis.case import Case
from graphs.analysis.diagnosis_builder import build_diagnosis
from graphs.analysis.symptoms import find_peak_memory_ratio
from graphs.models.diagnosis import Claim, HostCheck, Verdict
from graphs.models.metrics import find_window
from graphs.models.recording import Recording
from graphs.models.run import Report

type StepState = Literal["done", "now", "skipped", "ahead"]

MAX_POD_ROWS = 100
STEP_TITLES = {
    "locate": "Find the workload",
    "diagnose": "Read and judge it",
    "check_host": "Check each pod",
    "conclude": "Name the cause",
    "ask_human": "Wait for approval",
    "recheck": "Check it still holds",
    "fix": "Make the change",
    "verify": "Measure the result",
    "report": "Report",
}


class GraphStep(NamedTuple):
    name: str
    text: str
    state: StepState


class IncidentDurations(NamedTuple):
    time_to_diagnose: str | None  # from the alert's arrival to the first verdict
    time_to_approve: str | None  # from the plan to its approval
    time_to_recover: str | None  # from the alert's arrival to the "fixed" status or a healthy verdict


class PodRow(NamedTuple):
    name: str
    suspect: bool
    symptoms: str
    failing: str | None
    traffic: str | None
    latency: str | None
    memory: str | None
    restarts: int
    age: str
    node: str | None
    revision: str


def list_graph_steps(report: Report | None) -> list[GraphStep]:
    completed_steps = _get_completed_steps(report) if report else set()
    current_step = None
    if not report or report.status == "checking":
        current_step = "diagnose"
    elif not report.outcome:
        current_step = "ask_human" if report.status == "waiting" else "verify" if report.changes else "recheck"
    states: dict[str | None, StepState] = {**dict.fromkeys(completed_steps, "done"), current_step: "now"}
    default_state: StepState = "ahead" if current_step else "skipped"
    return [GraphStep(name, text, states.get(name, default_state)) for name, text in STEP_TITLES.items()]


def _get_completed_steps(report: Report) -> set[str]:
    verdict, decision = report.verdict, report.decision
    has_concluded = bool(verdict and (verdict.severe or (report.target and report.target.kind == "Node")))
    step_outputs = {
        "locate": report.target or report.location,
        "diagnose": verdict,
        "check_host": has_concluded,
        "conclude": has_concluded,
        "ask_human": decision,
        "recheck": decision and decision.kind == "approved",
        "fix": report.changes,
        "verify": report.recovery,
        "report": report.outcome,
    }
    return {name for name, output in step_outputs.items() if output}


def group_claims_by_source(verdict: Verdict) -> dict[str, list[Claim]]:
    """Group the claims of `verdict` by their source query or object, with the card's claims first."""
    by_source: dict[str, list[Claim]] = {}
    for claim in verdict.evidence:
        by_source.setdefault(claim.source, []).append(claim)
    return by_source


def compute_durations(incident: Incident) -> IncidentDurations:
    reports = [run.report for run in incident.runs]
    first_verdict_at = next((report.verdict.snapshot.at for report in reports if report.verdict), None)
    approval_delays = [
        _format_interval(report.verdict.snapshot.at, report.decision.at)
        for report in reports
        if report.verdict and report.decision and report.decision.kind == "approved"
    ]
    was_severe = any(report.verdict and report.verdict.severe for report in reports)
    last = reports[-1] if reports else None
    has_recovered = last and (last.status == "fixed" or (was_severe and last.verdict and last.verdict.is_all_clear))
    recovery_outcome = last.outcome if last and has_recovered else None
    return IncidentDurations(
        time_to_diagnose=_format_interval(incident.opened_at, first_verdict_at),
        time_to_approve=approval_delays[-1] if approval_delays else None,
        time_to_recover=_format_interval(incident.opened_at, recovery_outcome.at) if recovery_outcome else None,
    )


def _format_interval(start: datetime, end: datetime | None) -> str | None:
    return formatting.format_duration(end - start) if end else None


def build_pod_rows(recording_json: bytes, verdict: Verdict) -> tuple[list[PodRow], int]:
    """Return the pod table rows for `recording_json`, suspects of `verdict` first, and the count of omitted pods."""
    recording = Recording.model_validate_json(recording_json)
    diagnosis = build_diagnosis(recording.workload, recording.observations, recording.limits, recording.at)
    case = Case.from_diagnosis(diagnosis)
    ranks = {suspect.uid: index for index, suspect in enumerate(verdict.suspects)}
    checks = sorted(case.checks, key=lambda check: (ranks.get(check.host.uid, len(ranks)), check.host.name))
    rows = [_build_pod_row(case, check, check.host.uid in ranks) for check in checks[:MAX_POD_ROWS]]
    return rows, len(checks) - len(rows)


def _build_pod_row(case: Case, check: HostCheck, is_suspect: bool) -> PodRow:
    host = check.host
    counts, memory = find_window(host.windows, case.diagnosis.snapshot.seconds or 0), find_peak_memory_ratio(host)
    return PodRow(
        name=host.name,
        suspect=is_suspect,
        symptoms=", ".join(sorted(check.kinds)).replace("_", " "),
        failing=formatting.format_percent(counts.error_ratio) if counts and counts.requests else None,
        traffic=formatting.format_rate(counts.requests / counts.seconds) if counts else None,
        latency=formatting.format_latency(host.timing.mean) if host.timing else None,
        memory=formatting.format_percent(memory[0]) if memory else None,
        restarts=host.restarts,
        age=formatting.format_duration(case.now - host.created_at),
        node=host.node,
        revision=host.revision,
    )
