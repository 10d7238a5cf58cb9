"""Tools for a workload's pods, restarts, warning events and logs."""

import asyncio
from datetime import datetime, timedelta

from langchain_core.tools import tool

from graphs.analysis.log_patterns import find_distinctive_patterns
from graphs.collectors.pod_logs import fetch_logs
from graphs.errors import BackendError, DeclinedError
from graphs.formatting import format_count, format_duration, format_list
from graphs.masking import build_excerpt
from graphs.models.cluster import Pod, Target
from graphs.models.diagnosis import Claim, Gap
from graphs.models.questions import ToolResult
from graphs.tools import periods, targets
from graphs.tools.arguments import InjectedContext, PeriodSeconds, TargetName
from graphs.tools.targets import is_pod_of_target, resolve_name, resolve_workload

MAX_LISTED_ITEMS = 12
MAX_LOG_PODS = 12
LOG_LINES = 100


@tool("pods")
async def list_pods(context: InjectedContext, service: TargetName) -> ToolResult:
    """Return how many pods of `service` are ready, and on which nodes they run."""
    target = await resolve_workload(context, service)
    workload = await targets.fetch_target_workload(context, target)
    pods = _sort_unhealthy_first([pod for pod in await context.cluster.list_pods(workload) if not pod.terminating])
    ready_count, now, source = sum(pod.ready for pod in pods), context.clock(), f"pods of {target}"
    texts = [f"{ready_count} of {format_count(len(pods), 'pod')} ready, {workload.desired} wanted"]
    texts += [_describe_pod(pod, now) for pod in pods[:MAX_LISTED_ITEMS]]
    texts += [f"{len(pods) - MAX_LISTED_ITEMS} more are not listed"] if len(pods) > MAX_LISTED_ITEMS else []
    return ToolResult(
        headline=f"{target}: {texts[0]}.",
        headline_zh=f"{target}：{len(pods)} 个 Pod，{ready_count} 个就绪，期望 {workload.desired} 个。",
        claims=tuple(Claim(text=text, source=source, at=now) for text in texts),
        figures={"pods": len(pods), "ready": ready_count, "desired": workload.desired},
    )


@tool("restarts")
async def count_restarts(
    context: InjectedContext, service: TargetName, seconds: PeriodSeconds | None = None
) -> ToolResult:
    """Count the container restarts of the current pods of `service`. This tool restarts nothing."""
    target = await resolve_workload(context, service)
    pods, now = await targets.fetch_target_pods(context, target), context.clock()
    since = now - timedelta(seconds=seconds) if seconds else None
    counts = {pod.name: _count_restarts_since(pod, since) for pod in pods}
    restarted = sorted((pod for pod in pods if counts[pod.name]), key=lambda pod: -counts[pod.name])
    total = sum(counts.values())
    period, period_zh = periods.format_period(seconds) if seconds else ("their lives", "自创建以来")
    texts = [f"{format_count(total, 'restart')} in {len(restarted)} of its {format_count(len(pods), 'present pod')}"]
    texts += [_describe_pod(pod, now) for pod in restarted[:MAX_LISTED_ITEMS]]
    return ToolResult(
        headline=f"{target}: {texts[0]}, over {period}.",
        headline_zh=f"{target}：现有 {len(pods)} 个 Pod {period_zh}共重启 {total} 次，涉及 {len(restarted)} 个 Pod。",
        claims=tuple(Claim(text=text, source=f"pods of {target}", at=now) for text in texts),
        figures={"restarts": total, "pods_restarted": len(restarted)},
    )


@tool("events")
async def list_events(
    context: InjectedContext, service: TargetName, seconds: PeriodSeconds | None = None
) -> ToolResult:
    """List the warning events of a workload and its pods, or of node/NAME."""
    target = await resolve_name(context, service)
    now, source = context.clock(), f"warning events in {target.namespace or 'the cluster'}"
    since = now - timedelta(seconds=seconds) if seconds else None
    events = await context.cluster.list_warning_events(target)
    events = [item for item in events if _is_owned_by(target, item.object_name) and (not since or item.at >= since)]
    events.sort(key=lambda event: event.at, reverse=True)
    period, period_zh = (f" from {phrase}" for phrase in periods.format_period(seconds)) if seconds else ("", "")
    reasons = format_list(list(dict.fromkeys(build_excerpt(event.reason, 60) for event in events)))
    event_claims = [
        Claim(text=build_excerpt(f"{item.object_name}: {item.reason}: {item.message}", 280), source=source, at=item.at)
        for item in events[:MAX_LISTED_ITEMS]
    ]
    summary = f"Kubernetes holds {format_count(len(events), 'warning event')}{period}"
    return ToolResult(
        headline=f"{target}: {summary}{f' ({reasons})' if events else ''}.",
        headline_zh=f"{target}：Kubernetes 保留着{period_zh.removeprefix(' from ')} {len(events)} 条告警事件"
        f"{f'（{reasons}）' if events else ''}。",
        claims=(Claim(text=f"{summary}. By default it keeps them for an hour", source=source, at=now), *event_claims),
        figures={"events": len(events)},
    )


