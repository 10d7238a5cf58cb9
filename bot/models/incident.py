"""The incident model (one target, one card, numbered graph runs) and its rerun and closing rules."""

from collections.abc import Sequence, Set
from datetime import datetime, timedelta
from typing import Literal

from bot.models.jobs import Priority
from graphs.models.base import Model
from graphs.models.calls import Origin
from graphs.models.card import Card
from graphs.models.chart import ChartRequest
from graphs.models.cluster import Target
from graphs.models.diagnosis import Verdict
from graphs.models.fix import Decision
from graphs.models.run import Alert, Report, RunRequest, Subject
from graphs.targets import list_alert_pods

RunReason = Literal["new_kind", "new_alert", "repeat", "resolved", "person", "timer", "origin"]
IncidentOwner = Literal["server", "terminal"]

INACTIVITY_TIMEOUT = timedelta(days=1)
MIN_REPEAT_INTERVAL = timedelta(minutes=1)  # an Alertmanager pair delivers everything twice
STOPPED_FIX_RERUN_DELAY = timedelta(hours=1)
ALERT_RESOLUTION_LAG = timedelta(minutes=5)  # a rule's window keeps it firing for a while after a fix
FLAPPING_WINDOW = timedelta(minutes=30)  # an alert that fires again within this window reopens its incident
OUTAGE_ALERT_WINDOW = timedelta(minutes=2)  # the alerts of one outage arrive within this window
CHILD_RECHECK_INTERVAL = timedelta(minutes=15)  # minimum time before a repeated alert reruns a child incident
MAX_CHILD_INCIDENTS = 200  # per parent; further incidents get their own card
MAX_UNTHROTTLED_RUNS = 4  # after this many runs, new alerts wait for THROTTLED_RUN_INTERVAL
THROTTLED_RUN_INTERVAL = timedelta(seconds=20)
LOOKUP_RETRY_DELAY_RANGE = (timedelta(seconds=30), timedelta(minutes=15))  # minimum and maximum after a failed lookup
# A check that ends within this delay is posted only with its result. With the poll interval, the delay is about 2 s.
INITIAL_CARD_DELAY = timedelta(seconds=1.5)
MAX_PAST_VERDICTS = 20  # summarized on a card
ALERT_REPLY_KEY_PREFIX = "alert:"  # key prefix of a thread reply about new alerts
URGENT_SEVERITIES = ("critical", "page", "high", "error", "fatal", "emergency", "p0", "p1", "sev0", "sev1")


def compute_alert_priority(alerts: Sequence[Alert]) -> Priority:
    """Return the priority of `alerts` from their `severity` and `priority` labels, for use before the first check."""
    severities = {alert.labels.get(key, "").strip().lower() for alert in alerts for key in ("severity", "priority")}
    return Priority.NEW if severities.isdisjoint(URGENT_SEVERITIES) else Priority.SEVERE


def accepts_feedback(report: Report) -> bool:
    """Return whether users can rate the verdict of `report`: it is severe, or was reached while an alert fired."""
    verdict = report.verdict
    return bool(verdict and not report.is_data_unavailable and (verdict.severe or report.request.alert_firing))


class Run(Model):
    number: int
    reason: RunReason
    started_at: datetime
    report: Report
    decision: Decision | None = None  # recorded, but possibly not yet passed to the graph
    first_approval: Decision | None = None  # set when two approvals are required
    stop_reason: str | None = None  # set when a user has asked to stop the fix
    attempts: int = 0  # attempts at the current step

    @property
    def id(self) -> str:
        return self.report.request.run_id

    @property
    def is_fixing(self) -> bool:
        return bool(self.decision and self.decision.kind == "approved" and not self.report.outcome)


class ThreadReply(Model):
    """A message for the card's thread, sent once per `key`."""

    key: str
    card: Card
    mentions_approvers: bool = False
    chart: ChartRequest | None = None


class AffectedService(Model):
    """Summary of a child incident, shown on its parent's card."""

    name: str
    target: Target | None
    path: tuple[str, ...]  # dependency path from this service to the origin
    alerts: tuple[str, ...]  # names of the firing alerts
    recovered: bool = False


