from collections.abc import Sequence
from datetime import timedelta
from itertools import pairwise

from graphs.analysis import comparison
from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_suspects, describe_workload, format_suspect_count
from graphs.analysis.log_evidence import build_mention_matcher, has_call_errors, has_dns_errors, has_specific_errors
from graphs.analysis.origin_claims import describe_candidate
from graphs.analysis.symptoms import is_much_slower
from graphs.causes.analyzer import analyzer
from graphs.collectors.conditional import STORED_LOGS
from graphs.collectors.dependencies import DEPENDENCIES
from graphs.formatting import format_list
from graphs.models.calls import MIN_CONFIDENT_SHARE, Origin, OriginCandidate, OriginRanking
from graphs.models.diagnosis import Claim, Finding, WorkloadSummary
from graphs.origins.signals import CAUSE_KINDS, SIGNALS

ONSET_TOLERANCE = timedelta(minutes=3)
MIN_PREEXISTING_AGE, MAX_FAILURE_AGE = timedelta(minutes=10), timedelta(hours=1)
TRIAGE_STEP, CHECK_STEP = "Triage {}, or page whoever owns it.", "Check {}, and the way to it."


@analyzer(collectors=[DEPENDENCIES, STORED_LOGS])
def detect_dependency_down(case: Case) -> Finding | None:
    """Return a finding if an unhealthy dependency explains the workload's symptoms."""
    dependencies = [summary for summary in case.observations.dependencies or () if _explains_failure(case, summary)]
    # A DNS failure also breaks all other calls.
    if dns_summaries := [summary for summary in dependencies if summary.is_dns]:
        return _detect_from_health(case, dns_summaries)
    return find_ranked_origin(case) or _detect_from_health(case, dependencies) or _detect_from_traces(case)


def find_ranked_origin(case: Case) -> Finding | None:
    """Return a finding if the top origin candidate is another service that a second measurement shows as degraded."""
    ranking = case.observations.origin_ranking
    if not ranking or not (candidate := ranking.top_candidate) or candidate.target == case.target:
        return None
    summaries = case.observations.dependencies or ()
    summary = next((item for item in summaries if item.target == candidate.target), None)
    if not (summary.is_degraded if summary else not candidate.target and _has_degraded_calls(case, candidate)):
        return None
    origin = Origin(name=candidate.name, target=candidate.target, path=candidate.path)
    down_callees = [item for item in summaries if candidate.name in item.callers and item.is_down]
    for callee in down_callees:
        is_recent = callee.unhealthy_since and case.now - callee.unhealthy_since < MAX_FAILURE_AGE
        if is_recent and not _is_preexisting_failure(case, callee):
            summary, name = callee, str(callee.target)
            origin = Origin(name=name, target=callee.target, path=(*candidate.path, name))
    readiness_claims = []
    if summary and (summary.is_down or summary.ready < summary.desired):
        readiness_claims = [describe_workload(case, summary)]
    caveats = _describe_caveats(case, ranking, candidate) if origin.name == candidate.name else []
    if summary and summary.is_down:
        headline = f"{origin.name} is down"
    elif not summary:  # measured only by its caller
        headline = f"the trouble is in {origin.name} or on the way to it"
    else:
        is_confirmed = ranking.confident and not down_callees and not caveats
        headline = f"{'it began in' if is_confirmed else 'the trouble comes through'} {origin.name}"
    finding = Finding(
        cause="dependency_down",
        remedy="hand_over",
        weight=6,
        headline=headline,
        claims=(
            *readiness_claims,
            describe_candidate(case, candidate),
            _describe_call_path(case, ranking, origin),
            *caveats,
            *_describe_failure_scope(case),
        ),
        next_step=(TRIAGE_STEP if summary else CHECK_STEP).format(origin.name),
        origin=origin,
    )
    return _qualify_unlinked_finding(case, finding, origin.path, [summary] if summary else [])


def _describe_call_path(case: Case, ranking: OriginRanking, origin: Origin) -> Claim:
    text = f"Calls: {' → '.join(origin.path)}"
    if not ranking.measured_calls.issuperset(pairwise(origin.path[1:])):
        text += f". Behind {origin.path[1]} this goes by timing, as not all calls are measured"
    return case.claim(text, source="the call graph")


def _describe_caveats(case: Case, ranking: OriginRanking, candidate: OriginCandidate) -> list[Claim]:
    """Return a claim that a callee of `candidate`, or the network to that callee, may be the origin instead.

    Server-side latency excludes the network, so a network fault is visible only in the caller's metrics.
    """
    if not candidate.callees or any(SIGNALS[change.signal].kind in CAUSE_KINDS for change in candidate.changes):
        return []
    unmeasured = [callee for callee in candidate.callees if (candidate.name, callee) not in ranking.measured_calls]
    if unmeasured:
        text = f"Its calls to {format_list(unmeasured, 3)} are not measured, so a network fault there"
    else:
        text = f"Wrong answers from {format_list(candidate.callees, 3)}"
    return [case.claim(f"{candidate.name}: {text} would look the same", source="the call graph")]


