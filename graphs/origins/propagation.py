"""Separates a service's own symptoms from those that propagate from its callees."""

import math
from collections import defaultdict
from collections.abc import Mapping

from graphs.origins.call_graph import CallGraph
from graphs.origins.changes import MODERATE, STRONG, WEAK, SeriesChange
from graphs.origins.evidence import EvidenceByService, ServiceEvidence
from graphs.origins.signals import CAUSE_KINDS, SYMPTOM_KINDS, SignalKind
from graphs.origins.tuning import Tuning

Shares = dict[str, float]  # by service; the sum is at most 1
MAX_CALLS_PER_REQUEST = 10.0  # any further traffic of the callee comes from other callers
MIN_CALLS_PER_REQUEST = 0.001
DAMPING_FACTOR = 0.98  # per call edge, so that propagation converges in a cycle


def compute_inherited_shares(
    service: str, kind: SignalKind, evidence: EvidenceByService, graph: CallGraph, tuning: Tuning
) -> Shares:
    """Return the share of the `kind` symptom of `service` that each of its callees accounts for."""
    significant = _list_significant_changes(evidence[service].changes[kind])
    symptom = significant[(len(significant) - 1) // 2]
    coverage: Shares = {}  # the fraction of the symptom that the callee could explain
    weights: Shares = {}  # its weight relative to the other callees
    indirect: Shares = {}
    # A symptom propagates undetected through a service that does not measure it.
    for name in graph.compute_depths(service, should_expand=lambda name: not evidence[name].is_observable(kind)):
        callee = evidence[name]
        if not callee.changes:
            continue
        if kind in callee.changes:
            calls_per_request = _estimate_calls_per_request(service, evidence[service], callee)
            share = _list_significant_changes(callee.changes[kind])[-1].delta / symptom.delta
            if "error_log_rate" in (symptom.series.signal, callee.changes[kind][0].series.signal):
                # A log rate is not comparable with a request rate.
                share, calls_per_request = callee.get_strength(kind) / symptom.strength, 1.0
            share *= min(1, callee.get_strength(kind) / MODERATE)
            weights[name] = share * calls_per_request
            # Even an infrequent call can determine a percentile.
            is_average = kind is SignalKind.ERRORS or symptom.series.signal == "latency_mean"
            coverage[name] = tuning.fan_out * share * (calls_per_request if is_average else max(1, calls_per_request))
        indirect[name] = _compute_indirect_share(kind, evidence[service], callee)
    direct = min(1, math.fsum(coverage.values()))
    shares = _split_by_weight(direct, weights)
    for name, share in _split_by_weight((1 - direct) * max(indirect.values(), default=0), indirect).items():
        shares[name] = shares.get(name, 0) + share
    return shares


def propagate_shares(start: str, shares_by_service: Mapping[str, Shares]) -> Shares:
    """Return the final distribution of the symptoms of `start`, after each service forwards its inherited shares."""
    totals: Shares = defaultdict(float)
    frontier = {start: 1.0}
    while frontier:
        next_frontier: Shares = defaultdict(float)
        for service, amount in frontier.items():
            shares = shares_by_service.get(service, {})
            totals[service] += amount * (1 - DAMPING_FACTOR * math.fsum(shares.values()))
            for callee, share in shares.items():
                next_frontier[callee] += amount * DAMPING_FACTOR * share
        frontier = next_frontier if math.fsum(next_frontier.values()) > 0.01 else {}
    return totals


def _list_significant_changes(changes: list[SeriesChange]) -> list[SeriesChange]:
    """Return the `changes` that have at least half the top strength, in ascending order of their delta."""
    return sorted((item for item in changes if 2 * item.strength >= changes[0].strength), key=lambda item: item.delta)


def _estimate_calls_per_request(caller_name: str, caller: ServiceEvidence, callee: ServiceEvidence) -> float:
    request_rate, call_rate = caller.rates.get(""), callee.get_rate_from(caller_name)
    if not request_rate or call_rate is None:
        return 1.0
    return min(MAX_CALLS_PER_REQUEST, max(MIN_CALLS_PER_REQUEST, call_rate / request_rate))


def _compute_indirect_share(kind: SignalKind, caller: ServiceEvidence, callee: ServiceEvidence) -> float:
    """Return the share of the `kind` symptom of `caller` that is explained by other kinds of change in `callee`."""
    if not callee.is_observable(kind):
        return _normalize_strength(callee.get_strength(*SYMPTOM_KINDS, *CAUSE_KINDS, SignalKind.TRAFFIC))
    # High latency causes timeouts, and errors cause slow retries.
    other_kind = SignalKind.ERRORS if kind is SignalKind.LATENCY else SignalKind.LATENCY
    common_strength = min(callee.get_strength(other_kind) / 2, caller.get_strength(other_kind))
    fallback_share = _normalize_strength(callee.get_strength(other_kind, SignalKind.TRAFFIC) / 2) / 2
    return max(_compute_outage_share(kind, callee), _normalize_strength(common_strength), fallback_share)


def _compute_outage_share(kind: SignalKind, callee: ServiceEvidence) -> float:
    """Return the share of a caller's `kind` symptom that is explained by an outage of `callee`.

    A callee reports no errors during an outage. The share is reduced unless `callee` lost samples or traffic, because
    other pods may serve requests while one restarts.
    """
    outages = callee.changes.get(SignalKind.OUTAGE, [])
    confidence = _normalize_strength(callee.get_strength(SignalKind.OUTAGE))
    if any(change.after is None for change in outages) or callee.traffic_growth < -0.5:
        return confidence
    return 0 if kind in callee.measured_by_callers else confidence / 2


def _normalize_strength(strength: float) -> float:
    return min(1, max(0, (strength - WEAK) / (STRONG - WEAK)))


def _split_by_weight(amount: float, weights: Shares) -> Shares:
    total = math.fsum(weights.values())
    return {name: amount * weight / total for name, weight in weights.items() if amount and weight}
