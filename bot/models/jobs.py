"""Jobs, with their types, priorities, queues and backlogs."""

from collections.abc import Mapping
from enum import IntEnum, StrEnum
from typing import NamedTuple


class JobType(StrEnum):
    """The type of a job. The values are metric labels, so they must not change."""

    INBOX = "inbox"
    ROUTING = "routing"
    CLICK = "click"
    CLICK_RESPONSE = "answer"
    QUESTION = "question"
    INCIDENT = "incident"
    CARD = "card"
    DIGEST = "digest"
    RECONCILIATION = "tidy"
    SILENCE = "silence"
    NOTIFICATION = "report"
    EXPLANATION = "explanation"
    INSPECTION = "inspection"
    INSPECTION_DIGEST = "bulletin"
    MAINTENANCE = "chore"
    LEASE_SYNC = "leases"


class Priority(IntEnum):
    """Job priority. A higher value runs first."""

    ROUTINE = 0
    NEW = 1
    SEVERE = 2
    INTERACTIVE = 3  # a user waits for the job, or the job waits for a user
    FIXING = 4


class Queue(StrEnum):
    """A job queue, which isolates hanging or overloaded job types. The values are stored in Procrastinate's jobs."""

    INTAKE = "intake"
    CLICKS = "clicks"
    FIXES = "fixes"
    CHECKS = "checks"
    CHAT = "slack"
    QUESTIONS = "questions"
    EXTERNAL = "outside"
    MODELS = "models"


QUEUE_CONCURRENCY = {
    Queue.INTAKE: 3,
    Queue.CLICKS: 8,
    Queue.FIXES: 4,
    Queue.CHECKS: 6,
    Queue.CHAT: 6,
    Queue.QUESTIONS: 2,
    Queue.EXTERNAL: 32,
    Queue.MODELS: 2,
}


class Job(NamedTuple):
    job_type: JobType
    key: str
    priority: int = 0

    @property
    def name(self) -> str:
        return f"{self.job_type} {self.key}"


class Backlog(NamedTuple):
    size: int
    age_seconds: float  # of the oldest job


def compute_max_backlog_age(backlogs: Mapping[JobType, Backlog]) -> float:
    """Return the age in seconds of the oldest job in `backlogs`.

    Explanation jobs are excluded, because they may take minutes and block no user.
    """
    return max(backlog.age_seconds for job_type, backlog in backlogs.items() if job_type is not JobType.EXPLANATION)
