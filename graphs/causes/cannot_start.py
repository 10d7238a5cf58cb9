from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_event, describe_suspects
from graphs.formatting import format_bytes, format_count
from graphs.models.diagnosis import Finding


def detect_cannot_start(case: Case) -> Finding | None:
    """Return a finding if new pods cannot start, in which case a restarted pod would not be replaced."""
    start_symptoms = [symptom for symptom in case.diagnosis.symptoms if symptom.kind == "cannot_start"]
    if "cannot_start" not in case.symptom_kinds and not start_symptoms and not case.failed_mounts:
        return None
    finding = Finding(
        cause="cannot_start",
        remedy="mend_config",
        weight=5,
        headline="new pods do not start",
        claims=(
            *(case.claim(symptom.text) for symptom in start_symptoms),
            *map(describe_event, case.failed_mounts[:1]),
            *describe_suspects(case),
        ),
        next_step="Leave the running pods alone, and mend what keeps the new ones from starting.",
    )
    reasons = (host.unschedulable or "" for host in case.suspect_hosts)
    if not (pod_count := sum("Insufficient" in reason or "Too many pods" in reason for reason in reasons)):
        return finding
    resources = case.workload.template.resources
    cpu, memory = (resources.get(name, 0) * pod_count for name in ("requests.cpu", "requests.memory"))
    next_step = f"Add a node or free some room: they ask for {cpu:g} CPU and {format_bytes(memory)} in all."
    headline = f"no room for {format_count(pod_count, 'pod')}"
    update = {"cause": "no_room", "remedy": "make_room", "headline": headline, "next_step": next_step}
    return finding.model_copy(update=update)
