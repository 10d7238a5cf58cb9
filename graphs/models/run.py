"""Types for one run of the incident graph: its request, its outcome and its report."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from graphs.models.base import Model
from graphs.models.cluster import Target
from graphs.models.diagnosis import Verdict
from graphs.models.fix import ClusterChange, Decision, Plan, VerificationResult
from graphs.models.writes import ActionName

NO_DATA_ALERT = "DatasourceNoData"


class Alert(Model):
    fingerprint: str
    starts_at: datetime
    start_is_known: bool = True  # if False, `starts_at` is the time of receipt
    ends_at: datetime | None = None
    firing: bool
    labels: dict[str, str]
    source: str = ""  # the name of the webhook that received it
    summary: str = ""
    url: str | None = None
    runbook: str | None = None
    dashboard: str | None = None
    represented_count: int = Field(1, exclude=True)  # above 1 if only a sample of similar alerts is loaded

    @property
    def name(self) -> str:
        return self.labels.get("alertname") or "Unnamed alert"


class Notification(Model):
    """One delivery of an alert group. It may omit alerts, whose state only `all_resolved` then indicates."""

    group: str | None = None
    all_resolved: bool = False
    alerts: tuple[Alert, ...]


class Subject(Model):
    """What to triage: a known workload, a name that a user typed, or an alert's labels."""

    target: Target | None = None
    name: str | None = None
    labels: dict[str, str] = {}


ResolutionReason = Literal[
    "lookup_failed",  # the cluster could not be queried
    "unknown_name",  # no workload has the name that a user gave
]


class TargetResolution(Model):
    """A resolved target, or the reason why none was found."""

    target: Target | None = None
    problem: str = ""
    choices: tuple[Target, ...] = ()
    reason: ResolutionReason | None = None  # set for the problems that callers handle separately

    @property
    def lookup_failed(self) -> bool:
        return self.reason == "lookup_failed"


class RunRequest(Model):
    run_id: str
    subject: Subject
    alert_firing: bool = False
    alert_pods: tuple[str, ...] = ()  # the pod names in the firing alerts
    denied_fingerprints: frozenset[str] = frozenset()  # of plans
    failed_actions: frozenset[ActionName] = frozenset()  # earlier in this incident
    undone_actions: frozenset[ActionName] = frozenset()  # reverted by someone else, earlier in this incident


class TimelineEntry(Model):
    at: datetime
    text: str


OutcomeKind = Literal[
    "reported",
    "denied",
    "expired",
    "withdrawn",
    "not_needed",
    "stopped",
    "fixed",
    "partly_fixed",
    "no_help",
    "unverified",
    "undone",
]


class Outcome(Model):
    kind: OutcomeKind
    at: datetime
    detail: str = ""


class Report(Model):
    """The current state of a run. The run has ended once `outcome` is set."""

    request: RunRequest
    location: TargetResolution | None = None
    verdict: Verdict | None = None
    plan: Plan | None = None
    decision: Decision | None = None
    changes: tuple[ClusterChange, ...] = ()
    recovery: VerificationResult | None = None
    outcome: Outcome | None = None
    timeline: tuple[TimelineEntry, ...] = ()

    @property
    def target(self) -> Target | None:
        return self.location.target if self.location else self.request.subject.target

    @property
    def is_data_unavailable(self) -> bool:
        if self.verdict:
            return self.verdict.cause == "could_not_see"
        return bool(self.location and self.location.lookup_failed)

    @property
    def applied_changes(self) -> list[ClusterChange]:
        return [change for change in self.changes if change.result == "done"]

    @property
    def is_insufficient(self) -> bool:
        """Return whether the whole plan was applied, and improved the service without restoring it."""
        return self.status == "partly_fixed" and bool(self.recovery and self.recovery.is_insufficient)

    @property
    def needs_attention(self) -> bool:
        """Return whether the fix ended in a state that requires manual intervention."""
        return self.status in ("stopped", "no_help", "unverified", "undone") or self.is_insufficient

    @property
    def status(self) -> OutcomeKind | Literal["checking", "waiting", "fixing"]:
        if self.outcome:
            return self.outcome.kind
        if self.decision and self.decision.kind == "approved":
            return "fixing"
        return "waiting" if self.plan else "checking"
