"""Implements the `KubernetesReader` port on in-memory manifests."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from graphs.errors import BackendError
from graphs.models.cluster import matches_selector
from graphs.models.kubernetes import KubernetesObject, ListQuery
from graphs.models.kubernetes.base import build_selector
from integrations.simulated.fleet import Fleet

type Manifest = dict[str, Any]


class SimulatedReader:
    """Serves the manifests that `list_manifests` returns for a resource's plural name."""

    def __init__(self, list_manifests: Callable[[str], Iterable[Manifest] | None]) -> None:
        self._list_manifests = list_manifests

    @property
    def scope(self) -> str | None:
        return None

    @property
    def default_namespace(self) -> str:
        return self.scope or "default"

    async def get_object[T: KubernetesObject](self, schema: type[T], namespace: str | None, name: str) -> T | None:
        query = ListQuery(namespace, fields=build_selector({"metadata.name": name}))
        return next(self._select_objects(schema, query), None)

    async def list_objects[T: KubernetesObject](self, schema: type[T], query: ListQuery) -> list[T]:
        return list(self._select_objects(schema, query))

    def _select_objects[T: KubernetesObject](self, schema: type[T], query: ListQuery) -> Iterator[T]:
        schema.require_readable()
        fields = query.fields
        if query.namespace and schema.is_namespaced:
            fields += build_selector({"metadata.namespace": query.namespace})
        for manifest in self._list_manifests(schema.plural) or ():
            if all(term.matches_labels({term.key: _get_field(manifest, term.key)}) for term in fields):
                item = schema.model_validate(manifest | {"metadata": {"uid": ""} | manifest["metadata"]})
                if matches_selector(query.labels, item.labels):
                    yield item


class FleetReader(SimulatedReader):
    """Serves the objects of `fleet` as they are at each call, and the manifests in `fleet.objects`."""

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(self._build_manifests)
        self._fleet = fleet

    @property
    def scope(self) -> str | None:
        return self._fleet.scope

    def _build_manifests(self, plural: str) -> Iterator[Manifest]:
        if not self._fleet.kubernetes_up:
            raise BackendError("Kubernetes could not be reached: Connection refused.")
        if plural == "nodes":
            yield from (build_manifest("", node.name, labels=node.labels) for node in self._fleet.nodes)
        for fleet in (self._fleet, *self._fleet.other_fleets):
            yield from fleet.objects.get(plural, ())
            yield from _build_workload_manifests(fleet, plural)


def build_manifest(
    namespace: str,
    name: str,
    owner: dict[str, str] | None = None,
    labels: dict[str, str] | None = None,
    **sections: Any,
) -> Manifest:
    """Return a manifest with `sections`, such as `spec`. `owner` has the kind and the name of its controller."""
    owners = [owner | {"controller": True}] if owner else []
    metadata = {"namespace": namespace, "name": name, "labels": labels or {}, "ownerReferences": owners}
    return {"metadata": metadata, "spec": {}} | sections


def _build_workload_manifests(fleet: Fleet, plural: str) -> Iterator[Manifest]:
    """Yield the manifests of the resource `plural` for the workload of `fleet`. The Service is named after the workload
    and selects app=NAME."""
    namespace, kind, name = fleet.target.namespace, fleet.target.kind, fleet.target.name
    labels, workload = {"app": name}, {"kind": kind, "name": name}
    traits = fleet.target.traits
    if plural == "pods":
        for pod in fleet.pods:
            owner = {"kind": "ReplicaSet", "name": f"{name}-{pod.revision}"} if traits.has_replica_sets else workload
            spec = {"nodeName": pod.node}
            yield build_manifest(namespace, pod.name, None if kind == "Pod" else owner, labels, spec=spec)
    elif plural == f"{kind.lower()}s":
        yield build_manifest(namespace, name, labels=labels)
    elif traits.is_replicated and plural == ("replicasets" if traits.has_replica_sets else "controllerrevisions"):
        yield from (build_manifest(namespace, f"{name}-{item.hash}", workload, labels) for item in fleet.releases)
    elif plural == "services":
        port = 53 if namespace == "kube-system" else 80
        yield build_manifest(namespace, name, spec={"selector": labels, "ports": [{"port": port}]})


def _get_field(manifest: Any, path: str) -> str:
    for key in path.split("."):
        manifest = (manifest or {}).get(key)
    return str(manifest or "")
