"""The final node: sets the outcome, reverts an ineffective cordon and releases the workload's Lease."""

from langgraph.runtime import Runtime

from graphs.errors import BackendError
from graphs.incident.state import TriageState, build_fix_run
from graphs.models.run import Outcome, OutcomeKind, TimelineEntry
from graphs.ports import Context
from graphs.remediation import leases, reverts

OUTCOME_BY_DECISION: frozendict[str, OutcomeKind] = frozendict(
    denied="denied", expired="expired", recovered="withdrawn", replaced="withdrawn"
)
OUTCOME_BY_VERIFICATION: frozendict[str, OutcomeKind] = frozendict(
    fixed="fixed",
    partly_fixed="partly_fixed",
    no_help="no_help",
    unverified="unverified",
    undone="undone",
    blocked="stopped",
)
OUTCOME_LABELS: dict[OutcomeKind, str] = {
    "fixed": "Fixed",
    "partly_fixed": "Partly fixed",
    "no_help": "Stopped, because it did not help",
    "unverified": "Could not verify",
    "undone": "Undone",
    "stopped": "Stopped",
    "not_needed": "Not needed",
}


async def report_outcome(state: TriageState, runtime: Runtime[Context]) -> TriageState:
    context = runtime.context
    now = context.clock()
    if "outcome" in state:
        outcome = state["outcome"]
    elif result := state.get("recovery"):
        outcome = Outcome(kind=OUTCOME_BY_VERIFICATION[result.state], at=now, detail=result.detail)
    elif "decision" in state:
        outcome = Outcome(kind=OUTCOME_BY_DECISION[state["decision"].kind], at=now)
    else:
        outcome = Outcome(kind="reported", at=now, detail=state["location"].problem)

    timeline = []
    if outcome.detail:
        label = OUTCOME_LABELS.get(outcome.kind, "Not checked")
        timeline.append(TimelineEntry(at=now, text=f"{label}: {outcome.detail}"))
    if "decision" not in state or state["decision"].kind != "approved":
        return {"outcome": outcome, "timeline": timeline}

    run, changes = build_fix_run(state, context), state.get("changes", [])
    if reverts.is_cordon_ineffective(run, outcome.kind):
        timeline += await reverts.uncordon_node(run)
        changes = await run.ledger.load_changes(run.id)
    try:
        await leases.release_lease(run, changes, outcome.kind)
    except BackendError as error:
        timeline.append(TimelineEntry(at=now, text=f"The workload's Lease is left to expire. {error}"))
    return {"outcome": outcome, "changes": changes, "timeline": timeline}
