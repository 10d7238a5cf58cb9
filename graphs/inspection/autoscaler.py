"""Detects autoscalers that are at their maximum replica count."""

from collections.abc import Iterator

from graphs.formatting import format_count
from graphs.inspection.collection import FleetObservations
from graphs.models.inspection import Concern


def detect_maxed_autoscalers(fleet: FleetObservations) -> Iterator[Concern]:
    for workload in fleet.workloads:
        autoscaler = fleet.autoscalers.get(workload.target)
        # `current` also counts the extra pods of a rollout, and `desired` does not.
        if not autoscaler or min(autoscaler.current, autoscaler.desired) < autoscaler.maximum:
            continue
        # Skip a deliberately fixed size.
        if autoscaler.minimum == autoscaler.maximum and not autoscaler.is_limited_by_maximum:
            continue
        state = f"{format_count(autoscaler.current, 'replica')}, of {autoscaler.minimum} to {autoscaler.maximum}"
        state += "; ScalingLimited by TooManyReplicas" if autoscaler.is_limited_by_maximum else ""
        source = f"HorizontalPodAutoscaler {workload.target.namespace}/{autoscaler.name}"
        yield Concern(
            check="autoscaler",
            target=workload.target,
            text=f"its autoscaler is at its maximum of {autoscaler.maximum}"
            + (" and wants more" if autoscaler.is_limited_by_maximum else ""),
            evidence=(fleet.build_claim(state, source),),
            next_step=f"Raise maxReplicas of {autoscaler.managed_by or autoscaler.name}, or find what added the load.",
            urgency=autoscaler.is_limited_by_maximum,
        )
