"""Lists a workload's recent rollouts, ConfigMap edits and scaling events."""

from datetime import timedelta

from langchain_core.tools import tool

from graphs.analysis.case import Case
from graphs.analysis.collector import run_collectors
from graphs.analysis.revisions import find_rollout_times
from graphs.collectors import initial
from graphs.errors import BackendError
from graphs.formatting import format_count, format_duration, format_list
from graphs.masking import build_excerpt
from graphs.models.diagnosis import Claim
from graphs.models.questions import ToolResult
from graphs.tools.arguments import InjectedContext, PeriodSeconds, TargetName
from graphs.tools.periods import MAX_SECONDS, format_period
from graphs.tools.targets import fetch_target_workload, resolve_workload

MAX_LISTED_CHANGES = 8


@tool("changes")
async def list_changes(
    context: InjectedContext, service: TargetName, seconds: PeriodSeconds = MAX_SECONDS
) -> ToolResult:
    """Return the latest rollout of `service`, and its ConfigMap edits and scaling events."""
    target = await resolve_workload(context, service)
    workload, now = await fetch_target_workload(context, target), context.clock()
    since = now - timedelta(seconds=seconds)

    collectors = (initial.PODS, initial.REVISIONS, initial.CONFIG_MAPS, initial.SCALING_EVENTS)
    observations = await run_collectors(context, workload, collectors)
    if observations.revisions is None or observations.pods is None:
        raise BackendError(observations.gaps[0].reason)
    times = find_rollout_times(Case.from_observations(workload, observations, context.policy, now))
    source = f"revisions of {target.kind} {target}"
    claims: list[Claim] = []
    figures: dict[str, float | str] = {"seconds": seconds}
    if times:
        newest = observations.revisions[-1]
        revisions_with_diff = [revision for revision in observations.revisions if revision.differences]
        diff_suffix = f": {format_list(revisions_with_diff[-1].differences, 3)}" if revisions_with_diff else ""
        text = f"Revision {newest.number} is the latest deploy, {format_duration(now - times[0])} ago{diff_suffix}"
        claims.append(Claim(text=build_excerpt(text, 400), source=source, at=times[0]))
        figures |= {"revision": newest.number, "deployed_at": times[0].isoformat()}
    for config_map in observations.config_maps or ():
        text = f"ConfigMap {config_map.name} was last written {format_duration(now - config_map.edited_at)} ago"
        claims.append(Claim(text=text, source=f"ConfigMap {config_map.name}", at=config_map.edited_at))
    for event in observations.scaling_events or ():
        if not times or not times[0] <= event.at <= times[1]:  # skip the scaling events of the rollout itself
            text = f"{build_excerpt(event.message, 200)}, {format_duration(now - event.at)} ago"
            claims.append(Claim(text=text, source=f"events of {target}", at=event.at))
    recent = sorted((claim for claim in claims if claim.at >= since), key=lambda claim: claim.at, reverse=True)
    earlier = [claim for claim in claims if claim.source == source and claim not in recent]
    period, period_zh = format_period(seconds)
    latest = f" {(recent or earlier)[0].text}." if recent or earlier else ""
    return ToolResult(
        headline=f"{target}: I found {format_count(len(recent), 'change')} in {period}.{latest}",
        headline_zh=f"{target}：{period_zh}发现 {len(recent)} 项变更。{latest.strip()}",
        claims=(*recent[:MAX_LISTED_CHANGES], *earlier) or (Claim(text="It has no revisions", source=source, at=now),),
        figures=figures | {"changes": len(recent)},
        gaps=observations.gaps,
    )
