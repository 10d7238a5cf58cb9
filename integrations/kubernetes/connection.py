"""Sends requests through the `kubernetes` package's `ApiClient`, handling credential renewal and 429 responses."""

import asyncio
import time
from asyncio import sleep
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
from kubernetes.aio.client.api_client import ApiClient

from graphs.errors import BackendError, ErrorReason
from integrations.http.client import Query, read_body
from integrations.http.credentials import CredentialMasker
from integrations.http.environment import KEEPALIVE_SECONDS, find_proxy, validate_proxy
from integrations.http.errors import build_connection_error
from integrations.kubernetes.credentials import ApiSession, KubernetesCredentials

MAX_RESPONSE_BYTES = 128 * 2**20
MAX_THROTTLE_RETRIES = 3
SESSION_TTL_SECONDS = 30  # the library renews a token 5 minutes before it expires
RENEWAL_TIMEOUT_SECONDS = 120  # a plugin may wait for a browser login


class KubernetesRequest(NamedTuple):
    method: str
    path: str
    query: Query
    body: Any
    headers: Mapping[str, str]


class RawResponse(NamedTuple):
    status: int
    body: bytes
    retry_after: str


class KubernetesConnection:
    def __init__(self, credentials: KubernetesCredentials, timeout: timedelta) -> None:
        self._credentials, self._timeout = credentials, timeout.total_seconds()
        self._session, self._renewed_at = credentials.get_session(), time.monotonic()
        self._renewals: dict[Callable[[], ApiSession], asyncio.Task[None]] = {}
        self._last_used_at: dict[ApiClient, float] = {}
        self._masker = CredentialMasker("Kubernetes")

    async def send_request(self, request: KubernetesRequest) -> RawResponse:
        """Send `request`, retrying after a 401 or 429. The caller must apply a timeout with `ConcurrencyLimiter`."""
        deadline = time.monotonic() + self._timeout
        if time.monotonic() - self._renewed_at > SESSION_TTL_SECONDS:
            await self._renew_session(self._session, self._credentials.get_session)
        response = await self._fetch_response(session := self._session, request)
        if response.status == 401:
            await self._renew_session(session, self._credentials.reload_session)
            response = await self._fetch_response(self._session, request)
        for _ in range(MAX_THROTTLE_RETRIES):
            if (retry_after := _get_retry_after(response)) is None or time.monotonic() + retry_after >= deadline:
                break
            await sleep(retry_after)  # sleeping while holding the limiter also throttles the queued requests
            response = await self._fetch_response(self._session, request)
        return response

    async def aclose(self) -> None:
        for client in list(self._last_used_at):
            await client.rest_client.close()

    async def _fetch_response(self, session: ApiSession, request: KubernetesRequest) -> RawResponse:
        client = session.client
        self._last_used_at[client] = time.monotonic()
        self._masker.register_headers(session.headers)
        try:
            client.rest_client.pool_manager = client.rest_client.pool_manager or self._create_pool(client)
            parameters = await client.param_serialize(
                request.method,
                quote(request.path),
                query_params=dict(request.query),
                header_params={**session.headers, **request.headers},
                body=request.body,
            )
            async with (await client.call_api(*parameters, aiohttp.ClientTimeout())).response as response:
                body = await read_body("Kubernetes", response, MAX_RESPONSE_BYTES)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise build_connection_error("Kubernetes", error) from None
        body = body if response.status < 300 else self._masker.mask_body(body, session.headers)
        return RawResponse(response.status, body, response.headers.get("Retry-After", ""))

    def _create_pool(self, client: ApiClient) -> aiohttp.ClientSession:
        """Return a connection pool for `client`. It replaces the library's pool, which follows redirects, reads
        ~/.netrc and ignores CIDR ranges in NO_PROXY."""
        configuration = client.configuration
        if configuration.proxy:
            proxy: str | None = validate_proxy(configuration.proxy)
        else:  # a pod always reaches its own API server directly
            proxy = None if self._credentials.in_cluster else find_proxy(configuration.host)
        tls = client.rest_client.ssl_context
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls, keepalive_timeout=KEEPALIVE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            proxy=proxy,
            middlewares=(_reject_redirect,),
        )

    async def _renew_session(self, stale_session: ApiSession, load_session: Callable[[], ApiSession]) -> None:
        """Replace `stale_session` with the result of `load_session`. Concurrent requests share one renewal, which
        continues even if those requests time out."""
        if self._session is not stale_session:
            return
        if not (renewal := self._renewals.get(load_session)) or renewal.done():
            renewal = self._renewals[load_session] = asyncio.create_task(self._run_renewal(load_session))
            renewal.add_done_callback(lambda task: task.cancelled() or task.exception())  # waiters may have timed out
        await asyncio.shield(renewal)

    async def _run_renewal(self, load_session: Callable[[], ApiSession]) -> None:
        executor = ThreadPoolExecutor(1)  # a plugin that hangs must not block the next renewal or the default executor
        try:
            async with asyncio.timeout(RENEWAL_TIMEOUT_SECONDS):
                self._session = await asyncio.get_running_loop().run_in_executor(executor, load_session)
        except TimeoutError:
            message = f"The Kubernetes credential plugin ran for over {RENEWAL_TIMEOUT_SECONDS} s."
            raise BackendError(message, reason=ErrorReason.TIMEOUT) from None
        finally:
            executor.shutdown(wait=False)
        self._renewed_at = now = time.monotonic()
        for client, used_at in list(self._last_used_at.items()):  # close replaced clients once no request can be active
            if client is not self._session.client and now - used_at > self._timeout:
                self._last_used_at.pop(client, None)
                await client.rest_client.close()


async def _reject_redirect(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Send `request`, and raise `BackendError` if the response is a redirect. A redirect leads to a login page, whose
    200 must not be mistaken for a successful write."""
    if 300 <= (response := await send(request)).status < 400:
        response.close()
        raise BackendError(f"Kubernetes answered {response.status}: a redirect.", status=response.status)
    return response


def _get_retry_after(response: RawResponse) -> int | None:
    """Return the Retry-After seconds if `response` reports a throttled, unexecuted request, otherwise None."""
    # An eviction blocked by a PodDisruptionBudget is also a 429, but the graph retries that one.
    is_throttled, seconds = response.status == 429 and b"DisruptionBudget" not in response.body, response.retry_after
    return int(seconds) if is_throttled and seconds.isdecimal() and len(seconds) < 6 else None
