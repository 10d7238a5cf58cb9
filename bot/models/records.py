"""Stored models other than incidents."""

from datetime import datetime, timedelta
from typing import Any, Literal

from graphs.formatting import format_count
from graphs.models.base import Model
from graphs.models.fix import Person
from graphs.models.run import Notification
from graphs.models.writes import ClusterFixPause

AuditEntryKind = Literal[
    "proposal", "click", "decision", "refusal", "change", "outcome", "stop", "pause", "resume", "silence", "feedback"
]
IncidentEventType = Literal["incident.verdict", "incident.plan_ended", "incident.fix_ended", "incident.recovered"]

SILENCE_POLL_INTERVAL = timedelta(minutes=1)
# If an alert resolves during a silence and fires again, Alertmanager treats it as already sent. This is its default
# `repeat_interval`, after which it sends the alert regardless.
POST_SILENCE_POLL_DURATION = timedelta(hours=4)


class NotificationBatch(Model):
    """Webhook deliveries that were committed in one row."""

    notifications: tuple[Notification, ...]


class AuditEntry(Model):
    at: datetime
    kind: AuditEntryKind
    text: str
    by: Person | None = None
    cluster: str | None = None
    target: str | None = None
    incident: int | None = None
    run: str | None = None
    details: dict[str, Any] = {}


class FixPauseRecord(Model):
    """One user's pause of all fixes, created by `/triage pause`."""

    by: Person
    at: datetime
    until: datetime | None = None
    lease_reason: str | None = None  # set if the pause was adopted from a Lease that this database did not write

    @property
    def fix_pause(self) -> ClusterFixPause:
        """Return the content of the pause Lease. It names no person, because every cluster user may read the Lease."""
        reason = f"All fixes were paused in Slack at {self.at:%F %T} UTC."
        return ClusterFixPause(reason=reason if self.lease_reason is None else self.lease_reason, until=self.until)

    @property
    def text(self) -> str:
        end = f"{self.until:%a %H:%M} UTC" if self.until else "`/triage resume`"
        return f"{self.by.name} has paused all fixes until {end}."


class Silence(Model):
    """One click on Silence, which may require several silences in Alertmanager."""

    idempotency_key: str  # written to the silences' comments, to look them up
    incident: int
    by: Person
    at: datetime
    until: datetime
    state: Literal["wanted", "in_doubt", "failed", "made", "ended"] = "wanted"
    scope: dict[str, str]  # labels common to all its alerts
    fingerprints: frozenset[str]
    missing_since: dict[str, datetime] = {}  # by fingerprint: when Alertmanager stopped listing the alert
    was_attempted: bool = False  # a create request may have been sent
    lookup_failed: bool = False  # the last poll of Alertmanager failed

    @property
    def text(self) -> str:
        summary = f"{format_count(len(self.fingerprints), 'alert')} until {self.until:%a %H:%M} UTC"
        if self.state in ("made", "ended"):
            return f"{self.by.name} has silenced {summary}."
        return f"{self.by.name} has asked to silence {summary}, and Alertmanager has yet to confirm it."

    def apply_expiry(self, now: datetime) -> Silence:
        """Return this silence with the state "ended" or "failed" if `now` has reached `until`."""
        if now < self.until:
            return self
        return self.model_copy(update={"state": "failed" if self.state == "in_doubt" else "ended"})

    def compute_next_poll_time(self, now: datetime) -> datetime | None:
        """Return when to poll Alertmanager next, or None if polling is finished."""
        if self.state == "ended":
            needs_poll = (self.missing_since or self.lookup_failed) and now < self.until + POST_SILENCE_POLL_DURATION
            return now + SILENCE_POLL_INTERVAL if needs_poll else None
        return None if self.state == "failed" else min(now + SILENCE_POLL_INTERVAL, max(self.until, now))


class IncidentEvent(Model):
    """An incident state change that is sent to destinations other than Slack."""

    id: str
    type: IncidentEventType
    at: datetime
    incident: int
    name: str
    state: str
    lines: tuple[str, ...]
    facts: dict[str, Any]  # included in the webhook payload

    @property
    def headline(self) -> str:
        return f"{self.name}: {self.state}"

    @property
    def is_recovery(self) -> bool:
        return self.type == "incident.recovered" or self.facts["status"] == "fixed"


class DigestLine(Model):
    incident: int
    name: str
    state: str
    group: Literal["severe", "checking", "unchecked", "quiet", "over"]
    approvers: tuple[str, ...]