def _qualify_unlinked_finding(
    case: Case, finding: Finding, path: Sequence[str], dependencies: Sequence[WorkloadSummary]
) -> Finding:
    """Return `finding`, marked uncertain unless a measured call, a trace or a log links the target to `dependencies`.

    Timing alone is insufficient, because two services can fail independently in the same minute.
    """
    observations, is_mentioned = case.observations, build_mention_matcher(case)
    callee = path[1]
    related_services = [callee, *(str(summary.target) for summary in dependencies)]
    is_measured = observations.origin_ranking and (path[0], callee) in observations.origin_ranking.degraded_calls
    if is_measured or not dependencies or any(map(is_mentioned, related_services)) or has_call_errors(case):
        return finding
    names = format_list([str(summary.target) for summary in dependencies], 2)
    text = f"Only the timing links them: nothing shows that its calls to {callee} suffer"
    update: dict[str, object] = {"claims": (case.claim(text, source="its logs and the call graph"), *finding.claims)}
    if has_specific_errors(case):  # the weight is unchanged, so that no fix is offered without evidence
        next_step = f"Its log shows errors that name no call. Read it, and triage {names} too."
        update |= {"cause": "same_time", "origin": None, "next_step": next_step}
        update["headline"] = f"cannot tell its own fault from trouble in {names}"
    else:
        update["headline"] = f"{names} {_describe_state(dependencies)}, and may be the cause"
    return finding.model_copy(update=update)


def _describe_state(dependencies: Sequence[WorkloadSummary]) -> str:
    state = "down" if all(summary.is_down or summary.is_disabled for summary in dependencies) else "unwell"
    return f"{'is' if len(dependencies) == 1 else 'are'} {state}"


def _has_degraded_calls(case: Case, candidate: OriginCandidate) -> bool:
    return any(
        change.after is not None
        and (
            (change.signal == "error_ratio" and change.after > case.thresholds.error_ratio)
            or (change.signal == "latency_mean" and is_much_slower(change.after, change.before, case.thresholds))
        )
        for change in candidate.changes
    )


def _detect_from_health(case: Case, dependencies: list[WorkloadSummary]) -> Finding | None:
    if not dependencies:
        return None
    names = format_list([str(summary.target) for summary in dependencies], 2)
    subject = f"cluster DNS ({names})" if dependencies[0].is_dns else names
    origin = Origin(name=names, target=dependencies[0].target, path=(str(case.target), names))
    finding = Finding(
        cause="dependency_down",
        remedy="hand_over",
        weight=6 if case.contrast == "none" else 4,
        headline=f"{subject} {_describe_state(dependencies)}",
        claims=(*_describe_failure_scope(case), *(describe_workload(case, summary) for summary in dependencies)),
        next_step=TRIAGE_STEP.format(names),
        origin=origin if len(dependencies) == 1 else None,
    )
    return _qualify_unlinked_finding(case, finding, (str(case.target), str(dependencies[0].target)), dependencies)


def _detect_from_traces(case: Case) -> Finding | None:
    sample = case.observations.traces
    span = sample.failing_spans[0] if sample and sample.failing_spans else None
    if case.contrast != "none" or not sample or not span or span.trace_count < max(3, sample.trace_count * 0.8):
        return None
    callees = {callee.rpartition("/")[2] for callee in sample.callees}
    if not (origin := span.peer or (span.service if span.service in callees else None)):
        return None
    return Finding(
        cause="dependency_down",
        remedy="hand_over",
        weight=4,
        headline=f"its calls to {origin} fail",
        claims=_describe_failure_scope(case),
        next_step=CHECK_STEP.format(origin),
    )


def _describe_failure_scope(case: Case) -> tuple[Claim, ...]:
    if case.contrast != "none":
        return tuple(describe_suspects(case))
    text = f"{format_suspect_count(case)}, all alike" if case.suspects else comparison.explain_missing_suspects(case)
    return (case.claim(text, "errors"),)


def _explains_failure(case: Case, summary: WorkloadSummary) -> bool:
    """Return whether the health of `summary`, a direct callee or cluster DNS, explains the failure."""
    if not (summary.is_dns or str(case.target) in summary.callers) or _is_preexisting_failure(case, summary):
        return False
    is_mentioned = has_dns_errors(case) if summary.is_dns else build_mention_matcher(case)(str(summary.target))
    if case.contrast != "none":  # the suspects may hold connections to the dependency's failing pods
        return is_mentioned and summary.is_degraded and not summary.is_disabled
    if not (summary.is_unhealthy or summary.is_disabled):
        return False
    ranking = case.observations.origin_ranking
    if ranking and str(summary.target) in ranking.measured_services and not summary.is_down:
        # The ranking already accounts for the timing.
        own_shares = (candidate.alert_share for candidate in ranking.candidates if candidate.target == case.target)
        return is_mentioned and not any(share >= MIN_CONFIDENT_SHARE for share in own_shares)
    since = summary.unhealthy_since  # None if it was scaled to zero long ago
    return is_mentioned or (since is not None and case.is_onset_between(since - ONSET_TOLERANCE, since))


def _is_preexisting_failure(case: Case, summary: WorkloadSummary) -> bool:
    """Return whether the dependency `summary` became unhealthy `MIN_PREEXISTING_AGE` or more before the target did.

    If that time is unknown, return whether `summary` is unhealthy but not down.
    """
    if not case.last_healthy_at:
        return False
    since = summary.unhealthy_since
    return since < case.last_healthy_at - MIN_PREEXISTING_AGE if since else summary.is_unhealthy and not summary.is_down
