"""Builds a `Diagnosis` from observations: hosts, baselines, snapshot and service symptoms."""

import statistics
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from graphs.analysis.error_ratios import classify_error_state, describe_error_counts, select_current_window
from graphs.analysis.stalls import HOUR_SECONDS, IDLE_RATE_RATIO, compute_idle_threshold
from graphs.analysis.symptoms import detect_symptoms, is_much_slower
from graphs.formatting import format_count, format_duration, format_latency, format_list, format_rate
from graphs.models.cluster import Workload
from graphs.models.diagnosis import Baseline, Diagnosis, Host, Observations, PeerBaseline, Snapshot, Symptom
from graphs.models.metrics import RequestHistory, Timing, Windows, find_window, sum_windows
from graphs.models.policy import Thresholds
from graphs.models.sampling import Sampling

STALE_SERIES_SECONDS = 300  # Prometheus returns the series of a terminated container for this long
MIN_BASELINE_POINTS = 3
MIN_WINDOW_COVERAGE = 0.75  # fraction of the rate window
TERMINATION_TOLERANCE = timedelta(seconds=30)


def build_diagnosis(
    workload: Workload,
    observations: Observations,
    thresholds: Thresholds,
    now: datetime,
    baseline: Baseline | None = None,
) -> Diagnosis:
    """Build the diagnosis of `workload`. A `baseline` from an earlier diagnosis is used instead of the history."""
    observations = _fill_missing_quantiles(observations)
    problems_by_node = {node.name: node.problems for node in observations.nodes or ()}
    hosts = tuple(
        _add_measurements(host, workload, observations, problems_by_node.get(host.node or "", ()), thresholds, now)
        for host in observations.hosts
        if not host.terminating
    )
    baseline = baseline or _compute_baseline(observations.history, get_sampling(observations).recent_seconds)
    peer_baseline = _build_peer_baseline(hosts, observations, baseline, thresholds, now)
    windows = get_service_windows(hosts, observations)
    snapshot = _build_snapshot(workload, observations, hosts, windows, thresholds, now)
    return Diagnosis(
        workload=workload,
        observations=observations,
        hosts=hosts,
        peer_baseline=peer_baseline,
        snapshot=snapshot,
        baseline=baseline,
        symptoms=tuple(_detect_service_symptoms(workload, observations, windows, snapshot, baseline, thresholds)),
        flagged_pods=_list_flagged_pods(hosts, peer_baseline),
    )


def get_sampling(observations: Observations) -> Sampling:
    return observations.traffic.sampling if observations.traffic else Sampling()


def _list_flagged_pods(hosts: Sequence[Host], peer_baseline: PeerBaseline) -> tuple[str, ...]:
    """Return the names of the `hosts` with symptoms. Likely secondary suspects sort last, as log reads are limited."""
    kinds_by_pod = {host.name: {symptom.kind for symptom in detect_symptoms(host, peer_baseline)} for host in hosts}
    names = filter(kinds_by_pod.get, kinds_by_pod)
    return tuple(sorted(names, key=lambda name: kinds_by_pod[name] <= {"memory", "node", "slow"}))


def _fill_missing_quantiles(observations: Observations) -> Observations:
    """Return `observations` with each pod's mean as its tail latency if the service has no histogram buckets."""
    latency = observations.latency
    if not latency or any(timing.tail is not None for timing in latency.pods.values()):
        return observations
    timings = {name: Timing(mean=timing.mean, tail=timing.mean) for name, timing in latency.pods.items()}
    return observations.model_copy(update={"latency": latency.model_copy(update={"pods": timings, "quantile": None})})


def get_service_windows(hosts: Sequence[Host], observations: Observations) -> Windows:
    """Return the service-level request windows, or else the sum over `hosts`, which excludes deleted pods."""
    return (observations.traffic and observations.traffic.service) or sum_windows(host.windows for host in hosts)


