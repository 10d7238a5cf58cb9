"""Requires positive evidence of a pod's health, because a pod without samples also shows no symptoms."""

from graphs.analysis.case import Case
from graphs.formatting import format_rate
from graphs.models.diagnosis import REQUEST_SYMPTOM_KINDS, Host, HostCheck, Snapshot, SymptomKind
from graphs.models.metrics import Windows

MIN_TRAFFIC_SHARE = 0.1  # of a pod's traffic before the fix; less may be only probes


def get_request_windows(case: Case, host: Host) -> Windows:
    """Return the request counts of `host`, or those of the service if the metrics have no pod label."""
    traffic = case.observations.traffic
    return (traffic and traffic.service) or host.windows


def find_unverified_reason(
    case: Case, check: HostCheck, trigger_symptoms: frozenset[SymptomKind], before: Snapshot
) -> str | None:
    """Return why the pod of `check` is not verified healthy on the signals in `trigger_symptoms`, or None."""
    host, name = check.host, check.host.name
    for symptom in check.symptoms:
        if symptom.kind in trigger_symptoms or symptom.kind not in ("memory", "node"):
            return f"{name}: {symptom.text}"
    if not host.ready:
        return f"{name} is not Ready"
    if "memory" in trigger_symptoms and not host.memory:
        return f"{name} has no memory samples"
    if not trigger_symptoms & REQUEST_SYMPTOM_KINDS:
        return None
    windows = get_request_windows(case, host)
    if not windows or windows[0].seconds > case.recent_seconds:
        return f"{name} has no recent request samples"
    rate = max(counts.requests / counts.seconds for counts in windows if counts.seconds <= case.recent_seconds)
    rate_per_pod = (before.rate or 0) / max(before.ready or 0, 1)
    if rate < rate_per_pod * MIN_TRAFFIC_SHARE:
        return f"{name} gets {format_rate(rate)} requests, where a pod got {format_rate(rate_per_pod)} before"
    if case.get_error_state(windows).state == "unknown":
        return f"{name} has too few requests to judge"
    latency = case.observations.latency
    if "slow" in trigger_symptoms and not host.timing and not (latency and latency.service):
        return f"{name} has no latency samples"
    return None
