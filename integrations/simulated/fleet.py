"""Simulates a workload's pods over time, and the controllers that replace, roll out and scale them."""

import random
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from statistics import fmean
from typing import Any

from graphs.models.admission import Admission
from graphs.models.cluster import ConfigMap, KubernetesEvent, Node, PodTemplate, Quota, Requirement, Target
from graphs.models.controllers import Application, Autoscaler, Canary, GitOps, JobRun
from graphs.models.writes import ClusterFixPause, FixLock, Permission

NAME_SUFFIX_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
ORDER_SERVICE = Target(namespace="shop", kind="Deployment", name="order-service")
POD_RESOURCES = {"pods": 1.0, "requests.cpu": 0.25, "requests.memory": 256.0 * 2**20}


class VirtualClock:
    def __init__(self, start: datetime = datetime(2027, 1, 5, 3, 0, tzinfo=UTC)) -> None:
        self._now = start

    def __call__(self) -> datetime:
        return self._now

    def advance_to(self, timestamp: datetime) -> None:
        self._now = max(self._now, timestamp)

    def advance(self, **duration: float) -> None:
        self._now += timedelta(**duration)


def build_worker_node(number: int, cores: float = 64) -> Node:
    allocatable = {"pods": 110, "requests.cpu": cores, "requests.memory": cores * 4 * 2**30}
    name = f"worker-{number}"
    return Node(name=name, uid=f"node-{number}", allocatable=allocatable, labels={"kubernetes.io/hostname": name})


@dataclass(frozen=True)
class Behaviour:
    rate: float = 50
    error_ratio: float = 0.002
    latency: float = 0.05
    memory_share: float = 0.4
    cpu_share: float = 0.4
    ready: bool = True
    scraped: bool = True
    waiting: str | None = None  # the kubelet's reason, such as CrashLoopBackOff, or the scheduler's Unschedulable
    termination_reason: str = "Error, exit 1"
    log_line: str = "INFO order served"  # also the status message of a waiting pod

    @property
    def is_serving(self) -> bool:
        return self.ready and not self.waiting


@dataclass
class SimulatedPod:
    name: str
    uid: str
    node: str
    revision: str
    created_at: datetime
    ready_at: datetime
    phases: list[tuple[datetime, Behaviour]]
    deleted_at: datetime | None = None

    def get_behaviour(self, at: datetime) -> Behaviour:
        return next((behaviour for since, behaviour in reversed(self.phases) if since <= at), self.phases[0][1])

    def count_requests(self, start: datetime, end: datetime) -> Iterator[tuple[float, Behaviour]]:
        """Yield (request count, behaviour) for each phase in which the pod served between `start` and `end`."""
        end = min(end, self.deleted_at or end)
        phase_ends = [since for since, _ in self.phases[1:]] + [end]
        for (since, behaviour), until in zip(self.phases, phase_ends, strict=True):
            seconds = (min(until, end) - max(since, start, self.ready_at)).total_seconds()
            if seconds > 0 and behaviour.is_serving:
                yield seconds * behaviour.rate, behaviour


@dataclass
class Release:
    hash: str
    number: int
    created_at: datetime
    spec: dict[str, str]  # template values, such as the image
    behaviour: Behaviour


@dataclass
class LongTermTrends:
    """Behaviour that changes over hours. Memory and volume values are ratios of their limits."""

    memory: Callable[[SimulatedPod, datetime], float] | None = None
    volumes: dict[str, Callable[[datetime], float]] = field(default_factory=dict)  # by claim
    termination_times: dict[str, list[datetime]] = field(default_factory=dict)  # by pod, oldest first


