"""Exceptions shared by the `bot` packages."""

from enum import StrEnum, auto


class UsageError(Exception):
    """An error that the user can correct. Its message is printed without a traceback."""


class RefusalReason(StrEnum):
    FIX_NOT_RUNNING = auto()
    FIX_RUNNING = auto()
    ALREADY_DECIDED = auto()
    PLAN_WITHDRAWN = auto()
    PLAN_REPLACED = auto()
    PLAN_EXPIRED = auto()
    NO_PLAN = auto()
    SAME_APPROVER = auto()
    SECOND_SHELL_APPROVER = auto()
    DISJOINT_SELECTIONS = auto()
    EMPTY_SELECTION = auto()
    IDENTITY_REQUIRED = auto()
    INVALID_USER_ID = auto()
    CONFIRMATION_REQUIRED = auto()
    PAUSED = auto()
    FROZEN = auto()
    CONCURRENCY_LIMIT = auto()
    PAUSE_UNREADABLE = auto()
    NOT_PAUSED = auto()
    NOT_PAUSE_OWNER = auto()
    INVALID_DURATION = auto()
    STALE_CARD = auto()
    NO_SILENCEABLE_ALERTS = auto()
    UNKNOWN_VERDICT = auto()
    UNKNOWN_CARD = auto()
    WRONG_CHANNEL = auto()
    CLUSTER_RENAMED = auto()
    OTHER_INSTALLATION = auto()
    PAGES_DISABLED = auto()
    NOT_APPROVER = auto()
    OTHER_TEAM = auto()


class RefusedError(Exception):
    """A user's click or command was refused. `message` is shown to the user, and code tests `reason`."""

    def __init__(self, reason: RefusalReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class StoreError(Exception):
    """A database transaction failed. A retry may succeed."""


class SupersededError(Exception):
    """Raised when another replica has taken over the current job, so this replica must stop writing for it."""
