"""Collectors that analyzers share. They run after the pod checks, and only for the analyzers that apply."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from graphs.analysis.case import Case, CaseCollector
from graphs.analysis.collector import Collector, run_collectors
from graphs.analysis.revisions import find_previous_revision, find_rollout_times
from graphs.analysis.stalls import HOUR_SECONDS
from graphs.collectors import initial
from graphs.collectors.workload_summaries import summarize_workloads
from graphs.models.cluster import Log, Target
from graphs.models.controllers import Autoscaler
from graphs.models.diagnosis import Observations, WorkloadSummary
from graphs.models.metrics import Gauge, NodeSignal, QueueBacklog, Traffic
from graphs.models.rbac import build_rules
from graphs.ports import ReadContext

MAX_NEIGHBOURS = 8
STORED_LOG_LINES = 200


async def add_results(context: ReadContext, case: Case, collectors: Iterable[CaseCollector[Any]]) -> Case:
    """Run the `collectors` that have not yet run for `case`, and return a copy of `case` with their results."""
    completed = {*initial.COLLECTORS, *case.completed_collectors}
    pending = [collector for collector in dict.fromkeys(collectors) if collector not in completed]
    if not pending:
        return case
    pending.sort(key=lambda collector: collector.title)  # the order of the gaps
    return case.copy_with(await run_collectors(context, case, pending), pending)


async def _fetch_stored_logs(context: ReadContext, case: Case) -> list[Log] | None:
    pods = [check.host.name for check in case.checks if check.logs or check.log_gap]
    if not context.log_store or not pods:
        return None
    return await context.log_store.fetch_logs(case.target.namespace, pods, case.now, STORED_LOG_LINES)


def _needs_earlier_traffic(case: Case) -> bool:
    """Return whether the last hour's traffic is needed to evaluate the previous revision.

    That is the case if a service-wide failure began with a rollout, which left no older pod to compare with.
    """
    if case.contrast != "none" or case.observations.last_hour or not find_previous_revision(case):
        return False
    times = find_rollout_times(case)
    return times is not None and case.is_onset_between(*times)


def _may_be_overloaded(case: Case) -> bool:
    containers = (container for host in case.suspect_hosts for container in host.containers)
    return case.contrast == "none" or any(container.cpu_limit for container in containers)


async def _fetch_node_signals(context: ReadContext, case: Case) -> dict[NodeSignal, Gauge]:
    addresses = {node.name: node.address for node in case.observations.nodes or ()}
    return await context.metrics.query_node_signals(addresses)


async def _fetch_neighbours(context: ReadContext, case: Case) -> Observations | None:
    """Return summaries of the other workloads on the suspect node, or None without one or in a namespace scope."""
    if not case.suspect_node or context.kubernetes.scope:
        return None
    pods = case.observations.pods or ()
    if case.target.kind != "Node":
        target = Target(namespace="", kind="Node", name=case.suspect_node)
        node = await context.get_platform(target).fetch_workload(target)
        pods = tuple(await context.cluster.list_pods(node)) if node else ()
    owners = Counter(pod.owner for pod in pods if pod.owner and pod.owner != case.target)
    # DaemonSets run on every node and rarely have request metrics, so they sort last.
    ranked_owners = sorted(owners, key=lambda owner: (owner.traits.is_node_bound, -owners[owner]))
    summaries, errors = await summarize_workloads(context, ranked_owners, MAX_NEIGHBOURS)
    return Observations(neighbours=summaries).merge(NEIGHBOURS.build_gaps(*errors))


STORED_LOGS = Collector("stored_logs", "stored logs", Sequence[Log], _fetch_stored_logs)
EARLIER_TRAFFIC: CaseCollector[Traffic] = Collector(
    "last_hour",
    "earlier pods",
    Traffic,
    lambda context, case: context.metrics.query_traffic(case.target, [HOUR_SECONDS]),
    is_needed=_needs_earlier_traffic,
    platform=None,
)
THROTTLING: CaseCollector[Gauge] = Collector(
    "throttling",
    "throttling",
    Gauge,
    lambda context, case: context.metrics.query_throttling(case.target),
    is_needed=_may_be_overloaded,
)
AUTOSCALER: CaseCollector[Autoscaler] = Collector(
    "autoscaler",
    "autoscaler",
    Autoscaler,
    lambda context, case: context.cluster.fetch_autoscaler(case.target),
    build_rules("get list", "autoscaling", "horizontalpodautoscalers"),
    is_needed=_may_be_overloaded,
)
BACKLOG: CaseCollector[QueueBacklog] = Collector(
    "backlog",
    "backlog",
    QueueBacklog,
    lambda context, case: context.metrics.query_backlog(case.target),
    is_needed=lambda case: "stalled" in case.service_symptom_kinds,
    platform=None,
)
NODE_SIGNALS = Collector(
    "node_signals",
    "node signals",
    dict[NodeSignal, Gauge],
    _fetch_node_signals,
    is_needed=lambda case: case.suspect_node,
)
NEIGHBOURS: CaseCollector[Sequence[WorkloadSummary]] = Collector(
    "neighbours", "neighbours", Sequence[WorkloadSummary], _fetch_neighbours
)
