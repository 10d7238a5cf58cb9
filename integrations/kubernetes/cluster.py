"""Implements the `Cluster` port: reads Kubernetes schemas and derives the domain types from them."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable
from functools import partial

from graphs.errors import NotAllowedError
from graphs.models.admission import Admission, ScheduledPod
from graphs.models.calls import WorkloadListItem
from graphs.models.cluster import (
    ConfigMap,
    KubernetesEvent,
    Node,
    Pod,
    PodDisruptionBudget,
    Quota,
    Resources,
    Revision,
    Target,
    Workload,
)
from graphs.models.controllers import Application, Autoscaler, GitOps
from graphs.models.kubernetes import ListQuery
from graphs.models.kubernetes.base import ObjectReference, build_selector
from graphs.models.kubernetes.nodes import NodeObject
from graphs.models.kubernetes.pods import UNFINISHED_POD_FIELDS, PodObject
from graphs.models.kubernetes.workloads import (
    SCHEMAS_BY_KIND,
    BudgetObject,
    JobMetadata,
    ReplicaSetMetadata,
    RevisionMetadata,
)
from graphs.models.trends import PodListItem
from integrations.kubernetes import objects, workloads
from integrations.kubernetes.admission import AdmissionReader
from integrations.kubernetes.api import KubernetesApi, translate_parse_errors
from integrations.kubernetes.gitops import ArgoApplication, HelmRelease, Kustomization, build_application
from integrations.kubernetes.lease import LeaseObject
from integrations.kubernetes.managed_fields import ManagedObject
from integrations.kubernetes.reader import ApiReader
from integrations.kubernetes.resources import compute_pod_resources
from integrations.kubernetes.revisions import RevisionObject, build_revisions
from integrations.kubernetes.workloads import ManagedAutoscaler, WorkloadObject

SCALING_EVENT_REASONS = ("ScalingReplicaSet", "SuccessfulRescale")
ANY_OWNER = Target(namespace="", kind="Node", name="")  # a Node target disables the owner filter


class ConfigMapMetadata(ManagedObject, api_version="v1", plural="configmaps"):
    pass


class KubernetesCluster:
    def __init__(self, api: KubernetesApi, name: str | None = None, scope: str | None = None) -> None:
        self._api, self._reader, self._scope = api, ApiReader(api, scope), scope
        self.name = name or api.context

    async def _read_if_allowed[T](self, request: Awaitable[T]) -> T | None:
        """Await the cluster-wide `request`. Return None on 403 if the installation is namespace-scoped."""
        try:
            return await request
        except NotAllowedError:
            if not self._scope:
                raise
            return None

    async def fetch_workload(self, target: Target) -> Workload | None:
        resource = SCHEMAS_BY_KIND[target.kind]
        if target.kind not in ("Node", "Pod", "CronJob"):
            item = await self._reader.get_object(WorkloadObject, target.namespace, target.name, resource)
            with translate_parse_errors():
                return workloads.build_workload(target.kind, item) if item else None
        if not (found := await self._reader.get_object(resource, target.namespace, target.name)):
            return None
        workload = Workload(target=target, uid=found.metadata.uid, desired=int(target.kind == "Pod"), selector=())
        job = await self._fetch_relevant_job(target) if target.kind == "CronJob" else None
        return job.model_copy(update={"target": target, "uid": workload.uid}) if job else workload

    async def _fetch_relevant_job(self, cron_job: Target) -> Workload | None:
        """Return the latest finished Job of `cron_job` if it failed, even if a newer Job is running. If it succeeded or
        none has finished, return the newest Job, or None if there are no Jobs."""
        jobs = await self._reader.map_objects(
            WorkloadObject,
            ListQuery(cron_job.namespace),
            lambda item: workloads.build_workload("Job", item) if _refers_to(item.owner, cron_job) else None,
            JobMetadata,
        )
        runs = sorted(((job.job, job) for job in jobs if job.job), key=lambda pair: pair[0].at)
        finished_runs = [pair for pair in runs if pair[0].state != "running"]
        relevant_runs = finished_runs if finished_runs and finished_runs[-1][0].state == "failed" else runs
        return relevant_runs[-1][1] if relevant_runs else None

    async def list_workloads(self, namespace: str | None) -> list[WorkloadListItem]:
        async def list_kind(kind: str) -> list[WorkloadListItem]:
            resource, convert = SCHEMAS_BY_KIND[kind], partial(workloads.build_list_item, kind)
            try:
                return await self._reader.map_objects(WorkloadObject, ListQuery(namespace), convert, resource)
            except NotAllowedError:
                if resource.is_custom:  # RBAC also denies a kind that is not installed
                    return []
                raise

        return [item for items in await asyncio.gather(*map(list_kind, objects.REPLICATED_KINDS)) for item in items]

    async def list_all_pods(self, namespace: str | None) -> list[PodListItem]:
        def build_item(item: PodObject) -> PodListItem | None:
            return PodListItem(pod, item.claim_names) if (pod := objects.build_pod(ANY_OWNER, item)) else None

        return await self._reader.map_objects(PodObject, ListQuery(namespace, fields=UNFINISHED_POD_FIELDS), build_item)

    async def list_autoscalers(self, namespace: str | None) -> dict[Target, Autoscaler]:
        def build_item(item: ManagedAutoscaler) -> tuple[Target, Autoscaler] | None:
            if (reference := item.spec.scale_target_ref).kind not in objects.REPLICATED_KINDS:
                return None
            return Target(namespace=item.namespace, **dict(reference)), workloads.build_autoscaler(item)

        return dict(await self._reader.map_objects(ManagedAutoscaler, ListQuery(namespace), build_item))

    async def fetch_autoscaler(self, target: Target) -> Autoscaler | None:
        for item in await self._reader.list_objects(ManagedAutoscaler, ListQuery(target.namespace)):
            if _refers_to(item.spec.scale_target_ref, target):
                return workloads.build_autoscaler(item)
        return None

    async def list_budgets_by_namespace(self, namespace: str | None) -> dict[str, list[PodDisruptionBudget]]:
        by_namespace = defaultdict(list)
        for item in await self._reader.list_objects(BudgetObject, ListQuery(namespace)):
            if budget := objects.build_budget(item):
                by_namespace[item.namespace].append(budget)
        return dict(by_namespace)

    async def list_budgets(self, namespace: str) -> list[PodDisruptionBudget]:
        return await self._reader.map_objects(BudgetObject, ListQuery(namespace), objects.build_budget)

    async def list_lease_holders(self, namespace: str | None) -> set[tuple[str, str]]:
        return set(await self._reader.map_objects(LeaseObject, ListQuery(namespace), lambda lease: lease.holder_pod))

    async def list_pods(self, workload: Workload) -> list[Pod]:
        owner, job = workload.target, workload.job
        if owner.kind in ("Job", "CronJob"):
            if not job or job.state == "succeeded":
                return []
            owner = Target(namespace=owner.namespace, kind="Job", name=job.name)
        field = {"Node": "spec.nodeName", "Pod": "metadata.name"}.get(owner.kind)
        query = ListQuery(owner.namespace, workload.selector, build_selector({field: owner.name} if field else {}))
        return await self._reader.map_objects(PodObject, query, partial(objects.build_pod, owner))

    async def _list_revision_objects(self, workload: Workload) -> list[RevisionObject]:
        if not (target := workload.target).traits.is_replicated:
            return []
        return await self._reader.map_objects(
            RevisionObject,
            ListQuery(target.namespace, workload.selector),
            lambda item: item if _refers_to(item.owner, target) else None,
            ReplicaSetMetadata if target.traits.has_replica_sets else RevisionMetadata,
        )

    async def list_revisions(self, workload: Workload) -> list[Revision]:
        items = await self._list_revision_objects(workload)
        with translate_parse_errors():
            return build_revisions(items)

    async def _list_events(self, namespace: str, fields: dict[str, str]) -> list[KubernetesEvent]:
        query = ListQuery(namespace, fields=build_selector(fields))
        return await self._reader.map_objects(objects.EventObject, query, objects.build_event)

    async def list_scaling_events(self, workload: Workload) -> list[KubernetesEvent]:
        events = await self._list_events(workload.target.namespace, {"involvedObject.name": workload.target.name})
        return [event for event in events if event.reason in SCALING_EVENT_REASONS]

    async def list_warning_events(self, target: Target) -> list[KubernetesEvent]:
        node = {"involvedObject.kind": "Node", "involvedObject.name": target.name} if target.kind == "Node" else {}
        return await self._list_events(target.namespace, {"type": "Warning"} | node)

    async def read_application(self, gitops: GitOps) -> Application | None:
        if gitops.tool != "Argo CD":
            schema = Kustomization if gitops.tool == "Flux" else HelmRelease
            request = self._reader.get_object(schema, gitops.namespace or gitops.object_namespace, gitops.name)
            return build_application(gitops, item) if (item := await self._read_if_allowed(request)) else None
        items = await self._read_if_allowed(self._reader.list_objects(ArgoApplication, ListQuery())) or []
        applications = (build_application(gitops, item) for item in items if item.name == gitops.name)
        return max(applications, key=lambda application: application.self_heals, default=None)

    async def read_admission(self, workload: Workload, sample_pod: str | None, include_policies: bool) -> Admission:
        with translate_parse_errors():
            return await AdmissionReader(self._reader, workload, include_policies).read_admission(sample_pod)

    async def list_scheduled_pods(self, namespace: str) -> list[ScheduledPod]:
        def build_item(pod: PodObject) -> ScheduledPod | None:
            if not pod.spec.node_name or pod.metadata.deletion_timestamp:
                return None
            return ScheduledPod(uid=pod.metadata.uid, node=pod.spec.node_name, labels=pod.labels)

        return await self._reader.map_objects(PodObject, ListQuery(namespace, fields=UNFINISHED_POD_FIELDS), build_item)

    async def fetch_node_requests(self) -> dict[str, Resources] | None:
        request = self._reader.map_objects(
            PodObject,
            ListQuery(fields=UNFINISHED_POD_FIELDS),
            lambda pod: (pod.spec.node_name or "", compute_pod_resources(pod.spec, pod.status)),
        )
        if (pods := await self._read_if_allowed(request)) is None:
            return None
        totals: dict[str, Resources] = {}
        for node, pod_resources in pods:
            total = totals.setdefault(node, {})
            total |= {name: total.get(name, 0) + amount for name, amount in pod_resources.items()}
        return totals

    async def list_quotas(self, namespace: str) -> list[Quota]:
        return await self._reader.map_objects(objects.QuotaObject, ListQuery(namespace), objects.build_quota)

    async def list_config_maps(self, workload: Workload) -> list[ConfigMap]:
        get_config_map = partial(self._reader.get_object, ConfigMapMetadata, workload.target.namespace)
        items = await asyncio.gather(*map(get_config_map, workload.template.config_maps))
        with translate_parse_errors():
            return [
                ConfigMap(name=item.name, edited_at=max(map(item.metadata.get_change_time, ("data", "binaryData"))))
                for item in filter(None, items)
            ]

    async def list_nodes(self) -> list[Node] | None:
        return await self._read_if_allowed(self._reader.map_objects(NodeObject, ListQuery(), objects.build_node))


def _refers_to(reference: ObjectReference | None, target: Target) -> bool:
    return reference is not None and (reference.kind, reference.name) == (target.kind, target.name)
