from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_siblings, describe_suspects
from graphs.analysis.symptoms import find_peak_memory_ratio
from graphs.formatting import format_bytes, format_count, format_duration, format_percent
from graphs.models.diagnosis import Finding


def detect_memory_growth(case: Case) -> Finding | None:
    """Return a finding if a minority of pods is near the memory limit and their siblings are not."""
    if case.contrast != "clear" or not all("memory" in check.kinds for check in case.suspects):
        return None
    usages = [usage for host in case.healthy_hosts if (usage := find_peak_memory_ratio(host))]
    peak_ratio = max((usage for usage, _ in usages), default=1)
    if peak_ratio >= case.thresholds.memory_ratio and case.symptom_kinds != {"memory"}:
        return None
    claims = describe_suspects(case)
    if usages:
        sibling_text = describe_siblings(len(usages), len(case.checks) - len(case.suspects)).capitalize()
        limit = format_bytes(max(usages, key=lambda usage: usage[0])[1].memory_limit or 0)
        claims.append(case.claim(f"{sibling_text} use at most {format_percent(peak_ratio)} of {limit}", "memory"))
    age = case.now - max(host.started_at for host in case.suspect_hosts)
    return Finding(
        cause="memory_growth",
        remedy="restart",
        weight=2,
        headline=f"{len(case.suspects)} of {format_count(len(case.checks), 'pod')} near the memory limit",
        claims=tuple(claims),
        next_step=f"If this is a leak, a restart only buys about {format_duration(age)}: that long these took to fill.",
    )
