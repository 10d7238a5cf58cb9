"""Records the inputs of a verdict, and recomputes the verdict from a recording."""

from graphs.analysis.case import Case
from graphs.analysis.diagnosis_builder import build_diagnosis
from graphs.models.diagnosis import Verdict
from graphs.models.fix import Plan
from graphs.models.policy import FixRules
from graphs.models.recording import Recording
from graphs.models.run import RunRequest
from graphs.remediation.planning import build_verdict_and_plan
from graphs.verdicts.scoring import select_finding


def build_recording(case: Case, request: RunRequest, rules: FixRules, cluster: str, verdict: Verdict) -> Recording:
    return Recording(
        cluster=cluster,
        at=case.now,
        headline=verdict.headline,
        request=request,
        limits=case.thresholds,
        rules=rules,
        workload=case.workload,
        observations=case.observations,
        logs=tuple(log for check in case.checks for log in check.logs),
        log_gaps={check.host.name: check.log_gap for check in case.checks if check.log_gap},
    )


def replay(recording: Recording) -> tuple[Verdict, Plan | None]:
    """Recompute the verdict and the plan from `recording`, without any backend."""
    diagnosis = build_diagnosis(recording.workload, recording.observations, recording.limits, recording.at)
    checks = []
    for check in Case.from_diagnosis(diagnosis).checks:
        name = check.host.name
        logs = tuple(log for log in recording.logs if log.pod == name)
        checks.append(check.model_copy(update={"logs": logs, "log_gap": recording.log_gaps.get(name)}))
    case = Case(diagnosis, checks, recording.request.alert_firing)
    return build_verdict_and_plan(case, select_finding(case), recording.request, recording.rules, recording.cluster)
