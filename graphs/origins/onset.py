"""Estimates the onset of a fault. Each series that ends at a higher level votes for the time at which it rose."""

import math
from collections.abc import Sequence
from heapq import nlargest
from typing import NamedTuple

from graphs.models.origins import RankingInput, SignalSeries
from graphs.origins.changes import STRONG, WEAK, SeriesChange, compute_median, measure_change
from graphs.origins.signals import ADDITIVE_KINDS, SIGNALS, SYMPTOM_KINDS, SignalKind
from graphs.origins.tuning import EVENT_DELAY_SECONDS, RAMP_SECONDS, RECENT_BASELINE_SECONDS, Tuning

MIN_ALERT_DELAY_SECONDS = 75.0  # the delay of even a fast alert
MAX_VOTE_COUNT = 5
ALERT_SERVICE_WEIGHT = 4.0  # the alert is about this service's symptoms
MEMORY_WEIGHT = 0.1  # memory grows in steps at arbitrary times, so it indicates the onset poorly


class OnsetVote(NamedTuple):
    timestamp: float
    change: SeriesChange
    weight: float


def find_onset(inputs: RankingInput, all_series: Sequence[SignalSeries], tuning: Tuning) -> float | None:
    """Return the time of the first faulty sample, or None if no series rose."""
    votes = [vote for series in all_series if (vote := _build_vote(series, inputs, tuning))]
    if not votes:
        return None

    def compute_support(timestamp: float) -> float:
        # Count only the strongest votes, so that many small changes cannot outweigh the fault.
        weights = (vote.weight for vote in votes if timestamp <= vote.timestamp <= timestamp + RAMP_SECONDS)
        prior = _compute_delay_prior(inputs.alert_time - timestamp, inputs.step)
        return math.fsum(nlargest(MAX_VOTE_COUNT, weights)) * prior

    best = max(sorted({vote.timestamp for vote in votes}), key=compute_support)
    # A strong symptom that began only minutes earlier is part of this incident, and not a preexisting failure.
    onsets = (vote.timestamp for vote in votes if vote.change.kind in SYMPTOM_KINDS and vote.change.strength >= STRONG)
    return min((at for at in onsets if RECENT_BASELINE_SECONDS < best - at < EVENT_DELAY_SECONDS), default=best)


def _build_vote(series: SignalSeries, inputs: RankingInput, tuning: Tuning) -> OnsetVote | None:
    signal = SIGNALS[series.signal]
    began_at = None if signal.kind in ADDITIVE_KINDS or signal.is_event else _find_rise_start(series, inputs.step)
    if began_at is None or began_at > inputs.alert_time + inputs.step:
        return None
    change = measure_change(series, began_at, inputs.step, tuning)
    if change is None or change.strength < WEAK:
        return None
    weight = change.strength**2
    if series.service == inputs.alert_service and signal.kind in SYMPTOM_KINDS:
        weight *= ALERT_SERVICE_WEIGHT
    elif signal.kind is SignalKind.MEMORY:
        weight *= MEMORY_WEIGHT
    return OnsetVote(began_at, change, weight)


def get_default_onset(inputs: RankingInput) -> float:
    """Return the onset to assume if `find_onset` finds none."""
    return inputs.alert_time - max(MIN_ALERT_DELAY_SECONDS, inputs.step)


def _compute_delay_prior(alert_delay: float, step: float) -> float:
    """Return the prior weight of `alert_delay`: most alerts fire promptly, and very few precede their cause."""
    if alert_delay < min(RAMP_SECONDS, step) - step:
        return 0.25
    min_delay = max(MIN_ALERT_DELAY_SECONDS, step)
    return min_delay / max(min_delay, alert_delay)


def _find_rise_start(series: SignalSeries, step: float) -> float | None:
    """Return the time at which `series` began to rise, or None if it did not rise.

    The rise is the last sequence of samples that are mostly nearer to the final level than to the initial level.
    """
    values = series.values
    final_level = compute_median(values[-max(1, int(RAMP_SECONDS / step)) :])
    initial_level = compute_median(values[: len(values) // 3 + 1])
    if final_level - initial_level <= 0.3 * (initial_level + SIGNALS[series.signal].floor):
        return None
    halfway = (final_level + initial_level) / 2
    balance, best_balance, start_index = 0, 0, 0
    for index in range(len(values) - 1, 0, -1):
        balance += 1 if values[index] > halfway else -1
        if balance > best_balance:
            best_balance, start_index = balance, index
        elif balance < -3:
            break
    # For a gradual rise, move back from the midpoint to its start.
    rise_threshold = initial_level + (final_level - initial_level) / 5
    while start_index > 1 and rise_threshold < values[start_index - 1] < values[start_index]:
        start_index -= 1
    return series.times[start_index] if start_index else None
