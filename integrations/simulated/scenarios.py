"""Fault scenarios for a simulated fleet of any size. Most advance the clock to some minutes after the onset."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from graphs.models.cluster import ConfigMap, KubernetesEvent
from graphs.models.controllers import Application, Autoscaler, Canary, GitOps
from graphs.models.writes import CountedFix, FixLock
from integrations.simulated.fleet import Fleet, SimulatedPod, build_worker_node

POOL_EXHAUSTED = "ERROR connection pool exhausted"

type FaultInjector = Callable[[Fleet], None]


@dataclass(frozen=True)
class Scenario:
    inject_fault: FaultInjector
    size_range: tuple[int, int] = (1, 200)  # minimum and maximum pod count
    kind: str = "Deployment"
    fleet_options: dict[str, Any] = field(default_factory=dict)

    @property
    def default_size(self) -> int:
        return min(12, self.size_range[1]) if self.kind != "StatefulSet" else 3

    def build_fleet(self, **fleet_options: Any) -> Fleet:
        """Return a fleet with this scenario's fault injected. By default it has 12 pods on 4 nodes, and a budget that
        allows 2 disruptions."""
        size = fleet_options.setdefault("size", self.default_size)
        target = fleet_options.pop("target", Fleet.target).model_copy(update={"kind": self.kind})
        fleet_options.setdefault("min_available", size - max(1, size // 6) or None)
        fleet = Fleet(target=target, **fleet_options | self.fleet_options)
        self.inject_fault(fleet)
        return fleet


SCENARIOS: dict[str, Scenario] = {}


def register_scenario(
    name: str, min_size: int = 1, max_size: int = 200, kind: str = "Deployment", **fleet_options: Any
) -> Callable[[FaultInjector], FaultInjector]:
    def register_function(inject_fault: FaultInjector) -> FaultInjector:
        SCENARIOS[name] = Scenario(inject_fault, (min_size, max_size), kind, fleet_options)
        return inject_fault

    return register_function


def select_pods(fleet: Fleet, divisor: int = 4) -> list[SimulatedPod]:
    """Return the first 1/`divisor` of the pods of `fleet`, at least one. Consecutive pods are on different nodes."""
    return fleet.pods[: max(1, fleet.size // divisor)]


def add_data_dependency(fleet: Fleet, name: str, size: int) -> Fleet:
    fleet.template = fleet.template.model_copy(update={"hosts": (f"{name}.data.svc.cluster.local",)})
    return fleet.add_workload(name, size, "StatefulSet", "data")


def update_pods(fleet: Fleet, pods: list[SimulatedPod], **changes: object) -> None:
    fleet.set_behaviour(pods, fleet.build_behaviour(**changes))


@register_scenario("stuck-pods", 2)
def simulate_stuck_pods(fleet: Fleet) -> None:
    """A quarter of the pods fail requests while they stay Ready. A restart fixes them."""
    update_pods(fleet, select_pods(fleet), error_ratio=0.48, latency=2.5, log_line=POOL_EXHAUSTED)
    fleet.clock.advance(minutes=4)


@register_scenario("memory-leak", 2, age=timedelta(days=9))
def simulate_memory_leak(fleet: Fleet) -> None:
    """The oldest pods are about to run out of memory."""
    oldest_pods = select_pods(fleet, 6)
    for pod in fleet.pods[len(oldest_pods) :]:
        pod.created_at = pod.ready_at = fleet.clock() - timedelta(days=2)
    update_pods(fleet, oldest_pods, memory_share=0.96, latency=0.75)
    fleet.clock.advance(minutes=20)


@register_scenario("deadlock", 1, 1, min_available=None)
def simulate_deadlock(fleet: Fleet) -> None:
    """The only pod of a queue consumer is deadlocked."""
    add_data_dependency(fleet, "broker", 3)
    update_pods(fleet, fleet.pods, rate=0, cpu_share=0.002)
    fleet.backlog = fleet.normal.rate * 900
    fleet.clock.advance(minutes=15)


@register_scenario("stale-pool", 2)
def simulate_stale_pool(fleet: Fleet) -> None:
    """After a failover, some pods still write to the old database server."""
    add_data_dependency(fleet, "postgres", 3)
    log_line = "ERROR postgres: cannot write in a read-only transaction"
    update_pods(fleet, select_pods(fleet, 3), error_ratio=0.6, log_line=log_line)
    fleet.clock.advance(minutes=20)


@register_scenario("bad-deploy")
def simulate_bad_deploy(fleet: Fleet) -> None:
    """A new revision fails on every pod."""
    fleet.roll_out_revision(fleet.build_behaviour(error_ratio=0.14, log_line="ERROR unknown column 'discount'"))
    fleet.clock.advance(minutes=9)


@register_scenario("stuck-rollout", 2)
def simulate_stuck_rollout(fleet: Fleet) -> None:
    """The rollout of a failing revision has stalled at a quarter of the pods."""
    fleet.roll_out_revision(fleet.build_behaviour(error_ratio=0.4), pod_count=len(select_pods(fleet)))
    fleet.clock.advance(minutes=14)
    update_pods(fleet, fleet.pods[-1:], error_ratio=0.4, ready=False)
    fleet.clock.advance(minutes=1)


@register_scenario("bad-config", 2)
def simulate_bad_config(fleet: Fleet) -> None:
    """A ConfigMap was edited, and the pods started since then crash."""
    fleet.config_maps.append(ConfigMap(name=f"{fleet.target.name}-config", edited_at=fleet.clock()))
    log_line = "FATAL cannot parse app.yaml: line 12"
    fleet.new_pod_behaviour = fleet.build_behaviour(waiting="CrashLoopBackOff", log_line=log_line)
    fleet.clock.advance(minutes=10)
    for pod in select_pods(fleet, 6):
        fleet.replace_pod(pod)
    fleet.clock.advance(minutes=15)


@register_scenario("missing-secret")
def simulate_missing_secret(fleet: Fleet) -> None:
    """A Secret that every revision needs was deleted."""
    fleet.roll_out_revision(fleet.normal)
    fleet.clock.advance(days=2)
    log_line = 'secret "db-login" not found'
    fleet.new_pod_behaviour = fleet.build_behaviour(waiting="CreateContainerConfigError", log_line=log_line)
    for pod in select_pods(fleet, 6):
        fleet.replace_pod(pod)
    fleet.clock.advance(minutes=5)


@register_scenario("bad-image", 2)
def simulate_bad_image(fleet: Fleet) -> None:
    """A new revision references an image that does not exist."""
    behaviour = fleet.build_behaviour(waiting="ImagePullBackOff", log_line="manifest not found")
    fleet.roll_out_revision(behaviour, pod_count=len(select_pods(fleet)))
    fleet.clock.advance(minutes=12)


@register_scenario("oom-at-limit")
def simulate_oom_at_limit(fleet: Fleet) -> None:
    """The data loaded at start-up exceeds the memory limit."""
    reason = "OOMKilled, exit 137"
    update_pods(fleet, fleet.pods, waiting="CrashLoopBackOff", termination_reason=reason, log_line="INFO loading")
    fleet.clock.advance(minutes=15)


@register_scenario("traffic-surge", 2)
def simulate_traffic_surge(fleet: Fleet) -> None:
    """Demand has more than doubled, and every pod is throttled."""
    add_data_dependency(fleet, "postgres", 3)
    fleet.distribute_load(fleet.normal.rate * fleet.size * 2.4)
    fleet.clock.advance(minutes=10)


@register_scenario("hpa-at-maximum")
def simulate_hpa_at_maximum(fleet: Fleet) -> None:
    """The autoscaler needs more replicas than its maximum."""
    size = fleet.size
    fleet.autoscaler = Autoscaler(
        name=fleet.target.name,
        uid="autoscaler",
        minimum=1,
        maximum=size,
        current=size,
        desired=size,
        is_limited_by_maximum=True,
    )
    fleet.distribute_load(fleet.normal.rate * size * 2)
    fleet.clock.advance(minutes=20)


@register_scenario("dependency-down")
def simulate_dependency_down(fleet: Fleet) -> None:
    """The database refuses connections, and all pods fail equally."""
    database = add_data_dependency(fleet, "postgres", 3)
    update_pods(database, database.pods, ready=False)
    update_pods(fleet, fleet.pods, error_ratio=0.85, cpu_share=0.1, log_line="ERROR postgres: connection refused")
    fleet.clock.advance(minutes=4)


@register_scenario("deep-fault")
def simulate_deep_fault(fleet: Fleet) -> None:
    """Pods are stuck in a dependency three calls deep, and every service on the call path fails."""
    ledger = fleet
    for name in ("checkout", "payments", "ledger"):
        ledger = ledger.add_dependency(fleet.add_workload(name, 4))
    fleet.add_dependency(fleet.add_workload("search", 2))
    update_pods(ledger, select_pods(ledger), error_ratio=0.6, latency=2.5, log_line=POOL_EXHAUSTED)
    fleet.clock.advance(minutes=3)


@register_scenario("bad-node", 4)
def simulate_bad_node(fleet: Fleet) -> None:
    """A node drops packets, though it reports Ready."""
    node = fleet.nodes[1].name
    for affected in (fleet, fleet.add_workload("search", len(fleet.nodes))):
        affected.node_faults[node] = affected.build_behaviour(error_ratio=0.3, latency=1)
        affected.set_behaviour([pod for pod in affected.pods if pod.node == node], affected.node_faults[node])
    fleet.clock.advance(minutes=8)


@register_scenario("unschedulable")
def simulate_unschedulable(fleet: Fleet) -> None:
    """The cluster has no capacity for more pods."""
    reason = f"0/{len(fleet.nodes)} nodes are available: {len(fleet.nodes)} Insufficient cpu."
    fleet.nodes[:] = [build_worker_node(index + 1, cores=0.25) for index in range(len(fleet.nodes))]
    pending = fleet.build_behaviour(waiting="Unschedulable", log_line=reason)
    fleet.scale_replicas(fleet.size + max(1, fleet.size // 3), pending)
    fleet.clock.advance(minutes=20)


@register_scenario("bad-probe", 2)
def simulate_bad_probe(fleet: Fleet) -> None:
    """A new revision dropped the start-up probe, so its pods are killed while they start."""
    crash_loop = fleet.build_behaviour(
        waiting="CrashLoopBackOff", termination_reason="Error, exit 137", log_line="INFO warming the cache"
    )
    fleet.roll_out_revision(crash_loop, pod_count=len(select_pods(fleet)), probe="start-up removed")
    fleet.clock.advance(minutes=10)
    message = "Liveness probe failed: connection refused"
    event = KubernetesEvent(object_name=fleet.pods[-1].name, reason="Unhealthy", message=message, at=fleet.clock())
    fleet.events.append(event)


@register_scenario("low-traffic", 1, 4)
def simulate_low_traffic(fleet: Fleet) -> None:
    """An almost idle service had one failed request."""
    update_pods(fleet, fleet.pods, rate=0)
    fleet.clock.advance(days=2)
    update_pods(fleet, fleet.pods[:1], rate=0.01, error_ratio=1 / 3)
    fleet.clock.advance(minutes=5)


@register_scenario("cold-start", 2)
def simulate_cold_start(fleet: Fleet) -> None:
    """A healthy rollout is in progress, and its new pods are warming up."""
    fleet.roll_out_revision(fleet.normal, pod_count=len(select_pods(fleet)))
    for pod in fleet.pods[-len(select_pods(fleet)) :]:
        for seconds, latency in ((0, 0.75), (45, 0.225 + fleet.normal.latency * 2), (110, fleet.normal.latency)):
            pod.phases.append((fleet.clock() + timedelta(seconds=seconds), fleet.build_behaviour(latency=latency)))
    fleet.clock.advance(seconds=75)


@register_scenario("failing-canary", 2, kind="Rollout")
def simulate_failing_canary(fleet: Fleet) -> None:
    """An Argo Rollout runs a failing canary on a tenth of the traffic."""
    fleet.roll_out_revision(fleet.build_behaviour(error_ratio=0.25), pod_count=len(select_pods(fleet, 10)))
    progress = "The Rollout is Progressing at step 2 of 5; its analysis is Running"
    fleet.canary = Canary(revision=fleet.releases[-1].hash, progress=progress)
    fleet.clock.advance(minutes=6)


@register_scenario("recovered")
def simulate_recovered(fleet: Fleet) -> None:
    """The failure ended before the diagnosis."""
    update_pods(fleet, fleet.pods, error_ratio=0.2)
    fleet.clock.advance(minutes=4)
    fleet.set_behaviour(fleet.pods, fleet.normal)
    fleet.clock.advance(minutes=6)


@register_scenario("prometheus-down")
def simulate_prometheus_down(fleet: Fleet) -> None:
    """Prometheus does not respond."""
    fleet.prometheus_up = False


@register_scenario("quorum", 3, 7, kind="StatefulSet", min_available=None)
def simulate_quorum(fleet: Fleet) -> None:
    """One member of a StatefulSet is down, and another is slow."""
    update_pods(fleet, fleet.pods[:1], latency=fleet.normal.latency * 8 + 0.2)
    fleet.replace_pod(fleet.pods[-1], fleet.build_behaviour(waiting="ContainerCreating", log_line=""))
    fleet.clock.advance(minutes=10)
    message = 'Multi-Attach error for volume "data": it is already attached to another node'
    fleet.events.append(
        KubernetesEvent(object_name=fleet.pods[-1].name, reason="FailedAttachVolume", message=message, at=fleet.clock())
    )


@register_scenario("budget-blocks", 2)
def simulate_budget_blocks(fleet: Fleet) -> None:
    """Pods are stuck, and the disruption budget allows no eviction."""
    fleet.min_available = fleet.size
    simulate_stuck_pods(fleet)


@register_scenario("gitops-deploy")
def simulate_gitops_deploy(fleet: Fleet) -> None:
    """A new revision fails, and Argo CD would undo a rollback."""
    fleet.gitops = GitOps(tool="Argo CD", name="shop")
    repository = "git.example.com/shop"
    fleet.application = Application(name="shop", self_heals=True, repository=repository, commit="9f3c2ab41d")
    simulate_bad_deploy(fleet)


@register_scenario("third-restart", 2)
def simulate_third_restart(fleet: Fleet) -> None:
    """Pods are stuck again, after two restarts today."""
    fixes = tuple(CountedFix(holder=f"{hours} h ago", at=fleet.clock() - timedelta(hours=hours)) for hours in (7, 3))
    fleet.lock = FixLock(version="1", fixes=fixes)
    simulate_stuck_pods(fleet)


@register_scenario("hot-shard", 2)
def simulate_hot_shard(fleet: Fleet) -> None:
    """One large tenant is pinned to a few pods."""
    latency = fleet.normal.latency * 10 + 0.25
    update_pods(fleet, select_pods(fleet), rate=fleet.normal.rate * 5.5, cpu_share=1, latency=latency)
    fleet.clock.advance(minutes=10)


@register_scenario("sick-replacement", 2)
def simulate_sick_replacement(fleet: Fleet) -> None:
    """Pods are stuck, and the first replacement fails too, so the fix stops."""
    fleet.new_pod_behaviour = fleet.build_behaviour(error_ratio=0.48, log_line=POOL_EXHAUSTED)
    simulate_stuck_pods(fleet)


@register_scenario("false-alarm")
def simulate_false_alarm(fleet: Fleet) -> None:
    """An alert fires for a healthy workload."""
