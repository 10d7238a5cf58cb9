"""Detects containers that are throttled by their CPU limit."""

from collections.abc import Iterator

from graphs.formatting import format_count, format_duration, format_percent
from graphs.inspection.collection import ContainerInstance, FleetObservations
from graphs.models.inspection import Concern
from graphs.models.trends import RATE_RANGE

THROTTLING_THRESHOLD, URGENT_THRESHOLD = 0.25, 0.6
# CFS periods per second, out of ten. Throttling of a mostly idle container is frequent and harmless.
MIN_ACTIVE_PERIODS = 1


def detect_throttling(fleet: FleetObservations) -> Iterator[Concern]:
    for target, container_name, instances in fleet.iter_containers():
        ratios = [_compute_throttled_ratio(fleet, instance) for instance in instances]
        if (max_ratio := max(ratios)) < THROTTLING_THRESHOLD:
            continue
        worst = instances[ratios.index(max_ratio)]
        affected_count = sum(ratio >= THROTTLING_THRESHOLD for ratio in ratios)
        query = f"{fleet.trends['throttled'].query} / {fleet.trends['cpu_periods'].query}"
        percentage = format_percent(max_ratio)
        evidence_text = f"{worst} was throttled in {percentage} of its periods over {format_duration(RATE_RANGE)}"
        limit = f" of {worst.container.cpu_limit:g}" if worst.container.cpu_limit else ""
        yield Concern(
            check="throttling",
            target=target,
            subject=container_name,
            text=f"{container_name} is throttled up to {percentage} of the time, "
            f"in {affected_count} of {format_count(len(ratios), 'pod')}",
            evidence=(fleet.build_claim(evidence_text, query),),
            next_step=f"Raise or remove its CPU limit{limit}, or add replicas.",
            urgency=max_ratio >= URGENT_THRESHOLD,
        )


def _compute_throttled_ratio(fleet: FleetObservations, instance: ContainerInstance) -> float:
    periods = fleet.trends["cpu_periods"].get_latest_value(instance.key) or 0
    if periods < MIN_ACTIVE_PERIODS or not fleet.has_run_for(instance, RATE_RANGE):
        return 0
    return min((fleet.trends["throttled"].get_latest_value(instance.key) or 0) / periods, 1)
