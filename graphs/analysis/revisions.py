"""Identifies the current and the previous revision. A `rollout restart` creates a revision with an equal template."""

from datetime import datetime, timedelta
from itertools import takewhile

from graphs.analysis.case import Case
from graphs.models.cluster import Revision
from graphs.models.metrics import sum_windows

MAX_ROLLOUT_DURATION = timedelta(hours=1)


def get_current_hashes(case: Case) -> set[str]:
    """Return the hashes of all revisions whose template equals the newest."""
    return {revision.hash for revision in case.observations.revisions or () if not revision.differences}


def find_previous_revision(case: Case) -> Revision | None:
    """Return the latest revision with a different template, preferring a known good one over a failed attempt."""
    older = [revision for revision in case.observations.revisions or () if revision.differences]
    running_hashes = {host.revision for host in case.healthy_hosts}
    running = [revision for revision in older if revision.hash in running_hashes]
    known_good = running or [revision for revision in older if was_revision_healthy(case, revision)]
    return next(reversed(known_good or older), None)


def was_revision_healthy(case: Case, revision: Revision) -> bool | None:
    """Return whether the pods of `revision` stayed within the error threshold in the last hour.

    Return None if the pods had too few requests, or if their names lack the revision hash, as in a StatefulSet.
    """
    last_hour = case.observations.last_hour
    windows_by_pod = last_hour.pods if last_hour and case.target.kind == "Deployment" else {}
    counts = sum_windows(windows for name, windows in windows_by_pod.items() if f"-{revision.hash}-" in name)
    if not counts or counts[0].requests < case.thresholds.min_requests:
        return None
    return counts[0].error_ratio <= case.thresholds.error_ratio


def is_rolled_back(case: Case, previous: Revision) -> bool:
    """Return whether the newest revision was created before `previous`, as a rollback reuses the older object."""
    return case.newest_revision is not None and case.newest_revision.created_at < previous.created_at


def find_rollout_times(case: Case) -> tuple[datetime, datetime] | None:
    """Return when the rollout of the current template started, and when it last made progress."""
    revisions = case.observations.revisions or ()
    current_revisions = list(takewhile(lambda revision: not revision.differences, reversed(revisions)))
    if not current_revisions:
        return None
    first = current_revisions[-1]
    if len(current_revisions) > 1:  # after a restart, pod and workload timestamps describe the restart
        return first.created_at, first.created_at
    # Only a Deployment reports a progress time. Pods beyond MAX_ROLLOUT_DURATION from it are not part of the rollout.
    progressed_at = case.workload.rolled_out_at
    if len(revisions) == 1 and not progressed_at:  # no rollout has replaced a pod, so later ones came from scaling
        return first.created_at, first.created_at
    times = [check.host.created_at for check in case.checks if check.host.revision == first.hash]
    times = [at for at in times if abs(at - (progressed_at or first.created_at)) < MAX_ROLLOUT_DURATION]
    finished_at = progressed_at or max(times, default=first.created_at)
    return min([*times, finished_at]), finished_at
