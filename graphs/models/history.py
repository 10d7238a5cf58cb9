"""Types for earlier incidents. They are only displayed, and never affect a verdict or a plan."""

from datetime import datetime, timedelta

from graphs.models.base import Model
from graphs.models.run import OutcomeKind
from graphs.models.writes import ActionName

RELAPSE_WINDOW = timedelta(hours=1)  # a failure this soon after "fixed" counts as a recurrence


class PastFix(Model):
    action: ActionName
    outcome: OutcomeKind
    relapsed: bool = False
    other_cause: str | None = None  # the cause it was approved for, if different from the enclosing verdict's


class PastVerdict(Model):
    """One cause in one incident, regardless of how many runs found it."""

    incident: int
    cluster: str
    workload: str
    cause: str
    origin: str | None = None  # set if the failure originated elsewhere
    headline: str
    at: datetime
    severe: bool = True
    is_open: bool = False
    marked_right: int = 0  # number of users
    marked_wrong: int = 0
    fixes: tuple[PastFix, ...] = ()  # of the whole incident, oldest first
