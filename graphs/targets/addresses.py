"""Resolves an IP address, a host name or a URL to workloads or nodes."""

import ipaddress
import re
from contextlib import suppress
from typing import NamedTuple

from graphs.errors import OutOfScopeError
from graphs.models.cluster import Target
from graphs.models.kubernetes.network import ServiceObject
from graphs.models.kubernetes.nodes import NodeObject
from graphs.targets.directory import Directory
from graphs.targets.matches import TargetMatch, gather_lists
from graphs.targets.owners import resolve_object, resolve_pods
from graphs.targets.routes import resolve_host
from graphs.targets.services import resolve_service, resolve_services

ADDRESS = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+]*:///?)?(?:[^/@]*@)?(?P<host>\[[0-9a-f:.]+\]|[a-z0-9_.-]+)"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<path>/[^?#]*)?(?:[?#].*)?",
    re.IGNORECASE | re.ASCII,
)
CLUSTER_NAME = re.compile(
    r"(?:(?P<pod>[^.]+)\.)?(?P<name>[^.]+)\.(?P<namespace>[^.]+)\.(?P<zone>svc|pod)(?:\.(?P<domain>.+))?"
)
NODE_PORTS = (None, 22, 4194, 9100, 9182, 10250, 10255)  # SSH, cAdvisor, the node exporters and the kubelet


class ParsedAddress(NamedTuple):
    host: str
    port: int | None = None
    path: str | None = None  # None unless it is a URL


def parse_address(text: str) -> ParsedAddress | None:
    if _is_ip(text):
        return ParsedAddress(text)
    if not (parts := ADDRESS.fullmatch(text)):
        return None
    path = parts["path"] or ("/" if parts["scheme"] else None)
    return ParsedAddress(parts["host"].strip("[].").lower(), int(parts["port"]) if parts["port"] else None, path)


def is_named_address(text: str) -> bool:
    """Return whether `text` is a URL or a qualified host name, not the IP or node address of a scrape target."""
    if not (address := parse_address(text)) or address.path is not None:
        return bool(address)
    return "." in address.host and not _is_ip(address.host) and address.port not in NODE_PORTS


async def resolve_address(directory: Directory, text: str, namespace: str | None) -> list[TargetMatch]:
    """Return the matches for the address `text`. An unqualified Service name is looked up in `namespace`."""
    if not (address := parse_address(text)):
        return []
    if _is_ip(address.host):
        return await _resolve_ip(directory, address)
    if cluster_name := CLUSTER_NAME.fullmatch(address.host):
        return await _resolve_cluster_name(directory, cluster_name)
    matches = await _resolve_short_name(directory, address.host, namespace)
    if not matches and "." in address.host:
        matches = await resolve_host(directory, address.host, address.path)
    if not matches and address.port in NODE_PORTS and not directory.scope:
        return await resolve_node_address(directory, address.host)
    return matches


async def _resolve_short_name(directory: Directory, host: str, namespace: str | None) -> list[TargetMatch]:
    if "." not in host:
        return await resolve_service(directory, namespace, host)
    with suppress(OutOfScopeError):  # the "com" of example.com is not a namespace
        match host.split("."):
            case [first, second]:
                matches = await resolve_service(directory, second, first) if directory.scope in (None, second) else []
                return matches or await _resolve_headless_pod(directory, namespace, first, second)
            case [pod, service, pod_namespace]:
                return await _resolve_headless_pod(directory, pod_namespace, pod, service)
    return []


async def resolve_node_address(directory: Directory, host: str) -> list[TargetMatch]:
    nodes = await directory.find_objects(NodeObject)
    names = (
        [node.name for node in nodes if node.name == host]
        or [node.name for node in nodes if host in (item.address.lower() for item in node.status.addresses)]
        or [node.name for node in nodes if node.name.partition(".")[0] == host and not host.isdigit()]
    )
    return [TargetMatch(Target(namespace="", kind="Node", name=name)) for name in names]


async def _resolve_ip(directory: Directory, address: ParsedAddress) -> list[TargetMatch]:
    # Host-network pods share the node's IP, so only the port distinguishes them from the node and from each other.
    is_node_port = address.port in NODE_PORTS
    pods = await directory.find_pods_by_ip(address.host)
    if pods := [pod for pod in pods if not pod.spec.host_network or (address.port in pod.ports and not is_node_port)]:
        return await resolve_pods(directory, pods)
    if is_node_port and not directory.scope and (nodes := await resolve_node_address(directory, address.host)):
        return nodes
    services = await directory.find_objects(ServiceObject)
    return await resolve_services(directory, [service for service in services if address.host in service.ips])


async def _resolve_cluster_name(directory: Directory, parts: re.Match[str]) -> list[TargetMatch]:
    if parts["domain"] == "clusterset.local":  # served by any of several clusters
        return []
    pod_name, name, namespace = parts.group("pod", "name", "namespace")
    if parts["zone"] == "pod":
        pods = await directory.find_pods_by_ip(name.replace("-", "."))
        return await resolve_pods(directory, [pod for pod in pods if pod.namespace == namespace])
    matches = await _resolve_headless_pod(directory, namespace, pod_name, name) if pod_name else []
    return matches or await resolve_service(directory, namespace, name)


async def _resolve_headless_pod(
    directory: Directory, namespace: str | None, pod: str, service: str
) -> list[TargetMatch]:
    """Resolve `pod`, addressed through the headless Service `service`."""
    services = await directory.find_objects(ServiceObject, namespace, service)
    return await gather_lists(resolve_object(directory, "Pod", entry.namespace, pod) for entry in services)


def _is_ip(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