def _add_measurements(
    host: Host,
    workload: Workload,
    observations: Observations,
    node_problems: tuple[str, ...],
    thresholds: Thresholds,
    now: datetime,
) -> Host:
    # Series are keyed by host name, which outlives a restarted container and a StatefulSet's pod.
    name, is_name_reused = host.name, host.restarts or workload.target.traits.reuses_host_names
    age_seconds = (now - host.started_at).total_seconds() if is_name_reused else float("inf")
    traffic, latency, usage = observations.traffic, observations.latency, observations.usage
    max_window = age_seconds - get_sampling(observations).lookbehind
    windows = tuple(counts for counts in traffic.pods.get(name, ()) if counts.seconds <= max_window) if traffic else ()
    latency_counts, last_hour = latency and find_window(windows, latency.seconds), observations.last_hour
    has_enough_requests = latency_counts and latency_counts.requests >= thresholds.min_requests
    measurements = {
        "node_problems": node_problems,
        "windows": windows,
        "last_hour": last_hour.pods.get(name, ()) if last_hour and age_seconds > HOUR_SECONDS else (),
        "timing": latency.pods.get(name) if latency and has_enough_requests else None,
        "memory": usage.memory.get(name, {}) if usage and age_seconds > STALE_SERIES_SECONDS else {},
        "cpu": usage.cpu.get(name, {}) if usage else {},
    }
    return host.model_copy(update=measurements)


