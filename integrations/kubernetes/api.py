"""The API server's client. It returns raw bodies: the library's generated models are slow and reject valid objects."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from pydantic import ValidationError

from graphs.errors import BackendError, ErrorReason, NotAllowedError
from graphs.masking import build_excerpt
from graphs.models.kubernetes import KubernetesSchema
from graphs.models.kubernetes.base import read_nested
from integrations.http.client import Query
from integrations.http.concurrency import ConcurrencyLimiter
from integrations.kubernetes.connection import KubernetesConnection, KubernetesRequest
from integrations.kubernetes.credentials import KubernetesCredentials

Json = dict[str, Any]

WRITE_CONCURRENCY = 2
UNKNOWN_PATH_BODY = b"404 page not found"  # the server's only 404 that is not a Status object


class _TypeMeta(KubernetesSchema):
    kind: str


class _Status(KubernetesSchema):
    message: str
    causes: tuple[_Status, ...] = read_nested((), "details", "causes")


class KubernetesResponse(NamedTuple):
    status: int
    body: bytes

    @property
    def message(self) -> str:
        """The server's error message, followed by the causes that it lists."""
        try:
            status = _Status.model_validate_json(self.body)
            text = " ".join(item.message for item in (status, *status.causes))
        except ValidationError:
            text = self.body.decode(errors="replace")
        return build_excerpt(text, 300)

    def require_success(self) -> bytes:
        if self.status == 401:
            message = f"Kubernetes refused the credentials, also when read afresh (401: {self.message})."
            raise BackendError(message, status=401)
        if self.status >= 300:
            error_class = NotAllowedError if self.status == 403 else BackendError
            raise error_class(f"Kubernetes answered {self.status}: {self.message}", status=self.status)
        return self.body

    def parse_body[T: KubernetesSchema](self, schema: type[T]) -> T:
        with translate_parse_errors():
            return schema.model_validate_json(self.require_success())


class KubernetesApi:
    def __init__(self, context: str | None, timeout: timedelta, concurrency: int = 16) -> None:
        credentials = KubernetesCredentials(context)
        self.context, self.namespace = credentials.context, credentials.namespace
        self.in_cluster = credentials.in_cluster
        self._connection = KubernetesConnection(credentials, timeout)
        self._read_limiter = ConcurrencyLimiter("Kubernetes", timeout, concurrency)
        # Writes have their own limiter: the check that precedes a write would go stale behind queued reads.
        self._write_limiter = ConcurrencyLimiter("Kubernetes", timeout, WRITE_CONCURRENCY)

    async def aclose(self) -> None:
        await self._connection.aclose()

    async def send_request(
        self,
        method: str,
        path: str,
        query: Query = frozendict(),
        body: Any = None,
        accept: str = "*/*",
        content_type: str = "application/json",
    ) -> KubernetesResponse:
        request = KubernetesRequest(method, path, query, body, {"Accept": accept, "Content-Type": content_type})
        response = await self._send_limited(request, self._read_limiter if method == "GET" else self._write_limiter)
        # A proxy's 404 must not be mistaken for a deleted pod, nor its 200 for a successful write.
        is_missing = response.status == 404 and not response.body.startswith(UNKNOWN_PATH_BODY)
        if is_missing or (response.status < 300 and method != "GET"):
            try:
                _TypeMeta.model_validate_json(response.body)
            except ValidationError:
                message = f"The answer {response.status} is not from Kubernetes: {response.message}"
                raise BackendError(message, reason=ErrorReason.MALFORMED) from None
        return response

    async def post_review[T](self, path: str, review: Json, parse: Callable[[Json], T]) -> T:
        """POST `review`, which has no side effects, to `path` and return the parsed response. The request uses the read
        limiter, so it never delays a write."""
        response = await self._send_limited(KubernetesRequest("POST", path, {}, review, {}), self._read_limiter)
        with translate_parse_errors():
            return parse(json.loads(response.require_success()))

    async def get_json(self, path: str) -> Json | None:
        """Return the whole document at `path`, or None if it does not exist."""
        response = await self.send_request("GET", path, accept="application/json")
        with translate_parse_errors():
            return None if response.status == 404 else dict(json.loads(response.require_success()))

    async def _send_limited(self, request: KubernetesRequest, limiter: ConcurrencyLimiter) -> KubernetesResponse:
        response = await limiter.run(partial(self._connection.send_request, request))
        return KubernetesResponse(response.status, response.body)


@contextmanager
def translate_parse_errors() -> Iterator[None]:
    """Replace a parse error, whose text can quote unmasked input, with a `BackendError`."""
    try:
        yield
    except LookupError, TypeError, ValueError, AttributeError, ArithmeticError, StopIteration, RecursionError:
        message = "Kubernetes's answer is not the object that was asked for."
        raise BackendError(message, reason=ErrorReason.MALFORMED) from None