@dataclass
class Fleet:
    clock: VirtualClock = field(default_factory=VirtualClock)
    target: Target = ORDER_SERVICE
    size: int = 12
    age: timedelta = timedelta(days=3)
    normal: Behaviour = field(default_factory=Behaviour)
    new_pod_behaviour: Behaviour | None = None  # overrides the revision's behaviour for new pods
    start_up: timedelta = timedelta(seconds=10)
    min_available: int | None = 10
    always_evicts_unhealthy: bool = False
    template: PodTemplate = field(default_factory=lambda: PodTemplate(resources=POD_RESOURCES))
    nodes: list[Node] = field(default_factory=lambda: [build_worker_node(index) for index in range(1, 5)])
    node_faults: dict[str, Behaviour] = field(default_factory=dict)  # applies to every pod on the node
    demand: float | None = None  # total requests per second; a pod handles up to 4/3 of `normal.rate`
    backlog: float | None = None
    other_fleets: list[Fleet] = field(default_factory=list)  # in the same cluster
    callers: list[Fleet] = field(default_factory=list)  # fleets that inherit its errors and latency
    config_maps: list[ConfigMap] = field(default_factory=list)
    events: list[KubernetesEvent] = field(default_factory=list)
    quotas: list[Quota] = field(default_factory=list)
    objects: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # further manifests, by plural name
    autoscaler: Autoscaler | None = None
    gitops: GitOps | None = None
    application: Application | None = None
    canary: Canary | None = None
    job: JobRun | None = None
    lock: FixLock = field(default_factory=FixLock)
    admission: Admission = field(default_factory=Admission)
    create_failure: str | None = None  # the API server's reason for refusing every new pod
    pause: ClusterFixPause | None = None
    trends: LongTermTrends = field(default_factory=LongTermTrends)
    prometheus_up: bool = True
    kubernetes_up: bool = True
    scope: str | None = None  # the only namespace in which the bot has a Role
    forbidden: tuple[Permission, ...] = ()  # denied by RBAC
    noise: float = 0  # the spread of each measurement; if not 0, error counts are also random
    seed: int = 0

    def __post_init__(self) -> None:
        self.random = random.Random(f"{self.seed} {self.target}")
        self.uid = self._generate_uid()
        self.selector = (Requirement(key="app", values=(self.target.name,)),)
        self.evicted: list[str] = []
        self.edits: list[str] = []
        self.emitted_events: dict[str, str] = {}
        self._names: set[str] = set()
        self.all_pods: list[SimulatedPod] = []
        self.rolled_out_at = created_at = self.clock() - self.age
        self.lease_holders: list[str] = []
        spec = {"image": f"{self.target.name}:2.7.0"}
        self.releases = [Release(self._generate_suffix(10), 41, created_at, spec, self.normal)]
        for index in range(self.size):
            node = self.nodes[index % len(self.nodes)]
            self._add_pod(f"{self.target.name}-{index}", node.name, created_at, self.normal)

    @property
    def pods(self) -> list[SimulatedPod]:
        return [pod for pod in self.all_pods if not pod.deleted_at]

    def build_behaviour(self, **changes: object) -> Behaviour:
        """Return the `normal` behaviour with the fields in `changes` replaced."""
        return replace(self.normal, **changes)  # type: ignore[arg-type]

    def add_workload(self, name: str, size: int, kind: str = "Deployment", namespace: str | None = None) -> Fleet:
        """Add a workload called `name`, with `size` pods on this fleet's nodes, and return its fleet."""
        target = Target(namespace=namespace or self.target.namespace, kind=kind, name=name)
        fleet = Fleet(self.clock, target, size, nodes=self.nodes, min_available=None, noise=self.noise, seed=self.seed)
        self.other_fleets.append(fleet)
        return fleet

    def set_behaviour(self, pods: list[SimulatedPod], behaviour: Behaviour) -> None:
        for pod in pods:
            pod.phases.append((self.clock(), behaviour))
        self._propagate_to_callers()

    def add_dependency(self, callee: Fleet) -> Fleet:
        """Make every request, past ones included, call `callee` once. Return `callee`."""
        host = f"{callee.target.name}.{callee.target.namespace}.svc"
        self.template = self.template.model_copy(update={"hosts": (*self.template.hosts, host)})
        callee.callers.append(self)
        demand = sum(caller.normal.rate * caller.size for caller in callee.callers)
        callee.normal = callee.build_behaviour(rate=demand / callee.size)
        callee.releases[-1].behaviour = callee.normal
        for pod in callee.pods:
            pod.phases = [(pod.created_at, callee.normal)]
        return callee

    def _propagate_to_callers(self) -> None:
        if not self.callers:
            return
        behaviours = [current for pod in self.pods if (current := pod.get_behaviour(self.clock())).is_serving]
        extra_error_ratio, extra_latency = 1.0, 0.0
        if behaviours:
            extra_error_ratio = max(0, fmean(item.error_ratio for item in behaviours) - self.normal.error_ratio)
            extra_latency = max(0, fmean(item.latency for item in behaviours) - self.normal.latency)
        for caller in self.callers:
            normal, error_line = caller.normal, f"ERROR call to {self.target.name} failed"
            behaviour = caller.build_behaviour(
                error_ratio=min(1, normal.error_ratio + extra_error_ratio),
                latency=normal.latency + extra_latency,
                log_line=error_line if extra_error_ratio > normal.error_ratio else normal.log_line,
            )
            caller.set_behaviour(caller.pods, behaviour)

    def is_ready(self, pod: SimulatedPod) -> bool:
        return pod.ready_at <= self.clock() and pod.get_behaviour(self.clock()).is_serving

    def get_ready_changed_at(self, pod: SimulatedPod) -> datetime:
        transition_times = [at for (_, old), (at, new) in pairwise(pod.phases) if old.is_serving != new.is_serving]
        return max([pod.ready_at if self.is_ready(pod) else pod.created_at, *transition_times])

    def replace_pod(self, pod: SimulatedPod, behaviour: Behaviour | None = None) -> None:
        pod.deleted_at = self.clock()
        keeps_node = any(node.name == pod.node and not node.cordoned for node in self.nodes)
        self._add_pod(pod.name, pod.node if keeps_node else self._select_least_loaded_node(), self.clock(), behaviour)
        self._propagate_to_callers()

    def roll_out_revision(self, behaviour: Behaviour, pod_count: int | None = None, **spec: str) -> None:
        """Roll out a revision with `behaviour` to the first `pod_count` pods, or to all pods if it is None. Without
        `spec`, only the image changes."""
        last_release = self.releases[-1]
        spec = last_release.spec | (spec or {"image": f"{self.target.name}:2.{last_release.number - 33}.0"})
        self.releases.append(Release(self._generate_suffix(10), last_release.number + 1, self.clock(), spec, behaviour))
        self.rolled_out_at = self.clock()
        for pod in self.pods[:pod_count]:
            self.replace_pod(pod)

    def roll_back_revision(self, template_hash: str) -> None:
        """Roll back to `template_hash`. As in Kubernetes, the old ReplicaSet is reused with a new revision number."""
        target_release = next(release for release in self.releases if release.hash == template_hash)
        target_release.number, self.rolled_out_at = self.releases[-1].number + 1, self.clock()
        self.releases.sort(key=lambda release: release.number)
        for pod in self.pods:
            if pod.revision != template_hash:
                self.replace_pod(pod)

    def scale_replicas(self, size: int, behaviour: Behaviour | None = None) -> None:
        for index in range(self.size, size):
            self._add_pod(f"{self.target.name}-{index}", self._select_least_loaded_node(), self.clock(), behaviour)
        for pod in self.pods[size:]:
            pod.deleted_at = self.clock()
        self.size = size
        if self.demand:
            self.distribute_load(self.demand)

    def distribute_load(self, demand: float) -> None:
        self.demand, rate = demand, demand / self.size
        behaviour = self.build_behaviour(rate=rate)
        if rate > self.normal.rate * 4 / 3:
            behaviour = replace(behaviour, cpu_share=1, latency=self.normal.latency * 10 + 0.2, error_ratio=0.03)
        self.set_behaviour(self.pods, behaviour)

    def _select_least_loaded_node(self) -> str:
        pod_nodes = [pod.node for pod in self.pods]
        return min((node.name for node in self.nodes if not node.cordoned), key=pod_nodes.count)

    def _add_pod(self, stable_name: str, node: str, at: datetime, behaviour: Behaviour | None) -> None:
        if self.create_failure:
            return
        release, suffix = self.releases[-1], self._generate_suffix(5)
        name = "-".join([self.target.name, *([release.hash] if self.target.traits.has_replica_sets else []), suffix])
        if self.target.traits.reuses_host_names or self.target.kind == "Pod":
            name = stable_name if self.target.traits.reuses_host_names else self.target.name
        elif name in self._names:  # retry, like the API server
            self._add_pod(stable_name, node, at, behaviour)
            return
        self._names.add(name)
        behaviour = behaviour or self.node_faults.get(node) or self.new_pod_behaviour or release.behaviour
        pod = SimulatedPod(name, self._generate_uid(), node, release.hash, at, at + self.start_up, [(at, behaviour)])
        self.all_pods.append(pod)

    def _generate_suffix(self, length: int) -> str:
        return "".join(self.random.choices(NAME_SUFFIX_ALPHABET, k=length))

    def _generate_uid(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))
