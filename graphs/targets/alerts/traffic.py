"""Resolves alerts from a service mesh, a proxy or a prober to the request's destination, not its source."""

import re

from graphs.models.run import TargetResolution
from graphs.targets.addresses import is_named_address, parse_address, resolve_address
from graphs.targets.alerts import exporters
from graphs.targets.alerts import label_names as names
from graphs.targets.alerts.labels import AlertLabels, narrow_matches
from graphs.targets.directory import Directory
from graphs.targets.matches import TargetMatch, build_resolution, get_unique_targets
from graphs.targets.owners import resolve_object, resolve_workload_name
from graphs.targets.routes import list_routes, match_routes, resolve_host, resolve_routes
from graphs.targets.services import resolve_service, resolve_service_or_workload, resolve_upstream

UNKNOWN_DESTINATIONS = ("", "unknown", "PassthroughCluster", "BlackHoleCluster", "InboundPassthroughCluster")
PROBE_ALERT = re.compile(r"Blackbox|Probe|SSLCert|EndpointDown")
CLIENT_ALERT = re.compile(r"client|outbound|outgoing|upstream|downstream|dependency", re.IGNORECASE)
UPSTREAM_NAME = re.compile(r".+@kubernetes.*|[a-z0-9-]+\.[a-z0-9-]+\.(pnum-)?[0-9]+")  # Traefik's and Kong's


async def resolve_destination(labels: AlertLabels, directory: Directory) -> TargetResolution | None:
    known_labels = AlertLabels({key: value for key, value in labels.items() if value not in UNKNOWN_DESTINATIONS})
    is_inbound = labels["direction"] == "inbound" or labels["reporter"] == "destination"
    namespace = known_labels.get_first(names.DESTINATION_NAMESPACE) or (labels.namespace if is_inbound else None)
    # The namespace label is the caller's if the alert names a caller, and otherwise the callee's.
    if not namespace and not (labels.pod or labels.get_first(("source_workload", "client", "deployment"))):
        namespace = labels.namespace
    variant = {"version": known_labels["destination_version"]} if "destination_version" in known_labels else {}

    def select_destination(candidates: list[TargetMatch], description: str) -> TargetResolution:
        return build_resolution(narrow_matches(candidates, variant), f"the destination {description}")

    if name := known_labels["destination_workload"]:
        matches = await resolve_workload_name(directory, namespace, name)
        return select_destination(matches or await resolve_object(directory, "ReplicaSet", namespace, name), name)
    for kind, key in names.DESTINATION_OBJECTS.items():
        if name := known_labels[key]:
            return select_destination(await resolve_object(directory, kind, namespace, name), name)
    if (host := known_labels["destination_service"]) and ".svc" in host:
        return select_destination(await resolve_address(directory, host, namespace), host)
    graph_edge = known_labels["server"] if "client" in labels else ""
    if name := known_labels.get_first((*names.DESTINATION_SERVICE, *names.DESTINATION_APP)) or graph_edge:
        return select_destination(await resolve_service_or_workload(directory, namespace, name), name)
    if "/" in (flow := known_labels["destination"]) and not flow.startswith("/"):  # Hubble's NAMESPACE/NAME
        namespace, _, name = flow.partition("/")
        matches = await resolve_workload_name(directory, namespace, name)
        return select_destination(matches or await resolve_object(directory, "Pod", namespace, name), flow)
    if is_inbound:
        return None
    if host := known_labels.get_first(names.DESTINATION_ADDRESS):
        # Servers also set these labels, to the host name in the request.
        if "destination_service" in known_labels or "direction" in labels or CLIENT_ALERT.search(labels["alertname"]):
            return select_destination(await resolve_address(directory, host, namespace or labels.namespace), host)
        is_internal = ".svc" in host or "." not in host  # a public name may lead to a gateway in front of the server
        matches = await resolve_address(directory, host, labels.namespace) if is_internal else []
        if (resolution := select_destination(matches, host)).target:
            return resolution
    if "destination_workload" in labels or labels["reporter"] == "source":
        return TargetResolution(problem="The alert is about requests to a destination that the mesh does not know.")
    return None


