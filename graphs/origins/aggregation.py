"""Aggregates per-pod series by service, so that a replaced pod has a baseline and one failing pod remains visible."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from graphs.models.origins import RankingInput, SignalSeries
from graphs.origins.signals import ADDITIVE_KINDS, SIGNALS, SignalKind


def aggregate_pod_series(inputs: RankingInput) -> list[SignalSeries]:
    """Return one series for each service, callee and known signal, in a deterministic order."""
    groups: dict[tuple[str, str, str], list[SignalSeries]] = defaultdict(list)
    for series in inputs.series:
        if series.signal in SIGNALS and series.values and series.callee != series.service:
            groups[series.service, series.callee, series.signal].append(series)
    aggregated = [_aggregate_group(groups[key], inputs.step) for key in sorted(groups)]
    by_source: dict[tuple[str, str], list[SignalSeries]] = defaultdict(list)
    for series in aggregated:
        by_source[series.service, series.callee].append(series)
    return [_backfill_zeros(series, by_source[series.service, series.callee]) for series in aggregated]


def _backfill_zeros(series: SignalSeries, siblings: Sequence[SignalSeries]) -> SignalSeries:
    """Return `series` with zeros prepended if it is an error or outage series that starts later than `siblings`.

    Such a series often does not exist until the first failure.
    """
    if SIGNALS[series.signal].kind not in (SignalKind.ERRORS, SignalKind.OUTAGE):
        return series
    reference = max(siblings, key=lambda other: (other.signal == "request_rate", len(other.times)))
    missing_count = bisect_left(reference.times, series.times[0])
    is_error_ratio = (series.signal, reference.signal) == ("error_ratio", "request_rate")
    was_idle = is_error_ratio and not all(reference.values[:missing_count])  # the ratio was then undefined, not 0
    if was_idle or 3 * missing_count < len(reference.times):
        return series
    times = [*reference.times[:missing_count], *series.times]
    return replace(series, times=times, values=[*[0.0] * missing_count, *series.values])


def _aggregate_group(group: Sequence[SignalSeries], step: float) -> SignalSeries:
    is_additive = SIGNALS[group[0].signal].kind in ADDITIVE_KINDS
    if is_additive:
        group = [series for series in group if not series.pod] or group  # a service total already includes its pods
    if len(group) == 1:
        return group[0]
    worst = max(group, key=lambda series: (series.times[-1], series.values[-1], series.pod))
    combine: Callable[[Sequence[float]], float] = math.fsum if is_additive else max
    if all(series.times == worst.times for series in group):
        times, values = worst.times, list(map(combine, zip(*(series.values for series in group), strict=True)))
    else:
        # Pods have different lifetimes and scrape times, so align their samples to `step`.
        end = worst.times[-1]
        buckets: dict[int, list[float]] = defaultdict(list)
        for series in group:
            for time, value in zip(series.times, series.values, strict=True):
                buckets[round((time - end) / step)].append(value)
        times = [end + bucket * step for bucket in sorted(buckets)]
        values = [combine(buckets[bucket]) for bucket in sorted(buckets)]
    return SignalSeries(worst.service, worst.signal, times, values, "" if is_additive else worst.pod, worst.callee)
