"""Evidence that a node is faulty, from its conditions, its metrics and its other workloads."""

import statistics
from datetime import timedelta

from graphs.analysis.case import Case
from graphs.analysis.spec_faults import is_revision_unproven
from graphs.formatting import format_list, format_percent
from graphs.models.diagnosis import Claim
from graphs.models.metrics import NodeSignal

# Per signal: the label, the absolute threshold, and the threshold that applies if the node is also an outlier.
NODE_THRESHOLDS: dict[NodeSignal, tuple[str, float, float]] = {
    "cpu": ("CPU use", 0.98, 0.9),
    "memory": ("Memory use", 0.95, 0.9),
    "disk": ("Disk use", 0.9, 0.9),
    "retransmits": ("TCP retransmits", 0.1, 0.02),
}
OUTLIER_FACTOR = 2
MAX_FAILURE_AGE = timedelta(hours=1)


def list_node_evidence(case: Case, node_name: str) -> list[Claim]:
    return [*list_node_faults(case, node_name), *_list_neighbour_faults(case, node_name)]


def list_node_faults(case: Case, node_name: str) -> list[Claim]:
    """Return the evidence in the conditions and the metrics of the node `node_name`."""
    observations = case.observations
    claims = [
        case.claim(f"{node_name} is {', '.join(node.problems)}", source=f"Node {node_name}")
        for node in observations.nodes or ()
        if node.name == node_name and node.problems
    ]
    for signal, gauge in (observations.node_signals or {}).items():
        label, absolute_threshold, outlier_threshold = NODE_THRESHOLDS[signal]
        value = gauge.values.get(node_name, 0)
        other_values = [other_value for node, other_value in gauge.values.items() if node != node_name]
        median = statistics.median_high(other_values) if other_values else None
        is_outlier = median is not None and value >= outlier_threshold and value >= median * OUTLIER_FACTOR
        # A level that every node shares explains an alert on this node, but not why only its pods fail.
        if is_outlier or (value >= absolute_threshold and case.target.kind == "Node"):
            suffix = f"; other nodes, {format_percent(median)}" if median is not None else ""
            claims.append(case.claim(f"{label} on {node_name}: {format_percent(value)}{suffix}", source=gauge.query))
    return claims


def _list_neighbour_faults(case: Case, node_name: str) -> list[Claim]:
    """Return a claim if other workloads fail only on `node_name`, ignoring those whose own spec explains it."""
    neighbours = [summary for summary in case.observations.neighbours or () if not summary.is_spec_fault]
    affected = [
        str(summary.target)
        for summary in neighbours
        if set(summary.failing_pod_nodes) == {node_name}
        and len(summary.failing_pod_nodes) < summary.pod_count
        and case.now - (summary.unhealthy_since or case.now) < MAX_FAILURE_AGE
    ]
    required_count = 2 if case.target.kind == "Node" or len(case.suspects) == 1 else 1
    if case.target.kind != "Node" and is_revision_unproven(case):  # a few unrelated failures are the likelier reason
        required_count = max(2, len(neighbours) // 2 + 1)
    if len(affected) < required_count:
        return []
    text = f"Pods of {format_list(affected, 3)} are bad on {node_name} and nowhere else"
    return [case.claim(text, source=f"the workloads with pods on {node_name}")]


def list_affected_workloads(case: Case) -> list[str]:
    """Return the names of the workloads that have a failing pod on the target node."""
    neighbours = case.observations.neighbours or ()
    return [str(summary.target) for summary in neighbours if case.target.name in summary.failing_pod_nodes]
