"""Collects the observations for an inspection, with a request count that is independent of the workload count."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple, get_args

from graphs.errors import BackendError
from graphs.models.calls import WorkloadListItem
from graphs.models.cluster import Container, Pod, PodDisruptionBudget, Target
from graphs.models.controllers import Autoscaler
from graphs.models.diagnosis import Claim, Gap
from graphs.models.kubernetes import ListQuery
from graphs.models.kubernetes.network import ServiceObject
from graphs.models.policy import Policy
from graphs.models.rbac import build_rules
from graphs.models.trends import InspectionScope, PodListItem, RequestStats, SeriesKey, TimeSeriesSet, Trend
from graphs.ports import ReadContext
from graphs.targets import Directory

WARM_UP = timedelta(minutes=30)  # time for caches to fill and for JIT compilation
MAX_CONSECUTIVE_FAILURES = 2  # each further request would wait for the same timeout
INSPECTED_KINDS = "Deployment, StatefulSet, DaemonSet or Rollout"
RBAC_RULES = (
    *build_rules("list", "", "pods services"),
    *build_rules("list", "apps", "deployments statefulsets daemonsets"),
    *build_rules("list", "autoscaling", "horizontalpodautoscalers"),
    *build_rules("list", "policy", "poddisruptionbudgets"),
    *build_rules("list", "coordination.k8s.io", "leases"),
)


class ContainerInstance(NamedTuple):
    pod: Pod
    container: Container

    @property
    def key(self) -> SeriesKey:
        return self.pod.namespace, self.pod.name, self.container.name

    def __str__(self) -> str:
        return self.pod.name if len(self.pod.containers) == 1 else f"{self.container.name} in {self.pod.name}"


@dataclass
class FleetObservations:
    """The data of one inspection. A field that could not be read is empty, and `has_data` returns False for it."""

    at: datetime
    scope: InspectionScope
    policy: Policy
    workloads: Sequence[WorkloadListItem] = ()
    all_workloads: Sequence[WorkloadListItem] = ()  # `workloads` and, for a single target, the rest of its namespace
    # A pod without a workload is its own target.
    pods: Mapping[Target, Sequence[PodListItem]] = field(default_factory=dict)
    autoscalers: Mapping[Target, Autoscaler] = field(default_factory=dict)
    budgets: Mapping[str, Sequence[PodDisruptionBudget]] = field(default_factory=dict)  # by namespace
    services: Sequence[ServiceObject] = ()
    lease_holders: set[tuple[str, str]] = field(default_factory=set)  # read only if a pod is a resource outlier
    request_stats: RequestStats = field(default_factory=RequestStats)
    trends: dict[Trend, TimeSeriesSet] = field(default_factory=lambda: dict.fromkeys(get_args(Trend), TimeSeriesSet()))
    collected: set[str] = field(default_factory=set)
    failures: dict[str, str] = field(default_factory=dict)

    def has_data(self, *names: str) -> bool:
        return self.collected.issuperset(names)

    @property
    def gaps(self) -> tuple[Gap, ...]:
        names_by_reason = defaultdict(list)
        for name, reason in sorted(self.failures.items()):
            names_by_reason[reason].append(name.replace("_", " "))
        return tuple(Gap(what=", ".join(data_names), reason=reason) for reason, data_names in names_by_reason.items())

    def build_claim(self, text: str, source: str) -> Claim:
        return Claim(text=text, source=source, at=self.at)

    def iter_containers(self) -> Iterator[tuple[Target, str, list[ContainerInstance]]]:
        """Yield each workload's target, each container name, and that container's instances in all pods."""
        for workload in self.workloads:
            instances_by_name = defaultdict(list)
            for pod, _ in self.pods.get(workload.target, ()):
                for container in pod.containers:
                    instances_by_name[container.name].append(ContainerInstance(pod, container))
            yield from ((workload.target, name, instances) for name, instances in instances_by_name.items())

    def has_run_for(self, instance: ContainerInstance, duration: timedelta) -> bool:
        started_at = instance.container.started_at
        return started_at is not None and self.at - started_at >= duration


class CircuitBreaker:
    """Calls one backend sequentially, which leaves capacity for incidents, and stops after repeated failures."""

    def __init__(self, fleet: FleetObservations) -> None:
        self._fleet = fleet
        self._failures: list[str] = []

    async def fetch_data[T](self, name: str, fetch: Callable[[], Awaitable[T]], default: T) -> T:
        """Return the result of `fetch`, or record a failure under `name` and return `default`.

        After MAX_CONSECUTIVE_FAILURES consecutive failures, `fetch` is not called.
        """
        if len(self._failures) < MAX_CONSECUTIVE_FAILURES:
            try:
                result = await fetch()
            except BackendError as error:
                self._failures.append(str(error))
            else:
                self._failures.clear()
                self._fleet.collected.add(name)
                return result
        self._fleet.failures[name] = self._failures[-1]
        return default


async def collect_fleet(context: ReadContext, scope: InspectionScope) -> FleetObservations:
    fleet = FleetObservations(context.clock(), scope, context.policy)
    fetch = partial(_list_workloads, context, scope)
    fleet.all_workloads = await CircuitBreaker(fleet).fetch_data("workloads", fetch, [])
    fleet.workloads = [workload for workload in fleet.all_workloads if scope.target in (None, workload.target)]
    if fleet.has_data("workloads"):
        await asyncio.gather(_collect_cluster_data(context, fleet), _collect_metrics(context, fleet))
    return fleet


async def collect_lease_holders(context: ReadContext, fleet: FleetObservations) -> None:
    fetch = partial(context.cluster.list_lease_holders, fleet.scope.namespace)
    fleet.lease_holders = await CircuitBreaker(fleet).fetch_data("leases", fetch, set())


async def _list_workloads(context: ReadContext, scope: InspectionScope) -> list[WorkloadListItem]:
    namespace = None if scope.namespace is None else Directory(context.kubernetes).resolve_namespace(scope.namespace)
    workloads = await context.cluster.list_workloads(namespace)
    if scope.target and all(workload.target != scope.target for workload in workloads):
        raise BackendError(f"{scope.target.path} is no {INSPECTED_KINDS}, and only those are inspected.")
    if not workloads:  # a mistyped namespace must not be reported as healthy
        raise BackendError(f"Found no {INSPECTED_KINDS} in {scope}.")
    return sorted(workloads, key=lambda workload: workload.target.path)


async def _collect_cluster_data(context: ReadContext, fleet: FleetObservations) -> None:
    breaker, cluster, namespace = CircuitBreaker(fleet), context.cluster, fleet.scope.namespace
    pods_by_target = defaultdict(list)
    pod_records: list[PodListItem] = await breaker.fetch_data("pods", lambda: cluster.list_all_pods(namespace), [])
    for record in pod_records:
        pod = record.pod
        target = pod.owner or Target(namespace=pod.namespace, kind="Pod", name=pod.name)
        if not pod.terminating and fleet.scope.target in (None, target):
            pods_by_target[target].append(record)
    fleet.pods = dict(pods_by_target)
    list_services = partial(context.kubernetes.list_objects, ServiceObject, ListQuery(namespace))
    fleet.services = await breaker.fetch_data("services", list_services, [])
    fleet.autoscalers = await breaker.fetch_data("autoscalers", lambda: cluster.list_autoscalers(namespace), {})
    fleet.budgets = await breaker.fetch_data("budgets", lambda: cluster.list_budgets_by_namespace(namespace), {})


async def _collect_metrics(context: ReadContext, fleet: FleetObservations) -> None:
    breaker, targets = CircuitBreaker(fleet), [workload.target for workload in fleet.workloads]
    fetch_stats = partial(context.metrics.query_request_stats, fleet.scope, targets)
    fleet.request_stats = await breaker.fetch_data("requests", fetch_stats, RequestStats())
    for trend in get_args(Trend):  # ordered by cost, cheapest first
        fetch = partial(context.metrics.query_trend, trend, fleet.scope, fleet.at)
        fleet.trends[trend] = await breaker.fetch_data(trend, fetch, TimeSeriesSet())
