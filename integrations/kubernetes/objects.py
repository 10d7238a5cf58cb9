"""Derives the domain's pods, nodes, quotas, disruption budgets and events from their Kubernetes schemas."""

from datetime import datetime
from functools import lru_cache

from graphs.models.cluster import (
    CORDON_TAINT,
    Container,
    KubernetesEvent,
    Node,
    Pod,
    PodDisruptionBudget,
    Quota,
    Taint,
    Target,
)
from graphs.models.kinds import KINDS
from graphs.models.kubernetes import KubernetesObject, KubernetesSchema, MaskedText
from graphs.models.kubernetes.base import read_nested
from graphs.models.kubernetes.nodes import NodeObject
from graphs.models.kubernetes.pods import REVISION_LABELS, ContainerSpec, ContainerStatus, PodObject, Quantities
from graphs.models.kubernetes.workloads import BudgetObject
from integrations.kubernetes.resources import parse_amount, parse_quantities

REPLICATED_KINDS = tuple(kind for kind, traits in KINDS.items() if traits.is_replicated)
NODE_CONDITION_DESCRIPTIONS = frozendict(
    MemoryPressure="short of memory",
    DiskPressure="short of disk",
    PIDPressure="short of process ids",
    NetworkUnavailable="without network",
)


class QuotaObject(KubernetesObject, api_version="v1", plural="resourcequotas"):
    scopes: tuple[str, ...] = read_nested((), "spec", "scopes")
    scope_terms: tuple[KubernetesSchema, ...] = read_nested((), "spec", "scopeSelector", "matchExpressions")
    hard: Quantities = read_nested(frozendict(), "status", "hard")
    used: Quantities = read_nested(frozendict(), "status", "used")


class EventObject(KubernetesObject, api_version="v1", plural="events"):
    object_name: MaskedText = read_nested("", "involvedObject", "name")
    reason: MaskedText = ""
    message: MaskedText = ""
    last_observed_time: datetime | None = read_nested(None, "series", "lastObservedTime")
    last_timestamp: datetime | None = None
    event_time: datetime | None = None


def _get_pod_owner(pod: PodObject) -> tuple[str, str]:
    """Return the kind and name of the workload that owns `pod`. A ReplicaSet's name is its owner's name plus a hash."""
    if not (owner := pod.owner):
        return "", ""
    if owner.kind == "ReplicaSet":
        return "Rollout" if "rollouts-pod-template-hash" in pod.labels else "Deployment", owner.name.rpartition("-")[0]
    return owner.kind, owner.name


@lru_cache(maxsize=256)  # a list returns the pods of one workload consecutively, and they share the instance
def _build_owner(namespace: str, kind: str, name: str) -> Target | None:
    return Target(namespace=namespace, kind=kind, name=name) if kind in REPLICATED_KINDS else None


def build_pod(target: Target, pod: PodObject) -> Pod | None:
    """Convert `pod` to a `Pod`. Return None if it has finished, or matches the labels of `target` but has another
    owner. A failed pod is kept if `target` is a Job or a Pod."""
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    kind, owner = _get_pod_owner(pod)
    if target.kind not in ("Node", "Pod") and (kind, owner) != (target.kind, target.name):
        return None
    failed = status.phase == "Failed"
    if status.phase == "Succeeded" or (failed and target.kind not in ("Job", "Pod")):
        return None
    ready, scheduled = status.get_condition("Ready"), status.get_condition("PodScheduled")
    init_containers = (item for item in spec.init_containers if not _is_completed(status.get_container(item.name)))
    return Pod(
        name=metadata.name,
        uid=metadata.uid,
        node=spec.node_name,
        revision=next((metadata.labels[key] for key in REVISION_LABELS if key in metadata.labels), ""),
        labels=metadata.labels,
        namespace=metadata.namespace,
        failed=failed,
        owner=_build_owner(metadata.namespace, kind, owner) if target.kind == "Node" else None,
        created_at=metadata.creation_timestamp,
        ready=ready.is_true,
        ready_changed_at=ready.last_transition_time,
        deletion_timestamp=metadata.deletion_timestamp,
        unschedulable=scheduled.message or "?" if scheduled.reason == "Unschedulable" else None,
        containers=tuple(_build_container(container, pod) for container in (*spec.containers, *init_containers)),
    )


def _is_completed(status: ContainerStatus) -> bool:
    return status.state.terminated is not None and status.state.terminated.exit_code == 0


def _build_container(spec: ContainerSpec, pod: PodObject) -> Container:
    status = pod.status.get_container(spec.name)
    state, termination = status.state, status.state.terminated or status.last_state.terminated
    started_at, finished_at = (termination.started_at, termination.finished_at) if termination else (None, None)
    # The effective limits are the container's after any resize, otherwise the pod's.
    resources = status.resources if status.resources.limits or status.resources.requests else spec.resources
    limits = {**pod.spec.resources.limits, **resources.limits}
    return Container(
        name=spec.name,
        restarts=status.restart_count,
        started_at=state.running.started_at,
        waiting=state.waiting.reason,
        message=state.waiting.message,
        terminated_at=finished_at,
        termination_reason=f"{termination.reason or 'Error'}, exit {termination.exit_code}" if termination else None,
        last_run_seconds=(finished_at - started_at).total_seconds() if started_at and finished_at else None,
        memory_limit=parse_amount(limits["memory"]) if "memory" in limits else None,
        cpu_limit=parse_amount(limits["cpu"]) if "cpu" in limits else None,
    )


def build_node(node: NodeObject) -> Node:
    status = node.status
    problems = [] if status.get_condition("Ready").is_true else ["not Ready"]
    problems += [text for name, text in NODE_CONDITION_DESCRIPTIONS.items() if status.get_condition(name).is_true]
    taints = [Taint(key=taint.key, value=taint.value, effect=taint.effect) for taint in node.spec.taints]
    if node.spec.unschedulable:  # the corresponding taint is added asynchronously
        taints.append(Taint(key=CORDON_TAINT, effect="NoSchedule"))
    return Node(
        name=node.name,
        uid=node.metadata.uid,
        address=next((entry.address for entry in status.addresses if entry.type == "InternalIP"), ""),
        allocatable=parse_quantities(status.allocatable),
        cordoned_by_bot=node.cordoned_for is not None,
        labels=node.labels,
        taints=tuple(taint for taint in taints if taint.effect != "PreferNoSchedule"),
        problems=tuple(problems),
    )


def build_quota(quota: QuotaObject) -> Quota | None:
    """Convert `quota` to a `Quota`. Return None if it is scoped, and so applies only to some pods."""
    if quota.scopes or quota.scope_terms:
        return None
    hard, used = parse_quantities(quota.hard), parse_quantities(quota.used)
    return Quota(name=quota.name, remaining={name: amount - used.get(name, 0) for name, amount in hard.items()})


def build_budget(budget: BudgetObject) -> PodDisruptionBudget | None:
    """Convert `budget` to a `PodDisruptionBudget`. Return None if it has no selector, and so selects no pods."""
    if not budget.spec.selector:
        return None
    return PodDisruptionBudget(
        name=budget.name,
        selector=budget.spec.selector.requirements,
        always_evicts_unhealthy=budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        **dict(budget.status),
    )


def build_event(event: EventObject) -> KubernetesEvent:
    return KubernetesEvent(
        object_name=event.object_name,
        reason=event.reason,
        message=event.message,
        at=event.last_observed_time or event.last_timestamp or event.event_time or event.metadata.creation_timestamp,
    )
