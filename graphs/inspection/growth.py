"""Distinguishes steady growth from a sawtooth, a step, a warm-up and a plateau."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise
from math import hypot, sqrt
from operator import itemgetter
from statistics import linear_regression
from typing import NamedTuple

from graphs.models.citations import join_sources, pin_query
from graphs.models.trends import Points

SEGMENT_COUNT, MIN_POINT_COUNT = 4, 12
MIN_GROWTH_RATIO, SAWTOOTH_DROP_RATIO = 0.03, 0.05  # fractions of the limit
MIN_SEGMENT_GAIN = 0.4  # fraction of the mean gain that each segment must add to the previous one
MIN_LAST_GAIN_RATIO = 0.7  # last gain divided by first gain; below this, the curve is flattening
TAIL_LENGTHS = (7, 10, 13)  # points
PLATEAU_SLOPE_RATIO, PLATEAU_Z_SCORE = 0.5, 3  # fraction of the growth rate; standard errors
URGENCY_THRESHOLDS = (timedelta(hours=24), timedelta(hours=6))


class GrowthTrend(NamedTuple):
    first: float
    last: float
    duration: timedelta
    per_hour: float
    time_to_limit: timedelta
    times: tuple[float, ...] = ()  # timestamps of the minimum and the maximum of the first and the last segment

    @property
    def urgency(self) -> int:
        return sum(self.time_to_limit <= threshold for threshold in URGENCY_THRESHOLDS)

    def cite_points(self, query: str) -> str:
        """Return `query` pinned to the points that `first`, `last` and `per_hour` are computed from."""
        return join_sources(pin_query(query, at) for at in self.times)


def find_steady_growth(points: Points, limit: float, earlier_peak: float = 0) -> GrowthTrend | None:
    """Return the steady growth trend of `points`, or None if there is none.

    To detect growth that began later, the last half of `points`, the last quarter and so on are also tested.
    """
    for length, segment_count in _iter_segmentations(points, limit):
        peak = max((value for _, value in points[:-length]), default=0)
        if trend := _fit_growth(points[-length:], segment_count, limit, max(peak, earlier_peak)):
            return trend
    return None


def has_plateaued(points: Points, trend: GrowthTrend) -> bool:
    """Return whether the last `points` are significantly flatter than `trend`.

    A decrease does not count as a plateau, because it may be part of a sawtooth pattern.
    """
    for length in TAIL_LENGTHS:
        hours, values = zip(*(((at - points[-1][0]) / 3600, value) for at, value in points[-length:]), strict=True)
        slope, intercept = linear_regression(hours, values)
        mean_hour = sum(hours) / len(hours)
        residual_norm = hypot(*(value - intercept - slope * hour for hour, value in zip(hours, values, strict=True)))
        standard_error = residual_norm / sqrt(len(hours) - 2) / hypot(*(hour - mean_hour for hour in hours))
        if abs(slope) + PLATEAU_Z_SCORE * standard_error < PLATEAU_SLOPE_RATIO * trend.per_hour:
            return True
    return False


def _iter_segmentations(points: Points, limit: float) -> Iterator[tuple[int, int]]:
    """Yield pairs of the number of trailing points and the number of segments to split them into."""
    length = len(points)
    while length >= MIN_POINT_COUNT:
        yield length, SEGMENT_COUNT
        length //= 2
    is_sawtooth = any(before - after >= SAWTOOTH_DROP_RATIO * limit for (_, before), (_, after) in pairwise(points))
    # A segment shorter than the sawtooth period misses its minimum.
    if is_sawtooth and len(points) >= (SEGMENT_COUNT - 1) * MIN_POINT_COUNT:
        yield len(points), SEGMENT_COUNT - 1


def _fit_growth(points: Points, segment_count: int, limit: float, earlier_peak: float) -> GrowthTrend | None:
    """Split `points` into `segment_count` segments and return their growth trend, or None if growth is not steady.

    The minimum and maximum of each segment must exceed those of the previous segment, and the last maximum must exceed
    `earlier_peak`.
    """
    size = len(points) // segment_count
    points = points[-size * segment_count :]
    segments = [[value for _, value in points[start : start + size]] for start in range(0, len(points), size)]
    lows, highs = [min(segment) for segment in segments], [max(segment) for segment in segments]
    growth = (lows[-1] - lows[0] + highs[-1] - highs[0]) / 2
    if growth < MIN_GROWTH_RATIO * limit or highs[-1] - earlier_peak < growth / 2:
        return None
    low_gains, high_gains = ([after - before for before, after in pairwise(extremes)] for extremes in (lows, highs))
    if min(*low_gains, *high_gains) < MIN_SEGMENT_GAIN * growth / (segment_count - 1):
        return None
    if low_gains[-1] + high_gains[-1] < MIN_LAST_GAIN_RATIO * (low_gains[0] + high_gains[0]):
        return None
    per_hour = growth / (points[-1][0] - points[size - 1][0]) * 3600
    time_to_limit = timedelta(hours=max(limit - highs[-1], 0) / per_hour)
    times = tuple(pick(part, key=itemgetter(1))[0] for part in (points[:size], points[-size:]) for pick in (min, max))
    duration = timedelta(seconds=points[-1][0] - points[0][0])
    return GrowthTrend(lows[0], highs[-1], duration, per_hour, time_to_limit, times)
