"""Detects workloads that cannot be fully diagnosed because Prometheus lacks their metrics."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from graphs.formatting import format_count, format_list
from graphs.inspection.collection import ContainerInstance, FleetObservations
from graphs.inspection.selector_index import SelectorIndex
from graphs.models.cluster import Target
from graphs.models.inspection import Concern
from graphs.models.kubernetes.network import ServiceObject
from graphs.models.trends import PodListItem

# More than one step, as a query cache may move the last point back by a step.
SCRAPE_GRACE_PERIOD = timedelta(minutes=15)


class MetricGap(NamedTuple):
    subject: str
    metrics: str
    affected_checks: tuple[str, ...]
    next_step: str


REQUESTS = MetricGap(
    "requests",
    "request",
    ("drift",),
    "Have Prometheus scrape its pods with namespace and pod labels, or describe its metrics under services.",
)
CONTAINERS = MetricGap(
    "containers",
    "memory",
    ("memory", "restarts", "throttling", "drift", "unseen"),
    "Have Prometheus scrape /metrics/cadvisor of its nodes' kubelets.",
)
THROTTLING = MetricGap(
    "throttling", "throttling", ("throttling",), "Have Prometheus keep cAdvisor's container_cpu_cfs_* series."
)
VOLUMES = MetricGap(
    "volumes",
    "volume",
    ("volume",),
    "Have Prometheus scrape the kubelets' /metrics. Some storage drivers, such as hostPath, report no use.",
)


def detect_missing_metrics(fleet: FleetObservations) -> Iterator[Concern]:
    services = SelectorIndex((item.namespace, item) for item in fleet.services if item.selector)
    for workload in fleet.workloads:
        ready = [item for item in fleet.pods.get(workload.target, ()) if item.pod.ready]
        eligible = [item for item in ready if fleet.at - item.pod.started_at >= SCRAPE_GRACE_PERIOD]
        gaps = _iter_metric_gaps(fleet, workload.target, eligible, services) if eligible else ()
        for gap, description, query in gaps:
            yield Concern(
                check="unseen",
                target=workload.target,
                subject=gap.subject,
                text=f"Prometheus has no {gap.metrics} metrics for it",
                evidence=(fleet.build_claim(f"No series for {description}", query),),
                next_step=gap.next_step,
                suppressed_checks=gap.affected_checks,
            )


def _iter_metric_gaps(
    fleet: FleetObservations, target: Target, pod_records: Sequence[PodListItem], services: SelectorIndex[ServiceObject]
) -> Iterator[tuple[MetricGap, str, str]]:
    stats, trends = fleet.request_stats, fleet.trends
    pods = [record.pod for record in pod_records]
    ready_pods = format_count(len(pods), "Ready pod")
    is_measured = target in stats.aggregate_only_targets or any((pod.namespace, pod.name) in stats.pods for pod in pods)
    # A workload without a Service receives no requests.
    if fleet.has_data("requests") and not is_measured and (selecting := services(target.namespace, pods[0].labels)):
        yield REQUESTS, f"{ready_pods} behind Service {selecting[0].name}", stats.query

    instances = [ContainerInstance(pod, container) for pod in pods for container in pod.containers]
    memory, cutoff = trends["memory"], (fleet.at - SCRAPE_GRACE_PERIOD).timestamp()
    measured = [item for item in instances if (points := memory.points.get(item.key)) and points[-1][0] >= cutoff]
    if fleet.has_data("memory") and not measured:
        yield CONTAINERS, ready_pods, memory.query

    limited = [item for item in measured if item.container.cpu_limit]
    cpu_periods = trends["cpu_periods"]
    if fleet.has_data("cpu_periods") and limited and not any(item.key in cpu_periods.points for item in limited):
        yield THROTTLING, f"{format_count(len(limited), 'container')} with a CPU limit", cpu_periods.query

    claims = sorted({claim for record in pod_records for claim in record.claims})
    missing = [claim for claim in claims if (target.namespace, claim) not in trends["volume_room"].points]
    if fleet.has_data("volume_room") and missing:
        yield VOLUMES, format_list(missing), trends["volume_room"].query
