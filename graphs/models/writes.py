"""Types for writes to a platform: operations, their results, and the lock that serializes fixes."""

from datetime import datetime
from typing import ClassVar, Literal

from graphs.models.base import Model
from graphs.models.cluster import Target

ActionName = str  # a key of `graphs.actions.ACTIONS`
# The sets of writes that the chart's `allow` can grant. Each action uses exactly one.
Permission = Literal["restart", "rollback", "scale", "cordon"]
# Names a cluster-wide Lease. Without it, concurrent fixes of two workloads could each cordon a node.
CORDON_LEASE = Target(namespace="default", kind="Node", name="cordon")


class CountedFix(Model):
    """A fix recorded in the Lease. It counts towards the daily limit, and lets the server audit fixes from the CLI."""

    holder: str
    at: datetime
    action: ActionName = "restart"
    origin: Literal["server", "terminal"] = "server"
    approved_by: str = ""
    summary: str = ""  # the plan's label; after the fix, the changes that it made
    outcome: str | None = None  # None until the fix has ended


class ClusterFixPause(Model):
    """A pause of all fixes. It is stored in the cluster, so that it also applies to the CLI."""

    reason: str
    until: datetime | None = None

    def is_active(self, now: datetime) -> bool:
        return self.until is None or now < self.until


class FixLock(Model):
    """A workload's Lease: its current holder and its recent fixes."""

    version: str | None = None  # None until the Lease exists
    target: Target | None = None  # set by the adapter when it reads the Lease
    holder: str | None = None
    expires_at: datetime | None = None
    fixes: tuple[CountedFix, ...] = ()

    def is_held(self, now: datetime, ignored_holder: str) -> bool:
        return self.holder not in (None, ignored_holder) and self.expires_at is not None and self.expires_at > now


# `pending`: the host to evict still runs. `reverted`: the edited field has its earlier value, or a smaller number.
# `replaced`: the edited object has another template, or no longer exists.
type OperationStatus = Literal["applied", "pending", "reverted", "replaced"]


class Eviction(Model):
    """Replaces the host `name`, only if it still has `uid`."""

    kind: ClassVar[Literal["eviction"]] = "eviction"
    name: str
    uid: str


class Edit(Model):
    """One write to one object, applied only if the object still has `uid` and the field still equals `before`."""

    kind: ClassVar[Literal["edit"]] = "edit"
    field: Literal["template", "replicas", "minReplicas", "maxReplicas", "unschedulable"]
    name: str
    uid: str
    before: str | int | bool
    after: str | int | bool
    text: str

    @property
    def is_cordon(self) -> bool:
        return self.field == "unschedulable" and bool(self.after)

    @property
    def is_uncordon(self) -> bool:
        return self.field == "unschedulable" and not self.after

    def classify_value(self, value: int) -> OperationStatus:
        """Return "applied" if `value` has moved from `before` to `after` or beyond it, else "reverted"."""
        before, after = int(self.before), int(self.after)
        return "applied" if (value - after) * (after - before) >= 0 else "reverted"


type Operation = Eviction | Edit


class OperationState(Model):
    status: OperationStatus
    manager: str | None = None  # the field manager that overwrote an edit, if the API server recorded one
    version: str = ""  # changes with every write to an edit's field; empty if the object is gone


class WriteResult(Model):
    """The platform's response. `gone`: a precondition failed. `refused` is retryable; `failed` is not."""

    result: Literal["done", "gone", "refused", "failed"]
    detail: str = ""
