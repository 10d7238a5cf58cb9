"""Finds the time at which a workload started to fail."""

import asyncio
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from langchain_core.tools import tool

from graphs.analysis.case import Case
from graphs.analysis.collector import run_collectors
from graphs.analysis.symptoms import is_much_slower
from graphs.collectors import initial
from graphs.errors import BackendError, DeclinedError
from graphs.formatting import format_count, format_duration
from graphs.models.chart import ChartPoints, ChartRequest, ChartSeries, ChartSignal
from graphs.models.citations import join_sources, pin_query
from graphs.models.diagnosis import Claim, SymptomKind
from graphs.models.questions import ToolResult
from graphs.ports import ReadContext
from graphs.tools.arguments import InjectedContext, TargetName
from graphs.tools.charts import build_chart_request
from graphs.tools.targets import fetch_target_workload, resolve_workload

LOOKBACK_SECONDS = 3600
REQUEST_SYMPTOMS: tuple[SymptomKind, ...] = ("errors", "slow")
ONSET_PHRASES: dict[str, tuple[str, str]] = {
    "errors": ("Errors began", "错误开始于"),
    "latency": ("Slowness began", "变慢开始于"),
    "unready": ("The first unready pod has been so from", "Pod 未就绪始于"),
}


class OnsetInterval(NamedTuple):
    symptom: str
    earliest: datetime | None  # None if the symptom began before the first sample
    latest: datetime
    source: str
    chart: ChartRequest | None = None


@tool("onset")
async def find_onset(context: InjectedContext, service: TargetName) -> ToolResult:
    """Return when the current errors, latency or unreadiness of `service` began, within the last hour."""
    target = await resolve_workload(context, service)
    workload, now = await fetch_target_workload(context, target), context.clock()
    collectors = (initial.PODS, initial.TRAFFIC, initial.HISTORY, initial.USAGE)
    observations = await run_collectors(context, workload, collectors)
    if observations.pods is None or not observations.traffic or not observations.history:
        raise BackendError(observations.gaps[0].reason)
    case = Case.from_observations(workload, observations, context.policy, now)
    if not case.diagnosis.severe:
        if case.diagnosis.snapshot.error_ratio is None:
            raise BackendError(f"{target} has too few measured requests to tell whether it is in trouble.")
        return ToolResult(
            headline=f"{target}: nothing that I measured is past its threshold, so there is no onset to date.",
            headline_zh=f"{target}：已测量的指标均未超过阈值，因此没有开始时间。",
            claims=(
                case.claim("No pod stands out in what could be measured", "errors"),
                case.claim(f"{case.diagnosis.snapshot.ready} of {format_count(len(case.checks), 'pod')} Ready"),
            ),
            figures={"severe": 0},
        )
    request_onsets = await asyncio.gather(*(_find_request_onset(context, case, kind) for kind in REQUEST_SYMPTOMS))
    onsets = sorted([*filter(None, request_onsets), *_find_readiness_onsets(case)], key=lambda onset: onset.latest)
    if not onsets:
        raise DeclinedError(
            f"{target} is in trouble, but I can date only errors, slowness and unready pods. Ask what is wrong.",
            f"{target} 有问题，但我只能判断错误、变慢和未就绪的开始时间。",
        )
    first, texts = onsets[0], [_describe_onset(onset, now) for onset in onsets]
    claims = (Claim(text=text, source=onset.source, at=now) for (text, _), onset in zip(texts, onsets, strict=True))
    return ToolResult(
        headline=f"{target}: {' '.join(f'{english}.' for english, _ in texts)}",
        headline_zh=f"{target}：{'；'.join(chinese for _, chinese in texts)}。",
        claims=tuple(claims),
        figures={"severe": 1, "not_after": first.latest.isoformat()}
        | ({"not_before": first.earliest.isoformat()} if first.earliest else {}),
        gaps=observations.gaps,
        chart=next((onset.chart for onset in onsets if onset.chart), None),
    )


async def _find_request_onset(context: ReadContext, case: Case, kind: SymptomKind) -> OnsetInterval | None:
    """Return the onset of the symptom `kind` in `case`, or None if the symptom is absent or has no samples.

    The series of the suspect pods is used, because the service's series may cross the threshold later or never.
    """
    pods = tuple(check.host.name for check in case.suspects if kind in check.kinds)
    if not pods and all(symptom.kind != kind for symptom in case.diagnosis.symptoms):
        return None
    signal: ChartSignal = "errors" if kind == "errors" else "latency"
    request = build_chart_request(context, case.target, signal, signal, LOOKBACK_SECONDS)
    if len(pods) < len(case.checks):
        request = request.model_copy(update={"suspects": pods})
    series = await context.metrics.query_chart_series(request)
    if not (is_failing := _build_failure_predicate(case, signal, series)):
        return None
    samples = series.suspects or series.others
    healthy_times = [at for at, value in samples if not is_failing(value)]
    # Without a failing sample, the failure is newer than the last sample.
    failing_times = [at for at, _ in samples if not healthy_times or at > healthy_times[-1]] or [case.now]
    if not samples:
        return None
    window = timedelta(seconds=case.recent_seconds)  # each sample is a rate over the preceding window
    earliest = healthy_times[-1] - window if healthy_times else _find_creation_onset(case, pods, samples)
    source = join_sources(pin_query(series.query, at) for at in (*healthy_times[-1:], failing_times[0]))
    return OnsetInterval(signal, earliest, failing_times[0], source, request)


def _build_failure_predicate(case: Case, signal: ChartSignal, series: ChartSeries) -> Callable[[float], bool] | None:
    if signal == "errors":
        return lambda ratio: ratio > case.thresholds.error_ratio
    siblings = case.diagnosis.peer_baseline.timing if series.suspects else None
    baseline = siblings.mean if siblings else case.diagnosis.baseline.mean_latency
    return None if baseline is None else lambda mean: is_much_slower(mean, baseline, case.thresholds)


def _find_creation_onset(case: Case, pods: tuple[str, ...], samples: ChartPoints) -> datetime | None:
    """Return the earliest creation time of `pods`, which were failing from their first sample.

    Return None unless `samples` start near the creation time and the service was previously healthy.
    """
    created_at = min((host.created_at for host in case.suspect_hosts if host.name in pods), default=None)
    is_near = created_at and samples and samples[0][0] - created_at < timedelta(seconds=2 * case.recent_seconds)
    return created_at if is_near and case.last_healthy_at else None


def _find_readiness_onsets(case: Case) -> Iterator[OnsetInterval]:
    if times := [host.ready_changed_at for host in case.suspect_hosts if not host.ready]:
        yield OnsetInterval("unready", min(times), min(times), case.claim("").source)


def _describe_onset(onset: OnsetInterval, now: datetime) -> tuple[str, str]:
    (english, chinese), age = ONSET_PHRASES[onset.symptom], format_duration(now - onset.latest)
    latest = f"{onset.latest:%H:%M} UTC" if now - onset.latest < timedelta(hours=12) else f"{onset.latest:%F %H:%M} UTC"
    if not onset.earliest:
        english += f" before {latest}, the first sample that I read"
        return english, f"{chinese} {latest} 之前（我读到的最早样本）"
    if onset.earliest == onset.latest:
        return f"{english} {latest}, {age} ago", f"{chinese} {latest}"
    earliest = f"{onset.earliest:%H:%M}"
    return f"{english} between {earliest} and {latest}, at least {age} ago", f"{chinese} {earliest} 至 {latest} 之间"
