from graphs.analysis import load
from graphs.analysis.case import Case
from graphs.analysis.citations import cite_baseline, cite_pod_list, cite_requests
from graphs.causes.analyzer import analyzer
from graphs.collectors.conditional import AUTOSCALER, THROTTLING
from graphs.collectors.dependencies import DEPENDENCIES
from graphs.formatting import format_percent, format_rate
from graphs.models.citations import join_sources
from graphs.models.diagnosis import Claim, Finding

MAX_ERROR_RATIO = 0.5  # above this, the extra traffic is more likely retries than demand


@analyzer(collectors=[THROTTLING, AUTOSCALER, DEPENDENCIES])
def detect_overloaded(case: Case) -> Finding | None:
    """Return a finding if traffic has grown, the pods are CPU-bound and no dependency is unhealthy."""
    observations, snapshot = case.observations, case.diagnosis.snapshot
    symptoms = [symptom for symptom in case.diagnosis.symptoms if symptom.kind in ("slow", "errors")]
    # Under overload, some pods degrade before the others.
    is_widespread = case.contrast != "clear" or len(load.list_saturated_suspects(case)) == len(case.suspects)
    is_mostly_failing = (snapshot.error_ratio or 0) > MAX_ERROR_RATIO
    if not is_widespread or not symptoms or is_mostly_failing or "crashing" in case.symptom_kinds:
        return None
    surge_factor, cpu_claims = load.compute_surge_factor(case), _describe_cpu_shortage(case)
    # A ramp over hours shows no surge against the baseline, but takes the autoscaler to its maximum.
    is_slow = "slow" in case.service_symptom_kinds
    is_autoscaler_capped = is_slow and observations.autoscaler and observations.autoscaler.is_limited_by_maximum
    has_unhealthy_dependency = any(summary.is_unhealthy for summary in observations.dependencies or ())
    if not (surge_factor or is_autoscaler_capped) or not cpu_claims or has_unhealthy_dependency:
        return None
    traffic_text = f"Traffic is {format_rate(snapshot.rate or 0)}"
    sources = [cite_requests(case.diagnosis, snapshot.seconds)]
    if surge_factor:
        traffic_text += f", {surge_factor:.1f} times the usual"
        sources.append(cite_baseline(case.diagnosis, "quiet_rate"))
    return Finding(
        cause="overloaded",
        remedy="scale",
        weight=5,
        headline="short of capacity",
        claims=(
            case.claim(traffic_text, source=join_sources(sources)),
            *cpu_claims,
            *(case.build_service_symptom_claim(symptom) for symptom in symptoms if symptom.kind == "slow"),
        ),
        next_step="Restarting would take capacity away.",
    )


def _describe_cpu_shortage(case: Case) -> list[Claim]:
    observations, cpu_claims = case.observations, []
    if observations.throttling and (ratio := load.compute_throttled_ratio(case)) >= load.THROTTLING_THRESHOLD:
        text = f"A typical pod is throttled in {format_percent(ratio)} of its CPU periods"
        cpu_claims.append(case.claim(text, source=observations.throttling.query))
    if observations.usage and (ratio := load.compute_cpu_ratio(case.checks)) >= load.CPU_LIMIT_THRESHOLD:
        text = f"A typical pod uses {format_percent(ratio)} of its CPU limit"
        source = join_sources([observations.usage.cpu_query, cite_pod_list(case.diagnosis)])
        cpu_claims.append(case.claim(text, source=source))
    if (autoscaler := observations.autoscaler) and autoscaler.is_limited_by_maximum:
        text = f"Autoscaler {autoscaler.name} wants more than its maximum of {autoscaler.maximum}"
        cpu_claims.append(case.claim(text, source=f"HorizontalPodAutoscaler {autoscaler.name}"))
    return cpu_claims
