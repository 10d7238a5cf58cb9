"""Selects the query that reproduces a figure of a diagnosis: the same statistic, window and pods."""

from collections.abc import Iterable
from typing import Literal

from graphs.analysis.diagnosis_builder import get_service_windows
from graphs.analysis.error_ratios import classify_error_state
from graphs.models.citations import join_sources, pin_query
from graphs.models.diagnosis import Diagnosis, Host, SymptomKind

type BaselineField = Literal["rate", "quiet_rate", "error_ratio", "mean_latency"]


def cite_pod_list(diagnosis: Diagnosis) -> str:
    target = diagnosis.workload.target
    return f"pods of {target.kind} {target}"


def cite_revisions(diagnosis: Diagnosis) -> str:
    target = diagnosis.workload.target
    return f"revisions of {target.kind} {target}"


def cite_requests(diagnosis: Diagnosis, seconds: int | None, hosts: Iterable[Host] | None = None) -> str | None:
    """Return the query for the requests of `hosts` (default: all live pods) over `seconds`, summed by outcome."""
    traffic = diagnosis.observations.traffic
    if not traffic or not seconds:
        return None
    hosts = diagnosis.hosts if hosts is None else hosts
    pods = [host.name for host in hosts if any(counts.seconds == seconds for counts in host.windows)]
    return traffic.render_total_query(pods, seconds)


def _cite_mean_latency(diagnosis: Diagnosis) -> str | None:
    """Return the query that reproduces `snapshot.mean_latency`."""
    latency = diagnosis.observations.latency
    if not latency:
        return None
    pods = [host.name for host in diagnosis.hosts if host.timing]
    if total_query := latency.total_mean and latency.total_mean.render_query(pods, latency.pods, latency.seconds):
        return total_query
    # The figure is the mean of the pods' means, weighted by their requests.
    traffic = diagnosis.observations.traffic
    weight_query = traffic.render_query(latency.seconds) if traffic and latency.pods else None
    return join_sources([latency.mean_query or latency.query, weight_query])


def cite_baseline(diagnosis: Diagnosis, baseline_field: BaselineField) -> str | None:
    """Return the query for `baseline_field`, evaluated at the time of the history point that supplied the value."""
    history, value = diagnosis.observations.history, getattr(diagnosis.baseline, baseline_field)
    if not history or value is None:
        return None
    if baseline_field == "mean_latency" and value == history.latency_yesterday and history.yesterday_query:
        return history.yesterday_query
    query = (history.mean_query if baseline_field == "mean_latency" else "") or history.query
    point_field = "rate" if baseline_field == "quiet_rate" else baseline_field
    return next((pin_query(query, point.at) for point in history.points if getattr(point, point_field) == value), query)


def cite_service_symptom(diagnosis: Diagnosis, kind: SymptomKind) -> str:
    """Return the queries that reproduce the service symptom of `kind`."""
    peer_baseline, sources = diagnosis.peer_baseline, []
    if kind == "errors":
        windows = get_service_windows(diagnosis.hosts, diagnosis.observations)
        counts = classify_error_state(windows, peer_baseline.limits, peer_baseline.recent_seconds).counts
        sources = [cite_requests(diagnosis, counts.seconds if counts else None)]
    elif kind == "slow":
        sources = [_cite_mean_latency(diagnosis), cite_baseline(diagnosis, "mean_latency")]
    elif kind == "stalled":
        sources = [cite_requests(diagnosis, peer_baseline.recent_seconds), cite_baseline(diagnosis, "rate")]
    return join_sources(sources) or cite_pod_list(diagnosis)


def cite_service_symptoms(diagnosis: Diagnosis) -> tuple[str, ...]:
    return tuple(cite_service_symptom(diagnosis, symptom.kind) for symptom in diagnosis.symptoms)


def cite_pod_symptom(diagnosis: Diagnosis, host: Host, kind: SymptomKind) -> str:
    """Return the query for the symptom `kind` of `host`. Results are per pod, so all suspects share one source."""
    observations, peer_baseline = diagnosis.observations, diagnosis.peer_baseline
    if kind == "errors" and observations.traffic:
        counts = classify_error_state(host.windows, peer_baseline.limits, peer_baseline.recent_seconds).counts
        return observations.traffic.render_query(counts.seconds if counts else peer_baseline.recent_seconds)
    if kind == "stalled" and observations.traffic:
        return observations.traffic.render_query(peer_baseline.recent_seconds)
    if kind == "slow" and observations.latency:
        return observations.latency.query
    if kind == "memory" and observations.usage:
        return observations.usage.memory_query
    return cite_pod_list(diagnosis)
