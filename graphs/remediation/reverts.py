"""Reverts a cordon that had no effect."""

from graphs.errors import BackendError
from graphs.models.run import OutcomeKind, TimelineEntry
from graphs.remediation.executor import ChangeExecutor, describe_change
from graphs.remediation.fix_run import FixRun


def is_cordon_ineffective(run: FixRun, outcome: OutcomeKind) -> bool:
    """Return whether `run` plans a cordon, and either evicted no pod or had its first replacement fail."""
    if not run.plan.edit or not run.plan.edit.is_cordon or outcome == "undone":
        return False
    has_evicted = any(change.may_be_applied and not change.edit for change in run.changes)
    return not has_evicted or (outcome == "no_help" and not run.verified_count)


async def uncordon_node(run: FixRun) -> list[TimelineEntry]:
    """Uncordon the node that `run` cordoned, if any, and return the timeline entries. Safe to repeat."""
    changes = await run.ledger.load_changes(run.id)
    edits = (change.edit for change in changes if change.edit and change.may_be_applied)
    cordon = next((edit for edit in edits if edit.is_cordon), None)
    if not cordon or await _is_stopped(run):
        return []
    uncordon = cordon.model_copy(update={"before": True, "after": False, "text": f"uncordon {cordon.name}"})
    last_change = changes[-1]
    attempt = last_change if last_change.edit == uncordon else None
    executor = ChangeExecutor(run, last_change.wave if attempt else last_change.wave + 1)
    change = await executor.execute_step(uncordon, attempt)
    if attempt and change.result == "not_done":  # a crash came before the call
        change = await executor.execute_step(uncordon, None)
    return [TimelineEntry(at=change.at, text=describe_change(change)), *await executor.emit_event(change)]


async def _is_stopped(run: FixRun) -> bool:
    """Return whether a stop request or a pause forbids further changes by `run`. True if the pause is unreadable."""
    try:
        is_paused = await run.read_pause_reason() is not None
    except BackendError:
        return True
    return is_paused or bool(await run.load_stop_reason())
