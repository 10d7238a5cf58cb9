import re
import shlex
from collections.abc import Sequence

from graphs.actions import guards, replacement
from graphs.actions.collectors import build_admission_collector, build_application_collector
from graphs.actions.draft import Action, Draft
from graphs.actions.gitops import check_gitops
from graphs.analysis.case import Case, CaseCollector
from graphs.analysis.collector import Collector
from graphs.analysis.revisions import find_previous_revision, is_rolled_back, was_revision_healthy
from graphs.collectors.initial import CONFIG_MAPS
from graphs.formatting import format_list
from graphs.models.cluster import ConfigMap, Revision, Workload
from graphs.models.diagnosis import Suspect
from graphs.models.writes import Edit

CONFIG_CHECKSUM_PATTERN = re.compile(r"(?i)annotation \S*(checksum|hash|reload)")


def build_draft(case: Case, pods: Sequence[Suspect]) -> Draft:
    workload, target = case.workload, case.target
    previous, current = find_previous_revision(case), case.newest_revision
    if not previous or not current:
        return Draft(unsafe=["No earlier revision is left to go back to."])
    if target.kind == "Rollout":
        command = shlex.join(["kubectl", "argo", "rollouts", "undo", target.name, "-n", target.namespace])
        return Draft(unsafe=[f"Argo Rollouts is in charge of its revisions. Use: {command}"])

    def format_undo_command(number: int) -> str:
        target_arguments = [f"{target.kind.lower()}/{target.name}", "-n", target.namespace]
        return shlex.join(["kubectl", "rollout", "undo", *target_arguments, f"--to-revision={number}"])

    changes = format_list(previous.differences, 3)
    git_change = f"revert what made revision {current.number}: {changes}"
    gitops_blocker, note = check_gitops(case, workload.gitops, "template", git_change)
    uid = workload.uid
    text = f"roll back from revision {current.number} to {previous.number}"
    edit = Edit(field="template", name=target.name, uid=uid, before=current.hash, after=previous.hash, text=text)
    return Draft(
        label=f"Roll back to {previous.number}",
        edit=edit,
        unsafe=[
            gitops_blocker,
            "Its rollout is paused, so a rollback would not take effect." if workload.paused else None,
            "It is being changed right now." if workload.spec_pending else None,
            replacement.check_config_maps(previous.template, case.observations.old_config_maps),
            replacement.check_required_objects(case),
            replacement.check_secrets(case, previous.template),
            None if _has_all_pods(case, previous) else replacement.check_webhooks(case),
            guards.check_quorum(case),
            guards.check_operator(case),
            "Its update strategy leaves replacing the pods to a person." if workload.has_manual_updates else None,
            _check_rollback_target(case, previous),
        ],
        notes=[
            "It does not undo database migrations, or edits to ConfigMaps and Secrets.",
            replacement.describe_unchecked_secrets(previous.template),
            note,
        ],
        undo=format_undo_command(current.number),
        command=format_undo_command(previous.number),
    )


def _has_all_pods(case: Case, previous: Revision) -> bool:
    """Return whether `previous` still runs every desired pod, so that a rollback only removes the new ones."""
    return sum(host.revision == previous.hash for host in case.diagnosis.hosts) >= case.workload.desired


def _check_rollback_target(case: Case, previous: Revision) -> str | None:
    """Return a blocker if rolling back to `previous` would not help."""
    if is_rolled_back(case, previous):
        return f"Revision {previous.number} was itself rolled back, so it is no safe place to go."
    if was_revision_healthy(case, previous) is False:
        return f"Revision {previous.number} failed requests too."
    if all(CONFIG_CHECKSUM_PATTERN.match(change) for change in previous.differences):
        return "Only a checksum of its configuration differs, and a rollback would not restore the configuration."
    return None


def _build_rolled_back_workload(case: Case) -> Workload:
    previous, workload = find_previous_revision(case), case.workload
    return workload.model_copy(update={"template": previous.template}) if previous else workload


OLD_CONFIG_MAPS: CaseCollector[Sequence[ConfigMap]] = Collector(
    "old_config_maps",
    "old config maps",
    Sequence[ConfigMap],
    lambda context, case: context.cluster.list_config_maps(_build_rolled_back_workload(case)),
    CONFIG_MAPS.rbac_rules,
    is_needed=find_previous_revision,
)

ACTION = Action(
    name="rollback",
    permission="rollback",
    advice="roll back",
    noun="rollback",
    doing="rolling back",
    done="rolled back",
    draft=build_draft,
    collectors=[
        build_admission_collector(_build_rolled_back_workload),
        build_application_collector(lambda case: case.workload.gitops),
        OLD_CONFIG_MAPS,
    ],
)