@tool("logs")
async def summarize_logs(context: InjectedContext, service: TargetName) -> ToolResult:
    """Return the error lines in the latest logs of the pods of `service`, grouped by pattern."""
    target = await resolve_workload(context, service)
    pods = await targets.fetch_target_pods(context, target)
    selected_pods = [pod for pod in _sort_unhealthy_first(pods) if pod.log_refs][:MAX_LOG_PODS]
    platform = context.get_platform(target)
    fetches = (fetch_logs(platform, pod.namespace, pod.name, pod.log_refs, LOG_LINES) for pod in selected_pods)
    results = await asyncio.gather(*fetches)
    logs, failures = [log for log_batch, _ in results for log in log_batch], [gap for _, gap in results if gap]
    if not logs:
        raise BackendError(failures[0] if failures else f"No pod of {target} has a log.")
    patterns, now, pod_count = find_distinctive_patterns(logs, []), context.clock(), len({log.pod for log in logs})
    scope_text = f"the last {LOG_LINES} lines of {pod_count} of its {format_count(len(pods), 'pod')}"
    scope_text_zh = f"{len(pods)} 个 Pod 中 {pod_count} 个的最后 {LOG_LINES} 行日志"
    claims = [
        Claim(
            text=f"Logged {format_count(pattern.count, 'time')}: {pattern.example}",
            source=f"{'previous logs' if pattern.previous else 'logs'} of {format_list(pattern.pods, 3)}",
            at=now,
        )
        for pattern in patterns
    ] or [Claim(text="No line looks like trouble", source=scope_text, at=now)]
    top_line = patterns[0].example if patterns else ""
    return ToolResult(
        headline=f"{target}, in {scope_text}: {top_line or 'no line looks like trouble.'}",
        headline_zh=f"{target}，{scope_text_zh}：{top_line or '没有异常内容。'}",
        claims=tuple(claims),
        figures={"patterns": len(patterns), "line": top_line},
        gaps=tuple(Gap(what="logs", reason=reason) for reason in failures[:1]),
    )


def _sort_unhealthy_first(pods: list[Pod]) -> list[Pod]:
    return sorted(pods, key=lambda pod: (pod.ready, -pod.restarts, pod.name))


def _describe_pod(pod: Pod, now: datetime) -> str:
    waiting = next((container.waiting for container in pod.containers if container.waiting), None)
    state = "ready" if pod.ready else f"not ready ({waiting})" if waiting else "not ready"
    text = f"{pod.name} on {pod.node or 'no node'}: {state}, {format_duration(now - pod.created_at)} old"
    if pod.restarts:
        text += f", {format_count(pod.restarts, 'restart')}"
    states = [(item.terminated_at, item.termination_reason) for item in pod.containers]
    if terminations := [(at, reason) for at, reason in states if at and reason]:
        at, reason = max(terminations)
        text += f", last ended {format_duration(now - at)} ago ({reason})"
    return text


def _count_restarts_since(pod: Pod, since: datetime | None) -> int:
    """Return the number of restarts of `pod` after `since`.

    Raise `DeclinedError` if the number cannot be determined, because Kubernetes stores only a total and the last
    termination time.
    """
    if not since or pod.created_at >= since:
        return pod.restarts
    restarted = [container for container in pod.containers if container.restarts]
    recent = [container for container in restarted if not container.terminated_at or container.terminated_at >= since]
    if any(container.restarts > 1 or not container.terminated_at for container in recent):
        raise DeclinedError(
            f"{pod.name} has restarted {format_count(pod.restarts, 'time')} in its life, and Kubernetes does not say "
            "how many fell in that period. Ask without one.",
            f"{pod.name} 共重启 {pod.restarts} 次，但 Kubernetes 没有记录其中多少次在这段时间内。请去掉时间范围再问。",
        )
    return len(recent)


def _is_owned_by(target: Target, name: str) -> bool:
    """Return whether `name` is `target`, one of its pods, or its ReplicaSet or Job."""
    return name == target.name or is_pod_of_target(target, name) or is_pod_of_target(target, f"{name}-bcdfg")
