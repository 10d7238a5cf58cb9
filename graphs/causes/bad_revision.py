import re

from graphs.analysis.case import Case
from graphs.analysis.citations import cite_revisions
from graphs.analysis.comparison import describe_event, describe_suspects, describe_unaffected_pods
from graphs.analysis.revisions import find_previous_revision, find_rollout_times, get_current_hashes, is_rolled_back
from graphs.causes.analyzer import analyzer
from graphs.collectors.conditional import EARLIER_TRAFFIC
from graphs.formatting import format_count, format_duration, format_list
from graphs.models.citations import join_sources
from graphs.models.cluster import Revision
from graphs.models.diagnosis import Claim, Finding


@analyzer(collectors=[EARLIER_TRAFFIC])
def detect_bad_revision(case: Case) -> Finding | None:
    """Return a finding if the suspects run the newest revision, or if the failure began with its rollout."""
    previous, newest = find_previous_revision(case), case.newest_revision
    if not previous or not newest or _shares_missing_config(case, previous):
        return None
    evidence = _compare_revisions(case, newest.number)
    if not evidence and not is_rolled_back(case, previous):
        evidence = _correlate_with_rollout(case, newest.number)
    if not evidence:
        return None
    diff_text = f"Changed since revision {previous.number}: {format_list(previous.differences, 4)}"
    diff_claim = case.claim(diff_text, source=cite_revisions(case.diagnosis))
    is_metadata_only = all(change.startswith(("annotation ", "label ")) for change in previous.differences)
    return Finding(
        cause="bad_revision",
        remedy="rollback",
        weight=6,
        headline=f"revision {newest.number} looks bad",
        claims=(evidence, diff_claim, *_describe_liveness_failure(case), *describe_suspects(case)),
        next_step="Restarting will not help: it would start the same revision again.",
        yields_to=("warming_up", "bad_config") if is_metadata_only and not case.is_config_missing else ("warming_up",),
        ties_with=("overloaded",),  # both causes explain a surge just after a deploy
    )


def _shares_missing_config(case: Case, previous: Revision) -> bool:
    """Return whether a missing Secret or ConfigMap is also referenced by `previous`, which would then fail too."""
    is_reference_changed = any(re.search(r"(^|: )(env|config) ", change) for change in previous.differences)
    return case.is_config_missing and not is_reference_changed


def _compare_revisions(case: Case, revision_number: int) -> Claim | None:
    """Return a claim if all suspects run the newest revision, and make up at least half of that revision's pods."""
    suspect_hosts, new_hashes = case.suspect_hosts, get_current_hashes(case)
    older_hosts = [host for host in case.healthy_hosts if host.revision not in new_hashes]
    new_pod_count = sum(check.host.revision in new_hashes for check in case.checks)
    are_suspects_new = all(host.revision in new_hashes for host in suspect_hosts)
    if not (suspect_hosts and older_hosts and are_suspects_new) or len(suspect_hosts) * 2 < new_pod_count:
        return None
    older_counts = case.sum_counts(older_hosts, case.error_window)
    are_older_failing = older_counts and older_counts.error_ratio > case.thresholds.error_ratio
    if are_older_failing or all(host.unschedulable for host in suspect_hosts):
        return None
    subject = f"{len(suspect_hosts)} of {format_count(new_pod_count, 'pod')} on revision {revision_number}"
    older_state = describe_unaffected_pods(case, older_hosts)
    return case.claim(f"{subject} are bad; {len(older_hosts)} on older revisions {older_state}")


def _correlate_with_rollout(case: Case, revision_number: int) -> Claim | None:
    """Return a claim if the service-wide failure began during the rollout."""
    history, times = case.observations.history, find_rollout_times(case)
    if case.contrast != "none" or not history or not times or not case.is_onset_between(*times):
        return None
    if all(host.unschedulable for host in case.suspect_hosts) and case.suspect_hosts:
        return None
    text = f"The trouble began with revision {revision_number}, rolled out {format_duration(case.now - times[0])} ago"
    return case.claim(text, source=join_sources([cite_revisions(case.diagnosis), history.query, history.mean_query]))


def _describe_liveness_failure(case: Case) -> list[Claim]:
    """Return a claim for a liveness probe event of a suspect, since exit code 137 alone suggests an OOM kill."""
    suspect_names = {host.name for host in case.suspect_hosts}
    events = (event for event in case.observations.events or () if event.object_name in suspect_names)
    return [describe_event(event, max_length=160) for event in events if "Liveness" in event.message][:1]
