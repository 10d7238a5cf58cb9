"""Decides whether the top suspect may be named as the origin. A wrong origin is worse than a list of candidates."""

from collections.abc import Sequence

from graphs.origins.call_graph import CallGraph
from graphs.origins.changes import MODERATE, STRONG, WEAK
from graphs.origins.evidence import ServiceEvidence
from graphs.origins.scoring import WeightedService
from graphs.origins.signals import CAUSE_KINDS, SYMPTOM_KINDS, SignalKind

MIN_SCORE_RATIO = 2.0  # required ratio of the top score to any other


def is_confident(suspects: Sequence[WeightedService], alert_service: str, graph: CallGraph) -> bool:
    top, *others = suspects
    is_weak = top.symptom_score + top.cause_score < STRONG
    if is_weak or top.depth is None or any(_is_competing_suspect(other, top) for other in others):
        return False
    evidence = {suspect.service: suspect.evidence for suspect in suspects}
    if _may_inherit_from_callee(top.evidence, [evidence[name] for name in graph.callees[top.service]], graph):
        return False
    alert_strength = evidence[alert_service].get_strength(*SYMPTOM_KINDS)
    if top.alert_share >= 0.5 and alert_strength >= MODERATE:
        return _can_explain_alert(top, evidence[alert_service], graph)
    callers = [evidence[name] for name in graph.callers[top.service]]
    return alert_strength < STRONG and _has_standalone_evidence(top, callers)


def _is_competing_suspect(other: WeightedService, top: WeightedService) -> bool:
    if other.symptom_score >= STRONG and other.depth is not None:
        return True  # an independent fault, however small
    # The alert path cannot decide between two services with symptoms, because the graph may lack an edge.
    is_close_locally = other.symptom_score >= WEAK and MIN_SCORE_RATIO * other.local_score > top.local_score
    return is_close_locally or MIN_SCORE_RATIO * other.score > top.score


def _may_inherit_from_callee(top: ServiceEvidence, callees: Sequence[ServiceEvidence], graph: CallGraph) -> bool:
    """Return whether `top` has only symptoms, which could come from a callee that does not measure them."""
    if top.get_strength(*CAUSE_KINDS) >= STRONG:
        return False
    symptom = max(SYMPTOM_KINDS, key=top.get_strength)
    is_client_side = any(change.series.signal.startswith("client_") for change in top.changes.get(symptom, [])[:1])
    if not graph.has_edges or (is_client_side and callees) or any(callee.is_stale for callee in callees):
        return True
    return 2 * sum(not callee.is_observable(symptom) for callee in callees) > len(callees)


def _can_explain_alert(top: WeightedService, alert_evidence: ServiceEvidence, graph: CallGraph) -> bool:
    if top.symptom_score >= WEAK or top.evidence.get_strength(SignalKind.OUTAGE) >= STRONG:
        return True
    # A database that lacks CPU or memory raises its callers' latency, and rarely causes errors alone.
    return graph.has_edges and alert_evidence.get_strength(SignalKind.LATENCY) >= STRONG


def _has_standalone_evidence(top: WeightedService, callers: Sequence[ServiceEvidence]) -> bool:
    """Return whether `top` has a cause with a symptom, or a strong symptom that `callers` also measure.

    Such evidence is required when the symptoms of the alerting service are weak.
    """
    if top.cause_score >= STRONG:
        return top.symptom_score >= WEAK
    symptoms = [change for kind in SYMPTOM_KINDS for change in top.evidence.changes.get(kind, ())]
    is_seen_on_calls = any(change.series.callee and change.strength >= STRONG for change in symptoms)
    is_seen_in_callers = any(caller.get_strength(*SYMPTOM_KINDS) >= WEAK for caller in callers)
    return top.symptom_score >= STRONG + MODERATE and (is_seen_on_calls or is_seen_in_callers)
