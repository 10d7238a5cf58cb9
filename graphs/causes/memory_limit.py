from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_suspects
from graphs.formatting import format_bytes, format_count
from graphs.models.diagnosis import Finding


def detect_memory_limit(case: Case) -> Finding | None:
    """Return a finding if containers are repeatedly OOM-killed, or if most pods are near their memory limit."""
    containers = (item for check in case.suspects if "crashing" in check.kinds for item in check.host.containers)
    oom_containers = [container for container in containers if "OOMKilled" in (container.termination_reason or "")]
    if oom_containers and len(oom_containers) * 2 >= len(case.suspects):
        container = oom_containers[0]
        limit = f"its limit of {format_bytes(size)}" if (size := container.memory_limit) else "what its node has"
        claims = [case.claim(f"Container {container.name} outgrows {limit}"), *describe_suspects(case)]
        headline = f"{len(oom_containers)} of {format_count(len(case.checks), 'pod')} run out of memory"
    elif case.symptom_kinds == {"memory"} and case.contrast == "none":
        claims, headline = describe_suspects(case), "the pods are near their memory limit"
    else:
        return None
    return Finding(
        cause="memory_limit",
        remedy="mend_config",
        weight=5,
        headline=headline,
        claims=tuple(claims),
        next_step="Raise the memory limit, or find what has grown. A new pod would need just as much.",
    )
