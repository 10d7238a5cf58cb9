"""Traffic growth, CPU use and CPU throttling of a workload."""

import statistics
from collections.abc import Sequence

from graphs.analysis.case import Case
from graphs.analysis.citations import cite_pod_list
from graphs.formatting import format_percent
from graphs.models.citations import join_sources
from graphs.models.diagnosis import Claim, HostCheck

MIN_SURGE_FACTOR = 1.5
THROTTLING_THRESHOLD = 0.25
CPU_LIMIT_THRESHOLD = 0.9
# Per-pod thresholds. Both values are averages over minutes, so they lag when a pod has just reached its limit.
SATURATED_CPU_RATIO = 0.8
SATURATED_THROTTLING = 0.5


def compute_surge_factor(case: Case) -> float | None:
    """Return the request rate as a multiple of the baseline, or None if that is below `MIN_SURGE_FACTOR`."""
    rate, baseline_rate = case.diagnosis.snapshot.rate, case.diagnosis.baseline.quiet_rate
    return rate / baseline_rate if rate and baseline_rate and rate >= baseline_rate * MIN_SURGE_FACTOR else None


def compute_throttled_ratio(case: Case) -> float:
    gauge = case.observations.throttling
    ratios = [gauge.values.get(check.host.name, 0) for check in case.checks] if gauge else []
    return statistics.median_low(ratios) if ratios else 0


def compute_cpu_ratio(checks: Sequence[HostCheck]) -> float:
    """Return the median over `checks` of the highest ratio of container CPU use to CPU limit."""
    ratios = []
    for host in (check.host for check in checks):
        usages = (host.cpu.get(item.name, 0) / item.cpu_limit for item in host.containers if item.cpu_limit)
        ratios.append(max(usages, default=0))
    return statistics.median_low(ratios) if ratios else 0


def list_saturated_suspects(case: Case) -> list[HostCheck]:
    """Return the suspects at their CPU limit. The throttling threshold is lower if the pod or service is slow."""
    gauge = case.observations.throttling
    throttling = gauge.values if gauge else {}
    is_service_slow = "slow" in case.service_symptom_kinds
    return [
        check
        for check in case.suspects
        if compute_cpu_ratio([check]) >= SATURATED_CPU_RATIO
        or throttling.get(check.host.name, 0)
        >= (THROTTLING_THRESHOLD if is_service_slow or "slow" in check.kinds else SATURATED_THROTTLING)
    ]


def describe_saturation(case: Case, check: HostCheck) -> Claim:
    """Return the evidence that `check`, one of `list_saturated_suspects`, is at its CPU limit."""
    observations, name, cpu_ratio = case.observations, check.host.name, compute_cpu_ratio([check])
    if observations.usage and cpu_ratio >= SATURATED_CPU_RATIO:
        source = join_sources([observations.usage.cpu_query, cite_pod_list(case.diagnosis)])
        return case.claim(f"{name} uses {format_percent(cpu_ratio)} of its CPU limit", source=source)
    assert observations.throttling
    text = f"{name} is throttled in {format_percent(observations.throttling.values[name])} of its CPU periods"
    return case.claim(text, source=observations.throttling.query)
