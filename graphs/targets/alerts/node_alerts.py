"""Resolves alerts about a node. A node label alone does not make the node the subject."""

import re

from graphs.formatting import truncate_text
from graphs.models.kubernetes.pods import PodObject
from graphs.models.run import TargetResolution
from graphs.targets.addresses import parse_address, resolve_node_address
from graphs.targets.alerts import exporters
from graphs.targets.alerts import label_names as names
from graphs.targets.alerts.labels import AlertLabels
from graphs.targets.directory import Directory
from graphs.targets.matches import TargetMatch, gather_lists

NODE_ALERT = re.compile(r"(Kube|Kubernetes|K8s)?(Node(?!J[Ss])|Host|Kubelet)[A-Z _]")


def is_node_alert(labels: AlertLabels) -> bool:
    alert_name = labels["alertname"]
    if NODE_ALERT.match(alert_name):
        # Only a non-exporter pod overrides the alert name, and only if the alert is about pods or names no node.
        prefers_pod = exporters.POD_ALERT.search(alert_name) or not labels.get_first(names.NODE)
        return not (labels.pod and not exporters.is_exporter_pod(labels) and prefers_pod)
    is_from_agent = exporters.NODE_AGENT.search(labels.process_text) or labels["job"] == "node"
    identifier = labels.get_first((*names.NODE, *names.INSTANCE)) or labels.pod
    return bool(is_from_agent and identifier) and not exporters.is_pod_subject(labels)


async def resolve_node_alert(labels: AlertLabels, directory: Directory) -> TargetResolution | None:
    return await resolve_node(labels, directory) if is_node_alert(labels) else None


async def resolve_node(labels: AlertLabels, directory: Directory) -> TargetResolution:
    if host := labels.get_first(names.NODE):
        matches = await resolve_node_address(directory, _parse_host(host))
    elif exporters.STATE_METRICS.search(labels.scrape_target_text):  # `instance` is kube-state-metrics itself
        matches = []
    else:
        host = _parse_host(labels.get_first((*names.INSTANCE, *names.MACHINE)))
        matches = await resolve_node_address(directory, host) or await _resolve_agent_node(labels, host, directory)
    if len(matches) == 1:
        return TargetResolution(target=matches[0].target)
    if matches:
        choices = tuple(match.target for match in matches)
        return TargetResolution(problem=f"{len(matches)} nodes match {truncate_text(host, 100)}.", choices=choices)
    if host:
        return TargetResolution(problem=f"{truncate_text(host, 100)} is not a node of this cluster.")
    return TargetResolution(problem="The alert is about nodes, but names none of this cluster.")


async def _resolve_agent_node(labels: AlertLabels, host: str, directory: Directory) -> list[TargetMatch]:
    """Return the node that runs the node agent pod named in `labels`, or the one whose pod IP is `host`."""
    if labels.pod and labels.namespace:
        pods = await directory.find_objects(PodObject, labels.namespace, labels.pod)
    else:
        pods = await directory.find_pods_by_ip(host)
    nodes = {pod.spec.node_name for pod in pods if pod.spec.node_name and exporters.NODE_AGENT.search(pod.name)}
    return await gather_lists(resolve_node_address(directory, node) for node in nodes)


def _parse_host(text: str) -> str:
    address = parse_address(text)
    return address.host if address else text
