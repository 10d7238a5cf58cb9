"""Serves a simulated fleet as Kubernetes list responses."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from aiohttp import web

from integrations.simulated.cluster import CPU_LIMIT, MEMORY_LIMIT
from integrations.simulated.fleet import Fleet, SimulatedPod

Json = dict[str, Any]


class ListHandler:
    """Handles paginated list requests for any kind, in one namespace or in all."""

    def __init__(self, main_fleet: Fleet) -> None:
        self._items = defaultdict(list)
        for fleet in (main_fleet, *main_fleet.other_fleets):
            for plural, item in _generate_objects(fleet):
                self._items[plural].append(item)

    def __call__(self, request: web.Request) -> Json:
        *_, scope, namespace, plural = request.path.split("/")
        items = [
            item for item in self._items[plural] if scope != "namespaces" or item["metadata"]["namespace"] == namespace
        ]
        start = int(request.query.get("continue", 0))
        end = start + int(request.query["limit"])
        return {
            "kind": "List",
            "metadata": {"continue": str(end)} if end < len(items) else {},
            "items": items[start:end],
        }


def _generate_objects(fleet: Fleet) -> Iterator[tuple[str, Json]]:
    target, size, labels = fleet.target, fleet.size, {"app": fleet.target.name}
    metadata = {"metadata": {"namespace": target.namespace, "name": target.name, "uid": fleet.uid}}
    limits = {"memory": str(MEMORY_LIMIT), "cpu": str(CPU_LIMIT)}
    spec = {
        "containers": [{"name": "app", "image": "app:1", "resources": {"limits": limits}}],
        "volumes": [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in fleet.trends.volumes],
    }
    selector, template = {"selector": {"matchLabels": labels}}, {"metadata": {"labels": labels}, "spec": spec}
    status = {"readyReplicas": size, "numberReady": size, "desiredNumberScheduled": size}
    workload = {"spec": selector | {"replicas": size, "template": template}, "status": status}
    yield f"{target.kind.lower()}s", metadata | workload
    yield "services", metadata | {"spec": {"selector": labels}}
    yield from (("pods", _build_pod_object(fleet, pod, spec)) for pod in fleet.pods)
    if (min_available := fleet.min_available) is not None:
        status = {"disruptionsAllowed": size - min_available, "currentHealthy": size, "desiredHealthy": min_available}
        yield "poddisruptionbudgets", metadata | {"spec": selector, "status": status}
    if autoscaler := fleet.autoscaler:
        bounds = {"minReplicas": autoscaler.minimum, "maxReplicas": autoscaler.maximum}
        condition = {
            "type": "ScalingLimited",
            "status": str(autoscaler.is_limited_by_maximum),
            "reason": "TooManyReplicas",
        }
        state = {
            "currentReplicas": autoscaler.current,
            "desiredReplicas": autoscaler.desired,
            "conditions": [condition],
        }
        target_reference = {"scaleTargetRef": {"kind": target.kind, "name": target.name}}
        yield "horizontalpodautoscalers", metadata | {"spec": bounds | target_reference, "status": state}


def _build_pod_object(fleet: Fleet, pod: SimulatedPod, spec: Json) -> Json:
    target, restart_times = fleet.target, fleet.trends.termination_times.get(pod.name, [])
    owner = {"kind": target.kind, "name": target.name, "controller": True}
    if target.kind == "Deployment":
        owner |= {"kind": "ReplicaSet", "name": f"{target.name}-{pod.revision}"}
    started = max([pod.created_at, *restart_times]).isoformat()
    container = {"name": "app", "restartCount": len(restart_times), "state": {"running": {"startedAt": started}}}
    if restart_times:
        container["lastState"] = {"terminated": {"exitCode": 1, "finishedAt": started}}
    return {
        "metadata": {
            "namespace": target.namespace,
            "name": pod.name,
            "uid": pod.uid,
            "creationTimestamp": pod.created_at.isoformat(),
            "labels": {"app": target.name, "pod-template-hash": pod.revision},
            "ownerReferences": [owner],
        },
        "spec": spec | {"nodeName": pod.node},
        "status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [container],
        },
    }
