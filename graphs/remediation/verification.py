"""Evaluates a fix from the samples of its new pods, taken since they became Ready."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from graphs.actions import ACTIONS
from graphs.analysis.case import Case
from graphs.analysis.comparison import format_suspect_count
from graphs.analysis.diagnosis_builder import get_service_windows
from graphs.formatting import format_duration, format_percent, truncate_text
from graphs.models.diagnosis import REQUEST_SYMPTOM_KINDS, Host, HostCheck, Snapshot
from graphs.models.fix import ClusterChange, Plan, VerificationResult, VerificationState, Wave
from graphs.models.policy import FixRules, Thresholds
from graphs.remediation.pod_verification import find_unverified_reason, get_request_windows

IMPROVED_RATIO = 0.75  # of the value before the fix


@dataclass(frozen=True)
class Replacements:
    """The pods that verify a fix: those created since it began, or all pods after a rollback."""

    hosts: Sequence[Host]
    desired: int
    plan: Plan
    wave: Wave
    applied_changes: Sequence[ClusterChange]

    @cached_property
    def evictions(self) -> list[ClusterChange]:
        return [change for change in self.applied_changes if not change.edit]

    @cached_property
    def rollback_revision(self) -> str | None:
        edit = self.plan.edit
        return str(edit.after) if edit and edit.field == "template" else None

    @cached_property
    def new_hosts(self) -> list[Host]:
        live_hosts = (host for host in self.hosts if not host.terminating)
        if self.rollback_revision:
            return [host for host in live_hosts if host.revision == self.rollback_revision]
        return [host for host in live_hosts if host.uid not in self.wave.original_uids]

    @property
    def has_external_rollout(self) -> bool:
        revisions = (self.plan.revision, self.rollback_revision)
        return any(host.revision not in revisions and host.uid not in self.wave.original_uids for host in self.hosts)

    @cached_property
    def required_count(self) -> int:
        if self.rollback_revision:
            return max(1, self.desired)
        original_count = sum(host.uid in self.wave.original_uids and not host.terminating for host in self.hosts)
        missing_count = self.desired - original_count
        # One per eviction, unless the workload has been scaled down since.
        return max(1, min(len(self.evictions), missing_count) if self.plan.pods else missing_count)

    @cached_property
    def ready_since(self) -> datetime | None:
        """Return the time since which `required_count` new pods have been continuously Ready, or None."""
        times = sorted(host.ready_changed_at for host in self.new_hosts if host.ready)
        if len(times) < self.required_count:
            return None
        return max(times[self.required_count - 1], self.applied_changes[-1].at)

    @property
    def last_progress_at(self) -> datetime:
        """Return the time of the last change or pod creation, so each rollout batch gets a full `ready_timeout`."""
        creation_times = (host.created_at for host in self.new_hosts if not self.plan.pods)
        return max([self.applied_changes[-1].at, *creation_times])

    @property
    def has_pending_evictions(self) -> bool:
        evicted_uids = {change.uid for change in self.evictions}
        return any(host.uid not in evicted_uids for host in self.wave.pods + self.wave.deferred_pods)


def evaluate_recovery(case: Case, replacements: Replacements, before: Snapshot, rules: FixRules) -> VerificationResult:
    """Return the fix's verification result. `case` must have no requests from before `replacements.ready_since`."""
    plan, ready_since, evictions = replacements.plan, replacements.ready_since, replacements.evictions
    new_uids = {host.uid for host in replacements.new_hosts}
    checks = [check for check in case.checks if check.host.uid in new_uids]
    unverified_reasons = [reason for check in checks if (reason := _check_new_pod(case, check, plan, before, rules))]
    wave_time_elapsed = ready_since is not None and case.now - ready_since >= rules.wave_time
    has_passed = wave_time_elapsed and len(checks) - len(unverified_reasons) >= replacements.required_count
    is_steady = ready_since is not None and case.now - ready_since >= rules.steady_time

    def build_result(state: VerificationState, detail: str) -> VerificationResult:
        verified_count = sum(has_passed or change.wave < evictions[-1].wave for change in evictions)
        snapshot = _build_snapshot_since_ready(case)
        # Evicting a failing pod lowers the error ratio by itself, so that counts only once its replacement has passed.
        is_attributable = has_passed or not evictions
        is_insufficient = state == "no_help" and is_attributable and _has_improved(before, snapshot, case.thresholds)
        return VerificationResult(
            state="partly_fixed" if is_insufficient else state,
            is_insufficient=is_insufficient,
            detail=detail,
            verified_count=verified_count,
            snapshot=snapshot,
            next_check_at=_compute_next_check(case.now, ready_since, rules) if state == "too_early" else None,
        )

    if plan.pods and not evictions:
        return build_result("blocked", "The pods recovered before any was moved")
    # Pods added to an overloaded service are also degraded until the backlog is drained.
    ignore_load_symptoms = ACTIONS[plan.action].shares_backlog and not is_steady
    for check in checks:
        if failure := _find_pod_failure(check, case, plan, ignore_load_symptoms):
            return build_result("no_help", failure)
    if ready_since is None:
        ready_count = sum(host.ready for host in replacements.new_hosts)
        progress = f"{ready_count} of {replacements.required_count}"
        if case.now - replacements.last_progress_at < rules.ready_timeout:
            return build_result("too_early", f"Waiting for new pods: {progress} Ready")
        reason = unverified_reasons[0] if unverified_reasons else "No more were created"
        detail = f"{progress} new pods were Ready after {format_duration(rules.ready_timeout)}. {reason}"
        return build_result("no_help", detail)
    if not has_passed:
        detail = unverified_reasons[0] if wave_time_elapsed else "Ready; watching the new pods serve"
        return build_result("too_early", detail)
    if replacements.has_pending_evictions:
        return build_result("more_to_do", "The replacement is healthy")
    if not is_steady:
        return build_result("too_early", f"Healthy so far; watching for {format_duration(rules.steady_time)} in all")
    state, detail = _evaluate_service(case, plan, before)
    return build_result(state, detail or f"steady for {format_duration(case.now - ready_since)}")


