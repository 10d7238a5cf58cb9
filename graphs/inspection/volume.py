"""Detects persistent volumes that are full or filling."""

from collections.abc import Iterator

from graphs.formatting import format_bytes, format_duration, format_percent
from graphs.inspection.collection import FleetObservations
from graphs.inspection.growth import find_steady_growth
from graphs.models.citations import join_sources
from graphs.models.cluster import Target
from graphs.models.inspection import Concern

FULL_THRESHOLD = 0.95


def detect_filling_volumes(fleet: FleetObservations) -> Iterator[Concern]:
    for target, pod_records in fleet.pods.items():
        claims = sorted({claim for record in pod_records for claim in record.claims})
        yield from filter(None, (_check_volume(fleet, target, claim) for claim in claims))


def _check_volume(fleet: FleetObservations, target: Target, claim: str) -> Concern | None:
    used_series, free_series, key = fleet.trends["volume_use"], fleet.trends["volume_room"], (target.namespace, claim)
    used, free = used_series.get_latest_value(key), free_series.get_latest_value(key)
    if not used or free is None:
        return None
    used_ratio, trend = used / (used + free), find_steady_growth(used_series.points[key], used + free)
    if trend and trend.time_to_limit > fleet.policy.inspection.horizon:
        trend = None
    if not trend and used_ratio < FULL_THRESHOLD:
        return None
    text = f"volume {claim} is {format_percent(used_ratio)} full"
    sizes = f"{format_bytes(used)} are used, and {format_bytes(free)} are free"
    evidence = [fleet.build_claim(sizes, join_sources([used_series.query, free_series.query]))]
    if trend:
        text += f", and fills in about {format_duration(trend.time_to_limit)}"
        growth = f"It grew by {format_bytes(trend.per_hour)} an hour over {format_duration(trend.duration)}"
        evidence.insert(0, fleet.build_claim(growth, trend.cite_points(used_series.query)))
    return Concern(
        check="volume",
        target=target,
        subject=claim,
        text=text,
        evidence=tuple(evidence),
        next_step=f"Delete what is not needed, or raise spec.resources.requests.storage of the claim {claim}.",
        urgency=max(trend.urgency if trend else 0, used_ratio >= FULL_THRESHOLD),
        due_at=fleet.at + trend.time_to_limit if trend else None,
    )
