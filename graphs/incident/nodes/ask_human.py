"""The node that interrupts the run until the plan is approved, denied, withdrawn or expired."""

from langgraph.types import interrupt

from graphs.formatting import format_list
from graphs.incident.state import TriageState
from graphs.models.fix import Decision, InterruptPayload
from graphs.models.run import TimelineEntry

DECISION_TEXTS = {
    "approved": "Approved",
    "denied": "Denied",
    "expired": "The plan expired",
    "recovered": "The alerts resolved, so the plan was withdrawn",
    "replaced": "The plan was withdrawn for a new check",
}


async def request_approval(state: TriageState) -> TriageState:
    plan = state["plan"]
    assert plan
    decision = Decision.model_validate(interrupt(InterruptPayload(waits_for="person", until=plan.expires_at)))
    text = DECISION_TEXTS[decision.kind] + (f" by {decision.approver_names}" if decision.by else "")
    if decision.selected_pod_uids is not None:
        plan = plan.restrict_to_pods(decision.selected_pod_uids)
        text += f", for {format_list([pod.name for pod in plan.pods])} only"
    return {"decision": decision, "plan": plan, "timeline": [TimelineEntry(at=decision.at, text=text)]}


async def route_after_approval(state: TriageState) -> str:
    return "recheck" if state["decision"].kind == "approved" else "report"
