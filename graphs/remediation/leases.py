"""The Leases that serialize and count fixes. The platform stores them, so they also apply to the CLI."""

from collections.abc import Sequence
from datetime import timedelta

from graphs.actions import guards
from graphs.analysis.case import Case
from graphs.formatting import format_list
from graphs.models.cluster import Workload
from graphs.models.fix import ClusterChange
from graphs.models.writes import CountedFix, FixLock
from graphs.remediation.fix_run import FixRun

LEASE_MARGIN = timedelta(minutes=1)
TERMINAL_USER_ID = "terminal"
MAX_LISTED_CHANGES = 20


async def acquire_leases(run: FixRun, case: Case, shared: Workload | None) -> str | None:
    """Acquire the Leases of the workload and of `shared`. Return a blocker if the wave may not start, else None."""
    platform, rules, now, holder, decision = run.platform, run.context.policy.fix, case.now, run.id, run.decision
    # Count the fix before it starts, so that the count survives a crash.
    record = CountedFix(
        holder=holder,
        at=now,
        action=run.plan.action,
        origin="terminal" if decision.by and decision.by.id == TERMINAL_USER_ID else "server",
        approved_by=decision.approver_names,
        summary=run.plan.label,
    )
    workload_lock = FixLock(
        version=(case.observations.lock or FixLock()).version,
        holder=holder,
        expires_at=now + rules.verify_timeout + LEASE_MARGIN,
        fixes=(*guards.list_recent_fixes(case, holder), record),
    )
    if not await platform.write_lock(case.workload, workload_lock, now):
        return "Another fix took this workload just now."
    if not run.applied_changes:  # count after acquiring, so that two concurrent fixes cannot miss each other
        locks = await platform.list_locks(case.target.namespace)
        other_holders = {lock.holder for lock in locks if lock.is_held(now, holder)}
        if blocker := guards.check_concurrency_limit(len(other_holders), rules):
            return blocker
    if shared:
        current_lock = await platform.read_lock(shared.target)
        shared_lock = FixLock(version=current_lock.version, holder=holder, expires_at=now + LEASE_MARGIN)
        if current_lock.is_held(now, holder) or not await platform.write_lock(shared, shared_lock, now):
            return f"Another {run.plan.action} began just now, and only one may at a time."
    return None


async def release_lease(run: FixRun, changes: Sequence[ClusterChange], outcome: str) -> None:
    """Release the Lease of `run` and record `outcome`. A fix without `changes` is excluded from the daily limit."""
    lock = await run.platform.read_lock(run.workload.target)
    if lock.holder != run.id:
        return
    applied = [change.text for change in changes if change.may_be_applied]
    result = {"summary": format_list(applied, MAX_LISTED_CHANGES), "outcome": outcome}
    fixes = tuple(
        fix.model_copy(update=result) if fix.holder == run.id else fix
        for fix in lock.fixes
        if applied or fix.holder != run.id
    )
    await run.platform.write_lock(run.workload, FixLock(version=lock.version, fixes=fixes), run.context.clock())
