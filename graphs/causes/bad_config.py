from datetime import datetime, timedelta

from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_suspects, describe_unaffected_pods
from graphs.formatting import format_duration
from graphs.models.diagnosis import Finding, Host, HostCheck

MAX_SYMPTOM_DELAY = timedelta(hours=1)
RECENT_EDIT = timedelta(hours=1)


def detect_bad_config(case: Case) -> Finding | None:
    """Return a finding if the suspects are exactly the pods that started after a ConfigMap edit."""
    if not case.suspects or any(_was_initially_healthy(case, check) for check in case.suspects):
        return None
    first_suspect_start = min(map(_get_last_start_time, case.suspect_hosts))
    if case.healthy_hosts:
        last_healthy_start = max(host.started_at for host in case.healthy_hosts)
    elif case.is_onset_between(first_suspect_start, first_suspect_start):  # no older pod is left to compare with
        last_healthy_start = first_suspect_start - RECENT_EDIT
    else:
        return None
    config_maps = case.observations.config_maps or ()
    edited = [item for item in config_maps if last_healthy_start < item.edited_at <= first_suspect_start]
    if not edited or all(host.unschedulable for host in case.suspect_hosts):
        return None
    latest = max(edited, key=lambda config_map: config_map.edited_at)
    older_state = describe_unaffected_pods(case, case.healthy_hosts) if case.healthy_hosts else "were fine"
    text = (
        f"ConfigMap {latest.name} was edited {format_duration(case.now - latest.edited_at)} ago. "
        f"Every pod started since is bad; the older ones {older_state}"
    )
    return Finding(
        cause="bad_config",
        remedy="mend_config",
        weight=5,
        headline=f"pods started since ConfigMap {latest.name} changed are bad",
        claims=(case.claim(text, source=f"ConfigMap {latest.name}"), *describe_suspects(case)),
        next_step=f"Review the edit to {latest.name}. Any pod restarted now would read it too.",
    )


def _was_initially_healthy(case: Case, check: HostCheck) -> bool:
    """Return whether the pod of `check` is Ready and has run longer than `MAX_SYMPTOM_DELAY` without a restart.

    A configuration fault would have shown within that time.
    """
    host = check.host
    return host.ready and not host.restarts and case.now - host.started_at > MAX_SYMPTOM_DELAY


def _get_last_start_time(host: Host) -> datetime:
    """Return the last start time of `host`, approximated by the termination time for a crash-looping container."""
    return max([host.started_at, *(item.terminated_at for item in host.containers if item.terminated_at)])
