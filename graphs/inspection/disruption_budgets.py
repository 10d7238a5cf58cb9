"""Detects PodDisruptionBudgets that allow no eviction even when all pods are healthy."""

from collections import Counter
from collections.abc import Iterator

from graphs.formatting import format_count
from graphs.inspection.collection import FleetObservations
from graphs.inspection.selector_index import SelectorIndex
from graphs.models.inspection import Concern


def detect_blocking_budgets(fleet: FleetObservations) -> Iterator[Concern]:
    index = SelectorIndex((namespace, budget) for namespace, budgets in fleet.budgets.items() for budget in budgets)
    budgets_by_target = {item.target: index(item.target.namespace, item.labels) for item in fleet.all_workloads}
    replica_counts: Counter[tuple[str, str]] = Counter()
    for workload in fleet.all_workloads:
        namespace, budgets = workload.target.namespace, budgets_by_target[workload.target]
        replica_counts.update({(namespace, budget.name): workload.desired for budget in budgets})
    for workload in fleet.workloads:
        budgets, namespace = budgets_by_target[workload.target], workload.target.namespace
        if not budgets or not workload.desired:
            continue
        names, pod_count = ", ".join(budget.name for budget in budgets), replica_counts[namespace, budgets[0].name]
        if len(budgets) > 1:
            state = f"{len(budgets)} budgets select its pods, and Kubernetes evicts no pod that has more than one"
            next_step = "Leave one budget for these pods."
        elif not budgets[0].disruptions_allowed and budgets[0].desired_healthy >= pod_count:
            pods = format_count(pod_count, "pod")
            state = f"It needs {budgets[0].desired_healthy} of {pods} healthy, and allows 0 disruptions"
            next_step = "Add a replica beyond minAvailable, or set maxUnavailable: 1."
        else:
            continue
        yield Concern(
            check="budget",
            target=workload.target,
            text=f"no pod can be evicted under {names}, so a node's drain will hang",
            evidence=(fleet.build_claim(state, f"PodDisruptionBudget {names} in {namespace}"),),
            next_step=next_step,
        )
