"""Implements the `Platform` port on a simulated fleet: logs, writes and locks."""

from datetime import datetime

from graphs.errors import BackendError
from graphs.models.cluster import CORDON_TAINT, Taint, Target, Workload
from graphs.models.writes import (
    ClusterFixPause,
    Edit,
    FixLock,
    OperationState,
    OperationStatus,
    Permission,
    WriteResult,
)
from graphs.ports.platform import PodPlatform
from integrations.simulated.cluster import SimulatedCluster
from integrations.simulated.fleet import Fleet, SimulatedPod

FIELD_MANAGER = "triaged"
BUDGET_VIOLATION = "Cannot evict pod as it would violate the pod's disruption budget."


class SimulatedPlatform(SimulatedCluster, PodPlatform):
    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet)
        self._shared_lock = FixLock()
        self._writes: list[tuple[Edit, str]] = []  # (edit, field manager)

    def _find_pod(self, name: str, uid: str | None = None) -> SimulatedPod | None:
        pods = (pod for fleet in self._fleets.values() for pod in fleet.pods)
        return next((pod for pod in pods if pod.name == name and uid in (None, pod.uid)), None)

    async def fetch_log(self, namespace: str, pod: str, container: str, *, previous: bool, line_count: int) -> str:
        if not (simulated_pod := self._find_pod(pod)):
            raise BackendError(f'Kubernetes answered 404: pods "{pod}" not found')
        return "".join(f"{at:%FT%TZ} {behaviour.log_line}\n" for at, behaviour in simulated_pod.phases[-line_count:])

    async def check_permissions(self, permission: Permission, target: Target, autoscaler: str | None) -> str | None:
        return f"triaged may not {permission} in {target.namespace}." if permission in self._fleet.forbidden else None

    async def evict_pod(self, namespace: str, name: str, uid: str) -> WriteResult:
        if not (pod := self._find_pod(name, uid)):
            return WriteResult(result="gone")
        fleet = next(fleet for fleet in self._fleets.values() if pod in fleet.pods)
        for budget in await self.list_budgets(namespace) if fleet is self._fleet else ():
            can_evict_unhealthy = budget.always_evicts_unhealthy or budget.current_healthy >= budget.desired_healthy
            if not budget.disruptions_allowed and (fleet.is_ready(pod) or not can_evict_unhealthy):
                counts = f"needs {budget.desired_healthy} healthy pods and has {budget.current_healthy} currently"
                detail = f"{BUDGET_VIOLATION} The disruption budget {budget.name} {counts}"
                return WriteResult(result="refused", detail=detail)
        fleet.evicted.append(uid)
        fleet.replace_pod(pod)
        return WriteResult(result="done")

    async def is_running(self, namespace: str, name: str, uid: str) -> bool:
        return self._find_pod(name, uid) is not None

    async def apply_edit(self, workload: Workload, edit: Edit) -> WriteResult:
        fleet = self._fleet
        uids = [fleet.uid, fleet.autoscaler and fleet.autoscaler.uid]
        known_uids = [node.uid for node in fleet.nodes] if edit.field == "unschedulable" else uids
        if edit.uid not in known_uids or self._get_field_value(edit) != edit.before:
            return WriteResult(result="gone")
        fleet.edits.append(edit.text)
        self._write_field(edit, edit.after, FIELD_MANAGER)
        return WriteResult(result="done")

    async def read_edit_state(self, workload: Workload, edit: Edit, since: datetime) -> OperationState:
        value = self._get_field_value(edit)
        template_statuses: dict[object, OperationStatus] = {edit.before: "reverted", edit.after: "applied"}
        status = edit.classify_value(value) if isinstance(value, int) else template_statuses.get(value, "replaced")
        manager = self._writes[-1][1] if self._writes and self._writes[-1][1] != FIELD_MANAGER else None
        return OperationState(status=status, manager=manager, version=str(len(self._writes)))

    def _get_field_value(self, edit: Edit) -> object:
        fleet, autoscaler = self._fleet, self._fleet.autoscaler
        return {
            "template": fleet.releases[-1].hash,
            "replicas": fleet.size,
            "minReplicas": autoscaler and autoscaler.minimum,
            "maxReplicas": autoscaler and autoscaler.maximum,
            "unschedulable": any(node.cordoned for node in fleet.nodes if node.name == edit.name),
        }[edit.field]

    def revert_edit(self, target: Target, manager: str) -> None:
        """Restore the value from before the last edit of `target`, as the field manager `manager`."""
        assert target == self._main_fleet.target
        edit, _ = self._writes[-1]
        self._write_field(edit, edit.before, manager)

    def _write_field(self, edit: Edit, value: str | int, manager: str) -> None:
        fleet = self._main_fleet
        self._writes.append((edit, manager))
        if edit.field == "template":
            fleet.roll_back_revision(str(value))
        elif edit.field == "unschedulable":
            taints = (Taint(key=CORDON_TAINT, effect="NoSchedule"),) if value else ()
            cordon = {"taints": taints, "cordoned_by_bot": bool(value)}
            fleet.nodes[:] = [node.model_copy(update=cordon) if node.uid == edit.uid else node for node in fleet.nodes]
        else:
            fleet.scale_replicas(int(value))
            if fleet.autoscaler:
                bound = "minimum" if edit.field == "minReplicas" else "maximum"
                update = dict.fromkeys((bound, "current", "desired"), value) | {"is_limited_by_maximum": False}
                fleet.autoscaler = fleet.autoscaler.model_copy(update=update)

    async def read_lock(self, target: Target) -> FixLock:
        return self._fleets[target].lock if target in self._fleets else self._shared_lock

    async def write_lock(self, workload: Workload, lock: FixLock, now: datetime) -> bool:
        if lock.version != (await self.read_lock(workload.target)).version:
            return False
        lock = lock.model_copy(update={"version": str(int(lock.version or 0) + 1)})
        if fleet := self._fleets.get(workload.target):
            fleet.lock = lock.model_copy(update={"target": fleet.target})
        else:
            self._shared_lock = lock
        return True

    async def list_locks(self, namespace: str) -> list[FixLock]:
        return [self._shared_lock, *(fleet.lock for fleet in self._fleets.values())]

    async def read_pause(self, namespace: str | None) -> ClusterFixPause | None:
        return self._fleet.pause

    async def write_pause(self, pause: ClusterFixPause | None) -> None:
        self._fleet.pause = pause

    async def add_event(self, workload: Workload, key: str, message: str, now: datetime) -> None:
        self._fleets[workload.target].emitted_events.setdefault(key, message)
