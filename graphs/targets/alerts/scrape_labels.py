"""Resolves alerts that have only scrape labels, which can name the affected workload or its exporter."""

import re
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import NamedTuple

from graphs.models.cluster import Requirement
from graphs.models.kubernetes.pods import PodObject
from graphs.models.run import TargetResolution
from graphs.targets.addresses import resolve_address
from graphs.targets.alerts import exporters, node_alerts
from graphs.targets.alerts import label_names as names
from graphs.targets.alerts.exporters import KUBELET, STATE_METRICS, is_exporter, is_pod_subject, is_scrape_target_alert
from graphs.targets.alerts.labels import AlertLabels, exclude_other_variants, narrow_matches
from graphs.targets.directory import Directory
from graphs.targets.matches import TargetMatch, build_resolution, get_unique_targets
from graphs.targets.owners import resolve_object, resolve_owners, resolve_pods, resolve_workload_name
from graphs.targets.services import resolve_selector_with_pods, resolve_service_or_workload

SCRAPE_LABELS = (*names.SCRAPED_POD, *names.SCRAPED_SERVICE, *names.SCRAPED_NAMESPACE, "job", "instance", "container")
SERVICE_NAME = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+\.svc.*)?")
GENERIC_JOB = re.compile(r"kubernetes-(pods|service|nodes|cadvisor).*")


class LabelHint(NamedTuple):
    source: str
    text: str
    search: Callable[[], Awaitable[list[TargetMatch]]]


async def resolve_scrape_labels(labels: AlertLabels, directory: Directory) -> TargetResolution:
    labels = await _drop_exporter_labels(labels, directory)
    hints = list(_iter_hints(labels, directory))
    failed_hint: LabelHint | None = None
    for index, hint in enumerate(hints):
        if failed_hint and not _is_valid_fallback(hint, failed_hint):
            continue
        matches = await hint.search()
        affected = [match for match in matches if _can_be_subject(match.target.name, hint, labels)]
        if affected and all(_is_unlabelled_exporter(match, labels) for match in affected):
            problem = f"{affected[0].target} only measured this, and the alert does not say on what."
            return TargetResolution(problem=problem)
        if affected:
            matches = await _choose_matches(narrow_matches(affected, labels), hint, hints[index + 1 :])
            return build_resolution(matches, hint.text)
        if not matches and hint.source != "instance" and _can_be_subject(hint.text, hint, labels):
            failed_hint = failed_hint or hint
    if _should_fall_back_to_node(labels, failed_hint):
        return await node_alerts.resolve_node(labels, directory)
    if unmatched := failed_hint or next((hint for hint in hints if hint.source == "instance"), None):
        return build_resolution([], unmatched.text)
    return TargetResolution(problem="The alert's labels name no workload.")


def _should_fall_back_to_node(labels: AlertLabels, failed_hint: LabelHint | None) -> bool:
    if not labels.get_first(names.NODE) or is_pod_subject(labels) or (failed_hint and failed_hint.source != "job"):
        return False
    return not labels.namespace or is_exporter(f"{labels.pod} {labels.get_first(names.SCRAPED_SERVICE)}")


async def _drop_exporter_labels(labels: AlertLabels, directory: Directory) -> AlertLabels:
    """Return `labels` without those that are known to describe a collector or a controller."""
    is_from_relay = exporters.RELAY.search(f"{labels.pod} {labels['service']}")
    if labels.is_scraped_elsewhere:
        dropped_keys = [*SCRAPE_LABELS, *names.APP]
    elif is_from_relay and labels.get_first((*names.SUBJECT_SERVICE, "job")):
        if is_pod_subject(labels) or is_scrape_target_alert(labels):
            return labels
        is_relay_namespace = await exporters.is_exporter_namespace(labels, directory)
        retained_keys = ("job",) if is_relay_namespace else ("job", *names.SCRAPED_NAMESPACE)
        dropped_keys = [key for key in SCRAPE_LABELS if key not in retained_keys]
    else:
        return labels
    return AlertLabels({key: value for key, value in labels.items() if key not in dropped_keys})


def _iter_hints(labels: AlertLabels, directory: Directory) -> Iterator[LabelHint]:
    """Yield the lookups (`LabelHint`) that `labels` allow, most specific first."""
    namespace = labels.namespace

    def build_name_hint(source: str, text: str) -> LabelHint:
        # OpenTelemetry and PodMonitors write a job as NAMESPACE/NAME.
        prefix, _, name = text.lower().rpartition("/")
        search = partial(_resolve_name_label, directory, namespace or prefix or None, name, labels)
        return LabelHint(source, name, search)

    # A series that names a Service is about it, even if the reporting gateway is in the same namespace.
    if SERVICE_NAME.fullmatch(labels["exported_service"]) and not labels.get_first(names.SUBJECT_POD):
        yield build_name_hint("exported_service", labels["exported_service"])
    if pod := labels.pod:
        yield LabelHint("pod", f"pod {pod}", partial(resolve_object, directory, "Pod", namespace, pod))
    for key in (*names.SUBJECT_SERVICE, *names.SCRAPED_SERVICE):
        if key in labels and key != "exported_service":
            yield build_name_hint(key, labels[key])
    is_exporter_address = STATE_METRICS.search(labels.scrape_target_text) and not is_scrape_target_alert(labels)
    if (instance := labels.get_first(names.INSTANCE)) and not is_exporter_address:
        yield LabelHint("instance", instance, partial(_resolve_instance_label, directory, namespace, instance))
    for key, label in names.APP.items():
        if value := labels[key]:
            yield LabelHint("app", value, partial(_resolve_app_label, directory, namespace, label, value, labels))
    if (job := labels["job"]) and not GENERIC_JOB.fullmatch(job):
        yield build_name_hint("job", job)
    if namespace and not pod and (container := labels.get_first(names.CONTAINER)) and not is_exporter(container):
        search = partial(_resolve_container_label, directory, namespace, container)
        yield LabelHint("container", f"container {container}", search)


