"""The session for `PrometheusConnect`. It adds what that class lacks: limits, one retry and partial response checks."""

import ssl
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict
from urllib.parse import urlencode, urljoin

import requests
import urllib3
from pydantic import Field, TypeAdapter, ValidationError

from graphs.errors import BackendError, ErrorReason
from integrations.http import errors
from integrations.http.blocking import BlockingSession
from integrations.http.credentials import CredentialMasker
from integrations.http.environment import KEEPALIVE_SECONDS

BACKEND = "Prometheus"
MAX_QUERY_STRING_LENGTH = 7500  # proxies commonly reject a request line over 8 KiB
MAX_RESPONSE_BYTES = 128 * 2**20
CHUNK_BYTES = 2**18
MAX_REDIRECTS = 5
MAX_TIMESTAMP = 32_503_680_000
RETRYABLE_STATUSES = (502, 503, 504)

type Point = tuple[Annotated[float, Field(ge=0, le=MAX_TIMESTAMP, strict=True)], float]


class ResultSeries(TypedDict):
    metric: dict[str, str]
    value: NotRequired[Point | None]
    values: NotRequired[list[Point] | None]


class _QueryData(TypedDict):
    result: list[ResultSeries]


class _QueryDocument(TypedDict):
    data: _QueryData
    warnings: NotRequired[list[str] | None]
    isPartial: NotRequired[bool]


_DOCUMENT_ADAPTER = TypeAdapter(_QueryDocument)


class _QueryResponse(NamedTuple):
    """The part of `requests.Response` that `PrometheusConnect` uses."""

    status_code: int
    content: bytes

    def json(self) -> _QueryDocument:
        """Return the validated document. Its warnings are checked here, because `PrometheusConnect` discards them."""
        try:
            document = _DOCUMENT_ADAPTER.validate_json(self.content)
        except ValidationError:
            raise errors.build_malformed_error(BACKEND, "prometheus.url") from None
        # Warnings about the query itself start with "PromQL"; any other warning means that data is missing.
        if document.get("isPartial") or any(not text.startswith("PromQL") for text in document.get("warnings") or ()):
            raise BackendError("Prometheus answered with partial data.", reason=ErrorReason.INCOMPLETE)
        return document


class PrometheusSession(BlockingSession):
    def __init__(self, tls: ssl.SSLContext | None, pool_size: int) -> None:
        super().__init__(tls, pool_size)
        self._adapter, self._pool_expires_at = self.get_adapter("http://"), 0.0
        self._masker = CredentialMasker(BACKEND)

    def request(  # type: ignore[override]
        self, method: str, url: str, params: Mapping[str, Any], headers: Mapping[str, str], timeout: float, **_: Any
    ) -> _QueryResponse:
        """Send a request and return its 200 response. Raise `TimeoutError` after `timeout` seconds in total, and
        `BackendError` for any other failure."""
        self._masker.register_headers(headers)
        if (now := time.monotonic()) > self._pool_expires_at:  # urllib3 never expires an idle connection
            self._pool_expires_at = now + KEEPALIVE_SECONDS
            self.close()
        # Prefer GET, because read-only proxies may reject POST.
        if len(query_string := urlencode(params)) <= MAX_QUERY_STRING_LENGTH:
            request = requests.Request(method, f"{url}?{query_string}", headers)
        else:
            request = requests.Request("POST", url, headers, data=params)
        try:
            response = self._send_with_retry(request.prepare(), now + timeout)
        except requests.Timeout, urllib3.exceptions.TimeoutError, TimeoutError:
            raise TimeoutError from None
        except (OSError, urllib3.exceptions.HTTPError, ValueError) as error:
            raise errors.build_connection_error(BACKEND, error) from None
        if response.status_code != 200:
            body = self._masker.mask_body(response.content, headers)
            raise errors.HttpStatusError(BACKEND, response.status_code, body)
        return response

    def _send_with_retry(self, request: requests.PreparedRequest, deadline: float) -> _QueryResponse:
        """Send `request`, retrying once after a gateway error or a failed connection. A query that timed out is not
        retried, because a retry would add load."""
        with suppress(requests.ConnectionError):
            if (response := self._follow_redirects(request.copy(), deadline)).status_code not in RETRYABLE_STATUSES:
                return response
        return self._follow_redirects(request, deadline)

    def _follow_redirects(self, request: requests.PreparedRequest, deadline: float) -> _QueryResponse:
        """Send `request` and follow up to MAX_REDIRECTS redirects. `Session.send` is not used, because on a redirect it
        would send custom headers to any host and drop the body."""
        for _ in range(1 + MAX_REDIRECTS):
            response = self._adapter.send(request, stream=True, timeout=_require_time_left(deadline))
            body = _read_body(response, deadline)
            if not response.is_redirect:
                break
            request.prepare_url(urljoin(response.url, response.headers["Location"]), None)
            if self.should_strip_auth(response.url, request.url):  # type: ignore[no-untyped-call]
                request.prepare_headers({n: v for n, v in request.headers.items() if n.lower().startswith("content-")})
        return _QueryResponse(response.status_code, body)


def _read_body(response: requests.Response, deadline: float) -> bytes:
    """Return the decompressed body of `response`. The socket timeout applies to each read separately, so `deadline` is
    checked between reads."""
    chunks, size = [], 0
    with closing(response):
        while chunk := response.raw.read1(CHUNK_BYTES, decode_content=True):
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
                raise errors.build_size_error(BACKEND, MAX_RESPONSE_BYTES)
            _require_time_left(deadline)
    return b"".join(chunks)


def _require_time_left(deadline: float) -> float:
    """Return the seconds until `deadline`, or raise `TimeoutError` if it has passed."""
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds
