import json
import math
import shlex
from collections.abc import Sequence
from typing import Literal

from graphs.actions import guards, replacement, scheduling
from graphs.actions.collectors import CAPACITY, build_application_collector
from graphs.actions.draft import Action, Draft
from graphs.actions.gitops import check_gitops
from graphs.actions.scheduling import count_fitting_pods, get_pod_resources, is_capacity_known, simulate_placement
from graphs.analysis.case import Case
from graphs.analysis.load import MIN_SURGE_FACTOR, compute_surge_factor
from graphs.collectors.conditional import AUTOSCALER
from graphs.collectors.dependencies import DEPENDENCIES
from graphs.formatting import format_count
from graphs.models.controllers import GitOps
from graphs.models.diagnosis import Suspect
from graphs.models.writes import Edit

MAX_SCALE_FACTOR = 2


def build_draft(case: Case, pods: Sequence[Suspect]) -> Draft:
    workload, autoscaler = case.workload, case.observations.autoscaler
    if reason := _check_scalable(case):
        return Draft(unsafe=[reason])
    current_count = workload.desired
    needed_count = math.ceil(current_count * min(compute_surge_factor(case) or MIN_SURGE_FACTOR, MAX_SCALE_FACTOR))
    if autoscaler and current_count < autoscaler.maximum:
        needed_count = min(needed_count, autoscaler.maximum)
    capacity, constraint = _compute_capacity(case, needed_count - current_count)
    target_count = min(needed_count, current_count + capacity)
    if target_count <= current_count:
        return Draft(unsafe=[f"There is no room for another pod: {constraint} would refuse it."])

    edit, has_capacity_data = _build_edit(case, target_count), is_capacity_known(case)
    gitops_blocker, note = check_gitops(case, _get_edited_gitops(case), edit.field, edit.text)
    added_pods = format_count(target_count - current_count, "more pod")
    return Draft(
        label=f"Scale to {target_count}",
        edit=edit,
        unsafe=[
            gitops_blocker,
            guards.check_rollout(case),
            replacement.check_new_pods(case),
            None if has_capacity_data else scheduling.check_pending_pods(case),
        ],
        notes=[
            f"{needed_count} would fit the traffic, but {constraint} allows only {target_count}."
            if target_count < needed_count
            else f"The {'nodes and ' if has_capacity_data else ''}quotas have room for {added_pods}.",
            None if has_capacity_data else "I cannot see the room on the nodes, so new pods may stay Pending.",
            "It stays so until someone scales it back.",
            note,
        ],
        undo=_format_command(case, edit, edit.before),
        command=_format_command(case, edit, edit.after),
    )


def _get_edited_gitops(case: Case) -> GitOps | None:
    """Return the GitOps controller of the edited object: the autoscaler if there is one, else the workload."""
    return (case.observations.autoscaler or case.workload).gitops


def _check_scalable(case: Case) -> str | None:
    workload, autoscaler = case.workload, case.observations.autoscaler
    if not autoscaler:
        if workload.managed_by:
            return guards.check_operator(case)
        if case.target.kind != "Deployment":
            return f"Only a Deployment is scaled without an autoscaler, and this is a {case.target.kind}."
        return "A single replica may have to run alone. Add one if it is safe." if workload.desired == 1 else None
    if autoscaler.managed_by:
        return f"{autoscaler.managed_by} manages its autoscaler and would undo an edit. Raise the limit there."
    if autoscaler.desired > autoscaler.current:
        return f"Autoscaler {autoscaler.name} is already scaling it to {autoscaler.desired}."
    return None


def _compute_capacity(case: Case, extra_count: int) -> tuple[int, str]:
    """Return how many more pods fit, and a description of the limiting constraint."""
    pod_resources, placement = get_pod_resources(case), simulate_placement(case, extra_count)
    node_limit = f"its {placement.blocking_rule}" if placement.blocking_rule else "the room on the nodes"
    limits = [(placement.pod_count if is_capacity_known(case) else extra_count, node_limit)]
    for quota in case.observations.quotas or ():
        if (pod_count := count_fitting_pods(pod_resources, quota.remaining)) is not None:
            limits.append((pod_count, f"quota {quota.name}"))
    return min(limits)


def _build_edit(case: Case, count: int) -> Edit:
    """Return the edit that scales to `count` pods. An autoscaler would revert `replicas`, so its bounds are edited."""
    workload, autoscaler = case.workload, case.observations.autoscaler
    if not autoscaler:
        before = workload.desired
        text = f"scale from {before} to {count} replicas"
        return Edit(field="replicas", name=case.target.name, uid=workload.uid, before=before, after=count, text=text)
    at_maximum = workload.desired >= autoscaler.maximum
    before = autoscaler.maximum if at_maximum else autoscaler.minimum
    field: Literal["minReplicas", "maxReplicas"] = "maxReplicas" if at_maximum else "minReplicas"
    text = f"raise {field} of autoscaler {autoscaler.name} from {before} to {count}"
    return Edit(field=field, name=autoscaler.name, uid=autoscaler.uid, before=before, after=count, text=text)


def _format_command(case: Case, edit: Edit, value: object) -> str:
    namespace_arguments = ["-n", case.target.namespace]
    if edit.field == "replicas":
        return shlex.join(["kubectl", "scale", f"deployment/{edit.name}", *namespace_arguments, f"--replicas={value}"])
    patch = json.dumps({"spec": {edit.field: value}})
    return shlex.join(["kubectl", "patch", f"hpa/{edit.name}", *namespace_arguments, "-p", patch])


ACTION = Action(
    name="scale",
    permission="scale",
    advice="scale up",
    noun="scale-up",
    doing="scaling up",
    done="scaled up",
    draft=build_draft,
    collectors=[AUTOSCALER, DEPENDENCIES, build_application_collector(_get_edited_gitops), CAPACITY],
    shares_backlog=True,
)
