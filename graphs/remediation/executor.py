"""Applies a wave. For each change it records the intent, makes the call, then records the result."""

from dataclasses import dataclass
from datetime import timedelta

from graphs.collectors import pod_logs
from graphs.errors import BackendError
from graphs.models.diagnosis import Suspect
from graphs.models.fix import ChangeResult, ClusterChange, Wave
from graphs.models.run import TimelineEntry
from graphs.models.writes import Edit, OperationState
from graphs.remediation.fix_run import FixRun

SAVED_LOG_LINES = 2000
RECHECK_TTL = timedelta(seconds=30)  # a wave whose recheck is older, for example after a crash, is rechecked
# A process that was suspended for longer may have lost ownership of its incident to another replica.
INTENT_TTL = timedelta(seconds=5)
RESULT_TEMPLATES: frozendict[ChangeResult, str] = frozendict(
    {
        "intended": "About to {}",
        "done": "Done: {}",
        "gone": "Did not {}: it was gone or had changed",
        "refused": "Refused: {}",
        "failed": "Failed to {}",
        "not_done": "Was interrupted before it could {}",
        "unknown": "Got no answer, so this may have happened: {}",
    }
)


async def execute_wave(run: FixRun, wave: Wave) -> list[TimelineEntry]:
    """Apply the steps of `wave` until one fails, and return the timeline entries. Safe to repeat."""
    executor = ChangeExecutor(run, wave.number)
    attempts = {change.uid: change for change in await run.ledger.load_changes(run.id) if change.wave == wave.number}
    last_result = (run.changes[-1].uid, run.changes[-1].result) if run.changes else None
    steps: list[Edit | Suspect] = [*filter(None, [wave.edit]), *wave.pods]
    timeline = []
    for step in steps:
        if step.uid not in attempts and run.context.clock() - wave.checked_at > RECHECK_TTL:
            break
        change = await executor.execute_step(step, attempts.get(step.uid))
        if (change.uid, change.result) != last_result:
            timeline.append(TimelineEntry(at=change.at, text=describe_change(change)))
        timeline += await executor.emit_event(change)
        if change.result != "done" and (change.result != "gone" or change.edit):
            break
    return timeline


@dataclass(frozen=True)
class ChangeExecutor:
    run: FixRun
    wave_number: int

    async def execute_step(self, step: Edit | Suspect, attempt: ClusterChange | None) -> ClusterChange:
        """Apply `step`, or finish the `attempt` that a crash interrupted. Return the recorded result."""
        if attempt is None:
            now = self.run.context.clock()
            intent = ClusterChange(wave=self.wave_number, name=step.name, uid=step.uid, at=now, result="intended")
            write = self._apply_edit(intent, step) if isinstance(step, Edit) else self._evict_host(intent, step)
            change = await write
        elif attempt.result == "intended":
            change = await self._reconcile_change(attempt, default_result="not_done")
        else:
            change = attempt
        await self.run.ledger.record_change(self.run.id, change)
        return change

    async def emit_event(self, change: ClusterChange) -> list[TimelineEntry]:
        """Add an event to the workload if `change` may have been applied. Return a timeline entry if that fails."""
        if not change.may_be_applied:
            return []
        run = self.run
        message = f"{RESULT_TEMPLATES[change.result].format(change.text)}. Approved by {run.decision.approver_names}."
        try:
            await run.platform.add_event(run.workload, f"{run.id}:{change.wave}:{change.uid}", message, change.at)
        except BackendError as error:
            return [TimelineEntry(at=run.context.clock(), text=f"No Event was written. {error}")]
        return []

    async def _apply_edit(self, change: ClusterChange, edit: Edit) -> ClusterChange:
        change = change.model_copy(update={"edit": edit})
        try:
            state = await self._read_state(change)
        except BackendError as error:
            return _set_result(change, "failed", str(error))
        return await self._write_change(change.model_copy(update={"field_version": state.version}))

    async def _evict_host(self, change: ClusterChange, host: Suspect) -> ClusterChange:
        run, namespace = self.run, self.run.workload.target.namespace
        logs, gap = await pod_logs.fetch_logs(run.platform, namespace, host.name, host.log_refs, SAVED_LOG_LINES)
        await run.ledger.save_logs(run.id, logs)
        detail = f"A log was not saved. {gap}" if gap else ""
        change = change.model_copy(update={"at": run.context.clock(), "detail": detail, "logs_saved": bool(logs)})
        try:
            # An eviction with a stale UID is refused, but it still spends the disruption budget.
            if (await self._read_state(change)).status == "applied":
                return _set_result(change, "gone")
        except BackendError as error:
            return _set_result(change, "refused", str(error))
        return await self._write_change(change)

    async def _write_change(self, change: ClusterChange) -> ClusterChange:
        run = self.run
        change = change.model_copy(update={"at": run.context.clock()})
        await run.ledger.record_change(run.id, change)
        if await run.load_stop_reason() or run.context.clock() - change.at > INTENT_TTL:
            return _set_result(change, "not_done")
        try:
            response = await run.platform.apply_operation(run.workload, change.operation)
        except BackendError as error:  # the call may have been applied, or may still be
            return await self._reconcile_change(_set_result(change, "intended", str(error)), default_result="unknown")
        return _set_result(change, response.result, response.detail or change.detail)

    async def _reconcile_change(self, change: ClusterChange, default_result: ChangeResult) -> ClusterChange:
        """Return `change` with the result read from the platform, after the response to its call was lost.

        The result is `default_result` if no write is visible.
        """
        try:
            state = await self._read_state(change)
        except BackendError as error:
            return _set_result(change, "unknown", str(error))
        if state.status == "applied":
            return _set_result(change, "done")
        may_be_overwritten = change.field_version not in (None, state.version)
        return _set_result(change, "unknown" if may_be_overwritten else default_result, change.detail)

    async def _read_state(self, change: ClusterChange) -> OperationState:
        return await self.run.platform.read_operation_state(self.run.workload, change.operation, change.at)


def _set_result(change: ClusterChange, result: ChangeResult, detail: str = "") -> ClusterChange:
    return change.model_copy(update={"result": result, "detail": detail})


def describe_change(change: ClusterChange) -> str:
    text = RESULT_TEMPLATES[change.result].format(change.text)
    if change.result == "done" and change.logs_saved:
        text += ", after saving its logs"
    return f"{text}. {change.detail}" if change.detail else text
