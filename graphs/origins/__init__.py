"""Ranks services by how likely they are to be the origin of a fault. docs/origins.md explains the method."""

from bisect import bisect_left
from dataclasses import replace

from graphs.models.citations import pin_query
from graphs.models.origins import RankingInput, ScoredService, ServiceRanking, SignalChange
from graphs.origins.aggregation import aggregate_pod_series
from graphs.origins.attribution import collect_evidence
from graphs.origins.call_graph import CallGraph
from graphs.origins.changes import WEAK, SeriesChange
from graphs.origins.confidence import is_confident
from graphs.origins.onset import find_onset, get_default_onset
from graphs.origins.scoring import WeightedService, score_services
from graphs.origins.tuning import Tuning

DEFAULT_TUNING = Tuning()
MIN_BASELINE_SAMPLES = 4  # before the onset, for a confident ranking


def rank(inputs: RankingInput, tuning: Tuning = DEFAULT_TUNING) -> ServiceRanking:
    """Return the services of `inputs`, most likely origin first, and whether the first may be named as the origin."""
    inputs = replace(inputs, step=max(1.0, inputs.step))
    graph = CallGraph(inputs)
    all_series = aggregate_pod_series(inputs)
    onset = find_onset(inputs, all_series, tuning)
    split_time = get_default_onset(inputs) if onset is None else onset
    evidence = collect_evidence(inputs, all_series, graph, split_time, tuning)
    suspects = score_services(inputs.alert_service, evidence, graph, tuning)
    baseline_count = max((bisect_left(series.times, split_time) for series in all_series), default=0)
    has_baseline = onset is not None and baseline_count >= MIN_BASELINE_SAMPLES
    confident = has_baseline and is_confident(suspects, inputs.alert_service, graph)
    return ServiceRanking(candidates=tuple(map(_build_candidate, suspects)), confident=confident, onset=onset)


def _build_candidate(suspect: WeightedService) -> ScoredService:
    strongest = sorted((changes[0] for changes in suspect.evidence.changes.values()), key=lambda item: -item.strength)
    changes = tuple(_build_signal_change(change) for change in strongest if change.strength >= WEAK)
    score, alert_share = round(suspect.score, 9), round(suspect.alert_share, 9)
    return ScoredService(service=suspect.service, score=score, changes=changes, alert_share=alert_share)


def _cite_change(change: SeriesChange) -> tuple[str, ...]:
    """Return the query of `change` pinned to the first sample equal to `before` and the last equal to `after`."""
    series = change.series
    if not series.query:
        return ()
    points = list(zip(series.times, series.values, strict=True))
    before_at = next((at for at, value in points if value == change.before), None)
    after_at = next((at for at, value in reversed(points) if value == change.after), None)
    return tuple(series.query if at is None else pin_query(series.query, at) for at in (before_at, after_at))


def _build_signal_change(change: SeriesChange) -> SignalChange:
    series = change.series
    return SignalChange(
        service=series.service,
        signal=series.signal,
        before=change.before,
        after=change.after,
        pod=series.pod,
        sources=_cite_change(change),
        callee=series.callee,
    )
