"""Fetches the samples for a chart and renders it, for Slack or a web page."""

import asyncio
import ctypes
import sys
from datetime import UTC

from graphs.errors import BackendError
from graphs.formatting import format_count
from graphs.masking import mask_secrets
from graphs.models.chart import ChartRequest, ChartSeries
from graphs.ports import Metrics
lazy from bot.views.chart import render_chart

FETCH_TIMEOUT_SECONDS = 20
M_MMAP_THRESHOLD = -3  # from malloc.h


async def fetch_and_render_chart(metrics: Metrics, request: ChartRequest) -> bytes | None:
    """Return the PNG for `request`, or None if there are too few samples."""
    try:
        async with asyncio.timeout(FETCH_TIMEOUT_SECONDS):
            chart_series = await metrics.query_chart_series(request)
    except TimeoutError:
        raise BackendError(f"The chart query timed out after {FETCH_TIMEOUT_SECONDS} s.") from None
    return await asyncio.to_thread(_render_png, request, chart_series)


def _render_png(request: ChartRequest, chart_series: ChartSeries) -> bytes | None:
    # glibc then allocates image buffers with mmap and returns their memory as soon as they are freed. By default it
    # retains them, about 30 MiB after a dozen charts.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(M_MMAP_THRESHOLD, 2**20)
    return render_chart(request, chart_series)


def format_alt_text(request: ChartRequest) -> str:
    pods = f"{format_count(len(request.suspects), 'bad pod')} against the others" if request.suspects else "all pods"
    period = f"{request.start.astimezone(UTC):%H:%M} to {request.end.astimezone(UTC):%H:%M} UTC"
    visible_marks = (mark for mark in request.markers if request.start <= mark.at <= request.end)
    marks = [f"{mark.label} at {mark.at.astimezone(UTC):%H:%M}." for mark in visible_marks]
    return mask_secrets(" ".join([f"{request.title}. Line chart of {request.signal}, {pods}, {period}.", *marks]))
