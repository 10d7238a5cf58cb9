"""The node that runs the conditional collectors, scores the causes and proposes an action if its guards pass."""

import asyncio
from typing import Any

from langgraph.runtime import Runtime
from langgraph.types import Overwrite, Send

from graphs.actions import guards
from graphs.analysis.case import Case
from graphs.causes.analyzer import is_severe_workload
from graphs.collectors.conditional import add_results
from graphs.collectors.initial import SCALING_EVENTS
from graphs.incident.nodes.check_host import build_next_batch
from graphs.incident.state import TriageState
from graphs.models.diagnosis import Verdict
from graphs.models.fix import Plan
from graphs.models.run import TimelineEntry
from graphs.ports import Context, ReadContext
from graphs.recordings import build_recording
from graphs.remediation.planning import build_verdict_and_plan, select_action
from graphs.verdicts.scoring import list_analyzer_collectors, select_finding

NO_APPROVERS_BLOCKER = "Nobody may approve a fix here. To enable fixes, list Slack user ids in the setting approvers."


async def conclude_diagnosis(state: TriageState, runtime: Runtime[ReadContext]) -> dict[str, Any]:
    assert state["diagnosis"]
    if len(checks := state.get("checks", [])) < len(state["diagnosis"].hosts):
        return {}  # another batch of pods remains to be checked
    case = Case(state["diagnosis"], checks, state["request"].alert_firing)
    return await build_verdict_update(case, state, runtime.context) | {"diagnosis": None, "checks": Overwrite([])}


async def build_verdict_update(case: Case, state: TriageState, context: ReadContext) -> dict[str, Any]:
    """Run the applicable analyzers with their collectors, and return the state update with the verdict and the plan."""
    case = await add_results(context, case, list_analyzer_collectors(case))
    finding = select_finding(case)
    if is_severe_workload(case):
        action = select_action(case, finding)
        case, scaling_events = await asyncio.gather(
            add_results(context, case, guards.list_collectors(action) if action else ()),
            SCALING_EVENTS.run(context, case.workload),
        )
        case = case.copy_with(scaling_events)
    run_arguments = state["request"], context.policy.fix, context.cluster.name
    verdict, plan = build_verdict_and_plan(case, finding, *run_arguments)
    if plan:
        approvals = context.approvals if isinstance(context, Context) else None
        verdict, plan = _apply_approval_rules(verdict, plan, approvals(case.target) if approvals else None)
    if context.save_recording:
        context.save_recording(build_recording(case, *run_arguments, verdict))
    entry = TimelineEntry(at=context.clock(), text=f"Checked: {verdict.headline}")
    return {"verdict": verdict, "plan": plan, "timeline": [entry]}


def _apply_approval_rules(verdict: Verdict, plan: Plan, approval_count: int | None) -> tuple[Verdict, Plan | None]:
    """Return `verdict`, and `plan` with its required approvals set to `approval_count`.

    A blocked plan gets 0 approvals, so its card has no button. If `approval_count` is None, a blocked plan is replaced
    with None, because the CLI would offer `--fix` for it.
    """
    if approval_count is None:
        return verdict, None if verdict.blockers else plan
    blockers = verdict.blockers if approval_count else (*verdict.blockers, NO_APPROVERS_BLOCKER)
    offered_plan = plan.model_copy(update={"approvals": 0 if blockers else approval_count})
    return verdict.model_copy(update={"blockers": blockers}), offered_plan


async def route_after_conclude(state: TriageState) -> list[Send] | str:
    if state["diagnosis"]:
        return build_next_batch(state)
    return "ask_human" if (plan := state["plan"]) and plan.approvals else "report"
