"""Measures every series and attributes each change to a service."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from graphs.models.origins import RankingInput, SignalSeries
from graphs.origins.call_graph import CallGraph
from graphs.origins.changes import MODERATE, STRONG, WEAK, SeriesChange, compute_median, measure_change
from graphs.origins.evidence import EvidenceByService, ServiceEvidence
from graphs.origins.signals import CAUSE_KINDS, SIGNALS, SYMPTOM_KINDS, SignalKind
from graphs.origins.tuning import EVENT_DELAY_SECONDS, RAMP_SECONDS, RECENT_BASELINE_SECONDS, Tuning

MIN_RATE_WINDOW_SECONDS = 60.0  # the shortest period that a rate sample usually covers
CallEdge = tuple[str, str]
MIN_CONFIRMATION_RATIO = 0.7  # a callee confirms a change if it measures this fraction of the caller's delta
HALF_WEIGHT_REQUESTS = 5  # a symptom based on this many requests has half its strength
HALVED_LOG_RATIO = math.log(0.5)
# Latency and error ratio are undefined without traffic, but these are reported even then.
HEARTBEAT_SIGNALS = ("request_rate", "cpu", "memory")
OUTAGE_STRENGTH = 2.5 * STRONG  # equal to an error ratio that rises from 0 to 0.5


def collect_evidence(
    inputs: RankingInput, all_series: Sequence[SignalSeries], graph: CallGraph, onset: float, tuning: Tuning
) -> dict[str, ServiceEvidence]:
    evidence = {service: ServiceEvidence() for service in graph.services}
    end = max((series.times[-1] for series in all_series), default=onset)
    series_by_service: dict[str, list[SignalSeries]] = defaultdict(list)
    changes = []
    for series in all_series:
        service_evidence = evidence[series.callee or series.service]
        _record_coverage(service_evidence, series, onset, end - inputs.step / 2)
        if not series.callee:
            series_by_service[series.service].append(series)
        change = measure_change(series, onset, inputs.step, tuning)
        if change and change.kind is not SignalKind.TRAFFIC:
            changes.append(change)
        elif change and not series.callee:
            service_evidence.traffic_change = change

    seconds = end - onset + max(inputs.step, MIN_RATE_WINDOW_SECONDS)
    changes = [_discount_low_traffic(change, evidence, seconds) for change in changes]
    for service, change in _attribute_changes(changes, all_series):
        if not _is_explained_by_traffic(change, evidence[service], (evidence[name] for name in graph.callers[service])):
            evidence[service].add_change(change)
    for service, service_series in series_by_service.items():
        if outage := _detect_outage(service_series, onset, end, inputs.step):
            evidence[service].add_change(outage)
    _drop_harmless_deploys(evidence, graph)
    _attribute_lost_traffic(evidence, graph)
    return evidence


def _record_coverage(evidence: ServiceEvidence, series: SignalSeries, onset: float, stale_before: float) -> None:
    kind = SIGNALS[series.signal].kind
    onset_index = bisect_left(series.times, onset)
    is_covered = onset_index > 0 and series.times[-1] >= onset - RECENT_BASELINE_SECONDS
    # The absence of error logs is weak evidence, because many failures are not logged.
    if is_covered and series.signal != "error_log_rate":
        evidence.measured.add(kind)
        if series.callee:
            evidence.measured_by_callers.add(kind)
    if kind is SignalKind.TRAFFIC:
        # The greater of before and after, because a fault often stops requests from being counted.
        parts = (series.values[:onset_index], series.values[onset_index:])
        evidence.rates[series.service if series.callee else ""] = max(compute_median(part) for part in parts if part)
        evidence.is_stale |= is_covered and not series.callee and series.times[-1] < stale_before


def _drop_harmless_deploys(evidence: EvidenceByService, graph: CallGraph) -> None:
    for service, service_evidence in evidence.items():
        if all(evidence[name].get_strength(*SYMPTOM_KINDS) < WEAK for name in (service, *graph.callers[service])):
            service_evidence.changes.pop(SignalKind.DEPLOY, None)


def _attribute_changes(
    changes: Sequence[SeriesChange], all_series: Sequence[SignalSeries]
) -> Iterator[tuple[str, SeriesChange]]:
    """Yield (service, change) for each of `changes`.

    A change measured on a call is normally attributed to the callee. It is attributed to the caller if most of the
    caller's calls degrade and the callees measure no change, because the caller's network or CPU is then the more
    likely fault.
    """
    caller_faults = {kind: _find_caller_faults(kind, changes, all_series) for kind in SYMPTOM_KINDS}
    for change in changes:
        series = change.series
        if _is_caller_side(series) and (series.service, series.callee) in caller_faults.get(change.kind, ()):
            yield series.service, change
        else:
            yield series.callee or series.service, change


def _find_caller_faults(
    kind: SignalKind, changes: Sequence[SeriesChange], all_series: Sequence[SignalSeries]
) -> set[CallEdge]:
    kind_changes = [change for change in changes if change.kind is kind]
    caller_changes = [change for change in kind_changes if change.strength >= WEAK and _is_caller_side(change.series)]
    if not caller_changes:
        return set()
    kind_series = [series for series in all_series if SIGNALS[series.signal].kind is kind]
    instrumented = {series.callee or series.service for series in kind_series if _is_callee_side(series)}
    calls = {(series.service, series.callee) for series in kind_series if _is_caller_side(series)}
    callee_deltas: dict[str, float] = defaultdict(float)
    for change in kind_changes:
        if _is_callee_side(change.series):
            callee = change.series.callee or change.series.service
            callee_deltas[callee] = max(callee_deltas[callee], change.delta)
    unconfirmed = {
        (change.series.service, change.series.callee)
        for change in caller_changes
        if callee_deltas[change.series.callee] < MIN_CONFIRMATION_RATIO * change.delta
    }
    # An uninstrumented callee, such as a database, cannot contradict its caller's measurement.
    disputed = {(caller, callee) for caller, callee in unconfirmed if callee in instrumented}

    calls_out, calls_in = Counter(caller for caller, _ in calls), Counter(callee for _, callee in calls)
    degraded_out, degraded_in = Counter(caller for caller, _ in unconfirmed), Counter(callee for _, callee in disputed)
    with_cause = {item.series.service for item in changes if item.kind in CAUSE_KINDS and item.strength >= STRONG}

    def count_indicators(service: str) -> int:
        return degraded_out[service] + degraded_in[service] + (service in with_cause)

    faulty_callers = {
        caller
        for caller, callee in disputed
        if 2 * degraded_out[caller] > calls_out[caller]
        and count_indicators(caller) > count_indicators(callee) - (calls_in[callee] - degraded_in[callee])
    }
    return {(caller, callee) for caller, callee in unconfirmed if caller in faulty_callers}


def _is_caller_side(series: SignalSeries) -> bool:
    return bool(series.callee) and not series.signal.startswith("served_")


def _is_callee_side(series: SignalSeries) -> bool:
    return not _is_caller_side(series) and not series.signal.startswith("client_")


def _discount_low_traffic(change: SeriesChange, evidence: EvidenceByService, seconds: float) -> SeriesChange:
    """Return `change` with reduced strength if it is based on few requests.

    With few requests, one outlier can move a percentile or a ratio.
    """
    series = change.series
    rate = evidence[series.callee or series.service].get_rate_from(series.service if series.callee else "")
    if rate is None or change.kind not in SYMPTOM_KINDS or series.signal == "error_log_rate":
        return change
    request_count = 1 + max(0, rate * seconds) * (change.delta if change.kind is SignalKind.ERRORS else 1)
    return change._replace(strength=change.strength / (1 + HALF_WEIGHT_REQUESTS / request_count))


def _is_explained_by_traffic(
    change: SeriesChange, service: ServiceEvidence, callers: Iterable[ServiceEvidence]
) -> bool:
    """Return whether a change in traffic accounts for most of `change`."""
    if not SIGNALS[change.series.signal].follows_load or (change.kind is SignalKind.MEMORY and change.delta < 0):
        return False
    loads = [service] if SignalKind.TRAFFIC in service.measured else callers
    return any(load.traffic_growth / change.log_ratio > 2 / 3 for load in loads)


def _attribute_lost_traffic(evidence: EvidenceByService, graph: CallGraph) -> None:
    """Add evidence for each service that lost traffic while its callers did not.

    The loss is attributed to the service if it appears unreachable. If the service shows no fault and no caller is
    slow, the loss is attributed to the callers, which probably abort before the call.
    """
    for service, service_evidence in evidence.items():
        callers = [evidence[name] for name in graph.callers[service] if SignalKind.TRAFFIC in evidence[name].measured]
        traffic_change, growth = service_evidence.traffic_change, service_evidence.traffic_growth
        if not graph.has_edges or not callers or not traffic_change or growth > HALVED_LOG_RATIO:
            continue
        own_share = 1 - min(0, *(caller.traffic_growth for caller in callers)) / growth
        if own_share < 0.5:
            continue
        loss = traffic_change._replace(strength=min(STRONG, traffic_change.strength) * own_share)
        has_slow_caller = any(caller.get_strength(SignalKind.LATENCY) >= STRONG for caller in callers)
        if has_slow_caller or service_evidence.get_strength(*SYMPTOM_KINDS, *CAUSE_KINDS) >= MODERATE:
            service_evidence.add_change(loss)
        else:
            for caller in callers:
                caller.add_change(loss._replace(strength=loss.strength / len(callers)))


def _detect_outage(own_series: Sequence[SignalSeries], onset: float, end: float, step: float) -> SeriesChange | None:
    """Return an outage change if `own_series` show that the service stopped reporting metrics, or None.

    Missing metrics are the only sign of a crashed service.
    """

    def has_stopped(series: SignalSeries) -> bool:
        return end - series.times[-1] >= max(RAMP_SECONDS, 1.5 * step)

    def was_regular(series: SignalSeries) -> bool:
        expected_count = (series.times[-1] - series.times[0]) / step + 1
        is_recent = series.times[-1] >= onset - max(EVENT_DELAY_SECONDS, 2 * step)
        return is_recent and len(series.times) >= max(3, 0.8 * expected_count)

    heartbeats = [series for name in HEARTBEAT_SIGNALS for series in own_series if series.signal == name]
    stopped = (series for series in heartbeats if has_stopped(series) and was_regular(series))
    if (stale_series := next((series for series in stopped if compute_median(series.values)), None)) is None:
        return None
    # If other series still show activity, the missing series is a monitoring gap.
    request_kinds = (SignalKind.TRAFFIC, SignalKind.LATENCY)
    request_series = [series for series in own_series if SIGNALS[series.signal].kind in request_kinds]
    if any(not has_stopped(series) and series.values[-1] > 0 for series in request_series or heartbeats):
        return None
    return SeriesChange(stale_series, SignalKind.OUTAGE, compute_median(stale_series.values), None, OUTAGE_STRENGTH)
