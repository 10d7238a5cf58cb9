"""Computes a key that groups alerts with the same target, without querying the cluster."""

import json
from collections.abc import Mapping
from itertools import chain

from graphs.models.cluster import Target
from graphs.targets import addresses
from graphs.targets.alerts import exporters, node_alerts, objects
from graphs.targets.alerts import label_names as names
from graphs.targets.alerts.labels import AlertLabels
from graphs.targets.owners import GENERATED_NAME

POD_LABELS = (*names.SUBJECT_POD, *names.SCRAPED_POD)
LOCATION_LABELS = (*names.NODE, *names.INSTANCE)
ROUTING_LABELS = frozenset(
    chain(
        *(names.CLUSTER, names.NAMESPACE, POD_LABELS, LOCATION_LABELS),
        *(names.SUBJECT_SERVICE, names.SCRAPED_SERVICE, names.CONTAINER),
        *(names.MACHINE, names.PROBED, names.WORKLOAD, names.AUTOSCALER, names.BUDGET, names.CLAIM, names.INGRESS),
        *(names.UPSTREAM, names.NON_WORKLOAD, names.DISTINGUISHING, names.MISCELLANEOUS, names.DESTINATION_NAMESPACE),
        *(names.DESTINATION_SERVICE, names.DESTINATION_APP, names.DESTINATION_ADDRESS, names.CHECK),
        names.DESTINATION_OBJECTS.values(),
        *names.OBJECTS.values(),
        *names.KIND_AND_NAME,
    )
)


def compute_routing_key(raw_labels: Mapping[str, str]) -> str:
    """Return a key that is equal for two alerts only if they resolve to the same target. Sibling pods share a key."""
    labels = AlertLabels(raw_labels)
    key_labels = {key: value for key, value in labels.items() if key in ROUTING_LABELS}
    has_subject = labels.namespace and (exporters.is_pod_subject(labels) or objects.find_named_workload(labels))
    if not node_alerts.is_node_alert(labels) and has_subject:
        for key in (*LOCATION_LABELS, *names.CONTAINER):
            if not addresses.is_named_address(labels[key]):
                key_labels.pop(key, None)
        for key in POD_LABELS:
            if generated := GENERATED_NAME.fullmatch(labels[key]):
                key_labels[key] = f"{generated[1]}-*"
    return json.dumps(key_labels, sort_keys=True)


def specialize_target(target: Target, raw_labels: Mapping[str, str]) -> Target:
    """Return the target of the alert with `raw_labels`, given the `target` of an alert with the same routing key.

    Sibling pods share a routing key, but each pod that has no workload is a separate target.
    """
    if target.kind != "Pod":
        return target
    pod_name = AlertLabels(raw_labels).pod
    alert_match, target_match = GENERATED_NAME.fullmatch(pod_name), GENERATED_NAME.fullmatch(target.name)
    is_sibling = alert_match and target_match and alert_match[1] == target_match[1]
    return target.model_copy(update={"name": pod_name}) if is_sibling else target
