"""The Socket Mode connection, which receives clicks and commands without a public URL."""

import asyncio
from collections.abc import Callable
from typing import Any

from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.web.async_client import AsyncWebClient

from integrations.http.client import create_session

PING_INTERVAL_SECONDS = 5  # also the delay between connection attempts
URL_RESET_INTERVAL_SECONDS = 10
HANDSHAKE_TIMEOUT_SECONDS = 30


class SocketModeConnection:
    def __init__(self, app: AsyncApp, token: str, client: AsyncWebClient, on_hello: Callable[[int], None]) -> None:
        """Create the Socket Mode client. On each connection, `on_hello` receives the Slack app's connection count."""
        self._handler = AsyncSocketModeHandler(app, token, web_client=client, ping_interval=PING_INTERVAL_SECONDS)
        self._client = self._handler.client
        # The SDK's session ignores NO_PROXY and REQUESTS_CA_BUNDLE. The SDK closes the replacement.
        self._client.aiohttp_client_session.detach()
        self._client.aiohttp_client_session = create_session(HANDSHAKE_TIMEOUT_SECONDS)

        async def handle_message(client: Any, message: dict[str, Any], raw: str | None) -> None:
            if message.get("type") == "hello":
                on_hello(message.get("num_connections", 1))

        self._client.message_listeners.append(handle_message)
        # `connect` retries until it succeeds, so it runs in the background while the server accepts alerts.
        coroutines = self._client.connect(), self._reset_url_while_disconnected()  # type: ignore[no-untyped-call]
        self._tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]

    async def is_connected(self) -> bool:
        return await self._client.is_connected()

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self._handler.close_async()  # type: ignore[no-untyped-call]

    async def _reset_url_while_disconnected(self) -> None:
        """Clear the WebSocket URL while disconnected. The URL expires quickly, but the SDK would keep retrying it."""
        while True:
            await asyncio.sleep(URL_RESET_INTERVAL_SECONDS)
            if not await self.is_connected():
                self._client.wss_uri = None
