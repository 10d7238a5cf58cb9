"""Per-pod symptom detectors. Each returns None if it has insufficient data."""

from datetime import timedelta

from graphs.analysis.error_ratios import classify_error_state, describe_error_counts
from graphs.analysis.stalls import is_idle, was_busy_earlier
from graphs.formatting import format_bytes, format_count, format_duration, format_latency, format_percent, truncate_text
from graphs.models.cluster import Container
from graphs.models.diagnosis import Host, PeerBaseline, Symptom
from graphs.models.metrics import MEAN_OUTLIER_FACTOR, find_window
from graphs.models.policy import Thresholds

IMAGE_ERRORS = ("ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName")
START_FAILURE_REASONS = ("CreateContainerConfigError", "CreateContainerError", *IMAGE_ERRORS)
RECENT_TERMINATION = timedelta(minutes=5)
SHORT_RUN_SECONDS = 600
TAIL_OUTLIER_FACTOR = 2.5


def detect_symptoms(host: Host, peer_baseline: PeerBaseline) -> tuple[Symptom, ...]:
    return tuple(symptom for detector in DETECTORS if (symptom := detector(host, peer_baseline)))


def is_much_slower(latency: float, baseline: float, thresholds: Thresholds) -> bool:
    """Return whether `latency` exceeds `baseline` by both `latency_factor` and `latency_floor`.

    If the ratio reaches `latency_factor` squared, half of `latency_floor` suffices, which detects 5 ms to 200 ms.
    """
    min_increase = thresholds.latency_floor.total_seconds()
    if latency >= baseline * thresholds.latency_factor**2 and latency - baseline >= min_increase / 2:
        return True
    return latency >= baseline * thresholds.latency_factor and latency - baseline >= min_increase


def find_peak_memory_ratio(host: Host) -> tuple[float, Container] | None:
    """Return the highest ratio of memory use to limit among the containers of `host`, and that container."""
    ratios = [
        (host.memory[container.name] / container.memory_limit, container)
        for container in host.containers
        if container.memory_limit and container.name in host.memory
    ]
    return max(ratios, key=lambda pair: pair[0], default=None)


def _detect_errors(host: Host, peer_baseline: PeerBaseline) -> Symptom | None:
    if all(counts.error_ratio <= peer_baseline.limits.error_ratio for counts in host.windows):
        return None  # fast path for healthy pods
    state, counts = classify_error_state(host.windows, peer_baseline.limits, peer_baseline.recent_seconds)
    return Symptom(kind="errors", text=describe_error_counts(counts)) if state == "failing" and counts else None


def _detect_high_latency(host: Host, peer_baseline: PeerBaseline) -> Symptom | None:
    timing, baseline = host.timing, peer_baseline.timing
    if not (timing and baseline) or timing.tail is None or baseline.tail is None:
        return None
    is_tail_slower = is_much_slower(timing.tail, baseline.tail, peer_baseline.limits)
    if timing.mean < baseline.mean * MEAN_OUTLIER_FACTOR or not is_tail_slower:
        return None
    # Latency varies between healthy pods, so an outlier must also exceed the slowest normal ones.
    bound = peer_baseline.slowest_normal or baseline
    if timing.mean < bound.mean * MEAN_OUTLIER_FACTOR or timing.tail < (bound.tail or 0) * TAIL_OUTLIER_FACTOR:
        return None
    label = f"p{peer_baseline.quantile * 100:.0f}" if peer_baseline.quantile else "mean latency"
    return Symptom(kind="slow", text=f"{label} {format_latency(timing.tail)}, siblings {format_latency(baseline.tail)}")


def _detect_stall(host: Host, peer_baseline: PeerBaseline) -> Symptom | None:
    seconds = peer_baseline.recent_seconds
    recent_counts = find_window(host.windows, seconds)
    if not (recent_counts and host.ready and is_idle(host.windows, peer_baseline.idle_threshold, seconds)):
        return None
    was_busy = was_busy_earlier(host.windows, host.last_hour, peer_baseline.limits, seconds)
    if (peer_baseline.at - host.ready_changed_at).total_seconds() < seconds or not was_busy:
        return None
    requests = format_count(recent_counts.requests, "request")
    text = f"finished {requests} in {format_duration(seconds)}, though it was busy before"
    return Symptom(kind="stalled", text=text)


def _detect_high_memory(host: Host, peer_baseline: PeerBaseline) -> Symptom | None:
    peak = find_peak_memory_ratio(host)
    if not peak or peak[0] < peer_baseline.limits.memory_ratio:
        return None
    ratio, container = peak
    limit = format_bytes(container.memory_limit or 0)
    return Symptom(kind="memory", text=f"{container.name} uses {format_percent(ratio)} of its {limit} memory limit")


def _detect_lifecycle_failure(host: Host, peer_baseline: PeerBaseline) -> Symptom | None:
    now = peer_baseline.at
    for container in host.containers:
        if container.waiting in START_FAILURE_REASONS:
            text = f"{container.waiting}: {truncate_text(container.message, 200)}".removesuffix(": ")
            return Symptom(kind="cannot_start", text=text)
        if host.pod and host.pod.failed and container.termination_reason:
            return Symptom(kind="crashing", text=f"{container.name} ended with {container.termination_reason}")
        if _is_crash_looping(container, peer_baseline):
            restarts = format_count(container.restarts, "restart")
            text = f"{container.name} keeps dying ({container.termination_reason}, {restarts})"
            return Symptom(kind="crashing", text=text)
    if host.ready:
        return None
    if host.unschedulable:
        return Symptom(kind="cannot_start", text=f"Unschedulable: {truncate_text(host.unschedulable, 200)}")
    since = host.ready_changed_at
    was_ready = since > host.started_at and all(container.started_at for container in host.containers)
    if was_ready or now - since > peer_baseline.limits.start_up:
        return Symptom(kind="unready", text=f"not Ready for {format_duration(now - since)}")
    return None


def _is_crash_looping(container: Container, peer_baseline: PeerBaseline) -> bool:
    if container.waiting == "CrashLoopBackOff":
        return True
    if not container.terminated_at or peer_baseline.at - container.terminated_at > RECENT_TERMINATION:
        return False
    if not container.started_at:
        return container.restarts >= 1
    # The restart count covers the pod's lifetime, so the last run must also have been short.
    return container.restarts >= 3 and (container.last_run_seconds or 0) < SHORT_RUN_SECONDS


def _detect_node_problem(host: Host, peer_baseline: PeerBaseline) -> Symptom | None:
    if not host.node_problems:
        return None
    return Symptom(kind="node", text=f"its node {host.node} is {', '.join(host.node_problems)}")


DETECTORS = (
    _detect_errors,
    _detect_high_latency,
    _detect_stall,
    _detect_high_memory,
    _detect_lifecycle_failure,
    _detect_node_problem,
)
