"""Cached lookups of Kubernetes objects, within the installation's namespace scope."""

import re
from collections import defaultdict
from collections.abc import Callable, Coroutine, Hashable
from typing import Any

from graphs.cache import AsyncCache
from graphs.errors import NotAllowedError, OutOfScopeError
from graphs.formatting import truncate_text
from graphs.models.cluster import GENERATED_NAME_CHARACTER, Requirement
from graphs.models.kubernetes import KubernetesObject, ListQuery
from graphs.models.kubernetes.base import ObjectMeta, build_selector
from graphs.models.kubernetes.pods import UNFINISHED_POD_FIELDS, PodMetadata, PodObject
from graphs.models.kubernetes.workloads import SCHEMAS_BY_KIND, ReplicaSetMetadata, RolloutMetadata
from graphs.ports import KubernetesReader

SIBLING_NAME = re.compile(rf"(.+)-({GENERATED_NAME_CHARACTER}{{5}}|[0-9]+)")
SIBLING_SAMPLE_SIZE = 3
IP_PATTERN = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){3}|[0-9a-f]{0,4}:[0-9a-f:.]{1,40}")
ROLLOUT_SELECTOR = (Requirement(key="rollouts-pod-template-hash", operator="Exists"),)


class Directory:
    """A cache of Kubernetes object lookups, in which a `namespace` or `name` of None matches any value.

    Results never expire, so create one instance per alert batch.
    """

    def __init__(self, reader: KubernetesReader) -> None:
        self.reader, self.scope = reader, reader.scope
        self._cache = AsyncCache(cache_errors=True)
        self._sampled_siblings: dict[tuple[str, str], list[str]] = defaultdict(list)

    def resolve_namespace(self, namespace: str | None) -> str | None:
        """Return the namespace to search for `namespace`, or raise `OutOfScopeError`.

        In single-namespace mode, None resolves to the configured namespace. Nodes have the namespace "".
        """
        if self.scope and namespace not in (None, self.scope):
            subject = f"namespace {truncate_text(namespace, 100)}" if namespace else "a node"
            raise OutOfScopeError(f"Not checked: this is about {subject}, and I check only namespace {self.scope}.")
        return namespace or self.scope

    async def list_objects[T: KubernetesObject](self, schema: type[T], query: ListQuery) -> list[T]:
        query = query._replace(namespace=self.resolve_namespace(query.namespace if schema.is_namespaced else ""))
        return list(await self._fetch_cached(self.reader.list_objects, schema, query))

    async def find_objects[T: KubernetesObject](
        self, schema: type[T], namespace: str | None = None, name: str | None = None
    ) -> list[T]:
        namespace = self.resolve_namespace(namespace if schema.is_namespaced else "")
        if name is None or (schema.is_namespaced and not namespace):
            fields = () if name is None else build_selector({"metadata.name": name})
            return await self.list_objects(schema, ListQuery(namespace, fields=fields))
        return [item] if (item := await self._fetch_cached(self.reader.get_object, schema, namespace, name)) else []

    async def find_metadata(self, kind: str, namespace: str | None, name: str | None) -> list[KubernetesObject]:
        """Return the objects of `kind`, a key of `SCHEMAS_BY_KIND`, that match `namespace` and `name`.

        Unlike `find_objects`, this method may infer pods and Rollouts instead of reading them.
        """
        namespace = self.resolve_namespace("" if kind == "Node" else namespace)
        if kind == "Pod" and namespace and name and (pods := await self._infer_pod(namespace, name)) is not None:
            return pods
        try:
            return await self.find_objects(SCHEMAS_BY_KIND[kind], namespace, name)
        except NotAllowedError:
            if kind != "Rollout":
                raise
            return await self._infer_rollouts(namespace, name)

    async def find_pods_by_ip(self, ip: str) -> list[PodObject]:
        """Return the unfinished pods that have the address `ip`."""
        fields = (*build_selector({"status.podIP": ip}), *UNFINISHED_POD_FIELDS)
        return await self.list_objects(PodObject, ListQuery(fields=fields)) if IP_PATTERN.fullmatch(ip) else []

    async def _fetch_cached(self, fetch: Callable[..., Coroutine[Any, Any, Any]], *arguments: Hashable) -> Any:
        return await self._cache.get(arguments, lambda: fetch(*arguments))

    async def _infer_pod(self, namespace: str, name: str) -> list[KubernetesObject] | None:
        """Infer the metadata of pod `name` from its sampled siblings, to avoid one request per pod in an outage.

        Return None unless every sampled sibling is deleted or has the owner that its name implies.
        """
        if not (parts := SIBLING_NAME.fullmatch(name)):
            return None
        sampled_names = self._sampled_siblings[namespace, parts[1]]
        if name not in sampled_names and len(sampled_names) < SIBLING_SAMPLE_SIZE:
            sampled_names.append(name)
        if name in sampled_names:
            return None
        pods = [pod for sibling in sampled_names for pod in await self.find_objects(PodMetadata, namespace, sibling)]
        if all(pod.owner and pod.owner.name == parts[1] for pod in pods):
            return [PodMetadata(metadata=pod.metadata.model_copy(update={"name": name, "uid": ""})) for pod in pods[:1]]
        return None

    async def _infer_rollouts(self, namespace: str | None, name: str | None) -> list[KubernetesObject]:
        """Return the Rollouts named as owners of ReplicaSets, for when RBAC denies reading Rollouts."""
        rollouts = {
            (replica_set.namespace, owner.name)
            for replica_set in await self.list_objects(ReplicaSetMetadata, ListQuery(namespace, ROLLOUT_SELECTOR))
            if (owner := replica_set.owner) and owner.kind == "Rollout" and name in (None, owner.name)
        }
        return [RolloutMetadata(metadata=ObjectMeta(namespace=key[0], name=key[1], uid="")) for key in sorted(rollouts)]
