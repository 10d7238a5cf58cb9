"""Verdicts for a diagnosis without pods to check. "healthy" requires complete data."""

import shlex
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from graphs.analysis.case import build_claim
from graphs.analysis.citations import cite_requests, cite_service_symptom
from graphs.analysis.collector import Collector
from graphs.analysis.diagnosis_builder import get_service_windows
from graphs.analysis.error_ratios import classify_error_state
from graphs.analysis.stalls import is_idle
from graphs.analysis.symptoms import find_peak_memory_ratio
from graphs.collectors import initial
from graphs.formatting import format_count, format_duration, format_list, format_percent
from graphs.models.citations import pin_query
from graphs.models.diagnosis import Claim, Diagnosis, Verdict
from graphs.models.metrics import find_window
from graphs.verdicts.builder import build_verdict
from graphs.verdicts.omitted_pods import describe_omission, find_unhealthy_omitted_pods

SPIKE_LOOKBACK = timedelta(minutes=30)
RECENT_RESTART = timedelta(minutes=10)
RECHECK_DELAY = timedelta(minutes=1)
NOTHING_FOUND = "nothing found in what I checked"
ALERT_STILL_FIRES = "The alert still fires. Its window may trail, or it watches something that triaged does not."
COULD_NOT_SEE = "could not see, needs you"
# "healthy" does not depend on these. The failure of any other collector means that a check was skipped.
CONTEXT_COLLECTORS = (initial.REVISIONS, initial.CONFIG_MAPS, initial.BUDGETS, initial.EVENTS, initial.LOCK)


def build_no_suspect_verdict(diagnosis: Diagnosis, alert_firing: bool) -> Verdict:
    """Build the verdict when no pod needs a check: nothing is severe, data is insufficient, or no pod exists."""
    verdict = _evaluate_live_pods(diagnosis, alert_firing)
    if verdict.severe or verdict.cause == "could_not_see" or not (pods := find_unhealthy_omitted_pods(diagnosis)):
        return verdict
    update = {
        "cause": "omitted_pod",
        "severe": any(not (pod.failed or pod.terminating) for pod in pods),
        "headline": f"pod {pods[0].name} {describe_omission(pods[0])}",
        "next_step": "Read the pod's status and log. No restart is offered, because the workload no longer counts it.",
        "command": shlex.join(["kubectl", "describe", "pod", "-n", pods[0].namespace, pods[0].name]),
    }
    return verdict.model_copy(update=update)


def _evaluate_live_pods(diagnosis: Diagnosis, alert_firing: bool) -> Verdict:
    observations, snapshot, thresholds = diagnosis.observations, diagnosis.snapshot, diagnosis.peer_baseline.limits
    if observations.pods is None:
        return _build_missing_data_verdict(diagnosis, "Check the bot's access to Kubernetes.")
    if diagnosis.workload.target.traits.is_batch:
        return _build_job_verdict(diagnosis, alert_firing)
    if diagnosis.workload.target.kind == "Pod" and not diagnosis.hosts:
        return build_verdict(diagnosis, "no_pods", "the pod has completed or is terminating")
    if not diagnosis.hosts:
        claims = [
            build_claim(diagnosis, symptom.text, source=cite_service_symptom(diagnosis, symptom.kind))
            for symptom in diagnosis.symptoms
        ]
        headline = "no pods are running" if snapshot.desired else "scaled to zero"
        claims = claims or [build_claim(diagnosis, "It asks for 0 pods")]
        return build_verdict(diagnosis, "no_pods", headline, claims=claims)
    if observations.traffic is None:
        return _build_missing_data_verdict(diagnosis, "Check Prometheus.")

    windows, recent_seconds = get_service_windows(diagnosis.hosts, observations), diagnosis.peer_baseline.recent_seconds
    if not windows or windows[0].seconds > recent_seconds:
        no_samples = build_claim(diagnosis, "Prometheus has no recent request samples for these pods", "errors")
        if windows or not any(host.memory for host in diagnosis.hosts):
            return _build_missing_data_verdict(diagnosis, "Check that Prometheus scrapes these pods.", no_samples)
        headline = "no request metrics, so only its pods were checked"
        return _build_inconclusive_verdict(diagnosis, headline, no_samples, ALERT_STILL_FIRES if alert_firing else "")

    state, counts = classify_error_state(windows, thresholds, recent_seconds)
    if state == "unknown" and counts:
        requests = format_count(counts.requests, "request")
        text = f"{counts.errors:,.0f} of {requests} failed in {format_duration(counts.seconds)}"
        reason = build_claim(diagnosis, text, source=cite_requests(diagnosis, counts.seconds))
        next_step = "Wait for more requests. An alert on a ratio needs a floor on their number."
        return _build_inconclusive_verdict(diagnosis, "too few requests to judge", reason, next_step)
    verdict = _check_starting_or_idle_pods(diagnosis)
    return verdict or _build_no_symptom_verdict(diagnosis, alert_firing, is_service_recovered=state == "healed")


