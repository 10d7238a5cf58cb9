"""Implements the `Platform` port on the Kubernetes API: logs, writes and locks."""

import asyncio
import hashlib
from datetime import UTC, datetime

from graphs.errors import NotAllowedError
from graphs.formatting import truncate_text
from graphs.models.cluster import Target, Workload
from graphs.models.kubernetes import ListQuery
from graphs.models.kubernetes.base import build_selector
from graphs.models.kubernetes.pods import PodMetadata
from graphs.models.writes import ClusterFixPause, Edit, FixLock, OperationState, Permission, WriteResult
from graphs.ports.platform import PodPlatform
from integrations.http.client import Query
from integrations.kubernetes import edits, lease, permissions
from integrations.kubernetes.api import translate_parse_errors
from integrations.kubernetes.cluster import KubernetesCluster
from integrations.kubernetes.lease import CLUSTER_NAMESPACE, PAUSE_LEASE_NAME, LeaseObject
from integrations.kubernetes.objects import EventObject
from integrations.kubernetes.reader import build_resource_path

MAX_LOG_BYTES = 1_000_000


class KubernetesPlatform(KubernetesCluster, PodPlatform):
    async def fetch_log(self, namespace: str, pod: str, container: str, *, previous: bool, line_count: int) -> str:
        query: Query = {
            "container": container,
            "previous": str(previous).lower(),
            "tailLines": line_count,
            "limitBytes": MAX_LOG_BYTES,
        }
        response = await self._api.send_request("GET", build_resource_path(PodMetadata, namespace, pod, "log"), query)
        # limitBytes truncates the newest lines, so request fewer.
        if len(response.require_success()) >= MAX_LOG_BYTES and line_count > 1:
            line_count = max(1, line_count // 4)
            return await self.fetch_log(namespace, pod, container, previous=previous, line_count=line_count)
        return response.body.decode(errors="replace")

    async def check_permissions(self, permission: Permission, target: Target, autoscaler: str | None) -> str | None:
        return await permissions.check_permissions(self._api, permission, target, autoscaler)

    async def evict_pod(self, namespace: str, name: str, uid: str) -> WriteResult:
        options = {"preconditions": {"uid": uid}}
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options}
        path = build_resource_path(PodMetadata, namespace, name, "eviction")
        response = await self._api.send_request("POST", path, body=body)
        if response.status == 404 or (response.status == 409 and "UID" in response.message):
            return WriteResult(result="gone")
        if response.status in (409, 429):
            return WriteResult(result="refused", detail=response.message)
        if 400 <= response.status < 500 or (response.status == 500 and "PodDisruptionBudget" in response.message):
            return WriteResult(result="failed", detail=response.message)
        response.require_success()
        return WriteResult(result="done")

    async def is_running(self, namespace: str, name: str, uid: str) -> bool:
        pod = await self._reader.get_object(PodMetadata, namespace, name)
        return pod is not None and pod.metadata.uid == uid and not pod.metadata.deletion_timestamp

    async def apply_edit(self, workload: Workload, edit: Edit) -> WriteResult:
        return await (await self._build_editor(workload, edit)).apply_edit()

    async def read_edit_state(self, workload: Workload, edit: Edit, since: datetime) -> OperationState:
        return await (await self._build_editor(workload, edit)).read_state(since)

    async def _build_editor(self, workload: Workload, edit: Edit) -> edits.ObjectEditor:
        revisions = await self._list_revision_objects(workload) if edit.field == "template" else []
        return edits.ObjectEditor(self._api, workload.target, edit, revisions)

    async def read_lock(self, target: Target) -> FixLock:
        item = await self._reader.get_object(LeaseObject, target.namespace, lease.build_lease_name(target))
        with translate_parse_errors():
            return lease.parse_lock(item) if item else FixLock()

    async def write_lock(self, workload: Workload, lock: FixLock, now: datetime) -> bool:
        path = build_resource_path(LeaseObject, workload.target.namespace)
        method, path = ("PUT", f"{path}/{lease.build_lease_name(workload.target)}") if lock.version else ("POST", path)
        response = await self._api.send_request(method, path, body=lease.build_lease(workload, lock, now))
        if response.status == 409:
            return False
        response.require_success()
        return True

    async def list_locks(self, namespace: str) -> list[FixLock]:
        labels = build_selector({lease.MANAGED_BY_LABEL: "triaged"})
        try:
            return await self._reader.map_objects(LeaseObject, ListQuery(None, labels), lease.parse_lock)
        except NotAllowedError:
            return await self._reader.map_objects(LeaseObject, ListQuery(namespace, labels), lease.parse_lock)

    async def read_pause(self, namespace: str | None) -> ClusterFixPause | None:
        if not namespace:
            return await self._read_pause_lease(self._scope or CLUSTER_NAMESPACE)
        pauses = await asyncio.gather(
            self._read_pause_lease(namespace), self._read_if_allowed(self._read_pause_lease(CLUSTER_NAMESPACE))
        )
        return max(filter(None, pauses), key=lambda pause: (not pause.until, pause.until or 0), default=None)

    async def _read_pause_lease(self, namespace: str) -> ClusterFixPause | None:
        item = await self._reader.get_object(LeaseObject, namespace, PAUSE_LEASE_NAME)
        with translate_parse_errors():
            return lease.parse_pause(item) if item else None

    async def write_pause(self, pause: ClusterFixPause | None) -> None:
        namespace = self._scope or CLUSTER_NAMESPACE
        if (item := await self._reader.get_object(LeaseObject, namespace, PAUSE_LEASE_NAME)) or pause:
            # A PUT also creates a Lease, and RBAC can restrict it to one name, which it cannot do for a POST.
            path = build_resource_path(LeaseObject, namespace, PAUSE_LEASE_NAME)
            body = lease.build_pause_lease(pause, item.metadata.resource_version if item else None)
            (await self._api.send_request("PUT", path, body=body)).require_success()

    async def add_event(self, workload: Workload, key: str, message: str, now: datetime) -> None:
        namespace, timestamp = workload.target.namespace, now.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        body = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"triaged.{hashlib.sha256(key.encode()).hexdigest()[:24]}"},  # a duplicate gets 409
            "involvedObject": lease.build_object_reference(workload) | {"namespace": namespace},
            "type": "Normal",
            "reason": "TriagedFix",
            "message": truncate_text(message, 1000),
            "source": {"component": "triaged"},
            "firstTimestamp": timestamp,
            "lastTimestamp": timestamp,
            "count": 1,
        }
        response = await self._api.send_request("POST", build_resource_path(EventObject, namespace), body=body)
        if response.status != 409:
            response.require_success()
