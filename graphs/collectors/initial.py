"""The collectors that every diagnosis runs. Each queries a backend once for all pods and fails independently."""

import asyncio
import statistics
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeForm

from graphs.analysis.collector import Collector
from graphs.analysis.error_ratios import MIN_FAILURE_WINDOW_SECONDS
from graphs.analysis.stalls import HOUR_SECONDS, compute_idle_threshold, is_idle
from graphs.models.cluster import ConfigMap, KubernetesEvent, Node, Pod, PodDisruptionBudget, Revision, Workload
from graphs.models.diagnosis import Observations
from graphs.models.kinds import KUBERNETES
from graphs.models.metrics import RequestHistory, Traffic, Usage, find_window
from graphs.models.rbac import RbacRule, build_rules
from graphs.models.writes import FixLock
from graphs.ports import ReadContext

# Multiple windows suit any request rate and distinguish current from past failures. `Sampling` adapts them to the
# scrape interval.
WINDOWS = (15, 30, 60, 120, 600)
MIN_REQUESTS_FOR_P99 = 500


async def fetch_traffic(context: ReadContext, workload: Workload, windows: Sequence[int] = WINDOWS) -> Observations:
    """Return the request counts and latency of `workload`. Non-default `windows` also bound the age of all samples."""
    traffic = await context.metrics.query_traffic(workload.target, windows)
    if windows != WINDOWS and (lookbehind := traffic.sampling.lookbehind):
        max_seconds = windows[-1] - lookbehind
        if max_seconds <= traffic.sampling.interval:
            return Observations(traffic=traffic.model_copy(update={"pods": {}, "service": ()}))
        windows = [*(seconds for seconds in windows if seconds < max_seconds), max_seconds]
        traffic = await context.metrics.query_traffic(workload.target, windows)
    limits = context.policy.get_thresholds(workload.target)
    latency_window = _select_latency_window(traffic, windows, limits.min_requests)
    recent_seconds = traffic.sampling.recent_seconds
    pods = traffic.pods.values()
    threshold = limits.min_requests if len(pods) == 1 else compute_idle_threshold(pods, limits, recent_seconds)
    has_idle_pod = windows == WINDOWS and any(is_idle(pod, threshold, recent_seconds) for pod in pods)
    last_hour, latency = await asyncio.gather(
        context.metrics.query_traffic(workload.target, [HOUR_SECONDS]) if has_idle_pod else asyncio.sleep(0),
        context.metrics.query_latency(workload.target, *latency_window) if latency_window else asyncio.sleep(0),
    )
    return Observations(traffic=traffic, last_hour=last_hour, latency=latency)


def _select_latency_window(traffic: Traffic, windows: Sequence[int], min_requests: int) -> tuple[int, float] | None:
    """Return (seconds, quantile) for the latency query, or None if no window of `windows` has enough requests.

    The window is the shortest that has samples of every pod and a median of at least `min_requests` per pod.
    """
    min_seconds = min(max(MIN_FAILURE_WINDOW_SECONDS, traffic.sampling.complete_seconds), windows[-1])
    pods = traffic.pods.values() or [traffic.service]
    for seconds in traffic.sampling.adapt_windows(windows):
        request_counts = [counts.requests for pod in pods if (counts := find_window(pod, seconds))]
        median_count = statistics.median_high(request_counts) if request_counts else 0
        if seconds >= min_seconds and median_count >= min_requests:
            return seconds, 0.99 if median_count >= MIN_REQUESTS_FOR_P99 else 0.9
    return None


async def _fetch_hosts(context: ReadContext, workload: Workload) -> Observations:
    return Observations.from_hosts(await context.get_platform(workload.target).list_hosts(workload))


def _build_workload_collector[T](
    key: str,
    title: str,
    result_type: TypeForm[T],
    fetch: Callable[[ReadContext, Workload], Awaitable[T | Observations | None]],
    rbac_rules: tuple[RbacRule, ...] = (),
    platform: str | None = KUBERNETES,
) -> Collector[T, Workload]:
    """Return a collector that is skipped if the target is a node."""
    return Collector(key, title, result_type, fetch, rbac_rules, lambda item: item.target.kind != "Node", platform)


EVENT_RULES = build_rules("get list", "", "events")

TRAFFIC = _build_workload_collector("traffic", "traffic", Traffic, fetch_traffic, platform=None)
USAGE = _build_workload_collector(
    "usage", "usage", Usage, lambda context, workload: context.metrics.query_usage(workload.target), platform=None
)
HISTORY = _build_workload_collector(
    "history",
    "history",
    RequestHistory,
    lambda context, workload: context.metrics.query_history(workload.target, context.clock()),
    platform=None,
)
PODS: Collector[Sequence[Pod], Workload] = Collector(
    "pods", "pods", Sequence[Pod], _fetch_hosts, build_rules("get list", "", "pods"), platform=None
)
REVISIONS = _build_workload_collector(
    "revisions",
    "revisions",
    Sequence[Revision],
    lambda context, workload: context.cluster.list_revisions(workload),
    build_rules("get list", "apps", "replicasets controllerrevisions"),
)
CONFIG_MAPS = _build_workload_collector(
    "config_maps",
    "config maps",
    Sequence[ConfigMap],
    lambda context, workload: context.cluster.list_config_maps(workload),
    build_rules("get", "", "configmaps"),
)
NODES: Collector[Sequence[Node], Workload] = Collector(
    "nodes",
    "nodes",
    Sequence[Node],
    lambda context, workload: context.cluster.list_nodes(),
    build_rules("get list", "", "nodes", is_namespaced=False),
)
BUDGETS = _build_workload_collector(
    "budgets",
    "budgets",
    Sequence[PodDisruptionBudget],
    lambda context, workload: context.cluster.list_budgets(workload.target.namespace),
    build_rules("get list", "policy", "poddisruptionbudgets"),
)
EVENTS: Collector[Sequence[KubernetesEvent], Workload] = Collector(
    "events",
    "events",
    Sequence[KubernetesEvent],
    lambda context, workload: context.cluster.list_warning_events(workload.target),
    EVENT_RULES,
)
LOCK = _build_workload_collector(
    "lock",
    "lock",
    FixLock,
    lambda context, workload: context.get_platform(workload.target).read_lock(workload.target),
    build_rules("get list", "coordination.k8s.io", "leases"),
    platform=None,
)
# Each is a graph node, `read_<key>`.
COLLECTORS: tuple[Collector[Any, Workload], ...]
COLLECTORS = TRAFFIC, USAGE, HISTORY, PODS, REVISIONS, CONFIG_MAPS, NODES, BUDGETS, EVENTS, LOCK

# Not a graph node: only the card of a severe workload and questions about changes need it.
SCALING_EVENTS = _build_workload_collector(
    "scaling_events",
    "scalings",
    Sequence[KubernetesEvent],
    lambda context, workload: context.cluster.list_scaling_events(workload),
    EVENT_RULES,
)
