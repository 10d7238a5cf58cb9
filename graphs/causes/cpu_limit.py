from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_suspects, format_suspect_count
from graphs.analysis.load import describe_saturation, list_saturated_suspects
from graphs.causes.analyzer import analyzer
from graphs.collectors.conditional import THROTTLING
from graphs.formatting import format_count
from graphs.models.diagnosis import Finding


@analyzer(collectors=[THROTTLING])
def detect_cpu_limit(case: Case) -> Finding | None:
    """Return a finding if a minority of pods is at the CPU limit, where a restart would only remove capacity."""
    saturated = list_saturated_suspects(case)
    if case.contrast != "clear" or case.symptom_kinds <= {"memory", "node"} or not saturated:
        return None
    scope = "" if len(saturated) == len(case.suspects) else f"{format_count(len(saturated), 'pod')} "
    return Finding(
        cause="cpu_limit",
        remedy="make_room",
        weight=2,
        headline=f"{format_suspect_count(case)}, {scope}at the CPU limit",
        claims=(describe_saturation(case, saturated[0]), *describe_suspects(case)),
        next_step="Add replicas, or raise the CPU limit. A restart would take capacity away.",
    )
