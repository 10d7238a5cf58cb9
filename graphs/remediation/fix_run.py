"""`FixRun`: an approved plan and its progress, which is the input of every remediation step."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphs.models.cluster import Workload
from graphs.models.diagnosis import Verdict
from graphs.models.fix import ClusterChange, Decision, Plan, VerificationResult
from graphs.ports import Context, Ledger, Platform


@dataclass(frozen=True)
class FixRun:
    context: Context
    ledger: Ledger
    id: str
    workload: Workload  # as of the diagnosis
    verdict: Verdict
    plan: Plan
    decision: Decision
    changes: Sequence[ClusterChange]
    last_result: VerificationResult | None

    @property
    def platform(self) -> Platform:
        return self.context.get_platform(self.workload.target)

    @property
    def applied_changes(self) -> list[ClusterChange]:
        return [change for change in self.changes if change.result == "done"]

    @property
    def verified_count(self) -> int:
        return self.last_result.verified_count if self.last_result else 0

    async def load_stop_reason(self) -> str | None:
        return await self.ledger.load_stop_reason(self.id)

    async def read_pause_reason(self) -> str | None:
        """Return the reason of the active pause that covers the workload, or None."""
        pause = await self.platform.read_pause(self.workload.target.namespace)
        return pause.reason if pause and pause.is_active(self.context.clock()) else None

    async def detect_overwrite(self, verified_count: int) -> VerificationResult | None:
        """Return the final result of the run if its edit is no longer in place, else None."""
        change = next((change for change in self.changes if change.edit and change.may_be_applied), None)
        if not change or not change.edit:
            return None
        state = await self.platform.read_operation_state(self.workload, change.edit, change.at)
        if state.status == "applied" or (change.result != "done" and change.field_version in (None, state.version)):
            return None
        writer = f"Field manager {state.manager}" if state.manager else "Someone else"
        if state.status == "reverted":
            detail = f"{writer} reverted the change ({change.text})"
            return VerificationResult(state="undone", detail=detail, verified_count=verified_count)
        verb = "started another rollout of" if change.edit.field == "template" and state.version else "deleted"
        detail = f"{writer} {verb} {change.name} during the fix, so its effect cannot be measured"
        return VerificationResult(state="unverified", detail=detail, verified_count=verified_count)
