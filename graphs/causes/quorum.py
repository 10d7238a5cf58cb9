from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_event, describe_suspects
from graphs.analysis.revisions import get_current_hashes
from graphs.formatting import format_list
from graphs.models.diagnosis import Finding


def detect_quorum(case: Case) -> Finding | None:
    """Return a finding if a StatefulSet has one member down and another unhealthy, which puts its quorum at risk."""
    unready_hosts = [host for host in case.suspect_hosts if not host.ready]
    if not case.target.traits.has_quorum or not unready_hosts or len(unready_hosts) == len(case.suspects):
        return None
    if not {check.host.revision for check in case.checks} <= get_current_hashes(case):
        return None
    names = [host.name for host in unready_hosts]
    events = (event for event in case.observations.events or () if event.object_name in names)
    latest_events = sorted(events, key=lambda event: event.at)[-1:]
    event_claims = [describe_event(event, f"{event.object_name}: ") for event in latest_events]
    return Finding(
        cause="quorum",
        remedy="hand_over",
        weight=7,
        headline=f"{format_list(names, 2)} is down and another member is unwell",
        claims=(*describe_suspects(case), *event_claims),
        next_step=f"One more loss could end the quorum. Bring {names[0]} back first, with the store's owner.",
    )