def _has_improved(before: Snapshot, after: Snapshot, limits: Thresholds) -> bool:
    """Return whether errors or latency fell significantly from `before` to `after`, with no rise in the error ratio."""
    if before.error_ratio is None or after.error_ratio is None or (after.requests or 0) < limits.min_requests:
        return False
    if after.error_ratio > max(before.error_ratio, limits.error_ratio):
        return False
    if before.error_ratio > limits.error_ratio and after.error_ratio <= before.error_ratio * IMPROVED_RATIO:
        return True
    if not before.mean_latency or not after.mean_latency:
        return False
    is_significant = before.mean_latency - after.mean_latency >= limits.latency_floor.total_seconds()
    return is_significant and after.mean_latency <= before.mean_latency * IMPROVED_RATIO


def _compute_next_check(now: datetime, ready_since: datetime | None, rules: FixRules) -> datetime:
    """Return the next poll time, or the end of a verification window if that is sooner.

    Windows start at `ready_since`, so detecting readiness late adds no delay.
    """
    window_ends = ((ready_since or now) + time for time in (rules.wave_time, rules.steady_time))
    return min([now + rules.poll, *(end for end in window_ends if end > now)])


def _evaluate_service(case: Case, plan: Plan, before: Snapshot) -> tuple[VerificationState, str]:
    excluded_uids = {host.uid for host in plan.excluded_pods}
    if ACTIONS[plan.action].shares_backlog and case.symptom_kinds == {"slow"} and case.contrast == "clear":
        return "too_early", f"Still {format_suspect_count(case)}, which may be working off a backlog"
    if case.filter_failing_checks(case.suspects) or case.symptom_kinds & plan.trigger_symptoms:
        if all(host.uid in excluded_uids for host in case.suspect_hosts):
            return "partly_fixed", f"The chosen pods are cured. Of the others, {format_suspect_count(case)}"
        return "no_help", f"The new pods are healthy, but now {format_suspect_count(case)}"
    planned_uids = excluded_uids | {host.uid for host in plan.pods}
    for check in (check for check in case.checks if check.host.uid in planned_uids):
        if reason := find_unverified_reason(case, check, plan.trigger_symptoms, before):
            return "too_early", reason
    if case.diagnosis.symptoms:
        return "no_help", case.diagnosis.symptoms[0].text
    return "fixed", ""


def _build_snapshot_since_ready(case: Case) -> Snapshot:
    """Return a snapshot of all requests since the replacements became Ready, not only of the latest window."""
    snapshot, windows = case.diagnosis.snapshot, get_service_windows(case.diagnosis.hosts, case.observations)
    if snapshot.error_ratio is None:
        return snapshot
    counts = windows[-1]
    update = {"seconds": counts.seconds, "requests": counts.requests, "error_ratio": counts.error_ratio}
    return snapshot.model_copy(update=update)


def _find_pod_failure(check: HostCheck, case: Case, plan: Plan, ignore_load_symptoms: bool) -> str | None:
    host = check.host
    # Unlike a slow start or image pull, this error is not transient.
    for container in host.containers:
        if message := container.missing_config_message:
            return f"The new pod {host.name} cannot start: {truncate_text(message, 200)}"
    kinds = {"errors", "crashing", "stalled"} | (plan.trigger_symptoms & {"memory"})
    if case.now - host.started_at >= case.thresholds.warm_up:
        kinds.add("slow")
    failure_kinds = {"crashing"} if ignore_load_symptoms else kinds
    symptoms = (symptom for symptom in check.symptoms if symptom.kind in failure_kinds)
    return next((f"The new pod {host.name} is sick too: {symptom.text}" for symptom in symptoms), None)


def _check_new_pod(case: Case, check: HostCheck, plan: Plan, before: Snapshot, rules: FixRules) -> str | None:
    """Return why the new pod of `check` is not yet verified, or None."""
    host, gaps = check.host, case.observations.gaps
    windows = get_request_windows(case, host)
    counts = windows[-1] if windows else None
    request_count = counts.requests if counts else 0
    if gaps:
        return gaps[0].reason
    if counts and request_count >= rules.wave_requests and counts.error_ratio > case.thresholds.error_ratio:
        return f"{host.name} fails {format_percent(counts.error_ratio)} of its requests so far"
    if host.ready and plan.trigger_symptoms & REQUEST_SYMPTOM_KINDS and request_count < rules.wave_requests:
        return f"{host.name} has served {request_count:.0f} of the {rules.wave_requests} requests needed to judge it"
    return find_unverified_reason(case, check, plan.trigger_symptoms, before)
