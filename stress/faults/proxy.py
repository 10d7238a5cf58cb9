"""A loopback HTTP proxy with fault injection."""

import asyncio
import socket
from collections.abc import Callable
from typing import Self

import aiohttp
from aiohttp import web
from yarl import URL

from lab import cluster
from stress.faults.modes import FaultMode

FORWARDED_HEADERS = ("Accept", "Authorization", "Content-Type")


class FaultProxy:
    def __init__(self, backend_url: str) -> None:
        self._backend_url = backend_url
        self._mode: FaultMode | None = None
        self._path_filter = ""
        self._fault_triggered = asyncio.Event()
        self.after_eviction: Callable[[], None] | None = None  # runs once, before the bot gets the response

    async def __aenter__(self) -> Self:
        self._client = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=cluster.build_admin_tls_context()))
        server = web.Server(self._handle_request, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        listener = socket.create_server(("127.0.0.1", 0))
        await web.SockSite(self._runner, listener).start()
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()
        await self._client.close()

    def inject_fault(self, mode: FaultMode, path_filter: str = "") -> None:
        """Apply `mode` to every later request whose path contains `path_filter`."""
        self._mode, self._path_filter, self._fault_triggered = mode, path_filter, asyncio.Event()

    def clear_fault(self) -> None:
        self._mode = None

    async def wait_for_failed_request(self, timeout: float = 60) -> None:
        """Wait until a request has finished under the current fault mode."""
        try:
            await asyncio.wait_for(self._fault_triggered.wait(), timeout)
        except TimeoutError:
            raise TimeoutError(f"no request reached the fault, or was abandoned at it, within {timeout} s") from None

    async def _handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        mode, fault_triggered = self._mode, self._fault_triggered
        if not mode or self._path_filter not in request.path:
            return await self._forward_request(request)
        try:
            await (self._forward_request(request) if mode.forwards_request else request.read())
            return await mode.respond(request)
        finally:
            fault_triggered.set()

    async def _forward_request(self, request: web.BaseRequest) -> web.Response:
        url = URL(self._backend_url + request.rel_url.raw_path_qs, encoded=True)
        headers = {name: request.headers[name] for name in FORWARDED_HEADERS if name in request.headers}
        async with self._client.request(
            request.method, url, headers=headers, data=await request.read() or None
        ) as upstream:
            response_headers = {
                name: upstream.headers[name] for name in ("Content-Type", "Retry-After") if name in upstream.headers
            }
            response = web.Response(status=upstream.status, headers=response_headers, body=await upstream.read())
        if request.path.endswith("/eviction") and (hook := self.after_eviction):
            self.after_eviction = None
            hook()
        return response