def _compute_low_quantile(values: Sequence[float]) -> float:
    """Return the 20th percentile of `values`. Unlike a mean or median, it stays valid when most values are degraded."""
    return sorted(values)[len(values) // 5]


def _build_peer_baseline(
    hosts: Sequence[Host], observations: Observations, baseline: Baseline, thresholds: Thresholds, now: datetime
) -> PeerBaseline:
    seconds = get_sampling(observations).recent_seconds
    if len(hosts) == 1:  # a single replica has only its own history as a baseline
        idle_threshold = (baseline.rate or 0) * seconds * IDLE_RATE_RATIO
    else:
        idle_threshold = compute_idle_threshold((host.windows for host in hosts), thresholds, seconds)
    timings = [host.timing for host in hosts if host.timing]
    tails = [timing.tail for timing in timings if timing.tail is not None]
    means = [timing.mean for timing in timings]
    timing = Timing(mean=_compute_low_quantile(means), tail=_compute_low_quantile(tails)) if len(tails) > 1 else None
    return PeerBaseline(
        at=now,
        limits=thresholds,
        timing=timing,
        slowest_normal=timing and _compute_normal_upper_bound(timings, timing, thresholds),
        quantile=observations.latency.quantile if observations.latency else None,
        idle_threshold=idle_threshold,
        recent_seconds=seconds,
    )


def _compute_normal_upper_bound(timings: Sequence[Timing], reference: Timing, thresholds: Thresholds) -> Timing:
    """Return the 90th percentile of the `timings` that are not much slower than `reference`."""
    normal = [timing for timing in timings if not is_much_slower(timing.tail or 0, reference.tail or 0, thresholds)]
    means = sorted(timing.mean for timing in normal)
    tails = sorted(timing.tail for timing in normal if timing.tail is not None)
    return Timing(mean=means[len(means) * 9 // 10], tail=tails[len(tails) * 9 // 10])


def _build_snapshot(
    workload: Workload,
    observations: Observations,
    hosts: Sequence[Host],
    windows: Windows,
    thresholds: Thresholds,
    now: datetime,
) -> Snapshot:
    counts = select_current_window(windows, thresholds)
    mean_latency = None
    if observations.latency and observations.latency.service:
        mean_latency = observations.latency.service.mean
    elif observations.latency:
        seconds = observations.latency.seconds
        weighted_means = [
            (host.timing.mean, host_counts.requests)
            for host in hosts
            if host.timing and (host_counts := find_window(host.windows, seconds))
        ]
        mean_latency = statistics.fmean(*zip(*weighted_means, strict=True)) if weighted_means else None
    return Snapshot(
        at=now,
        ready=None if observations.pods is None else sum(host.ready for host in hosts),
        desired=workload.desired,
        seconds=counts.seconds if counts else None,
        requests=counts.requests if counts else None,
        error_ratio=counts.error_ratio if counts and counts.requests >= thresholds.min_requests else None,
        mean_latency=mean_latency,
    )


def _compute_baseline(history: RequestHistory | None, rate_seconds: int) -> Baseline:
    points = history.points if history else ()
    if len(points) < MIN_BASELINE_POINTS:
        return Baseline()
    error_ratios = [point.error_ratio for point in points if point.error_ratio is not None]
    latencies = [point.mean_latency for point in points if point.mean_latency is not None]
    # The first points of a new series underestimate the rate, because their window was not yet full.
    full_window_at = points[0].at + timedelta(seconds=rate_seconds * MIN_WINDOW_COVERAGE)
    nonzero_rates = [point.rate for point in points if point.rate and point.at >= full_window_at]
    latency_baselines = [_compute_low_quantile(latencies)] if len(latencies) >= MIN_BASELINE_POINTS else []
    if history and history.latency_yesterday is not None:
        latency_baselines.append(history.latency_yesterday)
    return Baseline(
        rate=statistics.median_low(point.rate for point in points),
        quiet_rate=_compute_low_quantile(nonzero_rates) if nonzero_rates else None,
        error_ratio=_compute_low_quantile(error_ratios) if len(error_ratios) >= MIN_BASELINE_POINTS else None,
        mean_latency=min(latency_baselines, default=None),
    )


def _detect_service_symptoms(
    workload: Workload,
    observations: Observations,
    windows: Windows,
    snapshot: Snapshot,
    baseline: Baseline,
    thresholds: Thresholds,
) -> Iterator[Symptom]:
    seconds = get_sampling(observations).recent_seconds
    state, counts = classify_error_state(windows, thresholds, seconds)
    if state == "failing" and counts:
        yield Symptom(kind="errors", text=describe_error_counts(counts))
    mean, baseline_mean = snapshot.mean_latency, baseline.mean_latency
    if mean is not None and baseline_mean is not None and is_much_slower(mean, baseline_mean, thresholds):
        text = f"Mean latency is {format_latency(mean)}, usually {format_latency(baseline_mean)}"
        yield Symptom(kind="slow", text=text)
    recent = find_window(windows, seconds)
    expected_count = (baseline.rate or 0) * seconds
    if recent and expected_count >= 5 * thresholds.min_requests and recent.requests < expected_count * IDLE_RATE_RATIO:
        rate = recent.requests / seconds
        text = f"It finishes {format_rate(rate)} requests, usually {format_rate(baseline.rate or 0)}"
        yield Symptom(kind="stalled", text=text)
    if (job := workload.job) and job.state == "failed":
        text = f"Job {job.name} failed {format_duration(snapshot.at - job.at)} ago: {job.reason}"
        yield Symptom(kind="crashing", text=text)
    pods = observations.pods or ()
    cutoff = snapshot.at - TERMINATION_TOLERANCE
    stuck_names = [pod.name for pod in pods if pod.deletion_timestamp and pod.deletion_timestamp < cutoff]
    host_count = len(pods) - len(stuck_names) + len(observations.machines or ())
    if observations.pods is not None and host_count < workload.desired:
        text = f"Only {host_count} of {format_count(workload.desired, 'pod')} exist"
        reason = f"{format_list(stuck_names, 3)} stuck terminating" if stuck_names else workload.create_failure
        yield Symptom(kind="cannot_start", text=": ".join(filter(None, [text, reason])))
    elif workload.create_failure:
        yield Symptom(kind="cannot_start", text=f"No new pod can be created: {workload.create_failure}")
