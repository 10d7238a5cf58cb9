from collections.abc import Sequence

from graphs.actions import evicting
from graphs.actions.collectors import CAPACITY_IF_PODS_MOVE
from graphs.actions.draft import Action, Draft
from graphs.actions.scheduling import accepts_pod, check_pending_pods, list_displaced_pods, simulate_placement
from graphs.analysis.case import Case
from graphs.analysis.load import SATURATED_CPU_RATIO, compute_cpu_ratio, list_saturated_suspects
from graphs.collectors.conditional import THROTTLING
from graphs.collectors.initial import USAGE
from graphs.formatting import format_count, format_list
from graphs.models.diagnosis import Suspect

NODES_UNREADABLE_NOTE = "I cannot see the nodes, so I have not checked that one will take a replacement."


def build_draft(case: Case, pods: Sequence[Suspect]) -> Draft:
    has_other_ready_pods = any(host.ready and host.uid != pods[0].uid for host in case.diagnosis.hosts)
    nodes_unreadable = case.observations.nodes is None
    return Draft(
        label=f"Restart {format_count(len(pods), 'pod')}",
        pods=pods,
        unsafe=[
            *evicting.unsafe(case, pods),
            check_pending_pods(case) if nodes_unreadable else _check_nodes(case) or _check_placement(case, pods),
            _check_cpu_saturation(case),
        ],
        would_fail=evicting.budget_refuses(case),
        warning=None if has_other_ready_pods else _build_single_pod_warning(case),
        notes=[*evicting.generate_notes(case), NODES_UNREADABLE_NOTE if nodes_unreadable else None],
        undo="A restart cannot be undone. The old pods' logs are saved.",
        command=evicting.format_eviction_command(case.target.namespace, pods[0]),
    )


def _build_single_pod_warning(case: Case) -> str:
    warning = "This is the only pod: nothing serves until its replacement is Ready."
    if secrets := case.workload.template.secrets:
        warning += f" It cannot start without Secret {format_list(secrets, 3)}, which I cannot check."
    return warning


def _check_nodes(case: Case) -> str | None:
    template, nodes = case.workload.template, case.observations.nodes or ()
    if case.target.traits.is_node_bound:  # it tolerates a cordon, and must return to the same node
        own_nodes = {host.node for host in case.suspect_hosts}
        is_accepted = all(accepts_pod(node, template, ignore_cordon=True) for node in nodes if node.name in own_nodes)
    else:
        is_accepted = any(accepts_pod(node, template) for node in nodes)
    return None if is_accepted else "No node would take a replacement: each is cordoned, tainted, sick or not selected."


def _check_placement(case: Case, pods: Sequence[Suspect]) -> str | None:
    if case.target.traits.is_node_bound:
        return None
    evicted = evicting.get_pods(case, pods)
    placed_count, blocking_rule = simulate_placement(case, len(evicted), evicted)
    if placed_count == len(evicted):
        return evicting.check_volumes(case, list_displaced_pods(case, evicted))
    if blocking_rule:
        return f"Its {blocking_rule} would leave a replacement Pending."
    return f"Not every pod can return to its node, and the nodes have room for {placed_count} of the {len(evicted)}."


def _check_cpu_saturation(case: Case) -> str | None:
    """Return a blocker if CPU usage or throttling shows that the service is saturated, or if neither was readable."""
    if not case.has_succeeded(USAGE) and not case.has_succeeded(THROTTLING):
        return "Could not read CPU usage or throttling, so these pods may only be overloaded."
    if list_saturated_suspects(case) and compute_cpu_ratio(case.checks) >= SATURATED_CPU_RATIO:
        return "Most of its pods are at their CPU limit, so a restart would take capacity away."
    return None


ACTION = Action(
    name="restart",
    permission="restart",
    advice="",
    noun="restart",
    doing="restarting",
    done="{pods} restarted",
    draft=build_draft,
    collectors=[CAPACITY_IF_PODS_MOVE],
    allows_pod_selection=True,
)
