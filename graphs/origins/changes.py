"""Measures the change of a series at a given onset, relative to its noise."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from graphs.models.origins import SignalSeries
from graphs.origins.signals import SIGNALS, SignalKind, SignalSpec
from graphs.origins.tuning import EVENT_DELAY_SECONDS, RAMP_SECONDS, RECENT_BASELINE_SECONDS, Tuning

# Strength is approximately log(change / (3 * noise)).
WEAK = 0.25  # three times the noise
MODERATE = 0.5  # four and a half times
STRONG = 1.0  # eight times


class SeriesChange(NamedTuple):
    series: SignalSeries
    kind: SignalKind
    before: float
    after: float | None  # None if it stopped reporting
    strength: float

    @property
    def delta(self) -> float:
        return (self.after or 0) - self.before

    @property
    def log_ratio(self) -> float:
        """Return the logarithm of the ratio of `after` to `before`."""
        signal = SIGNALS[self.series.signal]
        return _compute_log_level(self.after or 0, signal) - _compute_log_level(self.before, signal)


def measure_change(series: SignalSeries, onset: float, step: float, tuning: Tuning) -> SeriesChange | None:
    """Return the change of `series` at `onset`, or None if it is within the noise or one side has no samples."""
    signal = SIGNALS[series.signal]
    if signal.is_event:
        return _measure_event(series, onset, step, tuning)
    onset_index = bisect_left(series.times, onset)
    if onset_index in (0, len(series.times)):
        return None
    # Exclude the ramp from the baseline, unless that would remove more than half of its samples.
    baseline_values = series.values[: max(bisect_left(series.times, onset - RAMP_SECONDS), (onset_index + 1) // 2)]
    onset_values = series.values[onset_index:]
    recent_count = max(3, int(RECENT_BASELINE_SECONDS / step))
    recent_level = compute_median(baseline_values[-recent_count:])
    after = compute_median(onset_values)
    if len(onset_values) > recent_count:
        # A fault may still be growing, or have begun after another.
        after = max(after, compute_median(onset_values[-recent_count:]), key=lambda value: abs(value - recent_level))
    log_change = _compute_log_level(after, signal) - _compute_log_level(recent_level, signal)
    min_noise = tuning.min_noise * (signal.jitter if log_change > 0 else 1)
    if (abs(log_change) if signal.is_bidirectional else log_change) <= min_noise:
        return None

    # The level must differ from both the whole baseline and its last minutes.
    ordered = sorted(baseline_values)
    baseline = ordered[len(ordered) // 2]
    before = max(baseline, recent_level) if log_change > 0 else min(baseline, recent_level)
    distance = math.copysign(1, log_change) * (_compute_log_level(after, signal) - _compute_log_level(before, signal))
    spread = _compute_spread(ordered, signal, log_change > 0)
    if spread > min_noise:
        # An earlier level shift is not noise, so the recent spread caps the estimate.
        spread = min(spread, 3 * _compute_spread(sorted(baseline_values[-4 * recent_count :]), signal, log_change > 0))
    # One sample may be a spike.
    noise = math.hypot(spread, min_noise) * (2 if len(onset_values) == 1 else 1)
    if distance <= noise:
        return None
    # A series with occasional spikes has a narrow spread, so discount levels that it has reached before.
    was_reached = ordered[0] <= after <= ordered[-1]
    excursion_count = _count_excursions(baseline_values, after, log_change > 0) if was_reached else 0
    return SeriesChange(series, signal.kind, before, after, _compute_strength(distance / noise) / (1 + excursion_count))


def _measure_event(series: SignalSeries, onset: float, step: float, tuning: Tuning) -> SeriesChange | None:
    signal = SIGNALS[series.signal]
    start_index = max(1, bisect_left(series.times, onset - EVENT_DELAY_SECONDS))
    # A rollout that starts after the onset is an attempted fix, not the cause.
    end_index = bisect_right(series.times, onset + step) if signal.kind is SignalKind.DEPLOY else None
    baseline_values = series.values[:start_index]
    before = baseline_values[-1] if signal.kind is SignalKind.DEPLOY else max(baseline_values)
    after = max(series.values[start_index:end_index], default=before)
    distance = _compute_log_level(after, signal) - _compute_log_level(before, signal)
    if distance <= 0:
        return None
    return SeriesChange(series, signal.kind, before, after, _compute_strength(distance / tuning.min_noise))


def compute_median(values: Sequence[float]) -> float:
    """Return the lower median of `values`, so that one spike in two samples is not an increase."""
    return sorted(values)[(len(values) - 1) // 2]


def _compute_spread(ordered: Sequence[float], signal: SignalSpec, upward: bool) -> float:
    """Return the log distance from the median of `ordered` to its 80th percentile if `upward`, else to its 20th."""
    quintile_index = len(ordered) // 5
    quintile = ordered[-1 - quintile_index if upward else quintile_index]
    return abs(_compute_log_level(quintile, signal) - _compute_log_level(ordered[len(ordered) // 2], signal))


def _count_excursions(values: Sequence[float], level: float, upward: bool) -> int:
    """Return the number of separate sequences of consecutive `values` that reached `level`."""
    reached = [value >= level if upward else value <= level for value in values]
    return sum(is_reached for is_reached, _ in groupby(reached))


def _compute_log_level(value: float, signal: SignalSpec) -> float:
    return math.log(max(value, 0) + signal.floor)


def _compute_strength(noise_multiple: float) -> float:
    return math.log1p((noise_multiple / 3) ** 3) / 3
