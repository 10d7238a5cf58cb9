"""Runs the label resolvers in order, from labels that describe an alert's subject to those that describe a scrape."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from graphs.errors import OutOfScopeError
from graphs.formatting import truncate_text
from graphs.models.cluster import Target
from graphs.models.run import NO_DATA_ALERT, TargetResolution
from graphs.targets.alerts import exporters, node_alerts, objects, scrape_labels, synthetic_checks, traffic
from graphs.targets.alerts import label_names as names
from graphs.targets.alerts.labels import AlertLabels
from graphs.targets.directory import Directory

RESOLVERS = (
    traffic.resolve_destination,
    objects.resolve_related_object,
    traffic.resolve_proxy_backend,
    node_alerts.resolve_node_alert,
    synthetic_checks.resolve_checked_service,
    objects.resolve_workload_alert,
    objects.reject_non_workload_alert,
    traffic.resolve_probe_alert,
)
UNNAMED_MESH_CLUSTERS = ("Kubernetes", "unknown")
HEARTBEAT_ALERTS = ("Watchdog", "DeadMansSwitch", "InfoInhibitor")
QUERY_FAILURE_ALERTS = (NO_DATA_ALERT, "DatasourceError")


async def resolve_labels(raw: Mapping[str, str], directory: Directory, own_cluster: str | None) -> TargetResolution:
    labels = AlertLabels(raw)
    if not own_cluster or not (foreign_labels := _find_foreign_labels(labels, own_cluster)):
        return await _run_resolvers(labels, directory)
    cluster_name, *other_names = dict.fromkeys(foreign_labels.values())
    if not other_names and foreign_labels.keys() <= set(names.GENERIC_CLUSTER):
        with suppress(OutOfScopeError):
            resolution = await _run_resolvers(labels, directory)
            target = resolution.target
            if target and await _is_application_cluster(cluster_name, target, labels, directory, own_cluster):
                return resolution
    problem = f"The alert is for cluster {truncate_text(cluster_name, 100)}; this bot serves {own_cluster}."
    return TargetResolution(problem=problem)


def list_alert_pods(label_sets: Iterable[Mapping[str, str]]) -> tuple[str, ...]:
    """Return the names of the pods that the alerts are about, without exporters that only reported them."""
    pods = (labels.pod for labels in map(AlertLabels, label_sets) if exporters.is_pod_subject(labels))
    return tuple(dict.fromkeys(pods))


async def _run_resolvers(labels: AlertLabels, directory: Directory) -> TargetResolution:
    if labels["alertname"] in HEARTBEAT_ALERTS:
        return TargetResolution(problem="The alert fires by design and is about no workload.")
    if labels["alertname"] in QUERY_FAILURE_ALERTS:
        problem = "The alert's query failed or returned nothing, which says nothing about a workload."
        return TargetResolution(problem=problem)
    for resolver in RESOLVERS:
        if resolution := await resolver(labels, directory):
            return resolution
    return await scrape_labels.resolve_scrape_labels(labels, directory)


def _find_foreign_labels(labels: AlertLabels, own_cluster: str) -> dict[str, str]:
    """Return the cluster labels in `labels` whose value is not `own_cluster`.

    The result may name an application cluster, because databases also use a label named `cluster`.
    """
    return {
        key: labels[key]
        for key in names.CLUSTER
        if labels[key].lower() not in ("", own_cluster.lower())
        and not (key == "destination_cluster" and labels[key] in UNNAMED_MESH_CLUSTERS)
    }


async def _is_application_cluster(
    cluster_name: str, target: Target, labels: AlertLabels, directory: Directory, own_cluster: str
) -> bool:
    """Return whether the objects of `target` identify it as a member of the application cluster `cluster_name`.

    A Kubernetes cluster can have the name of a workload. Unless another label of the alert equals `own_cluster`,
    only a stateful target and an exact match are therefore accepted.
    """
    is_confirmed = any(labels[key].lower() == own_cluster.lower() for key in names.CLUSTER)
    if target.kind == "Node" or not (is_confirmed or target.kind in ("StatefulSet", "Pod")):
        return False
    cluster_name = cluster_name.lower()
    if target.name == cluster_name or (is_confirmed and target.name.startswith(f"{cluster_name}-")):
        return True
    entries = await directory.find_metadata(target.kind, target.namespace, target.name)
    if labels.pod:
        entries += await directory.find_metadata("Pod", target.namespace, labels.pod)
    identifiers = {entry.owner.name for entry in entries if entry.owner}
    identifiers |= {
        value.lower()
        for entry in entries
        for key, value in entry.labels.items()
        if "cluster" in key.rpartition("/")[2] or (is_confirmed and key in names.APP.values())
    }
    return cluster_name in identifiers
