"""Claims and headlines that compare the suspects with their siblings."""

import statistics
from collections.abc import Sequence

from graphs.analysis.case import Case
from graphs.analysis.citations import cite_requests
from graphs.formatting import format_count, format_percent, truncate_text
from graphs.models.citations import join_sources
from graphs.models.cluster import KubernetesEvent
from graphs.models.diagnosis import REQUEST_SYMPTOM_KINDS, Claim, Host, SymptomKind, WorkloadSummary
from graphs.models.metrics import find_window, sum_windows

SYMPTOM_LABELS: dict[SymptomKind, str] = {
    "crashing": "crashing",
    "cannot_start": "unable to start",
    "errors": "failing",
    "unready": "not Ready",
    "stalled": "stalled",
    "memory": "near the memory limit",
    "slow": "slow",
    "node": "on a sick node",
}


def format_suspect_count(case: Case) -> str:
    """Return a headline such as "3 of 12 pods failing"."""
    labels = (label for kind, label in SYMPTOM_LABELS.items() if all(kind in check.kinds for check in case.suspects))
    return f"{len(case.suspects)} of {format_count(len(case.checks), 'pod')} {next(labels, 'unwell')}"


def format_unclear_headline(case: Case) -> str:
    return f"{format_suspect_count(case)}, cause unclear" if case.suspects else "cause unclear"


def describe_suspects(case: Case) -> list[Claim]:
    """Return one claim for each kind of symptom that the suspects have."""
    claims = []
    for kind in SYMPTOM_LABELS:
        affected = [check for check in case.suspects if kind in check.kinds]
        if not affected:
            continue
        if kind == "errors" and (error_claim := _compare_error_ratios(case, [check.host for check in affected])):
            claims.append(error_claim)
            continue
        text = next(symptom.text for symptom in affected[0].symptoms if symptom.kind == kind)
        text = f"{affected[0].host.name}: {text}"
        if len(affected) > 1:
            text += f"; {len(affected) - 1} more like it"
        claims.append(case.build_pod_symptom_claim(affected[0].host, kind, text))
    return claims


def _compare_error_ratios(case: Case, hosts: Sequence[Host]) -> Claim | None:
    """Return a claim that compares the error ratio of the failing `hosts` with that of their healthy siblings.

    Both use the shortest common window of at least `error_window`. Return None if no sibling has requests in it.
    """
    totals = sum_windows(host.windows for host in hosts)
    common_windows = (total for total in totals if all(find_window(host.windows, total.seconds) for host in hosts))
    if not (failing := next((counts for counts in common_windows if counts.seconds >= case.error_window), None)):
        return None
    siblings = [host for host in case.healthy_hosts if find_window(host.windows, failing.seconds)]
    if not (healthy := case.sum_counts(siblings, failing.seconds)) or not healthy.requests:
        return None
    subject = "This pod fails" if len(hosts) == 1 else f"These {len(hosts)} fail"
    sibling_text = describe_siblings(len(siblings), len(case.checks) - len(hosts))
    source = join_sources(cite_requests(case.diagnosis, failing.seconds, group) for group in (hosts, siblings))
    text = f"{subject} {format_percent(failing.error_ratio)}; {sibling_text}, {format_percent(healthy.error_ratio)}"
    return case.claim(text, source=source)


def describe_siblings(measured_count: int, other_count: int) -> str:
    """Return a phrase for the `measured_count` siblings that a figure covers, out of `other_count`."""
    prefix = "" if measured_count == other_count else f"{measured_count} of "
    return f"{prefix}the other {other_count}"


def describe_secondary_suspects(case: Case) -> list[Claim]:
    """Return one claim for each kind of primary symptom among the secondary suspects."""
    check_by_kind = {check.symptoms[0].kind: check for check in reversed(case.secondary_suspects)}
    return [
        case.build_pod_symptom_claim(
            first_check.host, kind, f"Also, {first_check.host.name}: {first_check.symptoms[0].text}"
        )
        for kind, first_check in check_by_kind.items()
    ]


def compute_median_rates(case: Case) -> tuple[float, float, int] | None:
    """Return the median request rate of a suspect, that of a healthy pod, and the window in seconds."""
    reference = case.sum_counts(check.host for check in case.suspects)
    if not reference:
        return None
    medians = []
    for hosts in (case.suspect_hosts, case.healthy_hosts):
        requests = [counts.requests for host in hosts for counts in host.windows if counts.seconds == reference.seconds]
        if not requests:
            return None
        medians.append(statistics.median_low(requests) / reference.seconds)
    return medians[0], medians[1], reference.seconds


def describe_workload(case: Case, summary: WorkloadSummary) -> Claim:
    problems = [symptom.text for symptom in summary.symptoms if symptom.kind in ("errors", "slow")]
    if not problems and summary.ready >= summary.desired:
        problems = [symptom.text for symptom in summary.symptoms]
    if summary.failing_pod_nodes and not problems and summary.ready >= summary.desired:
        problems = [f"{format_count(len(summary.failing_pod_nodes), 'pod')} unwell"]
    text = "; ".join([f"{summary.target}: {summary.ready} of {summary.desired} Ready", *problems])
    return case.claim(text, source=join_sources([f"pods of {summary.target.kind} {summary.target}", *summary.sources]))


def describe_unaffected_pods(case: Case, hosts: Sequence[Host]) -> str:
    """Return a phrase for the state of `hosts`. Ruling out a request symptom requires `min_requests` requests."""
    counts = case.sum_counts(hosts)
    if case.symptom_kinds & REQUEST_SYMPTOM_KINDS and (not counts or counts.requests < case.thresholds.min_requests):
        return "are Ready, with too few requests to judge"
    return "are fine"


def explain_missing_suspects(case: Case) -> str:
    """Return the reason why the verdict names no pod."""
    traffic, hosts = case.observations.traffic, case.diagnosis.hosts
    if traffic and traffic.service:
        return f"Its metrics ({traffic.family}) do not say which pod served a request"
    if len(hosts) == 1:
        return "Its one pod has no sibling to compare with"
    if unjudged_count := sum(case.get_error_state(host.windows).state == "unknown" for host in hosts):
        return f"{unjudged_count} of its {len(hosts)} pods had too few requests to compare"
    return "No few pods stand out" if case.suspects else "No pod stands out"


def describe_event(event: KubernetesEvent, prefix: str = "", max_length: int = 200) -> Claim:
    return Claim(text=prefix + truncate_text(event.message, max_length), source="warning events", at=event.at)
