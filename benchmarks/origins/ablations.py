"""Ablations that remove data from a case or add noise to it."""

import random
from collections.abc import Callable
from dataclasses import replace

from graphs.models.origins import RankingInput, SignalSeries
from graphs.origins.signals import SIGNALS, SignalKind


def _filter_series(ranking_input: RankingInput, predicate: Callable[[SignalSeries], bool]) -> RankingInput:
    return replace(ranking_input, series=[series for series in ranking_input.series if predicate(series)])


def _remove_signal_kinds(ranking_input: RankingInput, *kinds: SignalKind) -> RankingInput:
    return _filter_series(
        ranking_input, lambda series: series.signal not in SIGNALS or SIGNALS[series.signal].kind not in kinds
    )


def _filter_samples(ranking_input: RankingInput, predicate: Callable[[float], bool]) -> RankingInput:
    def filter_one_series(series: SignalSeries) -> SignalSeries:
        samples = [sample for sample in zip(series.times, series.values, strict=True) if predicate(sample[0])]
        return replace(series, times=[time for time, _ in samples], values=[value for _, value in samples])

    return replace(ranking_input, series=[filter_one_series(series) for series in ranking_input.series])


def _add_healthy_copies(ranking_input: RankingInput, rng: random.Random) -> RankingInput:
    """Return `ranking_input` with three copies of each service that replay its healthy history at random offsets."""
    names = sorted({series.service for series in ranking_input.series})
    healthy_until = ranking_input.alert_time - max(90, 3 * ranking_input.step)
    calls, extra = list(ranking_input.calls), []
    for copy in range(3):
        offsets = {name: rng.randrange(1000) for name in names}
        calls += [(rng.choice(names), f"{name} {copy}") for name in names]
        for series in ranking_input.series:
            history = [value for time, value in zip(series.times, series.values, strict=True) if time < healthy_until]
            loop = history + history[::-1]
            if loop and not series.callee:
                values = [loop[(offsets[series.service] + index) % len(loop)] for index in range(len(series.times))]
                extra.append(replace(series, service=f"{series.service} {copy}", values=values))
    return replace(ranking_input, calls=calls, series=[*ranking_input.series, *extra])


def _scale_values(ranking_input: RankingInput, factors: Callable[[SignalSeries], list[float]]) -> RankingInput:
    def scale_series(series: SignalSeries) -> SignalSeries:
        return replace(
            series, values=[value * factor for value, factor in zip(series.values, factors(series), strict=True)]
        )

    return replace(ranking_input, series=[scale_series(series) for series in ranking_input.series])


def _add_noise(ranking_input: RankingInput, rng: random.Random) -> RankingInput:
    return _scale_values(ranking_input, lambda series: [rng.lognormvariate(0, 0.3) for _ in series.values])


def _shift_baseline(ranking_input: RankingInput, rng: random.Random) -> RankingInput:
    """Return `ranking_input` with all but its last few healthy samples scaled randomly, typically by 1.5 up or down."""
    shift_end = ranking_input.alert_time - max(100, 3 * ranking_input.step)

    def compute_factors(series: SignalSeries) -> list[float]:
        factor = rng.lognormvariate(0, 0.4)
        return [factor if time < shift_end else 1 for time in series.times]

    return _scale_values(ranking_input, compute_factors)


def truncate_before_fault(ranking_input: RankingInput) -> RankingInput:
    """Return only the healthy samples of `ranking_input`, with a false alert at their end."""
    end = ranking_input.alert_time - max(90, 5 * ranking_input.step)
    return replace(_filter_samples(ranking_input, lambda time: time <= end), alert_time=end)


ABLATIONS: dict[str, Callable[[RankingInput, random.Random], RankingInput]] = {
    "unchanged": lambda ranking_input, _: ranking_input,
    "no resource signals": lambda ranking_input, _: _remove_signal_kinds(
        ranking_input, SignalKind.CPU, SignalKind.MEMORY, SignalKind.NETWORK
    ),
    "no per-call signals": lambda ranking_input, _: _filter_series(ranking_input, lambda series: not series.callee),
    "no request rates": lambda ranking_input, _: _remove_signal_kinds(ranking_input, SignalKind.TRAFFIC),
    "no call graph": lambda ranking_input, _: replace(
        _filter_series(ranking_input, lambda series: not series.callee), calls=[]
    ),
    "30% of calls unknown": lambda ranking_input, rng: replace(
        ranking_input, calls=[c for c in ranking_input.calls if rng.random() > 0.3]
    ),
    "30% of series lost": lambda ranking_input, rng: _filter_series(ranking_input, lambda _: rng.random() > 0.3),
    "20% of samples lost": lambda ranking_input, rng: _filter_samples(ranking_input, lambda _: rng.random() > 0.2),
    "short history": lambda ranking_input, _: _filter_samples(
        ranking_input, lambda t: t >= ranking_input.alert_time - max(100, 8 * ranking_input.step)
    ),
    "nothing after the alert": lambda ranking_input, _: _filter_samples(
        ranking_input, lambda time: time <= ranking_input.alert_time
    ),
    "30% noise added": _add_noise,
    "history from another day": _shift_baseline,
    "4 times the services": _add_healthy_copies,
}
