"""Builds a case's verdict, and a plan if a fix is both useful and safe."""

from collections.abc import Sequence

from graphs.actions import ACTIONS, guards
from graphs.actions.draft import Action, Draft
from graphs.analysis.case import Case
from graphs.causes.analyzer import is_severe_workload
from graphs.models.diagnosis import Finding, Suspect, Verdict
from graphs.models.fix import Plan
from graphs.models.policy import FixRules
from graphs.models.run import RunRequest
from graphs.verdicts.builder import build_severe_verdict
from graphs.verdicts.no_suspects import build_no_suspect_verdict
from graphs.verdicts.node import build_node_verdict

NO_RESTART_WARNING_CAUSES = ("unclear", "job_failed")


def select_action(case: Case, finding: Finding | None) -> Action | None:
    """Return the action that `finding` proposes, or None. The workload must be severe, so that a fix is verifiable."""
    return ACTIONS.get(finding.remedy) if finding and is_severe_workload(case) else None


def build_verdict_and_plan(
    case: Case, finding: Finding | None, request: RunRequest, rules: FixRules, cluster: str
) -> tuple[Verdict, Plan | None]:
    if case.target.kind == "Node":
        return build_node_verdict(case, finding), None
    if not finding:
        return build_no_suspect_verdict(case.diagnosis, request.alert_firing), None
    verdict = build_severe_verdict(case, finding)
    if not (action := select_action(case, finding)):
        needs_warning = finding.remedy != "wait" and finding.cause not in NO_RESTART_WARNING_CAUSES
        return _append_advice(verdict, "do not restart" if needs_warning and case.diagnosis.needs_checks else ""), None

    draft, safety_blockers = build_checked_draft(case, action, verdict.suspects, request.run_id)
    safety_blockers += filter(None, [draft.would_fail])
    plan = Plan(
        action=action.name,
        cluster=cluster,
        workload_uid=case.workload.uid,
        revision=case.newest_revision.hash if case.newest_revision else "",
        edit=draft.edit,
        pods=tuple(draft.pods),
        trigger_symptoms=case.symptom_kinds | {symptom.kind for symptom in case.diagnosis.symptoms if not draft.pods},
        label=draft.label,
        warning=draft.warning,
        notes=tuple(filter(None, draft.notes)),
        undo=draft.undo,
        expires_at=case.now + rules.approval_ttl,
    )
    policy_blockers = guards.check_fix_rules(case, action, rules, request.run_id)
    if action.name in request.failed_actions:
        policy_blockers.append(f"A {action.noun} was already tried in this incident and did not help.")
    if action.name in request.undone_actions:
        policy_blockers.append(f"A {action.noun} was already made in this incident, and someone else undid it.")
    if plan.fingerprint in request.denied_fingerprints:
        policy_blockers.append("This was denied earlier.")
    # Show the manual command if only policy blocks the fix: an operator may override that.
    verdict = verdict.model_copy(update={"command": None if safety_blockers else draft.command})
    if blockers := (*safety_blockers, *filter(None, policy_blockers)):
        return _append_advice(verdict, f"no {action.noun} offered").model_copy(update={"blockers": blockers}), None
    if permission_blocker := guards.check_permissions(case, action):  # the plan is still shown as a recommendation
        verdict = verdict.model_copy(update={"blockers": (permission_blocker,)})
    return _append_advice(verdict, action.advice), plan


def build_checked_draft(case: Case, action: Action, pods: Sequence[Suspect], holder: str) -> tuple[Draft, list[str]]:
    """Return the draft of `action` for `pods`, and all of its safety blockers."""
    if data_blocker := guards.check_required_data(case, action):
        return Draft(unsafe=[data_blocker]), [data_blocker]
    draft = action.draft(case, pods)
    return draft, [reason for reason in (*draft.unsafe, guards.check_concurrent_fix(case, holder)) if reason]


def _append_advice(verdict: Verdict, advice: str) -> Verdict:
    return verdict.model_copy(update={"headline": f"{verdict.headline}, {advice}"}) if advice else verdict
