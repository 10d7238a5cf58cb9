import shlex
from collections.abc import Sequence

from graphs.actions import evicting
from graphs.actions.collectors import CAPACITY
from graphs.actions.draft import Action, Draft
from graphs.actions.scheduling import is_capacity_known, simulate_placement
from graphs.analysis.case import Case
from graphs.formatting import format_count
from graphs.models.cluster import Node, Workload
from graphs.models.diagnosis import Suspect
from graphs.models.writes import CORDON_LEASE, Edit


def build_draft(case: Case, pods: Sequence[Suspect]) -> Draft:
    if not is_capacity_known(case):
        return Draft(unsafe=[f"I check only namespace {case.target.namespace}. A cordon is for the nodes' owner."])
    if (node_count := len({pod.node for pod in pods})) != 1:
        return Draft(unsafe=[f"A cordon is for one node, and the suspects are on {node_count}."])
    nodes = case.observations.nodes or ()
    node = next((node for node in nodes if node.name == pods[0].node), None)
    if not node:
        return Draft(unsafe=[f"Node {pods[0].node} is gone, so its pods will be replaced anyway."])
    text = f"cordon {node.name}"
    edit = Edit(field="unschedulable", name=node.name, uid=node.uid, before=False, after=True, text=text)
    pod_count_text = format_count(len(pods), "pod")
    return Draft(
        label=f"Move {pod_count_text}" if node.cordoned else f"Cordon {node.name}, move {pod_count_text}",
        edit=None if node.cordoned else edit,
        pods=pods,
        unsafe=[
            *evicting.unsafe(case, pods),
            _check_node_binding(case, node) or evicting.check_volumes(case, evicting.get_pods(case, pods)),
            _check_placement(case, node, pods),
            _check_other_cordons([other for other in nodes if other != node]),
        ],
        would_fail=evicting.budget_refuses(case),
        notes=[
            "A cordon moves nothing by itself, and other workloads' pods stay there.",
            None if node.cordoned else "If the first pod cannot move, or is no better elsewhere, I lift the cordon.",
            *evicting.generate_notes(case),
        ],
        undo=shlex.join(["kubectl", "uncordon", node.name]),
        command=shlex.join(["kubectl", "cordon", node.name]),
    )


def _check_node_binding(case: Case, node: Node) -> str | None:
    """Return a blocker if the target is a DaemonSet or a StatefulSet, whose pods may be bound to `node`."""
    if case.target.traits.is_node_bound:
        return "A DaemonSet's pod cannot move to another node."
    if case.target.kind == "StatefulSet":
        return f"A StatefulSet's volumes may tie its pods to {node.name}. Move them with the store's owner."
    return None


def _check_placement(case: Case, node: Node, pods: Sequence[Suspect]) -> str | None:
    if all(other == node or other.cordoned or other.problems for other in case.observations.nodes or ()):
        return "This is the last schedulable node."
    placed_count, blocking_rule = simulate_placement(case, len(pods), evicting.get_pods(case, pods), node.name)
    if placed_count == len(pods):
        return None
    if blocking_rule:
        return f"With {node.name} cordoned, its {blocking_rule} would leave a replacement Pending."
    return f"The other nodes have room for {placed_count} of the {len(pods)} pods."


def _check_other_cordons(other_nodes: Sequence[Node]) -> str | None:
    if cordoned_names := [node.name for node in other_nodes if node.cordoned and node.cordoned_by_bot]:
        return f"{cordoned_names[0]} is still cordoned from an earlier fix, and only one node may be at a time."
    return None


ACTION = Action(
    name="cordon",
    permission="cordon",
    advice="move off it",
    noun="move",
    doing="moving pods",
    done="{pods} moved off the node",
    draft=build_draft,
    collectors=[CAPACITY],
    shared_lock=Workload(target=CORDON_LEASE, uid="", desired=0, selector=()),
    # After some pods have moved, the remaining ones are diagnosed as stuck pods instead of a node fault.
    continuation_causes=("bad_node", "stuck_pods"),
)
