"""Revalidates the approved plan on current data before each wave. It can remove changes, but never adds any."""

import asyncio
from datetime import timedelta

from graphs.actions import ACTIONS, evicting, guards
from graphs.actions.draft import Action
from graphs.analysis.case import Case
from graphs.analysis.collector import run_collectors
from graphs.collectors import conditional, initial, pod_logs
from graphs.errors import BackendError
from graphs.formatting import format_count, format_list
from graphs.models.diagnosis import Suspect
from graphs.models.fix import VerificationResult, Wave
from graphs.models.run import OutcomeKind, TimelineEntry
from graphs.models.writes import Edit
from graphs.ports import Context
from graphs.remediation import leases
from graphs.remediation.fix_run import FixRun
from graphs.remediation.planning import build_checked_draft
from graphs.remediation.pod_verification import find_unverified_reason
from graphs.verdicts.no_suspects import build_no_suspect_verdict
from graphs.verdicts.scoring import list_analyzer_collectors, run_analyzers

# For approved hosts with inconclusive data: two scrapes at 60 s, plus the ingestion delay.
SAMPLE_TIMEOUT = timedelta(minutes=3)


class PlanInvalidatedError(Exception):
    def __init__(self, reason: str, kind: OutcomeKind = "stopped") -> None:
        super().__init__(reason)
        self.kind: OutcomeKind = kind


class InconclusiveError(PlanInvalidatedError):
    """The siblings have too few samples to confirm the plan's cause."""


class EditOverwrittenError(PlanInvalidatedError):
    def __init__(self, result: VerificationResult) -> None:
        super().__init__(result.detail, "undone" if result.state == "undone" else "unverified")
        self.result = result


class RemainingHosts:
    """The approved hosts that are not yet evicted, classified by their state in `case`."""

    def __init__(self, run: FixRun, previous_wave: Wave | None, case: Case) -> None:
        planned = previous_wave.pods + previous_wave.deferred_pods if previous_wave else run.plan.pods
        changed_uids = {change.uid for change in run.applied_changes}
        remaining = {host.uid: host for host in planned if host.uid not in changed_uids}
        self.failing = [check.suspect for check in case.suspects if check.host.uid in remaining]
        for host in self.failing:
            del remaining[host.uid]
        self.unverified_reasons = {
            check.host.uid: reason
            for check in case.checks
            if check.host.uid in remaining
            and (reason := find_unverified_reason(case, check, run.plan.trigger_symptoms, run.verdict.snapshot))
        }
        self.inconclusive = [host for host in remaining.values() if host.uid in self.unverified_reasons]
        recovered_names = [host.name for host in remaining.values() if host.uid not in self.unverified_reasons]
        self.notes = [f"No longer bad, so left alone: {format_list(recovered_names)}"] if recovered_names else []

    @property
    def wait_reason(self) -> str | None:
        """Return the reason to wait for samples if only inconclusive hosts remain, else None."""
        if self.failing or not self.inconclusive:
            return None
        return f"Waiting until it can be judged: {self.unverified_reasons[self.inconclusive[0].uid]}"

    def drop_inconclusive(self) -> None:
        self.notes += [f"Left alone, because it cannot be judged: {text}" for text in self.unverified_reasons.values()]
        self.inconclusive = []

    def mark_failing_inconclusive(self) -> None:
        for host in self.failing:
            self.unverified_reasons[host.uid] = "the other pods have too few recent requests to compare"
        self.failing, self.inconclusive = [], [*self.failing, *self.inconclusive]


async def build_next_wave(run: FixRun, previous_wave: Wave | None) -> tuple[Wave, list[TimelineEntry]]:
    """Return the wave that follows `previous_wave`, or raise `PlanInvalidatedError` if the fix must end."""
    await _require_no_stop(run)
    _require_valid_approval(run)
    if overwrite := await run.detect_overwrite(run.verified_count):
        raise EditOverwrittenError(overwrite)
    case = await _fetch_current_case(run)

    hosts, applied_changes = RemainingHosts(run, previous_wave, case), run.applied_changes
    waiting_since = (previous_wave and previous_wave.waiting_since) or case.now
    edit = await _select_writes(run, case, hosts, may_wait=case.now - waiting_since < SAMPLE_TIMEOUT)
    wave_size = evicting.compute_wave_size(case, is_first_wave=all(change.edit for change in applied_changes))
    current_uids = frozenset(host.uid for host in case.observations.hosts)
    wave = Wave(
        number=previous_wave.number + 1 if previous_wave else 1,
        edit=edit,
        pods=tuple(hosts.failing[:wave_size]),
        deferred_pods=(*hosts.failing[wave_size:], *hosts.inconclusive),
        checked_at=run.context.clock(),
        original_uids=previous_wave.original_uids if previous_wave and applied_changes else current_uids,
        wait_reason=hosts.wait_reason,
        waiting_since=waiting_since if hosts.wait_reason else None,
    )
    return wave, [TimelineEntry(at=case.now, text=note) for note in hosts.notes]


async def _select_writes(run: FixRun, case: Case, hosts: RemainingHosts, may_wait: bool) -> Edit | None:
    """Return the edit to apply in the next wave, if any, and reduce `hosts.failing` to the hosts to evict now."""
    if hosts.wait_reason:
        if may_wait:
            return None
        hosts.drop_inconclusive()
    if not run.applied_changes and not (hosts.failing if run.plan.pods else case.diagnosis.needs_checks):
        raise _build_no_work_error(case, list(hosts.unverified_reasons.values()))
    edit = None if any(change.edit for change in run.applied_changes) else run.plan.edit
    if not hosts.failing and not edit:
        return None
    try:
        return await _revalidate_wave(run, case, hosts.failing, edit)
    except InconclusiveError:
        if not hosts.failing or not may_wait:
            raise
        hosts.mark_failing_inconclusive()
        return None


