"""Builds the objects and status patches that a kubelet, the controller and the scheduler would send."""

import hashlib
from datetime import UTC, datetime

from benchmarks.speed.api import Json

HOLLOW_KEY = "lab/hollow"  # the label selects nodes for the fleet's pods; the taint excludes other pods
KUBELET_ADDRESS = "10.244.0.1"
KUBELET_PORT = 10260
POD_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")


def build_node(name: str) -> Json:
    capacity = {"cpu": "16", "memory": "64Gi", "pods": "110"}
    return {
        "metadata": {"name": name, "labels": {HOLLOW_KEY: "true", "kubernetes.io/hostname": name}},
        "spec": {"taints": [{"key": HOLLOW_KEY, "value": "true", "effect": "NoSchedule"}]},
        "status": {
            "capacity": capacity,
            "allocatable": capacity,
            "addresses": [{"type": "InternalIP", "address": KUBELET_ADDRESS}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": KUBELET_PORT}},
            "conditions": [
                _build_node_condition("Ready", "True", "KubeletReady"),
                _build_node_condition("MemoryPressure", "False", "KubeletHasSufficientMemory"),
                _build_node_condition("DiskPressure", "False", "KubeletHasNoDiskPressure"),
                _build_node_condition("PIDPressure", "False", "KubeletHasSufficientPID"),
            ],
        },
    }


def build_bound_pod(replica_set: Json, node_name: str) -> Json:
    """Return a pod of `replica_set` that is already bound to `node_name`."""
    template, name = replica_set["spec"]["template"], replica_set["metadata"]["name"]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": replica_set["metadata"]["uid"]}
    return {
        "metadata": template["metadata"]
        | {"generateName": f"{name}-", "ownerReferences": [owner | {"controller": True}]},
        "spec": template["spec"] | {"nodeName": node_name, "serviceAccountName": "first", "serviceAccount": "first"},
    }


def build_heartbeat() -> Json:
    return {"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": format_current_time()}]}}


def build_running_status(pod: Json, index: int) -> Json:
    started = format_current_time()
    ip = f"10.244.{100 + index // 250}.{2 + index % 250}"  # in the lab's network, above any real node's pods
    return {
        "status": {
            "phase": "Running",
            "startTime": started,
            "hostIP": KUBELET_ADDRESS,
            "podIP": ip,
            "podIPs": [{"ip": ip}],
            "conditions": [{"type": kind, "status": "True", "lastTransitionTime": started} for kind in POD_CONDITIONS],
            "containerStatuses": [
                {
                    "name": container["name"],
                    "image": container["image"],
                    "imageID": f"sha256:{_compute_digest(container['image'])}",
                    "containerID": f"containerd://{_compute_digest(pod['metadata']['uid'])}",
                    "ready": True,
                    "started": True,
                    "restartCount": 0,
                    "state": {"running": {"startedAt": started}},
                    "resources": container["resources"],
                    "allocatedResources": container["resources"]["requests"],
                    "volumeMounts": container["volumeMounts"],
                }
                for container in pod["spec"]["containers"]
            ],
        }
    }


def format_current_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _build_node_condition(kind: str, status: str, reason: str) -> Json:
    times = {"lastHeartbeatTime": format_current_time(), "lastTransitionTime": format_current_time()}
    return {"type": kind, "status": status, "reason": reason, **times}


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
