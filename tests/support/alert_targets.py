"""Loads the inventory of an alert case file, and compares target resolutions with its expected answers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from graphs.models.run import TargetResolution
from integrations.simulated.reader import SimulatedReader, build_manifest

Json = dict[str, Any]


def build_reader(inventory: Json) -> SimulatedReader:
    """Return a reader that serves the objects of `inventory` as Kubernetes manifests."""
    items = defaultdict(list, {key: value for key, value in inventory.items() if value})
    manifests = defaultdict(
        list,
        pods=[_convert_pod(item, items["services"]) for item in items["pods"]],
        replicasets=[*map(_convert_item, items["replicasets"]), *_derive_templates(items)],
        persistentvolumeclaims=[*map(_convert_item, items["pvcs"])],
        services=[*map(_convert_service, items["services"])],
        ingresses=[
            _convert_item(item, spec={"rules": [*map(_convert_rule, item["rules"])]}) for item in items["ingresses"]
        ],
        horizontalpodautoscalers=[
            _convert_item(item, spec={"scaleTargetRef": item["target"], "maxReplicas": 1}) for item in items["hpas"]
        ],
        poddisruptionbudgets=[
            _convert_item(item, spec={"selector": {"matchLabels": item.get("selector") or {}}})
            for item in items["pdbs"]
        ],
        nodes=[*map(_convert_node, items["nodes"])],
    )
    for item in items["workloads"]:
        manifests[f"{item['kind'].lower()}s"].append(_convert_item(item))
    return SimulatedReader(manifests.get)


def _convert_item(item: Json, **sections: Json) -> Json:
    return build_manifest(item.get("namespace", ""), item["name"], item.get("owner"), item.get("labels"), **sections)


def _convert_service(item: Json) -> Json:
    port = str(item.get("port") or "")
    spec = {
        "selector": item.get("selector") or {},
        "clusterIPs": [item[key] for key in ("ip", "cluster_ip") if item.get(key)],
        "ports": [{"port": port} if port.isdigit() else {"port": 0, "name": port}] if port else [],
    }
    return _convert_item(item, spec=spec)


def _convert_rule(rule: Json) -> Json:
    path = {"path": rule.get("path") or "", "backend": {"service": {"name": rule["service"]}}}
    path["pathType"] = "Exact" if rule.get("exact") else "Prefix"
    return {"host": rule.get("host") or "", "http": {"paths": [path]}}


def _convert_node(item: Json) -> Json:
    addresses = (item.get("ip"), (item.get("labels") or {}).get("kubernetes.io/hostname"))
    return _convert_item(item, status={"addresses": [{"address": address} for address in addresses if address]})


def _convert_pod(item: Json, services: list[Json]) -> Json:
    """Return the manifest of the pod `item`, with the ports of the matching `services`: the case file has none."""
    ports = [
        {"containerPort": service["port"]}
        for service in services
        if service["namespace"] == item["namespace"] and service.get("selector") and str(service.get("port")).isdigit()
        if service["selector"].items() <= (item.get("labels") or {}).items()
    ]
    spec = {
        "nodeName": item.get("node"),
        "hostNetwork": bool(item.get("host_network")),
        "containers": [{"name": name, "ports": ports} for name in item.get("containers") or [""]],
        "volumes": [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in item.get("pvcs") or ()],
    }
    return _convert_item(item, spec=spec, status={"podIP": item.get("ip")})


def _derive_templates(items: Json) -> Iterator[Json]:
    """Yield pod templates for `items` as unnamed ReplicaSets, because the case file has no templates.

    There is an active ReplicaSet per controller-owned pod, and one with zero replicas per workload selector.
    """
    owners = {(item["namespace"], item["name"]): item.get("owner") for item in items["replicasets"]}
    for pod in items["pods"]:
        if (owner := pod.get("owner")) and owner["kind"] in ("ReplicaSet", "StatefulSet", "DaemonSet"):
            workload = owners.get((pod["namespace"], owner["name"])) if owner["kind"] == "ReplicaSet" else owner
            yield build_manifest(pod["namespace"], "", workload, pod.get("labels"))
    for item in items["workloads"]:
        owner = {"kind": item["kind"], "name": item["name"]}
        yield build_manifest(item["namespace"], "", owner, item.get("selector"), spec={"replicas": 0})


def serialize_resolution(resolution: TargetResolution) -> Json:
    if target := resolution.target:
        return {"node": target.name} if target.kind == "Node" else {"workload": target.model_dump()}
    if resolution.choices:
        return {"ambiguous": [choice.model_dump() for choice in resolution.choices]}
    return {"none": resolution.problem}


def is_correct_answer(actual: Json, expected: Json) -> bool:
    if "ambiguous" in actual and "ambiguous" in expected:
        actual_choices, expected_choices = (
            {frozenset(choice.items()) for choice in item["ambiguous"]} for item in (actual, expected)
        )
        return actual_choices == expected_choices
    return actual == expected or ("none" in actual and "none" in expected)
