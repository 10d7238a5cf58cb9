"""Summarizes the health of other workloads from their pods and request metrics, without logs."""

import asyncio
from collections.abc import Iterable

from graphs.analysis.case import Case
from graphs.analysis.citations import cite_service_symptoms
from graphs.analysis.collector import run_collectors
from graphs.analysis.spec_faults import is_revision_unproven, is_spec_fault
from graphs.collectors import initial
from graphs.errors import BackendError
from graphs.models.cluster import Target
from graphs.models.diagnosis import WorkloadSummary
from graphs.ports import ReadContext


async def summarize_workloads(
    context: ReadContext, targets: Iterable[Target], max_count: int
) -> tuple[tuple[WorkloadSummary, ...], list[str]]:
    """Return summaries of the first `max_count` distinct `targets`, and the first error message, if any."""
    errors: list[str] = []

    async def summarize_or_record_error(target: Target) -> WorkloadSummary | None:
        try:
            return await _summarize_workload(context, target)
        except BackendError as error:
            errors.append(f"{target}: {error}")
            return None

    summaries = await asyncio.gather(*map(summarize_or_record_error, list(dict.fromkeys(targets))[:max_count]))
    return tuple(filter(None, summaries)), errors[:1]


async def _summarize_workload(context: ReadContext, target: Target) -> WorkloadSummary | None:
    workload = await context.get_platform(target).fetch_workload(target)
    if not workload or target.traits.is_batch:
        return None
    observations = await run_collectors(context, workload, [initial.PODS, initial.TRAFFIC, initial.HISTORY])
    if (pods := observations.pods) is None:
        raise BackendError(observations.gaps[0].reason)
    # Only an event shows that a mounted Secret is missing.
    if any(pod.node and not pod.log_refs for pod in pods):
        observations = observations.merge(await initial.EVENTS.run(context, workload))
    case = Case.from_observations(workload, observations, context.policy, context.clock())
    unready_times = [pod.ready_changed_at or pod.created_at for pod in pods if not pod.ready]
    return WorkloadSummary(
        target=target,
        desired=workload.desired,
        ready=case.diagnosis.snapshot.ready or 0,
        symptoms=case.diagnosis.symptoms,
        failing_pod_nodes=tuple(check.host.node or "" for check in case.filter_failing_checks(case.suspects)),
        pod_count=len(case.checks),
        unhealthy_since=max(unready_times, default=case.last_healthy_at),
        sources=cite_service_symptoms(case.diagnosis),
        requests_checked=case.is_error_ratio_known,
        is_spec_fault=bool(case.suspects)
        and (is_spec_fault(case) or (bool(case.healthy_hosts) and is_revision_unproven(case))),
    )