async def _require_no_stop(run: FixRun) -> None:
    if reason := await run.load_stop_reason():
        raise PlanInvalidatedError(reason)


def _require_valid_approval(run: FixRun) -> None:
    rules, applied_changes = run.context.policy.fix, run.applied_changes
    if len({person.qualified_id for person in run.decision.approvers}) < run.plan.approvals:
        raise PlanInvalidatedError(f"The plan needs {format_count(run.plan.approvals, 'approver')}.")
    deadline = applied_changes[-1].at + rules.verify_timeout if applied_changes else run.decision.at
    if run.context.clock() > deadline + rules.approval_ttl:
        raise PlanInvalidatedError("The approval ran out while triaged was not running.")


async def _fetch_current_case(run: FixRun) -> Case:
    context, plan = run.context, run.plan
    # The workload rarely changes, so collect concurrently with refetching it.
    workload, observations = await asyncio.gather(
        run.platform.fetch_workload(run.workload.target), run_collectors(context, run.workload, initial.COLLECTORS)
    )
    if not workload or (workload.uid, context.cluster.name) != (plan.workload_uid, plan.cluster):
        raise PlanInvalidatedError("This is no longer the workload that the plan was made for.")
    if workload != run.workload:
        observations = await run_collectors(context, workload, initial.COLLECTORS)
    if observations.pods is None or observations.traffic is None:
        raise BackendError(observations.gaps[0].reason)
    case = Case.from_observations(workload, observations, context.policy, context.clock())
    if case.newest_revision and case.newest_revision.hash != plan.revision:
        raise PlanInvalidatedError("A new revision was rolled out after the plan was made.")
    return case


def _build_no_work_error(case: Case, inconclusive_reasons: list[str]) -> PlanInvalidatedError:
    if inconclusive_reasons:
        return PlanInvalidatedError(f"Cannot tell whether it is still needed: {inconclusive_reasons[0]}.")
    if case.diagnosis.needs_checks:
        headline = run_analyzers(case).headline
    else:
        verdict = build_no_suspect_verdict(case.diagnosis, alert_firing=False)
        headline = verdict.headline
        if verdict.cause in ("could_not_see", "too_little_data"):
            return PlanInvalidatedError(f"Cannot tell whether it is still needed: {headline}.")
    return PlanInvalidatedError(f"What the plan was for has recovered or is gone. Now: {headline}.", "not_needed")


async def _revalidate_wave(run: FixRun, case: Case, hosts: list[Suspect], edit: Edit | None) -> Edit | None:
    """Rescore `case`, rerun the guards for `hosts` and acquire the Leases. Return `edit`, limited to the approval.
    Raise `PlanInvalidatedError` if the plan no longer applies."""
    context, action = run.context, ACTIONS[run.plan.action]
    case, pause_reason = await asyncio.gather(_rescore_causes(case, action, edit, context), run.read_pause_reason())
    if pause_reason is not None:
        raise PlanInvalidatedError(pause_reason)
    draft, blockers = build_checked_draft(case, action, hosts, run.id)
    policy_blockers = guards.check_fix_rules(case, action, context.policy.fix, run.id)
    if blockers := [*blockers, *filter(None, [*policy_blockers, guards.check_permissions(case, action)])]:
        raise PlanInvalidatedError(" ".join(blockers))
    edit = _limit_edit_to_approval(edit, draft.edit)
    await _require_no_stop(run)
    if lease_blocker := await leases.acquire_leases(run, case, action.shared_lock if edit else None):
        raise PlanInvalidatedError(lease_blocker)
    return edit


async def _rescore_causes(case: Case, action: Action, edit: Edit | None, context: Context) -> Case:
    """Return `case` with its logs and conditional observations, after running the analyzers again.

    Raise `PlanInvalidatedError` if the finding no longer supports `action`. Logs are read first, because they determine
    which dependencies to check.
    """
    case = await pod_logs.add_logs_to_case(context.get_platform(case.target), case)
    analyzer_collectors = list_analyzer_collectors(case)
    if not set(analyzer_collectors).isdisjoint(action.collectors):  # the action's other collectors may read these
        case = await conditional.add_results(context, case, analyzer_collectors)
    case = await conditional.add_results(context, case, [*analyzer_collectors, *guards.list_collectors(action)])
    finding = run_analyzers(case)
    if finding.remedy != action.name and (edit or finding.cause not in action.continuation_causes):
        error_type = InconclusiveError if case.contrast == "unknown" else PlanInvalidatedError
        raise error_type(f"The picture has changed: {finding.headline}.")
    return case


def _limit_edit_to_approval(approved: Edit | None, current: Edit | None) -> Edit | None:
    if not current:  # already applied by someone else, such as a node that is now cordoned
        return None
    if approved and (approved.field, approved.uid, approved.before) == (current.field, current.uid, current.before):
        if current.after == approved.after:
            return current
        if isinstance(current.after, int) and isinstance(approved.after, int):
            return current if current.after < approved.after else approved
    raise PlanInvalidatedError(f"{current.name} has changed since the plan was made.")
