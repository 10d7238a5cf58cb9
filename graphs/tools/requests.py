"""Tools for a workload's errors, traffic and latency over a period, including pods that have been deleted."""

from typing import NamedTuple

from langchain_core.tools import tool

from graphs.errors import BackendError, DeclinedError
from graphs.formatting import format_count, format_latency, format_percent, format_rate
from graphs.models.cluster import Target
from graphs.models.diagnosis import Claim
from graphs.models.metrics import RequestCounts, sum_windows
from graphs.models.questions import ToolResult
from graphs.models.sampling import round_up_window
from graphs.ports import ReadContext
from graphs.tools.arguments import InjectedContext, PeriodSeconds, Quantile, TargetName
from graphs.tools.charts import build_chart_request
from graphs.tools.periods import DEFAULT_SECONDS, format_period
from graphs.tools.targets import is_pod_of_target, resolve_workload

MAX_LISTED_PODS = 3


class RequestBreakdown(NamedTuple):
    total: RequestCounts
    by_pod: dict[str, RequestCounts]
    total_query: str
    by_pod_query: str


@tool("errors")
async def query_errors(
    context: InjectedContext, service: TargetName, seconds: PeriodSeconds = DEFAULT_SECONDS
) -> ToolResult:
    """Return the error ratio of `service`, its worst pods and the PromQL query."""
    target = await resolve_workload(context, service)
    total, pods, query, query_by_pod = await _query_request_counts(context, target, seconds)
    seconds = total.seconds
    if not total.requests:
        return _build_no_requests_result(context, target, seconds, query)
    period, period_zh = format_period(seconds)
    now = context.clock()
    percentage = format_percent(total.error_ratio)
    count_text = f"{total.errors:,.0f} of {format_count(total.requests, 'request')}"
    worst_pods = sorted(pods, key=lambda pod: -pods[pod].error_ratio)[:MAX_LISTED_PODS]
    summary = Claim(text=f"{count_text} failed in {period}", source=query, at=now)
    texts = [f"{pod}: {format_percent(pods[pod].error_ratio)} errors" for pod in worst_pods if pods[pod].errors >= 1]
    figures = {"error_ratio": total.error_ratio, "errors": total.errors, "requests": total.requests}
    return ToolResult(
        headline=f"{target}: {percentage} errors in {period} ({count_text}).",
        headline_zh=f"{target}：{period_zh}错误率 {percentage}（{total.errors:,.0f} / {total.requests:,.0f} 个请求）。",
        claims=(summary, *(Claim(text=text, source=query_by_pod, at=now) for text in texts)),
        figures={**figures, "seconds": seconds},
        chart=build_chart_request(context, target, "errors", "errors", seconds),
    )


@tool("traffic")
async def query_traffic(
    context: InjectedContext, service: TargetName, seconds: PeriodSeconds = DEFAULT_SECONDS
) -> ToolResult:
    """Return the number of requests that `service` served."""
    target = await resolve_workload(context, service)
    total, _, query, _ = await _query_request_counts(context, target, seconds)
    seconds = total.seconds
    (period, period_zh), rate = format_period(seconds), total.requests / seconds
    count_text = format_count(total.requests, "request")
    return ToolResult(
        headline=f"{target}: {count_text} in {period}, {format_rate(rate)} on average.",
        headline_zh=f"{target}：{period_zh}共 {total.requests:,.0f} 个请求，平均 {format_rate(rate)}。",
        claims=(Claim(text=f"{count_text} in {period}", source=query, at=context.clock()),),
        figures={"rate": rate, "requests": total.requests, "seconds": seconds},
        chart=build_chart_request(context, target, "requests", "requests for each pod", seconds),
    )


@tool("latency")
async def query_latency(
    context: InjectedContext,
    service: TargetName,
    seconds: PeriodSeconds = DEFAULT_SECONDS,
    quantile: Quantile | None = None,
) -> ToolResult:
    """Return the mean request latency of `service`, or the given `quantile`."""
    target = await resolve_workload(context, service)
    total, _, query, _ = await _query_request_counts(context, target, seconds)
    seconds = total.seconds
    if not total.requests:
        return _build_no_requests_result(context, target, seconds, query)
    name, name_zh = (f"p{quantile * 100:g}", f" P{quantile * 100:g} ") if quantile else ("mean", "平均")
    if not (measurement := await context.metrics.query_service_latency(target, seconds, quantile)):
        raise DeclinedError(
            f"The metrics of {target} give no {name} latency for the whole service.",
            f"{target} 的指标无法给出整个服务的{name_zh}延迟。",
        )
    (period, period_zh), latency_text = format_period(seconds), format_latency(measurement.value)
    text = f"The {name} latency is {latency_text}" + (", estimated from a histogram's buckets" if quantile else "")
    return ToolResult(
        headline=f"{target}: {name} latency {latency_text} in {period}.",
        headline_zh=f"{target}：{period_zh}{name_zh}延迟 {latency_text}。",
        claims=(Claim(text=text, source=measurement.query, at=context.clock()),),
        figures={"latency": measurement.value, "seconds": seconds} | ({"quantile": quantile} if quantile else {}),
        chart=build_chart_request(context, target, "latency", "mean latency", seconds),
    )


async def _query_request_counts(context: ReadContext, target: Target, seconds: int) -> RequestBreakdown:
    """Return the request counts of `target` over `seconds`, or a longer window if `seconds` would omit some pods."""
    traffic = await context.metrics.query_traffic(target, [seconds])
    if seconds < traffic.sampling.complete_seconds:
        seconds = round_up_window(traffic.sampling.complete_seconds)
        traffic = await context.metrics.query_traffic(target, [seconds])
    if not traffic.family:
        raise BackendError(f"I found no request metrics for {target}.")
    pods = {pod: windows for pod, windows in traffic.pods.items() if windows and is_pod_of_target(target, pod)}
    if not (total := sum_windows(pods.values()) or traffic.service):
        raise BackendError(f"Prometheus has no samples of the requests of {target} in {format_period(seconds)[0]}.")
    by_pod = {pod: windows[0] for pod, windows in pods.items()}
    return RequestBreakdown(total[0], by_pod, traffic.render_total_query(pods, seconds), traffic.render_query(seconds))


def _build_no_requests_result(context: ReadContext, target: Target, seconds: int, query: str) -> ToolResult:
    period, period_zh = format_period(seconds)
    return ToolResult(
        headline=f"{target} served no requests in {period}.",
        headline_zh=f"{target}：{period_zh}没有请求。",
        claims=(Claim(text=f"0 requests in {period}", source=query, at=context.clock()),),
        figures={"requests": 0, "seconds": seconds},
    )
