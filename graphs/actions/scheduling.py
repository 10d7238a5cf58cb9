"""Predicts where the scheduler would place a workload's new pods."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from graphs.analysis.case import Case
from graphs.models import cluster
from graphs.models.admission import ScheduledPod
from graphs.models.cluster import Node, Pod, PodTemplate, Requirement, Resources, TopologyRule, matches_selector

RULE_NAMES = {"spread": "topology spread constraint", "affinity": "pod affinity", "anti_affinity": "pod anti-affinity"}


class Placement(NamedTuple):
    pod_count: int  # the number of pods that the scheduler would place
    blocking_rule: str | None = None  # the topology rule that refuses the next pod; None if capacity does


def matches_node_selector(node: Node, template: PodTemplate) -> bool:
    labels = node.labels | {cluster.NODE_NAME_KEY: node.name}
    return any(matches_selector(selector, labels) for selector in template.node_selectors)


def tolerates_taints(node: Node, template: PodTemplate, ignore_cordon: bool = False) -> bool:
    taints = [taint for taint in node.taints if not ignore_cordon or taint.key != cluster.CORDON_TAINT]
    return all(any(toleration.tolerates_taint(taint) for toleration in template.tolerations) for taint in taints)


def accepts_pod(node: Node, template: PodTemplate, ignore_cordon: bool = False) -> bool:
    """Return whether `node` is healthy, matches the selectors of `template` and has only tolerated taints."""
    is_tolerated = tolerates_taints(node, template, ignore_cordon)
    return not node.problems and matches_node_selector(node, template) and is_tolerated


def count_fitting_pods(pod_resources: Resources, available: Resources) -> int | None:
    """Return how many pods of size `pod_resources` fit in `available`, or None if the two share no resource."""
    ratios = [available[name] / amount for name, amount in pod_resources.items() if amount and name in available]
    return max(0, int(min(ratios) + 1e-9)) if ratios else None


def get_pod_resources(case: Case) -> Resources:
    """Return a new pod's resources: for each, the larger of the template's value and a running pod's value.

    Admission can increase the values that the template declares.
    """
    declared, admission = case.workload.template.resources, case.observations.admission
    observed = admission.pod_resources if admission else {}
    return {name: max(declared.get(name, 0), observed.get(name, 0)) for name in declared | observed}


def is_capacity_known(case: Case) -> bool:
    """Return whether the nodes and their resource requests were readable. A namespace scope may forbid both."""
    return case.observations.nodes is not None and case.observations.node_requests is not None


def check_pending_pods(case: Case) -> str | None:
    """Return a blocker if a pod of the workload is unschedulable, the only check possible without node access."""
    pending = next((host.name for host in case.diagnosis.hosts if host.unschedulable), None)
    return f"No node takes {pending}, so none would take a new pod." if pending else None


def counts_other_pods(case: Case) -> bool:
    """Return whether a topology rule may select pods of other workloads."""
    workload = case.workload
    return any(not set(workload.selector) <= set(rule.selector) for rule in workload.template.topology_rules)


def list_displaced_pods(case: Case, pods: Sequence[Pod]) -> list[Pod]:
    """Return those of `pods` whose node would not accept their replacement."""
    nodes, template = case.observations.nodes or (), case.workload.template
    return [pod for pod in pods if any(node.name == pod.node and not accepts_pod(node, template) for node in nodes)]


def can_return_to_own_nodes(case: Case) -> bool:
    """Return whether the suspects' current nodes can host all replacements, so that other capacity is irrelevant."""
    if case.target.traits.is_node_bound:
        return True
    placement = simulate_placement(case, len(case.suspect_pods), case.suspect_pods, use_free_capacity=False)
    return placement.pod_count == len(case.suspect_pods)


