"""Helpers for libraries that use `requests`: a thread runner, and a session with the configured proxies and CAs."""

import asyncio
import ssl
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import DEFAULT_POOLSIZE, HTTPAdapter

from integrations.http.environment import find_proxy, get_tls_context


async def run_in_daemon_thread[T](call: Callable[[], T]) -> T:
    """Run `call` in a new daemon thread and return its result. Unlike in an executor, a hung call delays neither later
    calls nor process exit."""
    future = Future[T]()
    future.set_running_or_notify_cancel()

    def run_call() -> None:
        try:
            future.set_result(call())
        except Exception as error:  # noqa: BLE001 - raised in the awaiting task
            future.set_exception(error)

    threading.Thread(target=run_call, daemon=True).start()
    return await asyncio.wrap_future(future)


class BlockingSession(requests.Session):
    def __init__(self, tls: ssl.SSLContext | None = None, pool_size: int = DEFAULT_POOLSIZE) -> None:
        super().__init__()
        self.trust_env = False  # otherwise an entry in ~/.netrc would replace the Authorization header
        adapter = _EnvironmentAdapter(tls or get_tls_context(), pool_size)
        self.mount("http://", adapter)
        self.mount("https://", adapter)


class _EnvironmentAdapter(HTTPAdapter):
    def __init__(self, tls: ssl.SSLContext, pool_size: int) -> None:
        super().__init__(pool_maxsize=pool_size)
        self._tls, self._find_proxy = tls, cache(find_proxy)  # it scans the whole environment

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        url = urlsplit(request.url or "")
        proxy = self._find_proxy(f"{url.scheme}://{url.netloc}")
        options["proxies"] = {"all": proxy} if proxy else {}
        return super().send(request, *args, **options)

    def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
        host_options, pool_options = super().build_connection_pool_key_attributes(request, verify, cert)
        return host_options, pool_options | ({"ssl_context": self._tls} if verify else {})

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """Do nothing, because the base implementation would add certifi's CAs to the TLS context."""
