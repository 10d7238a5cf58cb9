"""Checks which metrics Prometheus has for each workload."""

import asyncio
import re
from collections.abc import Iterable, Sequence

from bot.cli.doctor.result import DoctorResult
from graphs.errors import BackendError
from graphs.formatting import format_count
from graphs.models.cluster import Target
from graphs.ports import Metrics

WINDOW_SECONDS = 300
WORKLOAD_CONCURRENCY = 4  # kept low, because a running server's queries have priority
REQUEST_METRICS_REMEDY = (
    "If one serves requests, have Prometheus scrape its pods with `namespace` and `pod` labels, "
    "or describe its metrics as docs/metrics.md shows."
)
MEMORY_METRICS_REMEDY = (
    "If one has running pods, have Prometheus scrape the kubelets' /metrics/cadvisor. "
    "In a shared store, check prometheus.tenant and prometheus.cluster_value."
)
QUERY_ERROR_REMEDY = "Check its `metrics` under services. If Prometheus is slow, raise prometheus.timeout."

SignalDescriptions = dict[str, str]  # maps each available signal to its description


async def check_signals(metrics: Metrics, targets: Sequence[Target], max_workloads: int) -> list[DoctorResult]:
    responses: dict[Target, SignalDescriptions | BackendError] = {}
    for start in range(0, min(len(targets), max_workloads), WORKLOAD_CONCURRENCY):
        batch = targets[start : min(start + WORKLOAD_CONCURRENCY, max_workloads)]
        batch_responses = await asyncio.gather(*(_query_signals(metrics, target) for target in batch))
        responses |= zip(batch, batch_responses, strict=True)
        if all(isinstance(responses[target], BackendError) for target in batch):
            break  # the remaining batches would fail with the same error
    results = [_build_result(target, responses[target]) for target in sorted(responses, key=str)]
    successful = [response for response in responses.values() if isinstance(response, dict)]
    for signal, remedy in (("request", REQUEST_METRICS_REMEDY), ("memory", MEMORY_METRICS_REMEDY)):
        if missing_count := sum(signal not in descriptions for descriptions in successful):
            text = f"no {signal} metrics for {missing_count} of {len(successful)}"
            results.append(DoctorResult("warn", "Signals", text, remedy))
    if unchecked_count := len(targets) - len(responses):
        text = f"{format_count(unchecked_count, 'more workload')} not looked at"
        results.append(DoctorResult("off", "Signals", text, "Name a workload or a namespace, or raise --limit."))
    return results


def _build_result(target: Target, response: SignalDescriptions | BackendError) -> DoctorResult:
    if isinstance(response, BackendError):
        return DoctorResult("fail", "Signals", f"{target}: {response}", QUERY_ERROR_REMEDY)
    return DoctorResult("ok" if response else "off", "Signals", f"{target}: {', '.join(response.values()) or 'none'}")


async def _query_signals(metrics: Metrics, target: Target) -> SignalDescriptions | BackendError:
    try:
        traffic, latency, usage, backlog = await asyncio.gather(
            metrics.query_traffic(target, [WINDOW_SECONDS]),
            metrics.query_latency(target, WINDOW_SECONDS, 0.9),
            metrics.query_usage(target),
            metrics.query_backlog(target),
        )
    except BackendError as error:
        return error

    def has_target_pod(pods: Iterable[str]) -> bool:
        """Return whether `pods` includes a pod of `target`. Queries also match workloads with the same name prefix."""
        return any(re.fullmatch(target.pod_pattern, pod) for pod in pods)

    requests = f"requests and errors {'for the whole service' if traffic.service else 'by pod'} ({traffic.family})"
    availability = {
        "request": (has_target_pod(traffic.pods) or traffic.service, requests),
        "latency": (has_target_pod(latency.pods) or latency.service, "latency"),
        "memory": (has_target_pod(usage.memory), "memory"),
        "cpu": (has_target_pod(usage.cpu), "CPU"),
        "backlog": (backlog, "backlog"),
    }
    return {signal: description for signal, (is_available, description) in availability.items() if is_available}
