"""Scores each service by its own evidence and by the share of the alert that propagates to it."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from graphs.origins.call_graph import CallGraph
from graphs.origins.changes import MODERATE, STRONG, WEAK
from graphs.origins.evidence import EvidenceByService, ServiceEvidence
from graphs.origins.propagation import Shares, compute_inherited_shares, propagate_shares
from graphs.origins.signals import CAUSE_KINDS, SYMPTOM_KINDS, SignalKind
from graphs.origins.tuning import Tuning

RETAINED_SYMPTOM_SHARE = 0.1  # of an inherited symptom, so that affected services rank above unaffected ones
NETWORK_WEIGHT = 0.25  # network use changes for many harmless reasons
UNREACHABLE_WEIGHT = 0.5  # not 0, because the graph may lack an edge


@dataclass
class WeightedService:
    service: str
    evidence: ServiceEvidence
    symptom_score: float = 0.0  # the strength of the symptoms that it did not inherit
    cause_score: float = 0.0
    indirect_score: float = 0.0  # lost traffic, network use and the state of its neighbours
    alert_share: float = 0.0  # of the alerting service's symptoms
    depth: int | None = None  # call depth from the alerting service; None if unreachable
    score: float = 0.0

    @property
    def local_score(self) -> float:
        return self.symptom_score + self.cause_score + self.indirect_score


def score_services(
    alert_service: str, evidence: EvidenceByService, graph: CallGraph, tuning: Tuning
) -> list[WeightedService]:
    """Return all services with their scores, the most likely origin first."""
    suspects = {service: WeightedService(service, service_evidence) for service, service_evidence in evidence.items()}
    shares = {service: _score_local_evidence(suspect, evidence, graph, tuning) for service, suspect in suspects.items()}
    depths = {alert_service: 0, **graph.compute_depths(alert_service)}
    for service, share in propagate_shares(alert_service, shares).items():
        if suspect := suspects.get(service):
            suspect.alert_share = share
            # In a cycle every service inherits its symptoms, so assign them by the propagated share.
            suspect.symptom_score = max(suspect.symptom_score, share * suspect.evidence.get_strength(*SYMPTOM_KINDS))
    if graph.has_edges:
        _score_shared_neighbors(suspects, graph)
    # A weak symptom of the alerting service may be noise, and so may the path derived from it.
    alert_strength = evidence[alert_service].get_strength(*SYMPTOM_KINDS) if alert_service in evidence else 0.0
    path_weight = tuning.path_weight * min(1, alert_strength / MODERATE)
    for service, suspect in suspects.items():
        suspect.depth = depths.get(service)
        suspect.score = suspect.local_score * (1 + path_weight * suspect.alert_share)
        if alert_strength < WEAK:
            suspect.alert_share = 0.0
        if suspect.depth is None and len(depths) > 1:
            suspect.score *= UNREACHABLE_WEIGHT
    # Rounding makes the result independent of the summation order, which depends on the service names.
    return sorted(
        suspects.values(), key=lambda item: (-round(item.score, 9), math.inf if item.depth is None else item.depth)
    )


def _score_local_evidence(
    suspect: WeightedService, evidence: EvidenceByService, graph: CallGraph, tuning: Tuning
) -> Shares:
    """Set the local scores of `suspect`, and return the shares of its symptoms that are attributed to its callees."""
    service_evidence = suspect.evidence
    symptom_strength = service_evidence.get_strength(*SYMPTOM_KINDS)
    callee_shares: Shares = defaultdict(float)
    for kind in SYMPTOM_KINDS:
        if kind in service_evidence.changes:
            for callee, share in compute_inherited_shares(suspect.service, kind, evidence, graph, tuning).items():
                callee_shares[callee] += share * service_evidence.get_strength(kind) / symptom_strength
    inherited = math.fsum(callee_shares.values())
    suspect.symptom_score = symptom_strength * (1 - (1 - RETAINED_SYMPTOM_SHARE) * inherited)
    # An affected service queues requests, fails probes and aborts calls, so its other evidence is discounted too.
    affected_share = inherited * min(1, symptom_strength / STRONG)
    suspect.cause_score = (1 - affected_share / 2) * tuning.cause_weight * service_evidence.get_strength(*CAUSE_KINDS)
    network_score = NETWORK_WEIGHT * service_evidence.get_strength(SignalKind.NETWORK)
    suspect.indirect_score = (1 - affected_share) * (service_evidence.get_strength(SignalKind.TRAFFIC) + network_score)
    return callee_shares


def _score_shared_neighbors(suspects: Mapping[str, WeightedService], graph: CallGraph) -> None:
    """Raise the score of each of `suspects` that is a common caller or callee of several failing services.

    One shared fault is more likely than simultaneous independent faults.
    """
    failing = {service: replace(suspect) for service, suspect in suspects.items() if suspect.symptom_score >= STRONG}
    for service, suspect in suspects.items():
        if suspect.evidence.measured.isdisjoint(SYMPTOM_KINDS):
            neighbors, min_count = graph.callers[service], 2
        elif suspect.evidence.get_strength(*SYMPTOM_KINDS) >= STRONG:
            neighbors, min_count = graph.callees[service], 3
        else:
            continue
        failing_neighbors = [failing[name] for name in neighbors if name in failing]
        if len(failing_neighbors) >= min_count and 2 * len(failing_neighbors) > len(neighbors):
            suspect.indirect_score += math.fsum(other.symptom_score for other in failing_neighbors)
            neighbor_share = math.fsum(other.alert_share for other in failing_neighbors)
            suspect.alert_share = min(1, suspect.alert_share + neighbor_share)
