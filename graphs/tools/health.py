"""Health tools, which combine a read-only diagnosis with the concerns of an inspection."""

import asyncio
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Annotated

from langchain_core.tools import tool
from pydantic.json_schema import SkipJsonSchema

from graphs.errors import BackendError, DeclinedError
from graphs.formatting import format_count, format_list
from graphs.incident.read_only import diagnose_origin_chain, run_diagnosis
from graphs.inspection import run_inspection
from graphs.models.calls import TimeRange, WorkloadListItem
from graphs.models.citations import join_sources
from graphs.models.cluster import Target
from graphs.models.diagnosis import Claim, Gap, Verdict
from graphs.models.inspection import Inspection
from graphs.models.questions import ToolResult
from graphs.models.run import Report, Subject
from graphs.ports import ReadContext
from graphs.tools.arguments import Injected, InjectedContext, NamespaceName, TargetName
from graphs.tools.charts import build_chart_request
from graphs.tools.scope import get_diagnosis_context
from graphs.tools.targets import resolve_name, resolve_workload, validate_namespace

MAX_DIAGNOSED_WORKLOADS = 10
MAX_CONCERNS = 8
ERROR_RATIO_STEP_SECONDS = 60


@tool("check")
async def diagnose_service(context: InjectedContext, service: TargetName) -> list[Report]:
    """Diagnose a workload or node/NAME. Return the cause, the faulty pods and the recommended fix."""
    reports = await diagnose_origin_chain(context, Subject(target=await resolve_name(context, service)))
    verdict, resolution = reports[0].verdict, reports[0].location
    if not verdict or reports[0].is_data_unavailable:
        problem, gaps = (verdict.headline, verdict.gaps) if verdict else (resolution and resolution.problem, ())
        raise BackendError(" ".join(dict.fromkeys([f"{problem}.", *(gap.reason for gap in gaps)])))
    return reports


@tool("inspect")
async def inspect_workloads(
    context: InjectedContext, namespace: NamespaceName | None = None, service: TargetName | None = None
) -> Inspection:
    """Find future alerts, such as rising memory or a filling volume, in `service`, `namespace` or the cluster."""
    if namespace and service:
        raise DeclinedError("Give a namespace or a service, which may be written NAMESPACE/NAME.")
    validate_namespace(context, namespace)
    inspection = await run_inspection(context, namespace, await resolve_workload(context, service) if service else None)
    if not inspection.checked and inspection.gaps:
        raise BackendError(inspection.gaps[0].reason)
    return inspection


@tool("health")
async def check_health(context: InjectedContext, service: TargetName) -> ToolResult:
    """Summarize the diagnosis of a workload or node/NAME and, for a workload, its inspection concerns."""
    target = await resolve_name(context, service)
    verdict, inspection = await asyncio.gather(fetch_verdict(context, target), _inspect_target(context, target))
    status_zh = "有问题" if verdict.severe else "未发现问题" if verdict.is_all_clear else "情况尚不明确"
    figures: dict[str, float | str] = {"severe": int(verdict.severe), "cause": verdict.cause}
    figures |= {"origin": verdict.origin.name} if verdict.origin else {}
    suspects = [suspect.name for suspect in verdict.suspects]
    texts = [f"Bad pods: {format_list(suspects)}" if suspects else "", verdict.next_step]
    verdict_claims = [Claim(text=text, source="triage verdict", at=context.clock()) for text in texts if text]
    concern_text, concern_text_zh = _describe_concern_count(inspection)
    return ToolResult(
        headline=f"{target}: {verdict.headline}.{concern_text}",
        headline_zh=f"{target} {status_zh}：{verdict.headline}。{concern_text_zh}",
        claims=(*verdict.claims, *verdict_claims, *_build_concern_claims(inspection)),
        figures=figures | {"suspects": len(suspects), "concerns": len(inspection.concerns)},
        gaps=(*verdict.gaps, *inspection.gaps),
    )


