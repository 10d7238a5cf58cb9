"""`Case`: a diagnosis with its per-pod checks, which is the only input of causes and guards."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Literal

from graphs.analysis import error_ratios
from graphs.analysis.citations import cite_pod_list, cite_pod_symptom, cite_service_symptom
from graphs.analysis.collector import Collector
from graphs.analysis.diagnosis_builder import build_diagnosis, get_service_windows
from graphs.analysis.error_ratios import FAILURE_Z_SCORE, ErrorState, compute_wilson_bound, select_current_window
from graphs.analysis.log_patterns import LogPattern, find_distinctive_patterns
from graphs.analysis.symptoms import detect_symptoms, find_peak_memory_ratio, is_much_slower
from graphs.models.cluster import KubernetesEvent, Pod, Revision, Target, Workload
from graphs.models.diagnosis import (
    REQUEST_SYMPTOM_KINDS,
    Claim,
    Diagnosis,
    Host,
    HostCheck,
    Observations,
    Symptom,
    SymptomKind,
)
from graphs.models.metrics import HistoryPoint, RequestCounts, Windows, find_window, sum_windows
from graphs.models.policy import Policy, Thresholds
from graphs.models.sampling import MIN_RECENT_SECONDS

ONSET_TOLERANCE_BEFORE = timedelta(minutes=2)
ONSET_TOLERANCE_AFTER = timedelta(minutes=5)
MEMORY_CONTRAST_RATIO = 0.8  # siblings have spare memory below this fraction of the memory threshold


type CaseCollector[T] = Collector[T, Case]


@dataclass(frozen=True)
class Case:
    diagnosis: Diagnosis
    checks: Sequence[HostCheck]
    alert_firing: bool = False
    completed_collectors: frozenset[CaseCollector[Any]] = frozenset()  # run for this instance, with any outcome

    @classmethod
    def from_diagnosis(cls, diagnosis: Diagnosis, alert_firing: bool = False) -> Case:
        """Build a case from `diagnosis` with symptom checks only, without logs."""
        flagged_names, peer_baseline = set(diagnosis.flagged_pods), diagnosis.peer_baseline
        checks = [
            HostCheck(host=host, symptoms=detect_symptoms(host, peer_baseline) if host.name in flagged_names else ())
            for host in diagnosis.hosts
        ]
        return cls(diagnosis, checks, alert_firing)

    @classmethod
    def from_observations(cls, workload: Workload, observations: Observations, policy: Policy, now: datetime) -> Case:
        """Return the case of `workload`, diagnosed with its thresholds in `policy`, without logs."""
        return cls.from_diagnosis(build_diagnosis(workload, observations, policy.get_thresholds(workload.target), now))

    def copy_with(self, observations: Observations, collectors: Iterable[CaseCollector[Any]] = ()) -> Case:
        """Return a copy that also has `observations`, the results of `collectors`."""
        diagnosis = self.diagnosis.model_copy(update={"observations": self.observations.merge(observations)})
        return replace(self, diagnosis=diagnosis, completed_collectors=self.completed_collectors.union(collectors))

    def get_result[T](self, collector: Collector[T, Any]) -> T:
        """Return the result of `collector`. Without one, raise `MissingResultError`, which skips the analyzer."""
        return collector.load_result(self.observations)

    def has_succeeded(self, collector: Collector[Any, Any]) -> bool:
        """Return whether `collector` has run and left no gap."""
        return self.observations.succeeded.get(collector.key, False)

    def has_failed(self, collector: Collector[Any, Any]) -> bool:
        """Return whether `collector` has run and left a gap."""
        return not self.observations.succeeded.get(collector.key, True)

    @property
    def observations(self) -> Observations:
        return self.diagnosis.observations

    @property
    def service_symptom_kinds(self) -> set[SymptomKind]:
        return {symptom.kind for symptom in self.diagnosis.symptoms}

    @property
    def workload(self) -> Workload:
        return self.diagnosis.workload

    @property
    def target(self) -> Target:
        return self.workload.target

    @cached_property
    def suspect_node(self) -> str | None:
        """Return the name of the target node, or of the single node that runs all suspects and no healthy pod."""
        if self.target.kind == "Node":
            return self.target.name
        nodes = {host.node for host in self.suspect_hosts}
        if len(nodes) != 1 or not self.healthy_hosts or any(host.node in nodes for host in self.healthy_hosts):
            return None
        return nodes.pop()

    @cached_property
    def failed_mounts(self) -> list[KubernetesEvent]:
        """Return the FailedMount events of unready pods. A missing Secret or ConfigMap sets no waiting reason."""
        unready_names = {check.host.name for check in self.checks if not check.host.ready}
        events = (event for event in self.observations.events or () if event.object_name in unready_names)
        return [event for event in events if event.reason == "FailedMount" and "not found" in event.message]

    @property
    def is_config_missing(self) -> bool:
        reasons = {container.waiting for host in self.suspect_hosts for container in host.containers}
        return "CreateContainerConfigError" in reasons or bool(self.failed_mounts)

    @property
    def now(self) -> datetime:
        return self.diagnosis.peer_baseline.at

    @property
    def thresholds(self) -> Thresholds:
        return self.diagnosis.peer_baseline.limits

    @property
    def recent_seconds(self) -> int:
        return self.diagnosis.peer_baseline.recent_seconds

    def get_error_state(self, windows: Windows) -> ErrorState:
        return error_ratios.classify_error_state(windows, self.thresholds, self.recent_seconds)

    @cached_property
    def suspects(self) -> list[HostCheck]:
        """Return the checks with symptoms, worst first.

        If any pod is failing, checks with only warm-up, memory or node symptoms are excluded.
        """
        flagged = sorted((check for check in self.checks if check.symptoms), key=self._get_sort_key)
        return self.filter_failing_checks(flagged) or flagged

    def filter_failing_checks(self, checks: Iterable[HostCheck]) -> list[HostCheck]:
        """Return the `checks` that have a symptom other than memory, node or warm-up latency."""
        return [check for check in checks if check.kinds - {"memory", "node"} and not self.is_warming_up(check)]

    @cached_property
    def secondary_suspects(self) -> list[HostCheck]:
        """Return the checks that have symptoms but are not in `suspects`."""
        suspect_uids = {host.uid for host in self.suspect_hosts}
        return [check for check in self.checks if check.symptoms and check.host.uid not in suspect_uids]

    def is_warming_up(self, check: HostCheck) -> bool:
        """Return whether the pod of `check` is only slow, within its warm-up period, and younger than most siblings."""
        started_at, warm_up = check.host.started_at, self.thresholds.warm_up
        is_young = self.now - started_at < warm_up
        return check.kinds == {"slow"} and is_young and started_at - self._median_start_time > warm_up / 4

    @cached_property
    def _median_start_time(self) -> datetime:
        start_times = sorted(check.host.started_at for check in self.checks if not check.symptoms)
        return start_times[(len(start_times) - 1) // 2] if start_times else self.now

    @cached_property
    def last_healthy_at(self) -> datetime | None:
        """Return the time of the last healthy history point. A point lags its requests by up to `recent_seconds`."""
        history, baseline = self.observations.history, self.diagnosis.baseline.mean_latency

        def is_healthy_point(point: HistoryPoint) -> bool:
            is_slow = baseline is not None and is_much_slower(point.mean_latency or 0, baseline, self.thresholds)
            return point.error_ratio is not None and point.error_ratio <= self.thresholds.error_ratio and not is_slow

        return max((point.at for point in history.points if is_healthy_point(point)), default=None) if history else None

    def is_onset_between(self, start: datetime, end: datetime) -> bool:
        """Return whether the failure began between `start` and `end`, within the resolution of the history."""
        latest = end + ONSET_TOLERANCE_AFTER + timedelta(seconds=self.recent_seconds - MIN_RECENT_SECONDS)
        return self.last_healthy_at is not None and start - ONSET_TOLERANCE_BEFORE <= self.last_healthy_at <= latest

    def _get_sort_key(self, check: HostCheck) -> tuple[bool, float, float, str]:
        counts = select_current_window(check.host.windows, self.thresholds)
        memory_usage = find_peak_memory_ratio(check.host)
        error_ratio = counts.error_ratio if counts and "errors" in check.kinds else 0
        return check.host.ready, -error_ratio, -(memory_usage[0] if memory_usage else 0), check.host.name

    @cached_property
    def suspect_hosts(self) -> list[Host]:
        return [check.host for check in self.suspects]

    @property
    def suspect_pods(self) -> list[Pod]:
        return [host.pod for host in self.suspect_hosts if host.pod]

    @cached_property
    def symptom_kinds(self) -> frozenset[SymptomKind]:
        return frozenset(kind for check in self.suspects for kind in check.kinds)

    @cached_property
    def healthy_hosts(self) -> list[Host]:
        """Return the Ready hosts that are not suspects, excluding those that recovered within `error_window`."""
        suspect_uids = {host.uid for host in self.suspect_hosts}
        hosts = (check.host for check in self.checks if check.host.uid not in suspect_uids and check.host.ready)
        return [host for host in hosts if not self._has_just_recovered(host)]

    def _has_just_recovered(self, host: Host) -> bool:
        threshold = self.thresholds.error_ratio
        if all(counts.error_ratio <= threshold for counts in host.windows):
            return False  # fast path: each copy of the case evaluates every pod
        state, counts = self.get_error_state(host.windows)
        return state == "healed" and counts is not None and counts.seconds <= self.error_window

    @cached_property
    def error_window(self) -> int:
        """Return the shortest window, in seconds, in which a suspect is failing, or 0. Siblings use the same window."""
        states = [self.get_error_state(check.host.windows) for check in self.suspects]
        return min((counts.seconds for state, counts in states if state == "failing" and counts), default=0)

    def sum_counts(self, hosts: Iterable[Host], seconds: int | None = None) -> RequestCounts | None:
        """Return the summed counts of `hosts` over `seconds` (default: the latest window with enough requests)."""
        windows = sum_windows(host.windows for host in hosts)
        return find_window(windows, seconds) if seconds else select_current_window(windows, self.thresholds)

    @property
    def healthy_counts(self) -> RequestCounts | None:
        """Return the summed request counts of `healthy_hosts` over `error_window`."""
        if self.error_window:
            return find_window(self._healthy_windows, self.error_window)
        return select_current_window(self._healthy_windows, self.thresholds)

    @cached_property
    def contrast(self) -> Literal["clear", "none", "unknown"]:
        """Return "clear" if the suspects are a minority that differs significantly from the healthy siblings.

        Return "none" if they are not, and "unknown" if the samples are insufficient to decide.
        """
        if not self.suspects or not self.healthy_hosts or len(self.suspects) * 2 > len(self.checks):
            return "none"
        if self.symptom_kinds <= {"memory", "node"} and "memory" in self.symptom_kinds:
            memory_ratios = sorted(usage[0] for host in self.healthy_hosts if (usage := find_peak_memory_ratio(host)))
            if not memory_ratios:
                return "unknown"
            if memory_ratios[len(memory_ratios) // 2] > self.thresholds.memory_ratio * MEMORY_CONTRAST_RATIO:
                return "none"
        baseline_counts = self.healthy_counts
        if not baseline_counts or baseline_counts.requests < self.thresholds.min_requests:
            return "unknown" if self.symptom_kinds & REQUEST_SYMPTOM_KINDS else "clear"
        if baseline_counts.error_ratio > self.thresholds.error_ratio:
            return "none"
        failing_hosts = [check.host for check in self.suspects if "errors" in check.kinds]
        return "clear" if all(map(self._is_error_outlier, failing_hosts)) else "unknown"

    def _is_error_outlier(self, host: Host) -> bool:
        """Return whether `host` fails significantly more than its siblings in any common window. Low-traffic siblings
        need a longer window than `error_window`."""
        pairs = ((host_counts, find_window(self._healthy_windows, host_counts.seconds)) for host_counts in host.windows)
        return any(
            sibling_counts
            and host_counts.seconds >= self.error_window
            and host_counts.error_ratio > 3 * sibling_counts.error_ratio
            and compute_wilson_bound(host_counts, -FAILURE_Z_SCORE) > compute_wilson_bound(sibling_counts, 2)
            for host_counts, sibling_counts in pairs
        )

    @cached_property
    def _healthy_windows(self) -> Windows:
        return sum_windows(host.windows for host in self.healthy_hosts)

    @cached_property
    def patterns(self) -> list[LogPattern]:
        """Return the log patterns specific to the suspects, or all pods' error patterns if `contrast` is "none"."""
        stored_logs = self.observations.stored_logs or ()
        stored_pod_names = {log.pod for log in stored_logs}
        live_logs = (log for check in self.checks for log in check.logs)
        logs = [*stored_logs, *(log for log in live_logs if log.previous or log.pod not in stored_pod_names)]
        suspect_names = {host.name for host in self.suspect_hosts}
        if not suspect_names or self.contrast == "none":
            return find_distinctive_patterns(logs, [])
        suspect_logs = [log for log in logs if log.pod in suspect_names]
        return find_distinctive_patterns(suspect_logs, [log for log in logs if log.pod not in suspect_names])

    @property
    def newest_revision(self) -> Revision | None:
        revisions = self.observations.revisions
        return revisions[-1] if revisions else None

    def claim(self, text: str, about: SymptomKind | None = None, source: str | None = None) -> Claim:
        return build_claim(self.diagnosis, text, about, source, self.error_window)

    @property
    def is_error_ratio_known(self) -> bool:
        """Return whether the service has enough recent requests for its error ratio to be known."""
        return self.get_error_state(get_service_windows(self.diagnosis.hosts, self.observations)).state != "unknown"

    def build_service_symptom_claim(self, symptom: Symptom, prefix: str = "") -> Claim:
        return self.claim(prefix + symptom.text, source=cite_service_symptom(self.diagnosis, symptom.kind))

    def build_pod_symptom_claim(self, host: Host, kind: SymptomKind, text: str) -> Claim:
        return self.claim(text, source=cite_pod_symptom(self.diagnosis, host, kind))


def build_claim(
    diagnosis: Diagnosis, text: str, about: SymptomKind | None = None, source: str | None = None, seconds: int = 0
) -> Claim:
    """Return a claim with `text` that cites `source`, or the per-pod query of the symptom kind `about`.

    A computed figure needs a `source` from `citations`. The default source is the pod list.
    """
    observations = diagnosis.observations
    if about in ("errors", "stalled") and observations.traffic:
        window = seconds or diagnosis.snapshot.seconds or diagnosis.peer_baseline.recent_seconds
        source = observations.traffic.render_query(window)
    elif about == "slow" and observations.latency:
        source = observations.latency.query
    elif about == "memory" and observations.usage:
        source = observations.usage.memory_query
    return Claim(text=text, source=source or cite_pod_list(diagnosis), at=diagnosis.peer_baseline.at)
