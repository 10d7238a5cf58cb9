"""Preventive checks: pure functions over one batch of fleet observations."""

import asyncio
from collections.abc import Callable, Iterable
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import NamedTuple

from graphs.inspection.autoscaler import detect_maxed_autoscalers
from graphs.inspection.collection import FleetObservations, collect_fleet, collect_lease_holders
from graphs.inspection.disruption_budgets import detect_blocking_budgets
from graphs.inspection.drift import detect_drifting_pods, detect_resource_outliers
from graphs.inspection.memory import MIN_CONTAINER_AGE, detect_rising_memory
from graphs.inspection.missing_metrics import SCRAPE_GRACE_PERIOD, detect_missing_metrics
from graphs.inspection.restarts import detect_frequent_restarts
from graphs.inspection.throttling import detect_throttling
from graphs.inspection.volume import detect_filling_volumes
from graphs.models.cluster import Target
from graphs.models.inspection import Concern, Inspection
from graphs.models.policy import CheckName
from graphs.models.trends import RATE_RANGE, InspectionScope
from graphs.ports import ReadContext

__all__ = ["CHECKS", "run_inspection"]


class InspectionCheck(NamedTuple):
    title: str
    detect: Callable[[FleetObservations], Iterable[Concern]]
    required_data: tuple[str, ...]  # if one is missing, the check reports what it can and counts as unchecked
    min_pod_age: timedelta | None = None  # younger pods are not evaluated


CHECKS: dict[str, InspectionCheck] = {
    CheckName.MEMORY: InspectionCheck(
        "Memory rising", detect_rising_memory, ("pods", "memory", "earlier_memory"), MIN_CONTAINER_AGE
    ),
    CheckName.VOLUME: InspectionCheck("Volume filling", detect_filling_volumes, ("pods", "volume_use", "volume_room")),
    CheckName.RESTARTS: InspectionCheck("Restarting", detect_frequent_restarts, ("pods", "restarts")),
    CheckName.AUTOSCALER: InspectionCheck("Autoscaler at its maximum", detect_maxed_autoscalers, ("autoscalers",)),
    CheckName.THROTTLING: InspectionCheck(
        "CPU throttled", detect_throttling, ("pods", "throttled", "cpu_periods"), RATE_RANGE
    ),
    CheckName.DRIFT: InspectionCheck(
        "A pod unlike its siblings", detect_drifting_pods, ("pods", "memory", "cpu", "requests"), RATE_RANGE
    ),
    CheckName.BUDGET: InspectionCheck("Evictions blocked", detect_blocking_budgets, ("budgets",)),
    CheckName.UNSEEN: InspectionCheck(
        "Not visible",
        detect_missing_metrics,
        ("pods", "services", "memory", "requests", "cpu_periods", "volume_room"),
        SCRAPE_GRACE_PERIOD,
    ),
}


async def run_inspection(
    context: ReadContext, namespace: str | None = None, target: Target | None = None
) -> Inspection:
    """Return the inspection of `target`, `namespace` or every workload in scope. A failed read becomes a gap."""
    context = context.to_read_context()
    scope = InspectionScope(target.namespace if target else namespace or context.kubernetes.scope, target)
    fleet = await collect_fleet(context, scope)
    if await asyncio.to_thread(any, detect_resource_outliers(fleet)):
        await collect_lease_holders(context, fleet)
    return await asyncio.to_thread(evaluate_checks, fleet)  # a large fleet would block the event loop


def evaluate_checks(fleet: FleetObservations) -> Inspection:
    concerns = [concern for check in CHECKS.values() for concern in check.detect(fleet)]
    concerns.sort(key=lambda concern: (-concern.urgency, not concern.due_at, concern.due_at))
    ignore_rules = fleet.policy.inspection.ignore
    checked = tuple(name for name, check in CHECKS.items() if fleet.has_data("workloads", *check.required_data))
    return Inspection(
        at=fleet.at,
        extent=str(fleet.scope),
        workloads=len(fleet.workloads),
        concerns=tuple(concern for concern in concerns if not _is_ignored(concern, ignore_rules)),
        ignored=tuple(concern for concern in concerns if _is_ignored(concern, ignore_rules)),
        gaps=fleet.gaps,
        checked=checked,
        unchecked=tuple(name for name in CHECKS if name not in checked),
        undecided={name: paths for name in checked if (paths := _list_undecided_targets(fleet, name, concerns))},
    )


def _list_undecided_targets(fleet: FleetObservations, check_name: str, concerns: Iterable[Concern]) -> tuple[str, ...]:
    """Return the paths of the targets that `check_name` cannot evaluate, due to missing metrics or young pods."""
    targets = {concern.target for concern in concerns if check_name in concern.suppressed_checks}
    if min_pod_age := CHECKS[check_name].min_pod_age:
        for workload in fleet.workloads:
            ages = [fleet.at - pod.started_at for pod, _ in fleet.pods.get(workload.target, ())]
            if ages and max(ages) < min_pod_age:
                targets.add(workload.target)
    return tuple(sorted(target.path for target in targets))


def _is_ignored(concern: Concern, ignore_rules: Iterable[str]) -> bool:
    name = f"{concern.check} {concern.target}"
    return any(fnmatchcase(name, rule) or fnmatchcase(f"{name}/{concern.subject}", rule) for rule in ignore_rules)
