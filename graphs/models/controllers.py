"""The controllers that manage a workload, and their status."""

from datetime import datetime
from typing import Literal

from graphs.models.base import Model


class GitOps(Model):
    """A controller that syncs an object from Git, according to the object's metadata."""

    tool: Literal["Argo CD", "Flux", "Flux Helm"]
    name: str
    is_confirmed: bool = True  # False if inferred from the label that older Argo CD and Helm charts both set
    namespace: str | None = None  # of a Kustomization or a HelmRelease
    object_kind: str = ""  # these three identify the synced object
    object_namespace: str = ""
    object_name: str = ""
    unmanaged_fields: tuple[str, ...] = ()  # of `spec`; the manifest in Git leaves them out
    contested_fields: tuple[str, ...] = ()  # of `spec`; another manager owns them, so Git may leave them out
    ignored_fields: tuple[str, ...] = ()  # of `spec`; exempt from drift correction


class Application(Model):
    """The sync policy of an Argo CD Application, a Flux Kustomization or a Flux HelmRelease."""

    name: str
    self_heals: bool
    repository: str = ""
    commit: str = ""
    ignored_fields: tuple[str, ...] = ()  # of the synced object's `spec`; their drift is not corrected


class Canary(Model):
    """An Argo Rollout that is in progress between two revisions."""

    revision: str
    progress: str


class JobRun(Model):
    """A Job, or the latest Job of a CronJob."""

    name: str
    state: Literal["running", "succeeded", "failed"]
    reason: str = ""
    at: datetime


class Autoscaler(Model):
    name: str
    uid: str
    minimum: int
    maximum: int
    current: int
    desired: int
    is_limited_by_maximum: bool = False  # it would scale above `maximum`
    managed_by: str | None = None  # a controller that would revert an edit
    gitops: GitOps | None = None
