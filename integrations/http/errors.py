"""Maps HTTP failures to `BackendError`, with the same messages and reasons for every backend."""

import os
import ssl

from graphs.errors import BackendError, ErrorReason
from graphs.formatting import format_bytes, format_duration
from graphs.masking import build_excerpt


class HttpStatusError(BackendError):
    def __init__(self, backend: str, status: int, body: bytes) -> None:
        self.detail = build_excerpt(body.decode(errors="replace"), 200)
        super().__init__(f"{backend} answered {status}: {self.detail or 'no reason given'}", status=status)


def build_connection_error(backend: str, error: BaseException) -> BackendError:
    """Return a `BackendError` with the root cause of `error`, without the HTTP library's wrapper exceptions."""
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = cause
    if isinstance(error, ConnectionError) and error.errno:
        detail = os.strerror(error.errno)
    else:  # `str` of an aiohttp error includes the URL, which may contain the proxy password
        detail = str(getattr(error, "strerror", None) or getattr(error, "message", None) or error)
    return BackendError(
        f"{backend} could not be reached: {build_excerpt(detail or type(error).__name__, 200)}.",
        reason=ErrorReason.CERTIFICATE if isinstance(error, ssl.SSLCertVerificationError) else ErrorReason.UNREACHABLE,
    )


def build_timeout_error(backend: str, seconds: float) -> BackendError:
    return BackendError(f"{backend} did not answer within {format_duration(seconds)}.", reason=ErrorReason.TIMEOUT)


def build_size_error(backend: str, max_bytes: int) -> BackendError:
    return BackendError(f"{backend}'s answer is larger than {format_bytes(max_bytes)}.", reason=ErrorReason.TOO_LARGE)


def build_malformed_error(backend: str, url_setting: str) -> BackendError:
    return BackendError(f"{backend}'s answer is not a query result. Check {url_setting}.", reason=ErrorReason.MALFORMED)
