"""Stores a workload's fix lock, and the pause of all fixes, as Leases, so that the server and the CLI share them."""

from datetime import UTC, datetime, timedelta

from pydantic import TypeAdapter

from graphs.models.cluster import Target, Workload
from graphs.models.kubernetes import KubernetesSchema
from graphs.models.kubernetes.workloads import SCHEMAS_BY_KIND
from graphs.models.writes import ClusterFixPause, CountedFix, FixLock
from integrations.kubernetes.api import Json
from integrations.kubernetes.managed_fields import ManagedObject

FIXES_ANNOTATION = "triaged/fixes"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
PAUSE_ANNOTATION = "triaged/pause"
PAUSE_LEASE_NAME = "triaged-pause"
CLUSTER_NAMESPACE = "default"  # holds the pause of an installation that serves all namespaces
_FIXES_ADAPTER = TypeAdapter(tuple[CountedFix, ...])


class LeaseSpec(KubernetesSchema):
    holder_identity: str | None = None
    renew_time: datetime | None = None
    lease_duration_seconds: int | None = None


class LeaseObject(ManagedObject, api_version="coordination.k8s.io/v1", plural="leases"):
    spec: LeaseSpec = LeaseSpec()

    @property
    def holder_pod(self) -> tuple[str, str] | None:
        """The holder's namespace and name. Leader election writes a pod's name, often with `_` and a random id."""
        return (self.namespace, self.spec.holder_identity.partition("_")[0]) if self.spec.holder_identity else None


def build_lease_name(target: Target) -> str:
    return f"triaged-{target.kind.lower()}-{target.name}"[:253]


def build_object_reference(workload: Workload) -> dict[str, str]:
    kind, name = workload.target.kind, workload.target.name
    return {"apiVersion": SCHEMAS_BY_KIND[kind].api_version, "kind": kind, "name": name, "uid": workload.uid}


def parse_lock(lease: LeaseObject) -> FixLock:
    metadata, spec = lease.metadata, lease.spec
    owner = next(iter(metadata.owner_references), None)
    if not metadata.resource_version or (spec.renew_time and spec.lease_duration_seconds is None):
        raise ValueError(f"Lease {lease.name} lacks resourceVersion or leaseDurationSeconds.")
    return FixLock(
        version=metadata.resource_version,
        target=owner and Target(namespace=lease.namespace, kind=owner.kind, name=owner.name),
        holder=spec.holder_identity or None,
        expires_at=spec.renew_time and spec.renew_time + timedelta(seconds=spec.lease_duration_seconds or 0),
        fixes=_FIXES_ADAPTER.validate_json(metadata.annotations.get(FIXES_ANNOTATION, "[]"), extra="ignore"),
    )


def parse_pause(lease: LeaseObject) -> ClusterFixPause | None:
    """Return the pause stored in `lease`, even if it has expired."""
    annotation = lease.metadata.annotations.get(PAUSE_ANNOTATION)
    return ClusterFixPause.model_validate_json(annotation, extra="ignore") if annotation else None


def build_pause_lease(pause: ClusterFixPause | None, version: str | None) -> Json:
    annotations = {PAUSE_ANNOTATION: pause.model_dump_json()} if pause else {}
    metadata = {"name": PAUSE_LEASE_NAME, "resourceVersion": version, "annotations": annotations}
    return {"apiVersion": LeaseObject.api_version, "kind": "Lease", "metadata": metadata}


def build_lease(workload: Workload, lock: FixLock, now: datetime) -> Json:
    metadata = {
        "name": build_lease_name(workload.target),
        "labels": {MANAGED_BY_LABEL: "triaged"},
        "annotations": {FIXES_ANNOTATION: _FIXES_ADAPTER.dump_json(lock.fixes).decode()},
        "ownerReferences": [build_object_reference(workload)] if workload.uid else [],  # deleted with the workload
        **({"resourceVersion": lock.version} if lock.version else {}),
    }
    spec = {}
    if lock.holder and lock.expires_at:
        spec = {
            "holderIdentity": lock.holder,
            "renewTime": now.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "leaseDurationSeconds": round((lock.expires_at - now).total_seconds()),
        }
    return {"apiVersion": LeaseObject.api_version, "kind": "Lease", "metadata": metadata, "spec": spec}
