from graphs.analysis.case import Case, build_claim
from graphs.analysis.comparison import compute_median_rates, describe_suspects, format_suspect_count
from graphs.analysis.load import CPU_LIMIT_THRESHOLD, compute_cpu_ratio
from graphs.formatting import format_rate
from graphs.models.diagnosis import Finding
from graphs.models.metrics import find_window

IMBALANCE_FACTOR = 2


def detect_uneven_load(case: Case) -> Finding | None:
    """Return a finding if the suspects are overloaded by far more requests than their siblings receive."""
    if not (rates := compute_median_rates(case)):
        return None
    suspect_rate, healthy_rate, seconds = rates
    # A pod that fails fast also receives more requests, so errors alone are not evidence of overload.
    is_saturated = case.symptom_kinds & {"slow", "memory"} or compute_cpu_ratio(case.suspects) >= CPU_LIMIT_THRESHOLD
    if not is_saturated or suspect_rate <= IMBALANCE_FACTOR * healthy_rate:
        return None
    suspect_counts = (find_window(host.windows, seconds) for host in case.suspect_hosts)
    rate_texts = {counts and format_rate(counts.requests / seconds) for counts in suspect_counts}
    subject = "Each" if rate_texts == {format_rate(suspect_rate)} else "A typical one"
    text = f"{subject} gets {format_rate(suspect_rate)}; a healthy pod gets {format_rate(healthy_rate)}"
    return Finding(
        cause="uneven_load",
        remedy="reroute",
        weight=4,
        headline=f"{format_suspect_count(case)} under uneven load",
        claims=(build_claim(case.diagnosis, text, "errors", seconds=seconds), *describe_suspects(case)),
        next_step="Look at routing, or at a caller pinned to these pods. A restart would only move the load.",
    )
