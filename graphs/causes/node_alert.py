import shlex

from graphs.analysis.case import Case
from graphs.analysis.node_health import list_affected_workloads, list_node_evidence
from graphs.causes.analyzer import analyzer, is_node
from graphs.collectors.conditional import NEIGHBOURS, NODE_SIGNALS
from graphs.formatting import format_list
from graphs.models.calls import Origin
from graphs.models.diagnosis import Finding


@analyzer(collectors=[NODE_SIGNALS, NEIGHBOURS], applies_to=is_node)
def detect_node_alert(case: Case) -> Finding | None:
    """Return a finding if the target node's conditions, metrics or workloads show a fault. It proposes no cordon,
    because pods are moved only under the guards of their own workload."""
    name = case.target.name
    if not (claims := list_node_evidence(case, name)):
        return None
    workloads = list_affected_workloads(case)
    triage_step = f"Triage {format_list(workloads, 3)} to move those pods off it. " if workloads else ""
    return Finding(
        cause="bad_node",
        remedy="hand_over",
        weight=6,
        headline="the node is in trouble",
        claims=tuple(claims),
        next_step=f"{triage_step}A cordon keeps new pods away.",
        command=shlex.join(["kubectl", "cordon", name]),
        origin=Origin.from_node(name, case.target),
    )
