"""Opens the listening socket, serves until a signal arrives, and shuts down gracefully."""

import asyncio
import signal
import socket
from typing import Any

import uvicorn
from fastapi import FastAPI

from bot.errors import UsageError

GRACEFUL_SHUTDOWN_SECONDS = 5


class DrainingServer(uvicorn.Server):
    def __init__(self, app: FastAPI, drain_seconds: float = 0) -> None:
        options: dict[str, Any] = {"log_config": None, "access_log": False, "ws": "none", "proxy_headers": False}
        super().__init__(uvicorn.Config(app, timeout_graceful_shutdown=GRACEFUL_SHUTDOWN_SECONDS, **options))
        self._state, self._drain_seconds = app.state, drain_seconds

    async def serve_until_signal(self, listener: socket.socket) -> None:
        # Uvicorn re-raises the signal after it stops, which would skip the caller's cleanup.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: None)
        await self.serve([listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Keep serving for `drain_seconds`, then shut down.

        The delay lets the Kubernetes Service remove this replica first. Grafana would retry a failed delivery only
        minutes later.
        """
        self._state.draining = True
        await asyncio.sleep(self._drain_seconds)
        await super().shutdown(sockets)


def open_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        message = f"Cannot listen on {host}:{port}: {error.strerror}. See server.host and server.port."
        raise UsageError(message) from None
    # asyncio does not set TCP_NODELAY on a socket passed to it, which would delay each response body by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
