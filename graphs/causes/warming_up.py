from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_suspects
from graphs.formatting import format_count, format_duration
from graphs.models.diagnosis import Finding, Host


def detect_warming_up(case: Case) -> Finding | None:
    """Return a finding if the slow pods are the youngest and are within their warm-up period."""
    warming_hosts = case.suspect_hosts if all(map(case.is_warming_up, case.suspects)) else []
    warming_hosts = warming_hosts or _list_newly_deployed_pods(case)
    if not warming_hosts:
        return None
    age = case.now - min(host.started_at for host in warming_hosts)
    host_count = format_count(len(case.checks), "pod")
    warm_at = max(host.started_at for host in warming_hosts) + case.thresholds.warm_up
    return Finding(
        cause="warming_up",
        remedy="wait",
        weight=5,
        headline=f"{len(warming_hosts)} of {host_count} slow, probably warming up",
        claims=(case.claim(f"They started at most {format_duration(age)} ago"), *describe_suspects(case)),
        next_step=f"New pods would be cold again. Check again in {format_duration(warm_at - case.now)}.",
        check_again_at=warm_at,
    )


def _list_newly_deployed_pods(case: Case) -> list[Host]:
    """Return the pods within their warm-up period if a fast rollout left most pods new and the whole service slow."""
    young_hosts = [check.host for check in case.checks if case.now - check.host.started_at < case.thresholds.warm_up]
    is_only_slow = case.symptom_kinds | case.service_symptom_kinds == {"slow"}
    has_older_revision = len(case.observations.revisions or ()) > 1
    is_majority = case.contrast == "none" and len(young_hosts) * 2 > len(case.checks)
    return young_hosts if is_only_slow and has_older_revision and is_majority else []
