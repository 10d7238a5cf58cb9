"""Tools for the current memory and CPU usage of a workload's pods."""

import asyncio
from collections.abc import Callable
from typing import Literal

from langchain_core.tools import tool

from graphs.errors import BackendError
from graphs.formatting import format_bytes, format_count, format_list, format_percent
from graphs.models.cluster import Target
from graphs.models.diagnosis import Claim, Gap
from graphs.models.questions import ToolResult
from graphs.ports import ReadContext
from graphs.tools.arguments import InjectedContext, TargetName
from graphs.tools.charts import build_chart_request
from graphs.tools.targets import fetch_target_pods, resolve_workload

MAX_LISTED_PODS = 3


@tool("memory")
async def query_memory(context: InjectedContext, service: TargetName) -> ToolResult:
    """Return the current memory usage of the pods of `service`, relative to their limits."""
    target = await resolve_workload(context, service)
    result = await _query_usage(context, target, "memory", ("memory", "内存"), format_bytes)
    return result.model_copy(update={"chart": build_chart_request(context, target, "memory", "memory for each pod")})


@tool("cpu")
async def query_cpu(context: InjectedContext, service: TargetName) -> ToolResult:
    """Return the current CPU usage of the pods of `service`, relative to their limits."""
    target = await resolve_workload(context, service)
    return await _query_usage(context, target, "cpu", ("CPU", " CPU "), lambda cores: f"{cores * 1000:,.0f}m")


async def _query_usage(
    context: ReadContext,
    target: Target,
    resource: Literal["memory", "cpu"],
    resource_names: tuple[str, str],
    format_value: Callable[[float], str],
) -> ToolResult:
    pods, usage = await asyncio.gather(fetch_target_pods(context, target), context.metrics.query_usage(target))
    samples, query = (usage.memory, usage.memory_query) if resource == "memory" else (usage.cpu, usage.cpu_query)
    measured_pods = {pod.name: pod for pod in pods if pod.name in samples}
    if not measured_pods:
        raise BackendError(f"Prometheus has no {resource_names[0]} samples for the pods of {target}.")
    usage_by_pod = {name: sum(samples[name].values()) for name in measured_pods}

    def format_limit(name: str, template: str = "{} of its limit of {}") -> str:
        containers = measured_pods[name].containers
        limits = [item.memory_limit if resource == "memory" else item.cpu_limit for item in containers]
        if not (limit := sum(filter(None, limits))) or not all(limits):
            return ""
        return template.format(format_percent(usage_by_pod[name] / limit), format_value(limit))

    ranked = sorted(usage_by_pod, key=lambda name: -usage_by_pod[name])
    total = sum(usage_by_pod.values())
    now = context.clock()
    top_pod, count = ranked[0], format_count(len(usage_by_pod), "pod")
    summary = f"{format_value(total)} in {count}, {format_value(total / len(usage_by_pod))} for each on average"
    total_query = usage.memory_total if resource == "memory" else usage.cpu_total
    summary_source = (total_query and total_query.render_query(measured_pods, samples)) or query
    texts = [
        f"{name}: {format_value(usage_by_pod[name])}, {format_limit(name) or 'no overall limit'}"
        for name in ranked[:MAX_LISTED_PODS]
    ]
    unmeasured = [pod.name for pod in pods if pod.name not in measured_pods]
    gaps = [Gap(what=resource_names[0], reason=f"No samples for {format_list(unmeasured, 3)}.")] if unmeasured else []
    pod_claims = (Claim(text=text, source=query, at=now) for text in texts)
    return ToolResult(
        headline=f"{target}: {format_value(total)} {resource_names[0]} in {count}. The highest is {top_pod} with "
        f"{', '.join(filter(None, [format_value(usage_by_pod[top_pod]), format_limit(top_pod)]))}.",
        headline_zh=f"{target}：{len(usage_by_pod)} 个 Pod 的{resource_names[1]}共 {format_value(total)}，"
        f"最高 {top_pod}（{format_value(usage_by_pod[top_pod])}{format_limit(top_pod, '，占上限 {1} 的 {0}')}）。",
        claims=(Claim(text=summary, source=summary_source, at=now), *pod_claims),
        figures={"total": total, "highest": usage_by_pod[top_pod], "highest_pod": top_pod, "pods": len(usage_by_pod)},
        gaps=tuple(gaps),
    )
