"""Detects pods whose metrics deviate from those of their siblings of the same revision."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from statistics import median_low
from typing import NamedTuple

from graphs.formatting import format_bytes, format_duration, format_latency, format_percent
from graphs.inspection.collection import ContainerInstance, FleetObservations
from graphs.models.citations import join_sources, pin_query
from graphs.models.cluster import Pod, Target
from graphs.models.inspection import Concern
from graphs.models.trends import MEMORY_STEP, RATE_RANGE

MIN_POD_COUNT = 3
MIN_REQUEST_COUNT = 200
# StatefulSet pods have different roles, and DaemonSet load depends on the node.
UNIFORM_KINDS = ("Deployment", "Rollout")


class PodRange(NamedTuple):
    """The range of a pod's recent values.

    `low` is compared with the siblings' `high`, so that out-of-phase sawtooth patterns are not reported as drift.
    """

    pod: Pod
    low: float
    high: float
    query: str
    high_query: str = ""  # set if it differs from `query`, which reproduces `low`


class DriftSignal(NamedTuple):
    name: str
    factor: float
    min_difference: float  # required in addition to `factor`
    format_value: Callable[[float], str]


ERRORS = DriftSignal("error ratio", 5, 0.01, format_percent)
LATENCY = DriftSignal("mean latency", 2, 0.05, format_latency)
MEMORY = DriftSignal("memory", 2, 128 * 2**20, format_bytes)
CPU = DriftSignal("CPU", 3, 0.25, lambda cores: f"{cores:.2f} cores")


def detect_drifting_pods(fleet: FleetObservations) -> Iterator[Concern]:
    for workload in fleet.workloads:
        target = workload.target
        measured = [
            (pod, stats)
            for pod, _ in fleet.pods.get(target, ())
            if (stats := fleet.request_stats.pods.get((pod.namespace, pod.name)))
            and stats.requests >= MIN_REQUEST_COUNT
            and fleet.at - pod.started_at >= RATE_RANGE
        ]
        ratios = [PodRange(pod, ratio := min(row.errors / row.requests, 1), ratio, row.query) for pod, row in measured]
        yield from _detect_outlier(fleet, target, ERRORS, "errors", ratios)
        if target.kind in UNIFORM_KINDS:
            latencies = [PodRange(pod, row.mean, row.mean, row.mean_query) for pod, row in measured if row.mean]
            yield from _detect_outlier(fleet, target, LATENCY, "latency", latencies)
    yield from detect_resource_outliers(fleet)


def detect_resource_outliers(fleet: FleetObservations) -> Iterator[Concern]:
    """Yield a concern for each CPU or memory outlier in `fleet`.

    Lease holders are skipped, because leaders do more work by design, unless at least half of the pods hold a Lease.
    """
    for target, name, instances in fleet.iter_containers():
        if target.kind in UNIFORM_KINDS:
            followers = [item for item in instances if (item.pod.namespace, item.pod.name) not in fleet.lease_holders]
            peers = followers if 2 * len(followers) > len(instances) else instances
            eligible = [instance for instance in peers if fleet.has_run_for(instance, RATE_RANGE)]
            yield from _detect_outlier(fleet, target, MEMORY, f"memory-{name}", _get_memory_ranges(fleet, eligible))
            yield from _detect_outlier(fleet, target, CPU, f"cpu-{name}", _get_cpu_ranges(fleet, eligible))


def _get_memory_ranges(fleet: FleetObservations, instances: Iterable[ContainerInstance]) -> Iterator[PodRange]:
    series = fleet.trends["memory"]
    for instance in instances:
        if points := series.points.get(instance.key):
            low_at, low = min(points[-(RATE_RANGE // MEMORY_STEP) :], key=itemgetter(1))
            high_at, high = max(points, key=itemgetter(1))
            yield PodRange(instance.pod, low, high, pin_query(series.query, low_at), pin_query(series.query, high_at))


def _get_cpu_ranges(fleet: FleetObservations, instances: Iterable[ContainerInstance]) -> Iterator[PodRange]:
    series = fleet.trends["cpu"]
    for instance in instances:
        if (cores := series.get_latest_value(instance.key)) is not None:
            yield PodRange(instance.pod, cores, cores, series.query)


def _detect_outlier(
    fleet: FleetObservations, target: Target, signal: DriftSignal, subject: str, ranges: Iterable[PodRange]
) -> Iterator[Concern]:
    ranges_by_revision = defaultdict(list)
    for pod_range in ranges:
        ranges_by_revision[pod_range.pod.revision].append(pod_range)
    siblings = max(ranges_by_revision.values(), key=len, default=[])
    if len(siblings) < MIN_POD_COUNT:
        return
    baseline, outlier = median_low(sibling.high for sibling in siblings), max(siblings, key=lambda sibling: sibling.low)
    if outlier.low < max(baseline * signal.factor, baseline + signal.min_difference):
        return
    median_sibling = next(sibling for sibling in siblings if sibling.high == baseline)
    outlier_text, baseline_text = signal.format_value(outlier.low), signal.format_value(baseline)
    evidence_text = (
        f"{outlier_text} over {format_duration(RATE_RANGE)}, on "
        f"{outlier.pod.node}; the median of {len(siblings)} pods is {baseline_text}"
    )
    yield Concern(
        check="drift",
        target=target,
        subject=subject,
        text=f"{signal.name} of {outlier.pod.name} is {outlier_text}, and its siblings' {baseline_text}",
        evidence=(fleet.build_claim(evidence_text, join_sources([outlier.query, median_sibling.high_query])),),
        next_step=f"Compare its log and its node with a sibling's: triaged check {target.path}",
    )
