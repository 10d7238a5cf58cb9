import math

from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_suspects
from graphs.analysis.node_health import list_node_evidence, list_node_faults
from graphs.analysis.spec_faults import is_spec_fault
from graphs.causes.analyzer import analyzer
from graphs.collectors.conditional import NEIGHBOURS, NODE_SIGNALS
from graphs.formatting import format_list
from graphs.models.calls import Origin
from graphs.models.diagnosis import Claim, Finding

SIGNIFICANCE_LEVEL = 0.001


@analyzer(collectors=[NODE_SIGNALS, NEIGHBOURS])
def detect_bad_node(case: Case) -> Finding | None:
    """Return a finding if the suspects are exactly the pods of one node, or all run on nodes that report problems."""
    node = case.suspect_node
    claims: list[Claim] = []
    yields_to: tuple[str, ...] = ()
    if is_spec_fault(case):
        return None
    if node and case.contrast == "clear":
        evidence = list_node_evidence(case, node)
        if not evidence and (len(case.suspects) == 1 or "cannot_start" in case.symptom_kinds):
            return None
        yields_to = () if list_node_faults(case, node) else ("bad_config",)
        placement_claim = case.claim(f"The bad pods all run on {node}, and no healthy pod does")
        node_count = len({check.host.node for check in case.checks})
        # New pods are scheduled together on the least loaded node, so their placement is not random.
        oldest_suspect_at = min(host.created_at for host in case.suspect_hosts)
        is_placement_random = oldest_suspect_at <= max(host.created_at for host in case.healthy_hosts)
        p_value = node_count / math.comb(len(case.checks), len(case.suspects))
        is_confirmed = evidence or (is_placement_random and p_value < SIGNIFICANCE_LEVEL)
        # A node that only reports pressure may still serve requests, so moving healthy pods is left to an operator.
        if is_confirmed and case.filter_failing_checks(case.suspects):
            return Finding(
                cause="bad_node",
                remedy="cordon",
                weight=6,
                headline=f"node {node} looks bad",
                claims=(placement_claim, *evidence, *describe_suspects(case)),
                next_step="A restart alone could put the replacements on the same node.",
                origin=Origin.from_node(node, case.target),
                yields_to=yields_to,
            )
        claims = [placement_claim, *evidence]
    elif not case.suspects or not all("node" in check.kinds for check in case.suspects):
        return None
    node_names = sorted({host.node or "" for host in case.suspect_hosts})
    node_list = format_list(node_names, 3)
    is_origin = len(node_names) == 1 and "node" in case.symptom_kinds
    return Finding(
        cause="bad_node",
        remedy="hand_over",
        weight=6,
        headline=f"{'trouble on' if 'node' in case.symptom_kinds else 'the bad pods all run on'} {node_list}",
        claims=(*claims, *describe_suspects(case)),
        next_step=f"Check {node_list}. Cordon it before you move pods, or their replacements may land there again.",
        origin=Origin.from_node(node_list, case.target) if is_origin else None,
        yields_to=yields_to,
    )
