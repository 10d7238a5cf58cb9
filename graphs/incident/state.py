"""The state of the incident graph. Checkpoints store its keys."""

import operator
from typing import Annotated, TypedDict

from graphs.models.cluster import Workload
from graphs.models.diagnosis import Diagnosis, HostCheck, Observations, Verdict
from graphs.models.fix import ClusterChange, Decision, Plan, VerificationResult, Wave
from graphs.models.run import Outcome, Report, RunRequest, TargetResolution, TimelineEntry
from graphs.ports import Context
from graphs.remediation.fix_run import FixRun


class TriageState(TypedDict, total=False):
    request: RunRequest
    location: TargetResolution
    workload: Workload
    readings: Annotated[Observations, Observations.merge]
    diagnosis: Diagnosis | None
    checks: Annotated[list[HostCheck], operator.add]
    verdict: Verdict
    plan: Plan | None
    decision: Decision
    wave: Wave
    changes: list[ClusterChange]
    recovery: VerificationResult | None
    outcome: Outcome
    timeline: Annotated[list[TimelineEntry], operator.add]


def build_run_report(state: TriageState) -> Report:
    return Report.model_validate({key: value for key, value in state.items() if key in Report.model_fields})


def build_fix_run(state: TriageState, context: Context) -> FixRun:
    """Return the `FixRun` for `state`, whose plan must be approved."""
    assert context.ledger
    assert state["plan"]
    return FixRun(
        context,
        context.ledger,
        state["request"].run_id,
        state["workload"],
        state["verdict"],
        state["plan"],
        state["decision"],
        state.get("changes", []),
        state.get("recovery"),
    )
