"""Errors that the adapters raise and the graphs handle."""

from enum import StrEnum, auto


class ErrorReason(StrEnum):
    TIMEOUT = auto()
    UNREACHABLE = auto()
    CERTIFICATE = auto()  # the server's certificate failed verification
    HTTP_STATUS = auto()
    TOO_LARGE = auto()
    MALFORMED = auto()
    INCOMPLETE = auto()  # a partial query result, or a truncated model reply
    MISSING_PACKAGE = auto()
    OTHER = auto()


class BackendError(Exception):
    """An external system returned no usable response. The message is safe to show on a card.

    Branch on `reason` and on `status`, the HTTP status of an error response, never on the message.
    """

    def __init__(self, message: str, *, reason: ErrorReason = ErrorReason.OTHER, status: int | None = None) -> None:
        super().__init__(message)
        self.reason, self.status = ErrorReason.HTTP_STATUS if status else reason, status


class NotAllowedError(BackendError):
    """The credentials lack permission to read this kind of object in this scope."""


class OutOfScopeError(NotAllowedError):
    """The request is outside the namespace that this installation is restricted to. Not retryable."""


class DeclinedError(Exception):
    """The question cannot be answered exactly. The message is the user-facing reason."""

    def __init__(self, reason: str, reason_zh: str = "") -> None:
        super().__init__(reason)
        self.reason_zh = reason_zh or reason