async def resolve_proxy_backend(labels: AlertLabels, directory: Directory) -> TargetResolution | None:
    service = labels.get_first(("exported_service", "service"))
    is_proxy = exporters.PROXY.search(f"{labels.scrape_target_text} {labels.pod} {labels['alertname'].lower()}")
    if UPSTREAM_NAME.fullmatch(service):
        return build_resolution(await resolve_upstream(directory, service), f"the backend {service}")
    if ingress := labels.get_first(names.INGRESS):
        return await _resolve_ingress(ingress, labels, directory)
    if (cluster := labels["envoy_cluster_name"]).startswith("outbound|"):
        subset, name = cluster.split("|")[-2:]
        matches = narrow_matches(await resolve_address(directory, name, None), {"version": subset})
        return build_resolution(matches, f"the backend {name}")
    # nginx is also a plain web server, so it counts as a proxy only if the alert names no process of its own.
    has_no_process = not (labels.process_text.strip() or labels.get_first(names.INSTANCE))
    if not (is_proxy or (has_no_process and "nginx" in labels["alertname"].lower())) or "exported_service" in labels:
        return None
    if upstream := labels.get_first(names.UPSTREAM):
        return build_resolution(await resolve_upstream(directory, upstream), f"the backend {upstream}")
    if host := _get_host_label(labels):
        return build_resolution(await resolve_host(directory, host, labels.get("path")), f"the host {host}")
    return None


async def resolve_probe_alert(labels: AlertLabels, directory: Directory) -> TargetResolution | None:
    is_blackbox = exporters.PROBER.search(labels.process_text) or "module" in labels
    is_probe = is_blackbox or "probe" in labels["job"] or PROBE_ALERT.match(labels["alertname"])
    probed = [labels[key] for key in names.PROBED if key in labels]
    urls = [text for text in probed if "://" in text]
    if exporters.is_pod_subject(labels) and "://" not in labels["instance"]:
        return await _resolve_pod_probe(labels, directory, bool(is_probe))
    is_from_exporter = exporters.EXPORTER.search(labels.pod or labels.scrape_target_text)
    remote = [text for text in probed if text != labels["instance"] or ".svc" in text] if is_from_exporter else []
    if not (candidates := urls or (probed if is_probe else remote)):
        return None
    matches = await resolve_address(directory, candidates[0], labels.namespace)
    if not matches and await exporters.is_exporter_namespace(labels, directory):
        matches = await resolve_address(directory, candidates[0], None)
    if candidates[0] not in urls and not exporters.is_scrape_target_alert(labels):
        pod_matches = await resolve_object(directory, "Pod", labels.namespace, labels.pod) if labels.pod else []
        reporters = get_unique_targets(pod_matches)
        matches = [match for match in matches if match.target not in reporters]
        matches = [match for match in matches if not exporters.is_exporter(match.target.name)]
    return build_resolution(matches, _format_address(candidates[0]))


async def _resolve_pod_probe(labels: AlertLabels, directory: Directory, is_probe: bool) -> TargetResolution | None:
    """Resolve an alert whose `labels` name both a pod and the address of another workload, or return None.

    This combination identifies the pod as a prober, regardless of the pod's name.
    """
    text = next((labels[key] for key in ("target", "instance") if is_named_address(labels[key])), None)
    is_about_pod = exporters.POD_ALERT.search(labels["alertname"]) or exporters.is_scrape_target_alert(labels)
    if not text or is_about_pod or exporters.is_exporter(f"{labels['job']} {text}"):
        return None
    pod_matches = await resolve_object(directory, "Pod", labels.namespace, labels.pod)
    matches = await resolve_address(directory, text, labels.namespace)
    matches = [match for match in matches if match.target.kind != "Node"]
    if set(get_unique_targets(pod_matches)) & set(get_unique_targets(matches)):
        return None
    if is_probe:
        return build_resolution(matches, _format_address(text))
    return build_resolution(pod_matches + matches, f"pod {labels.pod} and {_format_address(text)}") if matches else None


def _format_address(text: str) -> str:
    address = parse_address(text)  # without credentials or query
    return f"the address {address.host}{address.path or ''}" if address else "the probed address"


async def _resolve_ingress(ingress: str, labels: AlertLabels, directory: Directory) -> TargetResolution:
    if service := labels["exported_service"]:
        return build_resolution(await resolve_service(directory, labels.namespace, service), f"the backend {service}")
    routes = await list_routes(directory, labels.namespace, ingress)
    if not routes and "exported_namespace" not in labels and exporters.PROXY.search(labels.namespace or ""):
        routes = await list_routes(directory, None, ingress)  # the namespace was the controller's
    backend_routes = [route for route in routes if route.service == labels["service"]]
    url = parse_address(labels["instance"]) if "://" in labels["instance"] else None
    host, path = (url.host, url.path) if url else (_get_host_label(labels), labels.get("path"))
    matches = await resolve_routes(directory, backend_routes or match_routes(routes, host, path))
    return build_resolution(matches, f"Ingress {ingress}")


def _get_host_label(labels: AlertLabels) -> str | None:
    return None if labels["host"] in ("", "_") else labels["host"].lower()
