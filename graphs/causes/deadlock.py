from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_suspects
from graphs.causes.analyzer import analyzer
from graphs.collectors.conditional import BACKLOG
from graphs.collectors.dependencies import DEPENDENCIES
from graphs.formatting import format_count
from graphs.models.citations import join_sources
from graphs.models.diagnosis import Finding

MAX_IDLE_CORES = 0.02


@analyzer(collectors=[BACKLOG, DEPENDENCIES])
def detect_deadlock(case: Case) -> Finding | None:
    """Return a finding if the only pod is stalled and uses no CPU while its backlog grows."""
    observations = case.observations
    backlog = observations.backlog
    if len(case.checks) != 1 or case.symptom_kinds != {"stalled"} or not backlog or not observations.usage:
        return None
    cpu = case.checks[0].host.cpu
    is_backlog_growing = backlog.current >= 1 and backlog.current > (backlog.earlier or 0)
    has_unhealthy_dependency = any(summary.is_unhealthy for summary in observations.dependencies or ())
    if not is_backlog_growing or not cpu or sum(cpu.values()) > MAX_IDLE_CORES or has_unhealthy_dependency:
        return None
    earlier_text = f", up from {backlog.earlier:,.0f}" if backlog.earlier is not None else ""
    backlog_text = f"{format_count(backlog.current, 'item')} of work waiting{earlier_text}"
    return Finding(
        cause="deadlock",
        remedy="restart",
        weight=4,
        headline="its only pod has hung",
        claims=(
            *describe_suspects(case),
            case.claim(backlog_text, source=join_sources([backlog.query, backlog.earlier_query])),
            case.claim(f"It uses {sum(cpu.values()) * 1000:.0f}m CPU", source=observations.usage.cpu_query),
        ),
    )
