"""Decides whether a workload's own spec explains its failing pods, which are then no evidence of a node fault."""

from graphs.analysis.case import Case
from graphs.analysis.revisions import get_current_hashes
from graphs.analysis.symptoms import IMAGE_ERRORS
from graphs.models.diagnosis import Host


def is_revision_unproven(case: Case) -> bool:
    """Return whether no healthy pod has the template of a suspect, so that the template can explain the failure."""
    healthy_hashes = {host.revision for host in case.healthy_hosts}
    if healthy_hashes & (equivalent_hashes := get_current_hashes(case)):
        healthy_hashes |= equivalent_hashes
    return healthy_hashes.isdisjoint(host.revision for host in case.suspect_hosts)


def is_spec_fault(case: Case) -> bool:
    """Return whether the suspects lack configuration, exceed their memory limit or cannot pull an unproven image."""
    if case.is_config_missing:
        return True
    if "node" in case.symptom_kinds:  # pressure on a node also causes OOM kills and failed pulls
        return False
    is_unproven = is_revision_unproven(case)
    return all(
        ("crashing" in check.kinds and _exceeds_memory_limit(check.host))
        or (is_unproven and _has_image_error(check.host))
        for check in case.suspects
    )


def _exceeds_memory_limit(host: Host) -> bool:
    return any(item.memory_limit and "OOMKilled" in (item.termination_reason or "") for item in host.containers)


def _has_image_error(host: Host) -> bool:
    return any(container.waiting in IMAGE_ERRORS for container in host.containers)
