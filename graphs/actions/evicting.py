"""Guards and helpers shared by the actions that evict pods."""

import json
import shlex
from collections.abc import Iterator, Sequence

from graphs.actions import guards, replacement
from graphs.analysis.case import Case
from graphs.formatting import format_count, format_duration, format_list
from graphs.models.cluster import Pod, PodDisruptionBudget, matches_selector
from graphs.models.diagnosis import Suspect


def unsafe(case: Case, pods: Sequence[Suspect]) -> list[str | None]:
    """Return the result of each eviction guard for `pods`: a blocker, or None."""
    return [
        _check_recreation(case),
        guards.check_rollout(case),
        guards.check_quorum(case, ignored_uids=[pods[0].uid]),
        replacement.check_new_pods(case, [pods[0].uid])
        or replacement.check_quotas(case)
        or replacement.check_last_serving_pod(case, pods[0].uid),
        _check_overlapping_budgets(case),
    ]


def _check_recreation(case: Case) -> str | None:
    traits = case.target.traits
    if traits.is_batch:
        return "A Job retries by itself, and an eviction would lose its work."
    # A Deployment recreates only the pods of its ReplicaSets, which have a revision label.
    is_unmanaged = traits.has_replica_sets and not all(pod.revision for pod in case.suspect_pods)
    return "No controller would recreate this pod." if is_unmanaged or not traits.recreates_hosts else None


def get_pods(case: Case, suspects: Sequence[Suspect]) -> list[Pod]:
    pods = {pod.uid: pod for pod in case.diagnosis.pods}
    return [pods[suspect.uid] for suspect in suspects]


def check_volumes(case: Case, moving_pods: Sequence[Pod]) -> str | None:
    """Return a blocker if `moving_pods` mount a PersistentVolumeClaim, whose volume may be bound to a node or zone."""
    template = case.workload.template
    claims = [name for kind, name in template.required_objects if kind == "PersistentVolumeClaim"]
    claims += template.claim_templates
    if claims and moving_pods:
        return f"The volume of claim {format_list(claims)} may tie its pods to {moving_pods[0].node} or its zone."
    return None


def list_pod_budgets(case: Case, pod: Pod) -> list[PodDisruptionBudget]:
    return [budget for budget in case.observations.budgets or () if matches_selector(budget.selector, pod.labels)]


def _check_overlapping_budgets(case: Case) -> str | None:
    for pod in case.suspect_pods:
        if len(budgets := list_pod_budgets(case, pod)) > 1:
            names = format_list([budget.name for budget in budgets])
            return f"Disruption budgets {names} overlap, and Kubernetes evicts no pod that has two."
    return None


def budget_refuses(case: Case) -> str | None:
    """Return a blocker if a disruption budget would reject the eviction of the first suspect."""
    pod = case.suspect_pods[0]
    for budget in (_refresh_budget_status(reported_budget, case) for reported_budget in list_pod_budgets(case, pod)):
        can_evict_unhealthy = budget.always_evicts_unhealthy or budget.current_healthy >= budget.desired_healthy > 0
        if budget.disruptions_allowed > 0 or (not pod.ready and can_evict_unhealthy):
            continue
        needed = format_count(budget.desired_healthy, "healthy pod")
        reason = f"Disruption budget {budget.name} would refuse: it needs {needed} and has {budget.current_healthy}."
        if pod.ready:
            return f"{reason} Add a replica or relax the budget."
        return f"{reason} Set its unhealthyPodEvictionPolicy to AlwaysAllow, so that unready pods may go."
    return None


def _refresh_budget_status(budget: PodDisruptionBudget, case: Case) -> PodDisruptionBudget:
    """Return `budget` with its status recomputed from the pods of `case`, because the reported status lags.

    `budget` is returned unchanged unless it covers exactly those pods and overstates their Ready count.
    """
    covered_pods = [pod for pod in case.diagnosis.pods if matches_selector(budget.selector, pod.labels)]
    ready_count = sum(pod.ready for pod in covered_pods)
    if len(covered_pods) != budget.expected_pods or ready_count >= budget.current_healthy:
        return budget
    allowed_count = min(budget.disruptions_allowed, max(ready_count - budget.desired_healthy, 0))
    return budget.model_copy(update={"current_healthy": ready_count, "disruptions_allowed": allowed_count})


def compute_wave_size(case: Case, is_first_wave: bool) -> int:
    """Return the number of pods to evict in one wave: what the budgets allow, from 1 to a quarter of the pods.

    The size is 1 if `is_first_wave` is true or the target has a quorum.
    """
    if is_first_wave or case.target.traits.has_quorum:
        return 1
    allowed_counts = [budget.disruptions_allowed for pod in case.suspect_pods for budget in list_pod_budgets(case, pod)]
    return max(1, min([len(case.checks) // 4, *allowed_counts]))


def format_eviction_command(namespace: str, pod: Suspect) -> str:
    """Return a command that evicts `pod` with a UID precondition, subject to its disruption budget."""
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    path = f"/api/v1/namespaces/{namespace}/pods/{pod.name}/eviction"
    return f"echo {shlex.quote(json.dumps(body))} | kubectl create --raw {shlex.quote(path)} -f -"


def generate_notes(case: Case) -> Iterator[str]:
    template = case.workload.template
    if budgets := list_pod_budgets(case, case.suspect_pods[0]):
        yield f"Disruption budget {budgets[0].name} allows it."
    if template.empty_dirs:
        yield f"A restart loses the emptyDir {format_list(template.empty_dirs)}."
    notes = replacement.describe_unchecked_secrets(template), replacement.describe_forbidden_kinds(case)
    yield from filter(None, notes)
    if template.mutable_images:
        yield f"New pods pull {format_list(template.mutable_images)} again, and the tag may have moved."
    oldest_start = min(pod.started_at for pod in case.suspect_pods)
    for config_map in case.observations.config_maps or ():
        if config_map.edited_at > oldest_start:
            age = format_duration(case.now - config_map.edited_at)
            yield f"New pods pick up ConfigMap {config_map.name}, edited {age} ago."