def _build_inconclusive_verdict(diagnosis: Diagnosis, headline: str, reason: Claim, next_step: str) -> Verdict:
    """Return the verdict for a workload whose error ratio is unknown, with the status of its pods."""
    starting_count = _count_starting_pods(diagnosis)
    return build_verdict(
        diagnosis,
        "too_little_data",
        f"{format_count(starting_count, 'pod')} not Ready yet; {headline}" if starting_count else headline,
        claims=[reason, _describe_readiness(diagnosis), _describe_restarts(diagnosis), _describe_memory(diagnosis)],
        next_step=next_step,
        check_again_at=diagnosis.snapshot.at + RECHECK_DELAY if starting_count else None,
    )


def _build_warming_up_verdict(diagnosis: Diagnosis, headline: str, claims: list[Claim]) -> Verdict:
    check_at = diagnosis.snapshot.at + RECHECK_DELAY
    return build_verdict(diagnosis, "warming_up", headline, claims=claims, check_again_at=check_at)


def _build_job_verdict(diagnosis: Diagnosis, alert_firing: bool) -> Verdict:
    job = diagnosis.workload.job
    if not job:
        return build_verdict(diagnosis, "no_pods", "it has no Job to look at")
    text = f"Job {job.name}: {job.state} since {format_duration(diagnosis.snapshot.at - job.at)} ago. {job.reason}"
    claims = [build_claim(diagnosis, text.strip(), source=f"Job {job.name}")]
    if job.state == "failed":
        headline = f"Job {job.name} failed"
        return build_verdict(diagnosis, "job_failed", headline, claims=claims, next_step="Its pods are gone.")
    if job.state == "running":
        claims += [_describe_readiness(diagnosis), *_list_recent_exits(diagnosis)]
        if not diagnosis.hosts:
            return build_verdict(diagnosis, "no_pods", f"Job {job.name} is unfinished and has no pod", claims=claims)
        if _count_starting_pods(diagnosis):
            return _build_warming_up_verdict(diagnosis, "its pods are starting", claims)
    if alert_firing and diagnosis.workload.target.kind == "CronJob":
        claims.append(build_claim(diagnosis, "Earlier Jobs were not checked, and the alert may be about one of them"))
    cause = "nothing_found" if alert_firing or _has_failed_collector(diagnosis, initial.COLLECTORS) else "healthy"
    headline = "its latest run succeeded" if job.state == "succeeded" else "it is running"
    return build_verdict(diagnosis, cause, headline, claims=claims, next_step=ALERT_STILL_FIRES if alert_firing else "")


def _describe_error_spike(diagnosis: Diagnosis) -> Claim | None:
    """Return a claim with the period and the peak ratio of errors within `SPIKE_LOOKBACK`, if there were any."""
    history, now = diagnosis.observations.history, diagnosis.snapshot.at
    threshold = diagnosis.peer_baseline.limits.error_ratio
    recent_points = (point for point in (history.points if history else ()) if now - point.at < SPIKE_LOOKBACK)
    failing_points = [point for point in recent_points if (point.error_ratio or 0) > threshold]
    if not history or not failing_points:
        return None
    worst_point = max(failing_points, key=lambda point: point.error_ratio or 0)
    peak_text = format_percent(worst_point.error_ratio or 0)
    source = pin_query(history.query, worst_point.at)
    text = f"Up to {peak_text} of requests failed, from about {format_duration(now - failing_points[0].at)} ago"
    return build_claim(diagnosis, f"{text} to {format_duration(now - failing_points[-1].at)} ago", source=source)


def _check_starting_or_idle_pods(diagnosis: Diagnosis) -> Verdict | None:
    """Return a verdict if pods without symptoms are still starting or report almost no requests."""
    snapshot, peer_baseline = diagnosis.snapshot, diagnosis.peer_baseline
    if starting_count := _count_starting_pods(diagnosis):
        claims = [_describe_readiness(diagnosis), *_list_recent_exits(diagnosis)]
        return _build_warming_up_verdict(diagnosis, f"{format_count(starting_count, 'pod')} still starting", claims)
    seconds = peer_baseline.recent_seconds
    idle_names = [
        host.name
        for host in diagnosis.hosts
        if peer_baseline.idle_threshold
        and (snapshot.at - host.started_at).total_seconds() > 2 * seconds
        and (not find_window(host.windows, seconds) or is_idle(host.windows, peer_baseline.idle_threshold, seconds))
    ]
    if not idle_names:
        return None
    text = f"The others are busy, but almost no request is reported by {format_list(idle_names)}"
    return build_verdict(
        diagnosis,
        "too_little_data",
        f"cannot judge {len(idle_names)} of {format_count(len(diagnosis.hosts), 'pod')}",
        claims=[build_claim(diagnosis, text, "errors", seconds=seconds)],
        next_step="Check whether they hang, get no traffic, or are not scraped.",
    )


