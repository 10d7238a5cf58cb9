"""Detects stalled pods. The threshold is relative and not zero, because a hung pod still serves probes."""

import statistics
from collections.abc import Iterable

from graphs.models.metrics import Windows, find_window
from graphs.models.policy import Thresholds

HOUR_SECONDS = 3600
IDLE_RATE_RATIO = 0.05  # fraction of the normal request rate


def compute_idle_threshold(pod_windows: Iterable[Windows], thresholds: Thresholds, seconds: int) -> float:
    """Return the request count in `seconds` below which a pod is idle, or 0 if the median is below `min_requests`."""
    request_counts = [counts.requests for windows in pod_windows if (counts := find_window(windows, seconds))]
    median_count = statistics.median_low(request_counts) if request_counts else 0
    return median_count * IDLE_RATE_RATIO if median_count >= thresholds.min_requests else 0


def is_idle(windows: Windows, idle_threshold: float, seconds: int) -> bool:
    recent_counts = find_window(windows, seconds)
    return recent_counts is not None and recent_counts.requests < idle_threshold


def was_busy_earlier(windows: Windows, last_hour: Windows, thresholds: Thresholds, seconds: int) -> bool:
    recent_counts = find_window(windows, seconds)
    recent_rate = recent_counts.requests / seconds if recent_counts else 0
    return any(
        counts.requests >= 3 * recent_rate * counts.seconds + 5 * thresholds.min_requests
        for counts in (*windows, *last_hour)
    )
