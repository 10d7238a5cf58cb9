from graphs.analysis.case import Case
from graphs.analysis.citations import cite_baseline
from graphs.analysis.comparison import describe_suspects
from graphs.analysis.load import list_saturated_suspects
from graphs.causes.analyzer import analyzer
from graphs.collectors.conditional import THROTTLING
from graphs.collectors.dependencies import DEPENDENCIES
from graphs.formatting import format_percent
from graphs.models.diagnosis import Finding


@analyzer(collectors=[THROTTLING, DEPENDENCIES])
def detect_only_pod(case: Case) -> Finding | None:
    """Return a finding if a single replica is failing although its baseline error ratio is within the threshold."""
    baseline_ratio = case.diagnosis.baseline.error_ratio
    if len(case.checks) != 1 or case.symptom_kinds != {"errors"}:
        return None
    if baseline_ratio is None or baseline_ratio > case.thresholds.error_ratio:
        return None
    has_degraded_dependency = any(summary.is_degraded for summary in case.observations.dependencies or ())
    if case.has_failed(DEPENDENCIES) or list_saturated_suspects(case) or has_degraded_dependency:
        return None
    started_at = case.suspect_hosts[0].started_at
    if case.is_onset_between(started_at, started_at):  # it has failed since startup, so a replacement would fail too
        return None
    text = f"Earlier this hour it failed {format_percent(baseline_ratio)}"
    return Finding(
        cause="only_pod",
        remedy="restart",
        weight=1,
        headline="its only pod is failing",
        claims=(*describe_suspects(case), case.claim(text, source=cite_baseline(case.diagnosis, "error_ratio"))),
        next_step="With no sibling to compare, an unknown dependency would look the same. Read its log first.",
    )
