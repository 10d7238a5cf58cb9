"""Types for a fix: plan, decision, waves, changes and verification result."""

import hashlib
from datetime import datetime
from typing import Literal

from pydantic import Field

from graphs.models.base import Model
from graphs.models.diagnosis import Snapshot, Suspect, SymptomKind
from graphs.models.writes import ActionName, Edit, Eviction, Operation


class Plan(Model):
    action: ActionName
    cluster: str
    workload_uid: str
    revision: str
    edit: Edit | None = None  # applied before any eviction
    pods: tuple[Suspect, ...] = ()  # to evict, worst first
    excluded_pods: tuple[Suspect, ...] = ()  # excluded by the approver
    trigger_symptoms: frozenset[SymptomKind]
    label: str
    warning: str | None = None  # shown first
    notes: tuple[str, ...] = ()
    undo: str
    expires_at: datetime
    approvals: int = 0  # the number required; 0 if the plan is display-only

    @property
    def fingerprint(self) -> str:
        """Return a hash that is equal for plans that would make the same changes."""
        uids = sorted(pod.uid for pod in self.pods)
        edit = f"{self.edit.field} {self.edit.uid} {self.edit.before}" if self.edit else ""
        parts = [self.action, self.cluster, self.workload_uid, self.revision, edit, *uids]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]

    def restrict_to_pods(self, uids: frozenset[str]) -> Plan:
        selected = tuple(pod for pod in self.pods if pod.uid in uids)
        excluded = tuple(pod for pod in self.pods if pod.uid not in uids)
        return self.model_copy(update={"pods": selected, "excluded_pods": excluded})


DEFAULT_CHAT_PROVIDER = "slack"  # of an id without a provider, in settings, stored data and JSON output


class Person(Model):
    id: str
    name: str
    provider: str = Field(DEFAULT_CHAT_PROVIDER, exclude_if=lambda name: name == DEFAULT_CHAT_PROVIDER)

    @property
    def qualified_id(self) -> str:
        return qualify_id(self.provider, self.id)


def qualify_id(provider: str, member_id: str) -> str:
    """Return an id that is unique across chat providers: `provider:member_id`, without a prefix for the default."""
    return member_id if provider == DEFAULT_CHAT_PROVIDER else f"{provider}:{member_id}"


class Decision(Model):
    kind: Literal["approved", "denied", "expired", "recovered", "replaced"]
    at: datetime
    by: Person | None = None
    first_approver: Person | None = None  # set if two approvals are required
    selected_pod_uids: frozenset[str] | None = None  # None means all pods

    @property
    def approvers(self) -> list[Person]:
        return [person for person in (self.first_approver, self.by) if person]

    @property
    def approver_names(self) -> str:
        return " and ".join(person.name for person in self.approvers)


class Wave(Model):
    number: int
    edit: Edit | None = None
    pods: tuple[Suspect, ...]
    deferred_pods: tuple[Suspect, ...]
    checked_at: datetime
    original_uids: frozenset[str]  # any other pod is a replacement
    wait_reason: str | None = None  # set on an empty wave, which waits for samples of `deferred_pods`
    waiting_since: datetime | None = None


ChangeResult = Literal["intended", "done", "gone", "refused", "failed", "not_done", "unknown"]


class ClusterChange(Model):
    """One attempt to evict a pod or to edit an object."""

    wave: int
    name: str
    uid: str
    at: datetime
    result: ChangeResult
    detail: str = ""
    logs_saved: bool = False
    edit: Edit | None = None
    field_version: str | None = None  # `OperationState.version` before the call

    @property
    def operation(self) -> Operation:
        return self.edit or Eviction(name=self.name, uid=self.uid)

    @property
    def text(self) -> str:
        return self.edit.text if self.edit else f"evict {self.name}"

    @property
    def may_be_applied(self) -> bool:
        return self.result in ("done", "unknown", "intended")


VerificationState = Literal[
    "too_early", "more_to_do", "fixed", "partly_fixed", "no_help", "unverified", "undone", "blocked"
]


class VerificationResult(Model):
    state: VerificationState
    detail: str
    verified_count: int = 0  # replacements that have passed verification
    snapshot: Snapshot | None = None
    next_check_at: datetime | None = None
    is_insufficient: bool = False  # `partly_fixed` because the plan was insufficient, not because pods were excluded
    rejected_since: datetime | None = None  # since when the cluster has rejected or not scheduled a replacement


class InterruptPayload(Model):
    """What an interrupted run waits for, and until when."""

    waits_for: Literal["person", "time"]
    until: datetime
