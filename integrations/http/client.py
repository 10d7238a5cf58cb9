"""The aiohttp session, and the JSON client of the Alertmanager, log and trace backends."""

import asyncio
import time
from collections.abc import Callable, Mapping

import aiohttp
from yarl import URL

from integrations.http import errors
from integrations.http.concurrency import ConcurrencyLimiter
from integrations.http.credentials import CredentialMasker, split_url_credentials
from integrations.http.environment import KEEPALIVE_SECONDS, find_proxy, get_tls_context
from integrations.http.settings import BackendSettings

type Query = Mapping[str, str | int | list[str]]

MAX_RESPONSE_BYTES = 8 * 2**20
CONCURRENCY = 16
_NO_TIMEOUT = aiohttp.ClientTimeout()  # the limiter enforces the backend's timeout, which may exceed the session's


def create_session(timeout_seconds: float | None = None) -> aiohttp.ClientSession:
    """Return a session that uses the proxy and CA variables, and neither ~/.netrc nor cookies. The caller closes it."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_SECONDS, ssl=get_tls_context()),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(timeout_seconds),
        headers={"User-Agent": "triaged"},
        middlewares=[_select_proxy],
    )


async def _select_proxy(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Send `request` through the proxy for its URL, overriding the Slack SDK's proxy, which ignores NO_PROXY."""
    proxy = find_proxy(str(request.url))
    request.update_proxy(URL(proxy) if proxy else None, None, None)
    return await send(request)


async def read_body(backend: str, response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    """Return the decompressed body of `response`. Raise `BackendError` as soon as it exceeds `max_bytes`."""
    chunks, size = [], 0
    async for chunk in response.content.iter_any():
        chunks.append(chunk)
        if (size := size + len(chunk)) > max_bytes:
            raise errors.build_size_error(backend, max_bytes)
    return b"".join(chunks)


class JsonClient:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        backend: str,
        settings: BackendSettings,
        url_setting: str,
        max_response_bytes: int = MAX_RESPONSE_BYTES,
    ) -> None:
        """Create a client for the URL in `settings`. `url_setting` is that setting's full name, such as `loki.url`."""
        self._session, self._backend, self._url_setting = session, backend, url_setting
        self._timeout, self._max_response_bytes = settings.timeout.total_seconds(), max_response_bytes
        self._url, url_headers = split_url_credentials(str(getattr(settings, url_setting.rpartition(".")[2])))
        self._headers = url_headers | settings.build_headers()
        self._limiter = ConcurrencyLimiter(backend, settings.timeout, CONCURRENCY)
        self._masker = CredentialMasker(backend)
        self._masker.register_headers(self._headers)

    def compute_deadline(self) -> float:
        """Return the deadline to pass to all requests of one lookup."""
        return time.monotonic() + self._timeout

    async def get[T](self, path: str, query: Query, parse: Callable[[bytes], T], deadline: float | None = None) -> T:
        try:
            async with asyncio.timeout(deadline and deadline - time.monotonic()):
                body = await self._send_request("GET", path, query, None)
        except TimeoutError:
            raise errors.build_timeout_error(self._backend, self._timeout) from None
        return await self._parse_body(body, parse)

    async def send[T](self, method: str, path: str, document: object, parse: Callable[[bytes], T]) -> T:
        """Send `document` as JSON, or no body if it is None, and return the parsed response."""
        return await self._parse_body(await self._send_request(method, path, {}, document), parse)

    async def _send_request(self, method: str, path: str, query: Query, document: object) -> bytes:
        url = self._url.with_path(self._url.path.rstrip("/") + path).with_query(query)

        async def fetch_body() -> bytes:
            try:
                # A redirect leads to a login page, or would send the tenant name to another host.
                async with self._session.request(
                    method, url, headers=self._headers, json=document, allow_redirects=False, timeout=_NO_TIMEOUT
                ) as response:
                    body = await read_body(self._backend, response, self._max_response_bytes)
            except (aiohttp.ClientError, OSError, ValueError) as error:
                raise errors.build_connection_error(self._backend, error) from None
            if response.status != 200:
                masked_body = self._masker.mask_body(body, self._headers)
                raise errors.HttpStatusError(self._backend, response.status, masked_body)
            return body

        return await self._limiter.run(fetch_body)

    async def _parse_body[T](self, body: bytes, parse: Callable[[bytes], T]) -> T:
        try:
            return await asyncio.to_thread(parse, body)  # parsing megabytes of spans would block the event loop
        except LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError:
            raise errors.build_malformed_error(self._backend, self._url_setting) from None
