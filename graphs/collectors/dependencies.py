"""Collects the health of a workload's dependencies, using a bounded number of requests."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial, reduce
from typing import Any

from graphs.analysis.case import Case, CaseCollector
from graphs.analysis.collector import Collector
from graphs.analysis.log_evidence import build_mention_matcher, has_dns_errors
from graphs.collectors.calls.graph import DependencyGraph
from graphs.collectors.calls.name_resolver import ServiceNameResolver
from graphs.collectors.calls.ranking import rank_origin_candidates
from graphs.collectors.workload_summaries import summarize_workloads
from graphs.errors import BackendError, NotAllowedError
from graphs.formatting import format_list
from graphs.models.calls import Call, OriginRanking, WorkloadListItem
from graphs.models.cluster import Target
from graphs.models.diagnosis import Observations, WorkloadSummary
from graphs.models.kubernetes import ListQuery
from graphs.models.kubernetes.network import ServiceObject
from graphs.models.policy import list_service_entries
from graphs.models.rbac import build_rules
from graphs.models.traces import TraceSample
from graphs.ports import ReadContext

CALLS_TTL = timedelta(minutes=5)
WORKLOAD_LIST_TTL = timedelta(seconds=10)  # long enough for the alerts of one outage to share the lists
MAX_SUMMARIES = 4
MAX_TRACKED_DEPENDENCIES = 100


async def _fetch_dependencies(context: ReadContext, case: Case) -> Observations:
    """Return the traces and the dependencies. The traces are kept if reading the dependencies fails."""
    traces, (calls, call_gaps) = await asyncio.gather(TRACES.run(context, case), _fetch_observed_calls(context))
    calls += [Call(str(case.target), callee) for callee in (traces.traces.callees if traces.traces else ())]
    evidence = traces.merge(call_gaps)
    try:
        return evidence.merge(await _summarize_dependencies(context, case.copy_with(evidence), calls))
    except BackendError as error:
        return evidence.merge(DEPENDENCIES.build_gaps(str(error)))


async def _summarize_dependencies(context: ReadContext, case: Case, observed_calls: list[Call]) -> Observations:
    workload, policy = case.workload, context.policy
    is_configured = any(entry.dependencies for entry in list_service_entries(policy.services, case.target))
    is_dns_failing = has_dns_errors(case)
    if not (observed_calls or is_configured or workload.template.hosts or is_dns_failing):
        return Observations(dependencies=())

    resolver = await _get_name_resolver(context, case.target.namespace)
    graph = DependencyGraph(workload, resolver, observed_calls, policy)
    ranking, errors = None, []
    if len(graph.paths) > 1 and case.contrast != "clear":  # a failing callee would affect all pods equally
        try:
            ranking = await rank_origin_candidates(context.metrics, case, graph)
        except BackendError as error:
            errors.append(str(error))
    dns_workloads = [item for item in resolver.dns_workloads if is_dns_failing or item.is_down]
    prioritized = _prioritize_dependencies(case, graph, dns_workloads, ranking)
    targets = [item.target for item in prioritized if item.target != case.target]
    summaries, summary_errors = await summarize_workloads(context, targets, MAX_SUMMARIES)
    errors += summary_errors
    if out_of_scope := graph.out_of_scope_callees:
        errors.append(f"Outside namespace {resolver.scope}: {format_list(out_of_scope, 3)}.")
    dns_targets = {item.target for item in dns_workloads}
    dependencies = tuple(
        item.model_copy(update={"callers": graph.list_callers(str(item.target)), "is_dns": item.target in dns_targets})
        for item in summaries
    )
    tracked = _list_tracked_dependencies(case, graph, resolver)
    observations = Observations(dependencies=dependencies, depends_on=tracked, origin_ranking=ranking)
    return observations.merge(DEPENDENCIES.build_gaps(*errors))


async def _fetch_traces(context: ReadContext, case: Case) -> TraceSample | None:
    if not context.tracing or not case.diagnosis.severe:
        return None
    entries = list_service_entries(context.policy.services, case.target)
    trace_names = [entry.trace_name for entry in entries if entry.trace_name]
    return await context.tracing.fetch_failing_traces(trace_names[-1] if trace_names else case.target.name, case.now)


async def _fetch_observed_calls(context: ReadContext) -> tuple[list[Call], Observations]:
    """Return the calls found in metrics and in traces, and a gap for each of those sources that failed."""
    now, gaps = context.clock(), []

    async def fetch_cached_calls(
        collector: CaseCollector[Any], fetch: Callable[[], Coroutine[Any, Any, list[Call]]]
    ) -> list[Call]:
        try:
            return await context.cache.get(("calls", collector.key), fetch, CALLS_TTL)
        except BackendError as error:
            gaps.append(collector.build_gaps(str(error)))
            return []

    requests = [fetch_cached_calls(DEPENDENCIES, context.metrics.query_calls)]
    if context.tracing:
        traced_calls = replace(TRACES, title="calls in traces")
        requests.append(fetch_cached_calls(traced_calls, partial(context.tracing.fetch_calls, now)))
    results = await asyncio.gather(*requests)
    return [call for calls in results for call in calls], reduce(Observations.merge, gaps, Observations())


async def _get_name_resolver(context: ReadContext, namespace: str) -> ServiceNameResolver:
    """Return a cached resolver for the whole cluster, or for `namespace` if RBAC denies cluster-wide lists."""

    async def build_resolver(scope: str | None) -> ServiceNameResolver:
        workloads, services = await asyncio.gather(
            context.cluster.list_workloads(scope), context.kubernetes.list_objects(ServiceObject, ListQuery(scope))
        )
        return ServiceNameResolver(workloads, services, context.policy, scope)

    def get_cached_resolver(scope: str | None) -> Awaitable[ServiceNameResolver]:
        return context.cache.get(("names", scope), partial(build_resolver, scope), WORKLOAD_LIST_TTL)

    try:
        return await get_cached_resolver(context.kubernetes.scope)
    except NotAllowedError:
        return await get_cached_resolver(namespace)


def _list_tracked_dependencies(case: Case, graph: DependencyGraph, resolver: ServiceNameResolver) -> tuple[Target, ...]:
    """Return the dependencies whose failure triggers a new diagnosis of `case`.

    If only some pods fail, return only the direct callees that the logs or traces mention.
    """
    if case.contrast == "clear":
        is_mentioned = build_mention_matcher(case)
        return tuple(item.target for item in graph.list_callees(graph.root) if is_mentioned(str(item.target)))
    nearest = [*graph.workloads.values()][1:MAX_TRACKED_DEPENDENCIES]
    return tuple(item.target for item in nearest + resolver.dns_workloads)


def _prioritize_dependencies(
    case: Case, graph: DependencyGraph, dns_workloads: Sequence[WorkloadListItem], ranking: OriginRanking | None
) -> list[WorkloadListItem]:
    """Return the dependencies to summarize, most likely origin first."""
    ranked = [graph.workloads[item.name] for item in ranking.candidates if item.target] if ranking else []
    # A stopped service may have no metrics, in which case its caller is ranked first.
    top_callees = graph.list_callees(str(ranked[0].target)) if ranked else []
    top_items = [*ranked[:1], *(item for item in top_callees if item.is_down or not item.ready)]
    if not case.diagnosis.severe:  # without symptoms, only the ranking can identify another origin
        return top_items if ranking and ranking.top_candidate else []
    is_mentioned = build_mention_matcher(case)
    callees = graph.list_callees(graph.root)
    callees.sort(key=lambda item: (not is_mentioned(str(item.target)), 0 < item.desired <= item.ready))
    return [*dns_workloads, *top_items, *(item for item in callees if item.is_down), *ranked[1:], *callees]


TRACES = Collector("traces", "traces", TraceSample, _fetch_traces)
DEPENDENCIES: CaseCollector[Sequence[WorkloadSummary]] = Collector(
    "dependencies",
    "dependencies",
    Sequence[WorkloadSummary],
    _fetch_dependencies,
    (*build_rules("list", "apps", "deployments statefulsets daemonsets"), *build_rules("list", "", "services")),
)
