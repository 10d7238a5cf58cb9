"""The results of an inspection."""

from datetime import datetime

from pydantic import Field

from graphs.models.base import Model
from graphs.models.cluster import Target
from graphs.models.diagnosis import Claim, Gap


class Concern(Model):
    check: str
    target: Target
    subject: str = ""  # the container, claim, budget or signal; never a pod, whose name is not stable
    text: str
    evidence: tuple[Claim, ...]
    next_step: str
    urgency: int = 0  # 0 to 2; coarse, so that an increase is significant
    due_at: datetime | None = None  # the projected time of exhaustion
    suppressed_checks: tuple[str, ...] = Field((), exclude=True)  # checks that cannot evaluate `target` meanwhile

    @property
    def key(self) -> str:
        return f"{self.check} {self.target.path} {self.subject}".strip()


class Inspection(Model):
    at: datetime
    extent: str  # a description of the inspected scope
    workloads: int = 0
    concerns: tuple[Concern, ...] = ()  # most urgent first
    ignored: tuple[Concern, ...] = ()  # matched by `inspection.ignore`
    gaps: tuple[Gap, ...] = ()
    checked: tuple[str, ...] = ()  # the checks whose data was complete
    unchecked: tuple[str, ...] = ()
    undecided: dict[str, tuple[str, ...]] = {}  # by check, the paths of targets that are too new or not visible

    def has_evaluated(self, check: str, path: str) -> bool:
        """Return whether `check` evaluated the target at `path`. If false, the absence of a concern proves nothing."""
        return check in self.checked and path not in self.undecided.get(check, ())