def _build_no_symptom_verdict(diagnosis: Diagnosis, alert_firing: bool, is_service_recovered: bool) -> Verdict:
    peers = diagnosis.peer_baseline
    states = [classify_error_state(host.windows, peers.limits, peers.recent_seconds).state for host in diagnosis.hosts]
    claims = [build_claim(diagnosis, "No pod stands out in what could be measured", "errors")]
    if diagnosis.observations.traffic and diagnosis.observations.traffic.service:
        claims.append(build_claim(diagnosis, "Its metrics do not say which pod served a request", "errors"))
    elif unknown_count := states.count("unknown"):
        text = f"{format_count(unknown_count, 'pod')} had too few requests to judge"
        claims.append(build_claim(diagnosis, text, "errors"))
    claims += _list_recent_exits(diagnosis)
    if recovered_count := states.count("healed") or is_service_recovered:
        subject = format_count(recovered_count, "pod") if "healed" in states else "The service"
        text = f"{subject} failed requests in the last 10 min, but no longer"
        claims.append(build_claim(diagnosis, text, "errors", seconds=600))
        claims += filter(None, [_describe_error_spike(diagnosis)])
    next_step = ALERT_STILL_FIRES if alert_firing else ""
    if alert_firing and recovered_count:
        return build_verdict(diagnosis, "recovered", "errors have stopped", claims=claims, next_step=next_step)
    if alert_firing or _has_failed_collector(diagnosis, CONTEXT_COLLECTORS):
        return build_verdict(diagnosis, "nothing_found", NOTHING_FOUND, claims=claims, next_step=next_step)
    return build_verdict(diagnosis, "healthy", "healthy now" if recovered_count else "healthy", claims=claims)


def _has_failed_collector(diagnosis: Diagnosis, ignored: Iterable[Collector[Any, Any]]) -> bool:
    failed_keys = {key for key, succeeded in diagnosis.observations.succeeded.items() if not succeeded}
    return bool(failed_keys - {collector.key for collector in ignored})


def _build_missing_data_verdict(diagnosis: Diagnosis, next_step: str, *claims: Claim) -> Verdict:
    if diagnosis.snapshot.ready is not None:
        readiness_text = f"Kubernetes shows {_describe_readiness(diagnosis).text}. That does not mean healthy"
        claims = (*claims, build_claim(diagnosis, readiness_text), *_list_recent_exits(diagnosis))
    return build_verdict(diagnosis, "could_not_see", COULD_NOT_SEE, claims=claims, next_step=next_step)


def _count_starting_pods(diagnosis: Diagnosis) -> int:
    """Return the number of missing or unready pods, including a rollout's surge pods beyond `desired`."""
    snapshot = diagnosis.snapshot
    return max(snapshot.desired, len(diagnosis.hosts)) - (snapshot.ready or 0)


def _describe_readiness(diagnosis: Diagnosis) -> Claim:
    pod_count = max(diagnosis.snapshot.desired, len(diagnosis.hosts))
    text = f"{diagnosis.snapshot.ready} of {format_count(pod_count, 'pod')} Ready"
    if unready := [host.name for host in diagnosis.hosts if not host.ready]:
        text += f"; not Ready: {format_list(unready, 3)}"
    return build_claim(diagnosis, text)


def _list_recent_exits(diagnosis: Diagnosis) -> list[Claim]:
    """Return a claim that names the pods with a container exit within `RECENT_RESTART`, if there are any."""
    exits = [
        f"{host.name} ({container.termination_reason})"
        for host in diagnosis.hosts
        for container in host.containers
        if container.terminated_at and diagnosis.snapshot.at - container.terminated_at < RECENT_RESTART
    ]
    text = f"A container exited in the last {format_duration(RECENT_RESTART)}: {format_list(exits, 3)}"
    return [build_claim(diagnosis, text)] if exits else []


def _describe_restarts(diagnosis: Diagnosis) -> Claim:
    if recent_exits := _list_recent_exits(diagnosis):
        return recent_exits[0]
    restart_count = sum(host.restarts for host in diagnosis.hosts)
    text = f"{format_count(restart_count, 'container restart')} in {format_count(len(diagnosis.hosts), 'current pod')}"
    exit_times = [container.terminated_at for host in diagnosis.hosts for container in host.containers]
    if last_exit := max(filter(None, exit_times), default=None):
        text += f", the last {format_duration(diagnosis.snapshot.at - last_exit)} ago"
    return build_claim(diagnosis, text)


def _describe_memory(diagnosis: Diagnosis) -> Claim:
    ratios = [usage[0] for host in diagnosis.hosts if (usage := find_peak_memory_ratio(host))]
    if not ratios:
        has_limit = any(container.memory_limit for host in diagnosis.hosts for container in host.containers)
        reason = "there are no usable samples" if has_limit else "no container has a limit"
        return build_claim(diagnosis, f"Memory was not checked: {reason}")
    measured = f"{len(ratios)} of {format_count(len(diagnosis.hosts), 'pod')}"
    text = f"Memory is at most {format_percent(max(ratios))} of its limit in {measured}"
    return build_claim(diagnosis, text, "memory")
