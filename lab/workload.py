"""Builds the manifests for a small Deployment of the lab's app and its related objects."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

GOOD_IMAGE = "localhost/order-service:1"
BAD_IMAGE = "localhost/order-service:2"

Json = dict[str, Any]


@dataclass(frozen=True)
class Workload:
    name: str
    replicas: int = 4
    rate: float = 12  # requests per second, across all pods
    calls: str | None = None  # the name of a dependency, which must be deployed first
    env: Mapping[str, str] = field(default_factory=dict)
    cpu_request: str = "10m"
    cpu_limit: str = "500m"
    container: Json = field(default_factory=dict)  # additional container fields
    pod: Json = field(default_factory=dict)  # additional pod spec fields
    pod_labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)  # set on the pods and on every object

    @property
    def labels(self) -> dict[str, str]:
        return {"app": self.name}

    def build_service(self) -> Json:
        ports = [{"name": "http", "port": 80, "targetPort": 8000}]
        return self._build_object("v1", "Service", {"selector": self.labels, "ports": ports})

    def build_deployment(self, addresses: Mapping[str, str]) -> Json:
        """Return the Deployment manifest. `addresses` maps Service names to IPs, because the lab has no cluster DNS."""
        spread = {
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor",  # otherwise a cordoned node would block scheduling on the others
            "labelSelector": {"matchLabels": self.labels},
        }
        pod = {
            "terminationGracePeriodSeconds": 1,
            "securityContext": {"runAsUser": 65534},
            "topologySpreadConstraints": [spread],
            "hostAliases": [{"ip": addresses[self.calls], "hostnames": [self.calls]}] if self.calls else [],
            "containers": [self._build_container()],
        }
        metadata = {"labels": self.labels | dict(self.pod_labels), "annotations": dict(self.annotations)}
        template = {"metadata": metadata, "spec": pod | self.pod}
        spec = {"replicas": self.replicas, "selector": {"matchLabels": self.labels}, "template": template}
        return self._build_object("apps/v1", "Deployment", spec)

    def build_disruption_budget(self, min_available: int) -> Json:
        spec = {"minAvailable": min_available, "selector": {"matchLabels": self.labels}}
        return self._build_object("policy/v1", "PodDisruptionBudget", spec)

    def build_autoscaler(self, max_replicas: int, cpu_percent: int) -> Json:
        target = {"type": "Utilization", "averageUtilization": cpu_percent}
        spec = {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": self.name},
            "maxReplicas": max_replicas,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
        }
        return self._build_object("autoscaling/v2", "HorizontalPodAutoscaler", spec)

    def _build_container(self) -> Json:
        env = {**self.env, **({"PAYMENTS_URL": f"http://{self.calls}:80"} if self.calls else {})}
        return {
            "name": "app",
            "image": GOOD_IMAGE,
            "imagePullPolicy": "Never",
            "env": [{"name": name, "value": value} for name, value in env.items()],
            "ports": [{"name": "metrics", "containerPort": 8000}],
            "readinessProbe": {"httpGet": {"path": "/readyz", "port": 8000}, "periodSeconds": 2, "timeoutSeconds": 3},
            "resources": {
                "requests": {"cpu": self.cpu_request, "memory": "32Mi"},
                "limits": {"cpu": self.cpu_limit, "memory": "96Mi"},
            },
        } | self.container

    def _build_object(self, api_version: str, kind: str, spec: Json) -> Json:
        metadata = {"name": self.name, "labels": self.labels, "annotations": dict(self.annotations)}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
