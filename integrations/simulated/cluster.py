"""Implements the `Cluster` port on a simulated fleet."""

from typing import Any

from graphs.errors import BackendError
from graphs.models.admission import Admission, ScheduledPod
from graphs.models.calls import WorkloadListItem
from graphs.models.cluster import (
    ConfigMap,
    Container,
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
from graphs.models.trends import PodListItem
from integrations.simulated.fleet import Fleet, SimulatedPod

MEMORY_LIMIT = 512 * 2**20
CPU_LIMIT = 0.5


class SimulatedCluster:
    name = "simulated"

    def __init__(self, fleet: Fleet) -> None:
        self._main_fleet = fleet

    @property
    def _fleet(self) -> Fleet:
        if not self._main_fleet.kubernetes_up:
            raise BackendError("Kubernetes could not be reached: Connection refused.")
        return self._main_fleet

    @property
    def _fleets(self) -> dict[Target, Fleet]:
        return {fleet.target: fleet for fleet in (self._fleet, *self._fleet.other_fleets)}

    async def fetch_workload(self, target: Target) -> Workload | None:
        if target.kind == "Node":
            nodes = (node for node in self._fleet.nodes if node.name == target.name)
            return next((Workload(target=target, uid=node.uid, desired=0, selector=()) for node in nodes), None)
        if not (fleet := self._fleets.get(target)):
            return None
        return Workload(
            target=target,
            uid=fleet.uid,
            desired=0 if fleet.job else fleet.size,
            selector=fleet.selector,
            template=fleet.template,
            rolled_out_at=fleet.rolled_out_at,
            create_failure=fleet.create_failure,
            gitops=fleet.gitops,
            canary=fleet.canary,
            job=fleet.job,
        )

    async def list_workloads(self, namespace: str | None) -> list[WorkloadListItem]:
        return [
            WorkloadListItem(
                target=target,
                labels={"app": target.name},
                hosts=fleet.template.hosts,
                desired=fleet.size,
                ready=sum(map(fleet.is_ready, fleet.pods)),
                rolled_out_at=fleet.rolled_out_at,
            )
            for target, fleet in self._fleets.items()
            if namespace in (None, target.namespace) and target.traits.is_replicated
        ]

    def _list_fleets(self, namespace: str | None) -> list[Fleet]:
        return [fleet for target, fleet in self._fleets.items() if namespace in (None, target.namespace)]

    async def list_all_pods(self, namespace: str | None) -> list[PodListItem]:
        owners = {item.target: item.target for item in await self.list_workloads(namespace)}
        return [
            PodListItem(_build_pod(fleet, pod, owners.get(fleet.target)), tuple(fleet.trends.volumes))
            for fleet in self._list_fleets(namespace)
            for pod in fleet.pods
        ]

    async def list_autoscalers(self, namespace: str | None) -> dict[Target, Autoscaler]:
        return {fleet.target: fleet.autoscaler for fleet in self._list_fleets(namespace) if fleet.autoscaler}

    async def list_budgets_by_namespace(self, namespace: str | None) -> dict[str, list[PodDisruptionBudget]]:
        budgets_by_namespace: dict[str, list[PodDisruptionBudget]] = {}
        for fleet in self._list_fleets(namespace):
            budgets_by_namespace.setdefault(fleet.target.namespace, []).extend(_build_budgets(fleet))
        return budgets_by_namespace

    async def list_lease_holders(self, namespace: str | None) -> set[tuple[str, str]]:
        fleets = self._list_fleets(namespace)
        return {(fleet.target.namespace, name) for fleet in fleets for name in fleet.lease_holders}

    async def list_pods(self, workload: Workload) -> list[Pod]:
        target = workload.target
        if target.kind != "Node":
            return [_build_pod(self._fleets[target], pod) for pod in self._fleets[target].pods]
        node_pods = ((fleet, pod) for fleet in self._fleets.values() for pod in fleet.pods if pod.node == target.name)
        return [_build_pod(fleet, pod, fleet.target) for fleet, pod in node_pods]

    async def list_revisions(self, workload: Workload) -> list[Revision]:
        fleet = self._fleets[workload.target]
        newest = fleet.releases[-1].spec
        return [
            Revision(
                hash=release.hash,
                number=release.number,
                created_at=release.created_at,
                template=fleet.template,
                differences=tuple(
                    f"{key} {release.spec[key]} → {value}" if key in release.spec else f"{key} {value}"
                    for key, value in newest.items()
                    if release.spec.get(key) != value and key != "restartedAt"
                ),
            )
            for release in fleet.releases
        ]

    async def list_config_maps(self, workload: Workload) -> list[ConfigMap]:
        return list(self._fleet.config_maps)

    async def list_nodes(self) -> list[Node] | None:
        return None if self._fleet.scope else list(self._fleet.nodes)

    async def list_budgets(self, namespace: str) -> list[PodDisruptionBudget]:
        return _build_budgets(self._fleet)

    async def list_warning_events(self, target: Target) -> list[KubernetesEvent]:
        return [event for event in self._fleet.events if event.reason != "ScalingReplicaSet"]

    async def list_scaling_events(self, workload: Workload) -> list[KubernetesEvent]:
        return [event for event in self._fleet.events if event.reason == "ScalingReplicaSet"]

    async def fetch_autoscaler(self, target: Target) -> Autoscaler | None:
        return self._fleets[target].autoscaler

    async def read_application(self, gitops: GitOps) -> Application | None:
        return self._fleet.application

    async def read_admission(self, workload: Workload, sample_pod: str | None, include_policies: bool) -> Admission:
        return self._fleets[workload.target].admission

    async def list_scheduled_pods(self, namespace: str) -> list[ScheduledPod]:
        pods = (_build_pod(fleet, pod) for fleet in self._list_fleets(namespace) for pod in fleet.pods)
        return [ScheduledPod(uid=pod.uid, node=pod.node, labels=pod.labels) for pod in pods if pod.node]

    async def fetch_node_requests(self) -> dict[str, Resources] | None:
        if self._fleet.scope:
            return None
        totals: dict[str, Resources] = {}
        for fleet in self._fleets.values():
            for pod in fleet.pods:
                total = totals.setdefault(pod.node, {})
                total |= {name: total.get(name, 0) + amount for name, amount in fleet.template.resources.items()}
        return totals

    async def list_quotas(self, namespace: str) -> list[Quota]:
        return list(self._fleet.quotas)


def _build_budgets(fleet: Fleet) -> list[PodDisruptionBudget]:
    if fleet.min_available is None:
        return []
    healthy_count = sum(map(fleet.is_ready, fleet.pods))
    budget = PodDisruptionBudget(
        expected_pods=fleet.size,
        name=fleet.target.name,
        selector=fleet.selector,
        disruptions_allowed=max(0, healthy_count - fleet.min_available),
        current_healthy=healthy_count,
        desired_healthy=fleet.min_available,
        always_evicts_unhealthy=fleet.always_evicts_unhealthy,
    )
    return [budget]


def _build_pod(fleet: Fleet, pod: SimulatedPod, owner: Target | None = None) -> Pod:
    now = fleet.clock()
    behaviour = pod.get_behaviour(now)
    unschedulable = behaviour.waiting == "Unschedulable"
    state: dict[str, Any] = {"started_at": pod.created_at}
    termination = {"termination_reason": behaviour.termination_reason}
    if times := [at for at in fleet.trends.termination_times.get(pod.name, ()) if at <= now]:
        state = {"started_at": times[-1], "restarts": len(times), "terminated_at": times[-1], **termination}
    if behaviour.waiting == "CrashLoopBackOff":
        state = {"waiting": behaviour.waiting, "restarts": 6, "terminated_at": now, **termination}
    elif behaviour.waiting:
        state = {} if unschedulable else {"waiting": behaviour.waiting, "message": behaviour.log_line}
    return Pod(
        namespace=fleet.target.namespace,
        name=pod.name,
        uid=pod.uid,
        node=None if unschedulable else pod.node,
        revision=pod.revision,
        labels={"app": fleet.target.name},
        owner=owner,
        created_at=pod.created_at,
        ready=fleet.is_ready(pod),
        ready_changed_at=fleet.get_ready_changed_at(pod),
        unschedulable=behaviour.log_line if unschedulable else None,
        containers=(Container(name="app", memory_limit=MEMORY_LIMIT, cpu_limit=CPU_LIMIT, **state),),
    )
