"""Classifies request counts as failing, recovered, ok or unknown."""

import math
from typing import Literal, NamedTuple

from graphs.formatting import format_duration, format_percent
from graphs.models.metrics import RequestCounts, Windows
from graphs.models.policy import Thresholds
from graphs.models.sampling import MIN_RECENT_SECONDS

MIN_FAILURE_WINDOW_SECONDS = 30
# A failure needs a higher z-score than a recovery, because testing many pods multiplies the false positives.
FAILURE_Z_SCORE = 3.0
RECOVERY_Z_SCORE = 2.0


class ErrorState(NamedTuple):
    state: Literal["failing", "healed", "ok", "unknown"]
    counts: RequestCounts | None  # the window that determined `state`; for "healed", the one that was failing


def compute_wilson_bound(counts: RequestCounts, z: float) -> float:
    """Return the Wilson score bound of the error ratio: the upper bound for positive `z`, else the lower bound."""
    n, p = counts.requests, counts.error_ratio
    if not n:
        return 1.0 if z > 0 else 0.0
    return (p + z * z / (2 * n) + z * math.sqrt(p * (1 - p) / n + z * z / (4 * n * n))) / (1 + z * z / n)


def select_current_window(windows: Windows, thresholds: Thresholds) -> RequestCounts | None:
    """Return the most recent of `windows` that has `min_requests` requests, or else the longest."""
    usable = (counts for counts in windows if _is_sufficient(counts, thresholds))
    return next(usable, windows[-1] if windows else None)


def _is_sufficient(counts: RequestCounts, thresholds: Thresholds) -> bool:
    return counts.seconds >= MIN_FAILURE_WINDOW_SECONDS and counts.requests >= thresholds.min_requests


def classify_error_state(windows: Windows, thresholds: Thresholds, recent_seconds: int) -> ErrorState:
    for index, counts in enumerate(windows):
        if not _is_failing(counts, thresholds):
            continue
        if any(_shows_recovery(newer, counts, thresholds) for newer in windows[:index]):
            return ErrorState("healed", counts)
        recent = next((window for window in windows if MIN_RECENT_SECONDS <= window.seconds <= recent_seconds), None)
        if counts.seconds > MIN_RECENT_SECONDS and not (recent and recent.errors):
            return ErrorState("unknown", counts)
        return ErrorState("failing", counts)
    current = select_current_window(windows, thresholds)
    # A noisy window above the threshold does not override a longer window below it.
    large_windows = (window for window in windows if window.requests >= thresholds.min_requests)
    passing = (window for window in large_windows if window.error_ratio <= thresholds.error_ratio)
    if current and windows[0].seconds <= recent_seconds and any(item.seconds >= current.seconds for item in passing):
        return ErrorState("ok", current)
    return ErrorState("unknown", current)


def _is_failing(counts: RequestCounts, thresholds: Thresholds) -> bool:
    return (
        counts.error_ratio > thresholds.error_ratio
        and _is_sufficient(counts, thresholds)
        and compute_wilson_bound(counts, -FAILURE_Z_SCORE) > thresholds.error_ratio
    )


def _shows_recovery(newer: RequestCounts, failing: RequestCounts, thresholds: Thresholds) -> bool:
    is_passing = newer.error_ratio <= thresholds.error_ratio
    return is_passing and compute_wilson_bound(newer, RECOVERY_Z_SCORE) < failing.error_ratio


def describe_error_counts(counts: RequestCounts) -> str:
    detail = f"{counts.errors:,.0f} of {counts.requests:,.0f} in {format_duration(counts.seconds)}"
    return f"{format_percent(counts.error_ratio)} of requests fail ({detail})"