@tool("namespace_health")
async def check_namespace_health(context: InjectedContext, namespace: NamespaceName) -> ToolResult:
    """List the workloads in `namespace` that are currently unhealthy."""
    validate_namespace(context, namespace)
    workloads = [workload for workload in await context.cluster.list_workloads(namespace) if workload.desired]
    if not workloads:
        raise DeclinedError("I see no running workload in that namespace.", "该命名空间中看不到运行中的工作负载。")
    targets, gaps = await _select_targets(context, workloads), []

    async def fetch_verdict_or_gap(target: Target) -> Verdict | None:
        try:
            return await fetch_verdict(context, target)
        except (BackendError, DeclinedError) as error:
            gaps.append(Gap(what=str(target), reason=str(error)))
            return None

    verdict_results = asyncio.gather(*map(fetch_verdict_or_gap, targets))
    results, inspection = await asyncio.gather(verdict_results, run_inspection(context, namespace))
    verdicts = {target: verdict for target, verdict in zip(targets, results, strict=True) if verdict}
    if len(verdicts) < len(gaps):
        raise BackendError(gaps[0].reason)
    failing = sorted(target.name for target, verdict in verdicts.items() if verdict.severe)
    unclear_count = sum(not (verdict.severe or verdict.is_all_clear) for verdict in verdicts.values())
    if failing:
        summary = f"{format_list(failing)} in trouble"
        summary_zh = f"{format_list(failing)} 有问题"
    elif unclear_count or len(verdicts) < len(workloads):
        summary, summary_zh = "no trouble found in what I could check", "在已检查的范围内未发现问题"
    else:
        summary, summary_zh = "no trouble found", "未发现问题"
    concern_text, concern_text_zh = _describe_concern_count(inspection)
    claims = [
        Claim(text=f"{target}: {verdict.headline}", source="triage of each workload", at=verdict.snapshot.at)
        for target, verdict in sorted(verdicts.items(), key=lambda item: not item[1].severe)
    ]
    return ToolResult(
        headline=f"Namespace {namespace}: {summary}. "
        f"I triaged {len(verdicts)} of {format_count(len(workloads), 'workload')}"
        f"{f', and could not judge {unclear_count} of those' if unclear_count else ''}. "
        f"Jobs and CronJobs are not included.{concern_text}",
        headline_zh=f"命名空间 {namespace}：{summary_zh}。{len(workloads)} 个工作负载中诊断了 {len(verdicts)} 个"
        f"{f'，其中 {unclear_count} 个无法判断' if unclear_count else ''}。不含 Job 和 CronJob。{concern_text_zh}",
        claims=(*claims, *_build_concern_claims(inspection)),
        figures={"in_trouble": ", ".join(failing), "triaged": len(verdicts), "concerns": len(inspection.concerns)},
        gaps=(*gaps, *inspection.gaps),
    )


@tool("affected")
async def check_impact(
    context: InjectedContext,
    service: TargetName,
    by: TargetName | SkipJsonSchema[None],
    origin: Annotated[Target | None, Injected] = None,
) -> ToolResult:
    """Return whether `service` is unhealthy, and whether the workload or node `by` is the cause."""
    target = await resolve_workload(context, service)
    incident_target = await resolve_name(context, by) if by else None
    verdict = await fetch_verdict(context, target)
    related = {target, verdict.origin.target if verdict.origin else None} - {None}
    is_linked = verdict.severe and not related.isdisjoint((incident_target, origin))
    if verdict.is_all_clear:
        english, chinese = "No.", "没有。"
    elif not verdict.severe:
        english, chinese = "I cannot tell.", "无法判断。"
    elif target == origin:
        english, chinese = "Yes, it is where the fault comes from.", "是的，它就是故障源头。"
    elif is_linked or not incident_target:
        english, chinese = "Yes.", "是的。"
    else:
        english = f"It is in trouble, but I found no link to {incident_target}."
        chinese = f"它有问题，但未发现与 {incident_target} 有关。"
    return ToolResult(
        headline=f"{english} {target}: {verdict.headline}",
        headline_zh=f"{chinese}{target}：{verdict.headline}",
        claims=verdict.claims,
        figures={"severe": int(verdict.severe), "cause": verdict.cause, "linked": int(is_linked)},
        gaps=verdict.gaps,
        chart=build_chart_request(context, target, verdict.signal, verdict.signal) if verdict.signal else None,
    )


async def _select_targets(context: ReadContext, workloads: Sequence[WorkloadListItem]) -> list[Target]:
    """Return the targets of at most MAX_DIAGNOSED_WORKLOADS `workloads`, to bound the request count.

    If there are more, those with the highest unready ratio or error ratio are selected.
    """
    targets = [workload.target for workload in workloads]
    if len(targets) <= MAX_DIAGNOSED_WORKLOADS:
        return targets
    now = context.clock()
    time_range = TimeRange(now - timedelta(seconds=ERROR_RATIO_STEP_SECONDS), now, ERROR_RATIO_STEP_SECONDS)
    signals = await context.metrics.query_signals(targets, time_range)
    ratios = {item.service: item.values[-1] for item in signals.series if item.signal == "error_ratio"}
    ranked = sorted(workloads, key=lambda item: -max(1 - item.ready / item.desired, ratios.get(str(item.target), 0)))
    return [workload.target for workload in ranked[:MAX_DIAGNOSED_WORKLOADS]]


async def _inspect_target(context: ReadContext, target: Target) -> Inspection:
    if not target.traits.is_replicated:
        return Inspection(at=context.clock(), extent=str(target))
    return await run_inspection(context, target=target)


def _describe_concern_count(inspection: Inspection) -> tuple[str, str]:
    if not (count := len(inspection.concerns)):
        return "", ""
    return f" Inspection found {format_count(count, 'thing')} to look at.", f"巡检发现 {count} 项隐患。"


def _build_concern_claims(inspection: Inspection) -> Iterator[Claim]:
    for concern in inspection.concerns[:MAX_CONCERNS]:
        source = join_sources(claim.source for claim in concern.evidence) or "inspection"
        yield Claim(text=f"{concern.target}: {concern.text}", source=source, at=inspection.at)


async def fetch_verdict(context: ReadContext, target: Target) -> Verdict:
    report = await run_diagnosis(get_diagnosis_context(context, target), Subject(target=target))
    if not (verdict := report.verdict):
        assert report.location
        raise (BackendError if report.location.lookup_failed else DeclinedError)(report.location.problem)
    if verdict.cause == "could_not_see":
        raise BackendError(" ".join(dict.fromkeys(gap.reason for gap in verdict.gaps)) or verdict.headline)
    return verdict