class Incident(Model):
    id: int
    cluster: str
    owner: IncidentOwner
    subject: Subject
    opened_at: datetime
    last_activity_at: datetime
    closed_at: datetime | None
    rerun: RunReason | None  # reason for a requested run, which invalidates the open plan
    rerun_at: datetime
    recheck_at: datetime | None  # time of a deferred run; the open plan stays valid until then
    scheduled_at: datetime | None
    priority: int
    merged_into_id: int | None  # the incident for the same workload that this one was merged into
    parent_id: int | None  # the incident with the same origin whose card represents this one
    version: int
    alerts: tuple[Alert, ...]  # a sample per alert name, unless loaded in full for a report
    runs: tuple[Run, ...]  # oldest first; the last two, unless loaded in full for a report
    affected_services: tuple[AffectedService, ...] = ()
    denied_run: Run | None = None  # the latest run whose plan was denied, even if it is not in `runs`

    @property
    def run(self) -> Run | None:
        return self.runs[-1] if self.runs else None

    @property
    def active_run(self) -> Run | None:
        return self.run if self.run and not self.run.report.outcome else None

    @property
    def verdict(self) -> Verdict | None:
        return self.run.report.verdict if self.run else None

    @property
    def previous_verdict(self) -> Verdict | None:
        return self.runs[-2].report.verdict if len(self.runs) > 1 else None

    @property
    def origin(self) -> Origin | None:
        """Return the origin in the latest verdict, which during a rerun is the previous run's verdict."""
        return next((run.report.verdict.origin for run in reversed(self.runs) if run.report.verdict), None)

    @property
    def is_checking(self) -> bool:
        """Return whether a check is running or requested."""
        return not self.run or bool(self.rerun) or self.run.report.status == "checking"

    @property
    def firing_alerts(self) -> list[Alert]:
        return [alert for alert in self.alerts if alert.firing]

    @property
    def target(self) -> Target | None:
        return self.run.report.target if self.run else self.subject.target

    @property
    def namespace(self) -> str:
        """Return the target's namespace, or the alert's `namespace` label if no target was resolved."""
        return self.target.namespace if self.target else self.subject.labels.get("namespace", "")

    @property
    def is_interactive(self) -> bool:
        """Return whether a user requested a check or was asked for a decision."""
        involves_user = (run.reason == "person" or run.report.status == "waiting" or run.decision for run in self.runs)
        return self.rerun == "person" or any(involves_user)

    @property
    def is_grouped(self) -> bool:
        """Return whether the parent's card represents this incident.

        A check that a user requests ungroups the incident until the next check.
        """
        return bool(self.parent_id) and "person" not in (self.rerun, self.run and self.run.reason)

    @property
    def unrecovered_services(self) -> list[AffectedService]:
        return [service for service in self.affected_services if not service.recovered]

    @property
    def is_unhealthy(self) -> bool:
        """Return whether the target is unhealthy or still being checked, which is required of a parent incident."""
        if self.closed_at or (self.run and self.run.report.status in ("fixed", "not_needed")):
            return False
        if self.is_checking:
            return True
        return bool(self.verdict and (self.verdict.severe or self.verdict.cause == "no_pods"))

    def should_rerun(self, reason: RunReason, now: datetime) -> bool:
        """Return whether `reason` justifies another graph run at `now`."""
        run = self.run
        if run is None or self.closed_at or run.is_fixing:
            return False
        status = run.report.status
        if status == "fixed":  # about to close; its remaining alerts must not overwrite the result
            return reason in ("person", "new_kind")
        if reason in ("person", "resolved"):
            return True
        # The card lists the changes of a stopped fix, and alerts caused by that fix must not overwrite them.
        fix_outcome = run.report.outcome if run.report.applied_changes else None
        if fix_outcome and self.firing_alerts and now - fix_outcome.at < STOPPED_FIX_RERUN_DELAY:
            return False
        if reason in ("new_kind", "origin"):
            return True
        if status in ("checking", "waiting"):
            return False
        if self.parent_id and reason != "timer":
            return now - run.started_at >= CHILD_RECHECK_INTERVAL
        return reason != "repeat" or status == "expired" or now - run.started_at >= MIN_REPEAT_INTERVAL

    def compute_next_run_time(self, reason: RunReason, now: datetime) -> datetime:
        """Return the earliest start time of a run for `reason`.

        Runs for new alerts are throttled, so that an alert storm cannot keep invalidating the plan.
        """
        if self.run and self.run.number >= MAX_UNTHROTTLED_RUNS and reason in ("new_kind", "new_alert"):
            return max(now, self.run.started_at + THROTTLED_RUN_INTERVAL)
        return now

    def build_next_request(self, run_id: str) -> RunRequest:
        previous = self.run.report.request if self.run else RunRequest(run_id=run_id, subject=self.subject)
        plan = self.run.report.plan if self.run else None
        status = self.run.report.status if self.run else None
        denied = {plan.fingerprint} if plan and status == "denied" else set()
        return RunRequest(
            run_id=run_id,
            subject=self.subject,
            alert_firing=bool(self.firing_alerts) or any(service.alerts for service in self.unrecovered_services),
            alert_pods=list_alert_pods(alert.labels for alert in self.firing_alerts),
            denied_fingerprints=previous.denied_fingerprints | denied,
            failed_actions=previous.failed_actions | ({plan.action} if plan and status == "no_help" else set()),
            undone_actions=previous.undone_actions | ({plan.action} if plan and status == "undone" else set()),
        )

    @property
    def next_check_at(self) -> datetime | None:
        """Return the time of the next check, or None if none is needed.

        This is the time that the verdict requests, a backoff while backend data is missing, or the end of
        `ALERT_RESOLUTION_LAG` for an all-clear child incident whose alerts still fire.
        """
        if not self.run or not (outcome := self.run.report.outcome):
            return None
        report, (min_delay, max_delay) = self.run.report, LOOKUP_RETRY_DELAY_RANGE
        verdict = report.verdict
        if self.parent_id and self.firing_alerts and verdict and verdict.is_all_clear:
            return outcome.at + ALERT_RESOLUTION_LAG
        lacks_data = report.is_data_unavailable or (verdict and verdict.blockers and verdict.gaps)
        if self.firing_alerts and outcome.kind == "reported" and lacks_data:
            return outcome.at + min(max(outcome.at - self.opened_at, min_delay), max_delay)
        return verdict.check_again_at if verdict else None

    def can_reopen(self, now: datetime) -> bool:
        """Return whether an alert at `now` reopens this incident. A recurrence after a fix opens a new incident."""
        was_fixed = self.run and self.run.report.status == "fixed"
        return not was_fixed and now - self.last_activity_at < FLAPPING_WINDOW

    def has_new_alerts(self, alerts: Sequence[Alert], known_pods: Set[str]) -> bool:
        """Return whether `alerts` has a name that is not firing yet, or a pod outside the suspects and `known_pods`."""
        suspects = {suspect.name for suspect in self.verdict.suspects} if self.verdict else set()
        firing_names = {alert.name for alert in self.firing_alerts}
        pods = {alert.labels["pod"] for alert in alerts if "pod" in alert.labels}
        has_new_pod = bool(suspects and pods - suspects - known_pods)
        return any(alert.name not in firing_names for alert in alerts) or has_new_pod

    def replace_report(self, report: Report) -> Incident:
        """Return a copy of this incident whose current run has `report`."""
        return self.model_copy(update={"runs": (*self.runs[:-1], self.runs[-1].model_copy(update={"report": report}))})

    def should_close(self, now: datetime) -> bool:
        run = self.run
        if not run or not run.report.outcome or self.rerun or self.recheck_at:
            return False
        report = run.report
        is_unmeasurable = report.location is not None and not report.verdict and not report.location.lookup_failed
        is_clear = is_unmeasurable or bool(report.verdict and report.verdict.is_all_clear)
        is_inactive = now - self.last_activity_at >= INACTIVITY_TIMEOUT
        return report.status == "fixed" or (is_clear and not self.firing_alerts) or is_inactive