def simulate_placement(
    case: Case,
    pod_count: int,
    evicted: Sequence[Pod] = (),
    cordoned_node: str | None = None,
    use_free_capacity: bool = True,
) -> Placement:
    """Simulate scheduling `pod_count` new pods, and return how many fit and the rule that blocks the next one.

    Each pod is scheduled after the pod at the same index of `evicted` is removed. `cordoned_node` is treated as
    cordoned. If `use_free_capacity` is false, only the capacity that `evicted` releases is available.
    """
    observations, template = case.observations, case.workload.template
    nodes = [node.copy_with_cordon() if node.name == cordoned_node else node for node in observations.nodes or ()]
    own_pods = case.diagnosis.pods
    scheduled = observations.scheduled_pods or [
        ScheduledPod(uid=pod.uid, node=pod.node, labels=pod.labels) for pod in own_pods if pod.node
    ]
    labels = own_pods[0].labels if own_pods else {}
    counters = [DomainCounter(rule, template, nodes, scheduled, labels) for rule in template.topology_rules]
    candidates = [node for node in nodes if accepts_pod(node, template)]
    slots = _count_free_slots(case, candidates) if use_free_capacity else {}
    for index in range(pod_count):
        if index < len(evicted) and (node_name := evicted[index].node):
            slots[node_name] = slots.get(node_name, 0) + 1
            for counter in counters:
                counter.add_pod(node_name, evicted[index].labels, -1)
        feasible = [node.name for node in candidates if slots.get(node.name, 0) > 0]
        for counter in counters if feasible else ():
            if not (feasible := counter.filter_nodes(feasible)):
                return Placement(index, f"{RULE_NAMES[counter.rule.kind]} on {counter.rule.topology_key}")
        if not feasible:
            return Placement(index)
        selected_node = max(feasible, key=slots.__getitem__)
        slots[selected_node] -= 1
        for counter in counters:
            counter.add_pod(selected_node, labels, 1)
    return Placement(pod_count)


def _count_free_slots(case: Case, nodes: Sequence[Node]) -> dict[str, float]:
    """Return by node name how many more of the workload's pods fit. Unknown capacity counts as unlimited."""
    requested, template = case.observations.node_requests, case.workload.template
    pod_resources = {name: amount for name, amount in get_pod_resources(case).items() if not name.startswith("limits.")}
    occupied = {host.node for host in case.diagnosis.hosts}
    slots: dict[str, float] = {}
    for node in nodes:
        used = (requested or {}).get(node.name, {})
        available = {name: node.allocatable.get(name, 0) - used.get(name, 0) for name in pod_resources}
        count = math.inf if requested is None else count_fitting_pods(pod_resources, available) or 0
        slots[node.name] = min(count, node.name not in occupied) if template.one_per_node else count
    return slots


class DomainCounter:
    """Counts the pods that `rule` selects in each topology domain, as the scheduler's filters do."""

    def __init__(
        self,
        rule: TopologyRule,
        template: PodTemplate,
        nodes: Sequence[Node],
        pods: Collection[ScheduledPod],
        new_pod_labels: Mapping[str, str],
    ) -> None:
        self.rule = rule
        keys = (key for key in rule.match_label_keys if key in new_pod_labels)
        self._selector = (*rule.selector, *(Requirement(key=key, values=(new_pod_labels[key],)) for key in keys))
        self._selects_new_pod = matches_selector(self._selector, new_pod_labels)
        self._domains = {
            node.name: node.labels[rule.topology_key]
            for node in nodes
            if rule.topology_key in node.labels
            and (not rule.honors_affinity or matches_node_selector(node, template))
            and (not rule.honors_taints or tolerates_taints(node, template))
        }
        self._counts = Counter(dict.fromkeys(self._domains.values(), 0))
        for pod in pods:
            self.add_pod(pod.node, pod.labels, 1)

    def add_pod(self, node_name: str, labels: Mapping[str, str], increment: int) -> None:
        if node_name in self._domains and matches_selector(self._selector, labels):
            self._counts[self._domains[node_name]] += increment

    def filter_nodes(self, node_names: Sequence[str]) -> list[str]:
        """Return those of `node_names` on which the rule allows the new pod."""
        counts = {name: self._counts[self._domains[name]] for name in node_names if name in self._domains}
        if self.rule.kind == "anti_affinity":
            return [name for name in node_names if not counts.get(name)]
        if self.rule.kind == "affinity":
            is_first_pod = self._selects_new_pod and not self._counts.total()
            return [name for name, count in counts.items() if count or is_first_pod]
        minimum = min(self._counts.values()) if len(self._counts) >= self.rule.min_domains else 0
        return [name for name, count in counts.items() if count + self._selects_new_pod - minimum <= self.rule.max_skew]
