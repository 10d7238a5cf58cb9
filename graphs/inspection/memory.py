"""Detects containers whose memory use will reach its limit."""

from collections.abc import Iterator

from graphs.formatting import format_bytes, format_count, format_duration
from graphs.inspection.collection import WARM_UP, ContainerInstance, FleetObservations
from graphs.inspection.growth import MIN_POINT_COUNT, GrowthTrend, find_steady_growth, has_plateaued
from graphs.models.cluster import Target
from graphs.models.inspection import Concern
from graphs.models.trends import EARLIER_MEMORY_RANGE, MEMORY_RANGE, MEMORY_STEP

MIN_CONTAINER_AGE = WARM_UP + MIN_POINT_COUNT * MEMORY_STEP


def detect_rising_memory(fleet: FleetObservations) -> Iterator[Concern]:
    if not fleet.has_data("earlier_memory"):  # without it, every daily cycle would look like a leak
        return
    for target, container_name, instances in fleet.iter_containers():
        trends = [(trend, instance) for instance in instances if (trend := _find_memory_trend(fleet, target, instance))]
        if not trends:
            continue
        trend, worst = min(trends, key=lambda pair: pair[0].time_to_limit)
        limit = format_bytes(worst.container.memory_limit or 0)
        time_left = format_duration(trend.time_to_limit)
        evidence_text = (
            f"{worst} rose from {format_bytes(trend.first)} to {format_bytes(trend.last)} "
            f"in {format_duration(trend.duration)}, by {format_bytes(trend.per_hour)} an hour; "
            f"rising in {len(trends)} of {format_count(len(instances), 'pod')}"
        )
        next_step = f"Take a heap profile of {worst}. If it is a leak, a restart or a higher limit only buys time."
        if not fleet.has_run_for(worst, EARLIER_MEMORY_RANGE):
            next_step = f"It started less than a day ago, so this may be a cache that will level off. {next_step}"
        yield Concern(
            check="memory",
            target=target,
            subject=container_name,
            text=f"memory of {container_name} reaches its limit of {limit} in about {time_left} at this rate",
            evidence=(fleet.build_claim(evidence_text, trend.cite_points(fleet.trends["memory"].query)),),
            next_step=next_step,
            urgency=trend.urgency,
            due_at=fleet.at + trend.time_to_limit,
        )


def _find_memory_trend(fleet: FleetObservations, target: Target, instance: ContainerInstance) -> GrowthTrend | None:
    limit, started_at = instance.container.memory_limit, instance.container.started_at
    if not limit or not started_at:
        return None
    warm_up_end = (started_at + WARM_UP).timestamp()
    points = [point for point in fleet.trends["memory"].points.get(instance.key, ()) if point[0] >= warm_up_end]
    # The peak of an earlier container with the same name may result from the same leak.
    is_first_run = not instance.container.restarts and not target.traits.reuses_host_names
    is_own_peak = is_first_run or fleet.has_run_for(instance, MEMORY_RANGE + EARLIER_MEMORY_RANGE)
    peak = fleet.trends["earlier_memory"].get_latest_value(instance.key) if is_own_peak else None
    trend = find_steady_growth(points, limit, peak or 0)
    if not trend or trend.time_to_limit > fleet.policy.inspection.horizon or has_plateaued(points, trend):
        return None
    return trend
