"""Takes one measurement of the effect of a wave."""

import asyncio
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from itertools import takewhile

from graphs.actions.replacement import find_creation_failure
from graphs.analysis.case import Case
from graphs.analysis.collector import run_collectors
from graphs.analysis.diagnosis_builder import build_diagnosis
from graphs.collectors import initial
from graphs.errors import BackendError
from graphs.formatting import format_duration, truncate_text
from graphs.models.cluster import Workload
from graphs.models.diagnosis import Observations
from graphs.models.fix import VerificationResult, VerificationState, Wave
from graphs.models.kinds import KUBERNETES
from graphs.remediation.executor import describe_change
from graphs.remediation.fix_run import FixRun
from graphs.remediation.verification import Replacements, evaluate_recovery

RETRY_PERIOD = timedelta(seconds=15)  # the controllers and the scheduler retry a transient failure sooner


@dataclass(frozen=True)
class WaveMeasurement:
    run: FixRun
    wave: Wave

    async def measure_wave(self) -> VerificationResult:
        """Measure the wave once and return the result. A "too_early" result has `next_check_at` set."""
        run = self.run
        if stop_reason := await run.load_stop_reason():
            return VerificationResult(state="blocked", detail=stop_reason, verified_count=run.verified_count)
        result = self._evaluate_without_metrics()
        if not result:
            try:
                result = await self._evaluate_new_hosts()
            except BackendError as error:
                result = self._build_result("too_early", str(error))
            result = self._apply_timeout(result)
        if result.state != "more_to_do":  # otherwise the recheck follows, which starts with the same check
            result = await self._require_edit_in_place(result)
        if result.state == "too_early" and not result.next_check_at:
            return result.model_copy(update={"next_check_at": run.context.clock() + run.context.policy.fix.poll})
        return result

    def _build_result(self, state: VerificationState, detail: str) -> VerificationResult:
        """Return a result with `state` and `detail` that counts the evictions of earlier waves as verified."""
        count = sum(not change.edit and change.wave < self.wave.number for change in self.run.applied_changes)
        return VerificationResult(state=state, detail=detail, verified_count=count)

    def _evaluate_without_metrics(self) -> VerificationResult | None:
        """Return the result of a wave that failed or changed nothing measurable, or None if it must be measured."""
        wave, rules, now = self.wave, self.run.context.policy.fix, self.run.context.clock()
        if wave.wait_reason:
            is_due = now - wave.checked_at >= rules.poll
            return self._build_result("more_to_do" if is_due else "too_early", wave.wait_reason)
        changes = [change for change in self.run.changes if change.wave == wave.number]
        last = changes[-1] if changes else None
        if last and (last.result in ("failed", "unknown") or (last.edit and last.result == "gone")):
            return self._build_result("blocked", describe_change(last))
        # A cordon alone moves no pod, so a wave that has pods is measured only after an eviction.
        is_measurable = any(change.result == "done" and not (change.edit and wave.pods) for change in changes)
        if is_measurable or not (wave.pods or wave.edit):
            return None
        if last and last.result == "refused":
            first_refusal = [*takewhile(lambda change: change.result == "refused", reversed(self.run.changes))][-1]
            if now - first_refusal.at >= rules.eviction_retry:
                duration = format_duration(rules.eviction_retry)
                detail = f"The eviction of {last.name} was refused for {duration}. {last.detail}"
                return self._build_result("blocked", detail)
            if now - last.at < rules.poll:
                return self._build_result("too_early", f"{describe_change(last)} Trying again")
        return self._build_result("more_to_do", "Checking again")

    async def _evaluate_new_hosts(self) -> VerificationResult:
        run, context = self.run, self.run.context
        workload, hosts = await asyncio.gather(  # the stored workload's selector is immutable
            run.platform.fetch_workload(run.workload.target), run.platform.list_hosts(run.workload)
        )
        if not workload or workload.uid != run.plan.workload_uid:
            return VerificationResult(state="unverified", detail="The workload was deleted during the fix")
        replacements = Replacements(hosts, workload.desired, run.plan, self.wave, run.applied_changes)
        if replacements.has_external_rollout:
            detail = "A rollout began during the fix, so its effect cannot be told apart"
            return VerificationResult(state="unverified", detail=detail)

        now, observations = context.clock(), Observations.from_hosts(hosts)
        if rejection := await self._find_pod_rejection(workload, replacements):
            message, grace_period = rejection
            rejected_since = (run.last_result and run.last_result.rejected_since) or now
            result = self._build_result("no_help" if now - rejected_since >= grace_period else "too_early", message)
            return result.model_copy(update={"rejected_since": rejected_since})
        if replacements.ready_since and (seconds := int((now - replacements.ready_since).total_seconds())) > 0:
            windows = [*(length for length in initial.WINDOWS if length < seconds), seconds]
            traffic = replace(initial.TRAFFIC, fetch=partial(initial.fetch_traffic, windows=windows))
            usage = [initial.USAGE] if "memory" in run.plan.trigger_symptoms else []
            observations = observations.merge(await run_collectors(context, workload, [traffic, *usage]))

        limits = context.policy.get_thresholds(workload.target)
        case = Case.from_diagnosis(build_diagnosis(workload, observations, limits, now, baseline=run.verdict.baseline))
        return evaluate_recovery(case, replacements, run.verdict.snapshot, context.policy.fix)

    async def _find_pod_rejection(self, workload: Workload, replacements: Replacements) -> tuple[str, timedelta] | None:
        """Return why Kubernetes cannot create or schedule a replacement pod, and the grace period for that, or None."""
        if workload.target.traits.platform != KUBERNETES or replacements.ready_since:
            return None
        context, edit, new_pods = self.run.context, self.run.plan.edit, replacements.new_hosts
        now, ready_timeout = context.clock(), context.policy.fix.ready_timeout
        # During its grace period, a terminating pod holds the quota and the capacity that its replacement needs.
        if any(host.pod and now < (host.pod.deletion_timestamp or now) for host in replacements.hosts):
            return None
        if pending := next((pod for pod in new_pods if pod.unschedulable), None):
            # A cluster autoscaler may add a node. After a cordon, uncordoning restores the pod sooner.
            grace_period = RETRY_PERIOD if edit and edit.is_cordon else ready_timeout
            reason = truncate_text(pending.unschedulable or "", 300)
            return f"The new pod {pending.name} cannot be scheduled: {reason}", grace_period
        # A rollout creates its next pod only when the previous one is Ready.
        if len(new_pods) >= replacements.required_count or not all(pod.ready for pod in new_pods):
            return None
        events = await context.cluster.list_warning_events(workload.target)
        if not (failure := find_creation_failure(workload, events, since=replacements.applied_changes[-1].at)):
            return None
        # Freeing quota does not trigger the controller, whose next retry can be minutes away.
        grace_period = ready_timeout if "exceeded quota" in failure else RETRY_PERIOD
        return f"Kubernetes refused the new pod: {failure}", grace_period

    async def _require_edit_in_place(self, result: VerificationResult) -> VerificationResult:
        """Return `result`, or the result of `detect_overwrite` if another writer has overwritten the fix's edit.

        This check runs last, so that "fixed" reflects the latest state.
        """
        count = result.verified_count
        try:
            return await self.run.detect_overwrite(count) or result
        except BackendError as error:
            if result.state not in ("fixed", "partly_fixed"):
                return result
            return self._apply_timeout(VerificationResult(state="too_early", detail=str(error), verified_count=count))

    def _apply_timeout(self, result: VerificationResult) -> VerificationResult:
        """Return `result`, with "too_early" changed to "unverified" from `verify_timeout` after the last change."""
        timeout = self.run.context.policy.fix.verify_timeout
        changed_at = max(change.at for change in self.run.applied_changes)
        if result.state == "too_early" and self.run.context.clock() - changed_at >= timeout:
            detail = f"Still undecided after {format_duration(timeout)}. {result.detail}"
            return result.model_copy(update={"state": "unverified", "detail": detail, "next_check_at": None})
        return result
