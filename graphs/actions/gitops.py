"""Predicts whether a GitOps controller would revert an edit."""

from typing import NamedTuple

from graphs.analysis.case import Case
from graphs.models.controllers import GitOps


class GitOpsCheck(NamedTuple):
    blocker: str | None = None
    note: str | None = None


def check_gitops(case: Case, gitops: GitOps | None, field: str, git_change: str) -> GitOpsCheck:
    """Return a blocker or a note if the controller `gitops` may revert an edit of `field`.

    `git_change` describes the equivalent change in Git, and is included in the blocker.
    """
    application = case.observations.application
    if not gitops or not (gitops.is_confirmed or application) or field in gitops.unmanaged_fields:
        return GitOpsCheck()
    controller = f"{gitops.tool} ({gitops.name})"
    is_ignored = field in gitops.ignored_fields or (application and field in application.ignored_fields)
    if is_ignored or field in gitops.contested_fields or (application and not application.self_heals):
        note = f"{controller} manages this, and its next sync may undo it. Make the same change in Git."
        return GitOpsCheck(note=note)
    source = ""
    if application and application.commit:
        source = f" It is at commit {application.commit[:7]} of {application.repository}."
    return GitOpsCheck(f"{controller} {'would' if application else 'may'} undo this. In Git, {git_change}.{source}")
