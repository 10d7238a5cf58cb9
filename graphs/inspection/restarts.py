"""Detects containers that restart repeatedly."""

from collections.abc import Iterator
from datetime import timedelta

from graphs.formatting import format_count, format_duration
from graphs.inspection.collection import ContainerInstance, FleetObservations
from graphs.models.inspection import Concern
from graphs.models.trends import RESTART_RANGE

MIN_TOTAL_RESTARTS, MIN_POD_RESTARTS = 3, 2  # a node's reboot restarts each container once
URGENCY_THRESHOLDS = (10, 100)
STARTUP_GRACE_PERIOD = timedelta(minutes=10)  # a new pod may crash until its dependencies are available


def detect_frequent_restarts(fleet: FleetObservations) -> Iterator[Concern]:
    for target, container_name, instances in fleet.iter_containers():
        counts = [_count_recent_restarts(fleet, instance) for instance in instances]
        if (total := sum(counts)) < MIN_TOTAL_RESTARTS or max(counts) < MIN_POD_RESTARTS:
            continue
        worst = instances[counts.index(max(counts))]
        pod, container, period = worst.pod, worst.container, format_duration(RESTART_RANGE)
        age = fleet.at - pod.created_at
        status = f"{worst} has restarted {format_count(container.restarts, 'time')} in {format_duration(age)}"
        status += f", last by {container.termination_reason}" if container.termination_reason else ""
        evidence = [fleet.build_claim(status, f"status of Pod {pod.namespace}/{pod.name}")]
        if age > RESTART_RANGE:
            evidence.append(fleet.build_claim(f"{max(counts)} of them in {period}", fleet.trends["restarts"].query))
        yield Concern(
            check="restarts",
            target=target,
            subject=container_name,
            text=f"{container_name} restarted {total:,} times in the last {period}, "
            f"in {sum(map(bool, counts))} of {format_count(len(counts), 'pod')}",
            evidence=tuple(evidence),
            next_step=f"Read why it ended: kubectl logs -n {pod.namespace} {pod.name} -c {container_name} --previous",
            urgency=sum(total >= threshold for threshold in URGENCY_THRESHOLDS),
        )


def _count_recent_restarts(fleet: FleetObservations, instance: ContainerInstance) -> int:
    """Return the restart count of `instance` within the inspected period.

    The pod status has only the total and the last termination, so metrics are used for a pod older than the period.
    """
    pod, container = instance
    terminated_at = container.terminated_at
    if terminated_at and fleet.at - terminated_at > RESTART_RANGE:
        return 0
    if terminated_at and terminated_at - pod.created_at <= STARTUP_GRACE_PERIOD and container.started_at and pod.ready:
        return 0
    if fleet.at - pod.created_at <= RESTART_RANGE:
        return container.restarts
    measured_count = round(fleet.trends["restarts"].get_latest_value(instance.key) or 0)
    return min(container.restarts, max(measured_count, bool(terminated_at)))
