"""Builds the chart request of a tool result."""

from datetime import timedelta

from graphs.models.chart import ChartRequest, ChartSignal
from graphs.models.cluster import Target
from graphs.ports import ReadContext

MIN_CHART_SECONDS = 1800


def build_chart_request(
    context: ReadContext, target: Target, signal: ChartSignal, title: str, seconds: int = 0
) -> ChartRequest:
    now = context.clock()
    start = now - timedelta(seconds=max(seconds, MIN_CHART_SECONDS))
    return ChartRequest(title=f"{target}: {title}", target=target, signal=signal, start=start, end=now)