def _can_be_subject(name: str, hint: LabelHint, labels: AlertLabels) -> bool:
    if not is_exporter(name) or is_scrape_target_alert(labels):
        return True
    return hint.source == "pod" and is_pod_subject(labels)


def _is_unlabelled_exporter(match: TargetMatch, labels: AlertLabels) -> bool:
    """Return whether the pod labels of `match` identify a prober or exporter that `labels` do not identify as one."""
    is_unnamed = is_exporter(exporters.get_app_names(match.pod_labels)) and not is_exporter(match.target.name)
    is_reported_externally = KUBELET.search(labels["job"]) or STATE_METRICS.search(labels["job"])
    is_subject = is_reported_externally or "exported_pod" in labels or exporters.POD_ALERT.search(labels["alertname"])
    return is_unnamed and not is_subject and not is_scrape_target_alert(labels)


def _is_valid_fallback(hint: LabelHint, failed_hint: LabelHint) -> bool:
    """Return whether `hint` may be used after the more specific `failed_hint` matched nothing."""
    if failed_hint.source == "pod":  # its IP may have been reassigned to another pod
        if exporters.PROXY.search(failed_hint.text):  # a proxy pod, labelled with its backend's namespace
            return hint.source == "service"
        pod_pattern = rf"pod {re.escape(hint.text)}-([a-z0-9]{{8,10}}-)?([a-z0-9]{{5}}|[0-9]+)"
        return hint.source != "instance" and re.fullmatch(pod_pattern, failed_hint.text) is not None
    if failed_hint.source.startswith("exported_"):
        return hint.source in names.SUBJECT_SERVICE
    return hint.source not in ("job", "container") and not (failed_hint.source == "app" == hint.source)


async def _choose_matches(
    matches: list[TargetMatch], hint: LabelHint, weaker_hints: list[LabelHint]
) -> list[TargetMatch]:
    """Return `matches` narrowed by `weaker_hints`.

    If `hint` is an address, even a single match is cross-checked against `weaker_hints`, because IPs are reused.
    """
    for other in weaker_hints:
        if other.source == "container" or is_exporter(other.text):
            continue
        is_ambiguous = len(get_unique_targets(matches)) > 1
        if is_ambiguous and other.source == "job":  # a job is often named after one variant but scrapes all of them
            continue
        if not is_ambiguous and hint.source != "instance":
            break
        other_matches = await other.search()
        targets = get_unique_targets(other_matches)
        if common := [match for match in matches if match.target in targets]:
            matches = common
        elif other_matches and hint.source == "instance":
            return other_matches if matches[0].target.kind == "Node" else matches + other_matches
    return matches


async def _resolve_name_label(
    directory: Directory, namespace: str | None, name: str, labels: AlertLabels
) -> list[TargetMatch]:
    is_reporter_only = STATE_METRICS.search(name) and not is_scrape_target_alert(labels)
    if is_reporter_only or KUBELET.search(name):
        return []
    if ".svc" in name:
        return await resolve_address(directory, name, namespace)
    return await resolve_service_or_workload(directory, namespace, name)


async def _resolve_instance_label(directory: Directory, namespace: str | None, instance: str) -> list[TargetMatch]:
    if not (matches := await resolve_address(directory, instance, namespace)):
        pods = await directory.find_metadata("Pod", namespace, instance.partition(":")[0])
        matches = await resolve_pods(directory, pods)
    return [match for match in matches if namespace in (None, match.target.namespace)]


async def _resolve_app_label(
    directory: Directory, namespace: str | None, label: str, value: str, labels: AlertLabels
) -> list[TargetMatch]:
    for key in dict.fromkeys((label, "app.kubernetes.io/name")):  # scrape configs often shorten the latter to `app`
        if matches := await resolve_selector_with_pods(directory, namespace, (Requirement(key=key, values=(value,)),)):
            return exclude_other_variants(matches, labels)
    return await resolve_workload_name(directory, namespace, value)


async def _resolve_container_label(directory: Directory, namespace: str, container: str) -> list[TargetMatch]:
    pods = await directory.find_objects(PodObject, namespace)
    matching = (pod for pod in pods if any(item.name == container for item in pod.spec.containers))
    return await resolve_owners(directory, matching)
