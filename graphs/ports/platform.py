"""The port of a system that runs hosts, such as Kubernetes. `Target.traits.platform` selects it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Protocol

from graphs.models.cluster import Pod, Target, Workload
from graphs.models.diagnosis import Host
from graphs.models.run import Subject, TargetResolution
from graphs.models.writes import ClusterFixPause, Edit, FixLock, Operation, OperationState, Permission, WriteResult


class PlatformReader(Protocol):
    @property
    def resolve_target(self) -> Callable[[Subject], Awaitable[TargetResolution | None]] | None:
        """Return the platform's subject resolver, which returns None for a subject that names nothing on the platform.

        Kubernetes has no resolver and returns None: `graphs.targets` resolves its objects if no other platform does.
        """

    async def fetch_workload(self, target: Target) -> Workload | None: ...

    async def list_hosts(self, workload: Workload) -> list[Host]:
        """List the unfinished hosts of `workload`, without measurements."""

    async def fetch_log(self, namespace: str, host: str, container: str, /, *, previous: bool, line_count: int) -> str:
        """Return the unmasked tail of a log of `host`. `container` and `previous` are one of its `log_refs`."""

    async def check_permissions(self, permission: Permission, target: Target, autoscaler: str | None) -> str | None:
        """Return which write of `permission` is denied and how to grant it, or None if all are allowed."""

    async def read_lock(self, target: Target) -> FixLock: ...


class Platform(PlatformReader, Protocol):
    async def apply_operation(self, workload: Workload, operation: Operation) -> WriteResult:
        """Apply `operation` if its precondition holds. Return the result, or raise `BackendError` if it is unknown."""

    async def read_operation_state(self, workload: Workload, operation: Operation, since: datetime) -> OperationState:
        """Return whether `operation` is in effect and, for an overwritten edit, who wrote the field after `since`."""

    async def write_lock(self, workload: Workload, lock: FixLock, now: datetime) -> bool:
        """Write `lock`. Return False if the stored lock has changed since `lock.version` was read."""

    async def list_locks(self, namespace: str) -> list[FixLock]:
        """List all locks, or only those of `namespace` if the credentials may not read the others."""

    async def read_pause(self, namespace: str | None) -> ClusterFixPause | None:
        """Return the longest pause that covers `namespace`, or the pause from `write_pause` if `namespace` is None."""

    async def write_pause(self, pause: ClusterFixPause | None) -> None:
        """Store `pause` for all namespaces in scope, or remove the stored pause if `pause` is None."""

    async def add_event(self, workload: Workload, key: str, message: str, now: datetime) -> None:
        """Record `message` in the platform's own event log of `workload`. Idempotent for each `key`."""


class PodPlatform(ABC):
    """The base class of a `Platform` whose hosts are pods, and whose operations are evictions and edits."""

    resolve_target = None

    async def list_hosts(self, workload: Workload) -> list[Host]:
        return [Host.from_pod(pod) for pod in await self.list_pods(workload)]

    async def apply_operation(self, workload: Workload, operation: Operation) -> WriteResult:
        if operation.kind == "edit":
            return await self.apply_edit(workload, operation)
        return await self.evict_pod(workload.target.namespace, operation.name, operation.uid)

    async def read_operation_state(self, workload: Workload, operation: Operation, since: datetime) -> OperationState:
        if operation.kind == "edit":
            return await self.read_edit_state(workload, operation, since)
        is_running = await self.is_running(workload.target.namespace, operation.name, operation.uid)
        return OperationState(status="pending" if is_running else "applied")

    @abstractmethod
    async def list_pods(self, workload: Workload) -> list[Pod]: ...

    @abstractmethod
    async def evict_pod(self, namespace: str, name: str, uid: str) -> WriteResult: ...

    @abstractmethod
    async def is_running(self, namespace: str, name: str, uid: str) -> bool: ...

    @abstractmethod
    async def apply_edit(self, workload: Workload, edit: Edit) -> WriteResult: ...

    @abstractmethod
    async def read_edit_state(self, workload: Workload, edit: Edit, since: datetime) -> OperationState: ...
