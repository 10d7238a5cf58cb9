"""Builds a verdict from a finding and its evidence."""

from typing import Any

from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_secondary_suspects
from graphs.analysis.origin_claims import describe_candidate, list_origin_candidates, suggest_origin_check
from graphs.analysis.revisions import find_rollout_times
from graphs.models.chart import ChartSignal
from graphs.models.diagnosis import Cause, Diagnosis, Finding, SymptomKind, Verdict
from graphs.verdicts.details import iter_context_claims, iter_detail_claims
from graphs.verdicts.omitted_pods import describe_deleted_pods, describe_omitted_pods

CHART_SIGNALS: dict[SymptomKind, ChartSignal] = {
    "errors": "errors",
    "memory": "memory",
    "stalled": "requests",
    "slow": "latency",
}
CAUSES_WITHOUT_ORIGIN = ("service_wide", "unclear", "dependency_down")


def build_severe_verdict(case: Case, finding: Finding) -> Verdict:
    rollout = find_rollout_times(case)
    lacks_origin = not finding.origin and finding.cause in (*CAUSES_WITHOUT_ORIGIN, "same_time")
    candidates = list_origin_candidates(case) if lacks_origin else ()
    origin_claims = [describe_candidate(case, candidate, "Possible origin ") for candidate in candidates]
    claims = [*finding.claims, *origin_claims, *describe_secondary_suspects(case), *iter_context_claims(case, finding)]
    return build_verdict(
        case.diagnosis,
        finding.cause,
        finding.headline,
        claims=tuple(dict.fromkeys(claims)),
        details=tuple(iter_detail_claims(case)),
        suspects=tuple(check.suspect for check in case.suspects),
        next_step=suggest_origin_check(case) if candidates and finding.cause != "same_time" else finding.next_step,
        origin=finding.origin,
        candidates=tuple(item.target for item in candidates if item.target and item.target != case.target),
        command=finding.command,
        check_again_at=finding.check_again_at,
        deployed_at=rollout[0] if rollout else None,
        signal=_select_chart_signal(case),
    )


def _select_chart_signal(case: Case) -> ChartSignal | None:
    kinds = case.symptom_kinds or case.service_symptom_kinds
    return next((signal for kind, signal in CHART_SIGNALS.items() if kind in kinds), None)


def build_verdict(diagnosis: Diagnosis, cause: Cause, headline: str, **fields: Any) -> Verdict:
    fields["claims"] = (*fields.get("claims", ()), *describe_omitted_pods(diagnosis))
    if not diagnosis.severe:
        fields["claims"] += tuple(describe_deleted_pods(diagnosis))
    return Verdict(
        cause=cause,
        severe=diagnosis.severe,
        headline=headline,
        snapshot=diagnosis.snapshot,
        baseline=diagnosis.baseline,
        gaps=diagnosis.observations.gaps,
        depends_on=diagnosis.observations.depends_on or (),
        **fields,
    )
