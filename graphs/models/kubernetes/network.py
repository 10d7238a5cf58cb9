"""The schemas of a Service and an Ingress."""

from functools import cached_property

from pydantic import Field

from graphs.models.cluster import Selector
from graphs.models.kubernetes.base import KubernetesObject, KubernetesSchema, MaskedLabels, build_selector, read_nested


class ServicePort(KubernetesSchema):
    port: int
    name: str = ""
    target_port: int | str | None = None


class ServiceSpec(KubernetesSchema):
    type: str = ""
    selector: MaskedLabels = frozendict()
    cluster_ip: str = Field(default="", alias="clusterIP")
    cluster_ips: tuple[str, ...] = Field(default=(), alias="clusterIPs")
    ports: tuple[ServicePort, ...] = ()


class LoadBalancerIngress(KubernetesSchema):
    ip: str = ""


class ServiceObject(KubernetesObject, api_version="v1", plural="services"):
    spec: ServiceSpec
    balancers: tuple[LoadBalancerIngress, ...] = read_nested((), "status", "loadBalancer", "ingress")

    @cached_property
    def selector(self) -> Selector:
        return build_selector(self.spec.selector)

    @property
    def ips(self) -> tuple[str, ...]:
        return (*self.spec.cluster_ips, *(balancer.ip for balancer in self.balancers if balancer.ip))

    @property
    def ports(self) -> list[str]:
        """Return the numbers and the names of the Service's ports, as strings."""
        return [text for port in self.spec.ports for text in (str(port.port), port.name) if text]


class IngressPath(KubernetesSchema):
    path: str = ""
    path_type: str = ""
    service: str = read_nested("", "backend", "service", "name")


class IngressRule(KubernetesSchema):
    host: str = ""  # empty for any host
    paths: tuple[IngressPath, ...] = read_nested((), "http", "paths")


class IngressObject(KubernetesObject, api_version="networking.k8s.io/v1", plural="ingresses"):
    rules: tuple[IngressRule, ...] = read_nested((), "spec", "rules")
    default_service: str = read_nested("", "spec", "defaultBackend", "service", "name")
