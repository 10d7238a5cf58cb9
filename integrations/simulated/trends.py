"""Generates the time series of an inspection from a simulated fleet and its `trends`."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import partial
from statistics import fmean

from graphs.models.trends import (
    EARLIER_MEMORY_RANGE,
    MEMORY_RANGE,
    MEMORY_STEP,
    RATE_RANGE,
    RESTART_RANGE,
    VOLUME_RANGE,
    VOLUME_STEP,
    InspectionScope,
    Points,
    SeriesKey,
    Trend,
)
from integrations.simulated.cluster import CPU_LIMIT, MEMORY_LIMIT
from integrations.simulated.fleet import Behaviour, Fleet, SimulatedPod

VOLUME_BYTES = 20 * 2**30
CPU_PERIODS_PER_SECOND = 10
SAMPLES_PER_STEP = 3


def list_fleets_in_scope(main_fleet: Fleet, scope: InspectionScope) -> list[Fleet]:
    fleets = (fleet for fleet in (main_fleet, *main_fleet.other_fleets) if scope.target in (None, fleet.target))
    return [fleet for fleet in fleets if scope.namespace in (None, fleet.target.namespace)]


def generate_series(fleets: Sequence[Fleet], trend: Trend, now: datetime) -> Iterator[tuple[SeriesKey, Points]]:
    for fleet in fleets:
        namespace = fleet.target.namespace
        if trend in ("volume_use", "volume_room"):
            for claim, get_ratio in fleet.trends.volumes.items():
                used = _sample_minimums(get_ratio, VOLUME_BYTES, now - VOLUME_RANGE, now, VOLUME_STEP, now - fleet.age)
                available = [(now.timestamp(), (1 - get_ratio(now)) * VOLUME_BYTES)]
                yield (namespace, claim), used if trend == "volume_use" else available
            continue
        for pod in fleet.pods:
            if pod.get_behaviour(now).scraped and (points := _generate_container_points(fleet, pod, trend, now)):
                yield (namespace, pod.name, "app"), points


def get_memory_ratio(fleet: Fleet, pod: SimulatedPod, at: datetime) -> float:
    return fleet.trends.memory(pod, at) if fleet.trends.memory else pod.get_behaviour(at).memory_share


def get_throttled_ratio(behaviour: Behaviour) -> float:
    return 0.6 if behaviour.cpu_share >= 1 else 0.01


def _generate_container_points(fleet: Fleet, pod: SimulatedPod, trend: Trend, now: datetime) -> Points:
    get_ratio, start = partial(get_memory_ratio, fleet, pod), now - MEMORY_RANGE
    if trend == "memory":
        return _sample_minimums(get_ratio, MEMORY_LIMIT, start, now, MEMORY_STEP, pod.created_at)
    if trend == "earlier_memory":
        earlier_points = _sample_minimums(
            get_ratio, MEMORY_LIMIT, start - EARLIER_MEMORY_RANGE, start, MEMORY_STEP, pod.created_at, stride=3
        )
        return [(now.timestamp(), max(value for _, value in earlier_points))] if earlier_points else []
    recent_behaviours = [pod.get_behaviour(now - RATE_RANGE * index / 6) for index in range(6)]
    values = {
        "cpu": fmean(behaviour.cpu_share for behaviour in recent_behaviours) * CPU_LIMIT,
        "cpu_periods": CPU_PERIODS_PER_SECOND,
        "throttled": fmean(map(get_throttled_ratio, recent_behaviours)) * CPU_PERIODS_PER_SECOND,
        "restarts": sum(now - RESTART_RANGE < at <= now for at in fleet.trends.termination_times.get(pod.name, ())),
    }
    return [(now.timestamp(), values[trend])]


def _sample_minimums(
    get_ratio: Callable[[datetime], float],
    capacity: float,
    start: datetime,
    end: datetime,
    step: timedelta,
    created_at: datetime,
    stride: int = 1,
) -> Points:
    times = (start + step * index for index in range(0, (end - start) // step + 1, stride))
    offsets = [step * index / SAMPLES_PER_STEP for index in range(SAMPLES_PER_STEP)]
    return [
        (at.timestamp(), capacity * min(get_ratio(max(at - offset, created_at)) for offset in offsets))
        for at in times
        if at >= created_at
    ]
