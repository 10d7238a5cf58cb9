from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_suspects, format_suspect_count
from graphs.analysis.load import list_saturated_suspects
from graphs.causes.analyzer import analyzer
from graphs.collectors.conditional import THROTTLING
from graphs.formatting import format_count
from graphs.models.diagnosis import Finding


@analyzer(collectors=[THROTTLING])
def detect_stuck_pods(case: Case) -> Finding | None:
    """Return a finding if a minority of pods is failing while their siblings are healthy."""
    if case.contrast != "clear" or case.symptom_kinds == {"memory"} or list_saturated_suspects(case):
        return None
    nodes = {host.node for host in case.suspect_hosts}
    colocated_count = sum(host.node in nodes for host in case.healthy_hosts)
    placement_text = f"On {format_count(len(nodes), 'node')}"
    if colocated_count:
        placement_text += f", beside {format_count(colocated_count, 'healthy pod')}"
    if {host.revision for host in case.suspect_hosts} <= {host.revision for host in case.healthy_hosts}:
        placement_text += "; same revision as the rest"
    return Finding(
        cause="stuck_pods",
        remedy="restart",
        weight=1,
        headline=format_suspect_count(case),
        claims=(*describe_suspects(case), *([case.claim(placement_text)] if case.suspect_pods else [])),
    )
