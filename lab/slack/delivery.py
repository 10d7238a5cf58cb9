"""Delivers clicks, commands and events to the app over Socket Mode or signed HTTP."""

import asyncio
import hmac
import itertools
import json
import time
import uuid
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlencode

from aiohttp import ClientSession, WSMsgType, web

from lab.slack.messages import APP_ID, Json


class Ack(NamedTuple):
    seconds: float
    payload: Json | None


class Sockets:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.connections: list[web.WebSocketResponse] = []
        self.connection_count = 0
        self._on_change = on_change
        self._pending_acks: dict[str, asyncio.Future[Json | None]] = {}
        self._round_robin = itertools.count()

    async def handle_connection(self, request: web.Request) -> web.WebSocketResponse:
        self.connection_count += 1
        socket = web.WebSocketResponse(autoping=True, timeout=1)
        await socket.prepare(request)
        await socket.send_json(
            {"type": "hello", "num_connections": len(self.connections) + 1, "connection_info": {"app_id": APP_ID}}
        )
        self.connections.append(socket)
        self._on_change()
        try:
            async for frame in socket:
                if frame.type is WSMsgType.TEXT:
                    self._receive_ack(frame.json())
        finally:
            self.connections = [other for other in self.connections if other is not socket]
            self._on_change()
        return socket

    async def send_envelope(self, payload: Json, retry: int = 0) -> Json | None:
        is_command = "command" in payload
        envelope_id = str(uuid.uuid4())
        envelope = {
            "envelope_id": envelope_id,
            "type": "slash_commands" if is_command else "interactive",
            "accepts_response_payload": is_command,
            "payload": payload,
        }
        if "event" in payload:
            envelope |= {"type": "events_api", "retry_attempt": retry, "retry_reason": "timeout" if retry else ""}
        self._pending_acks[envelope_id] = asyncio.get_running_loop().create_future()
        try:
            # Slack picks an arbitrary connection; round-robin exercises every replica.
            await self.connections[next(self._round_robin) % len(self.connections)].send_json(envelope)
            return await self._pending_acks[envelope_id]
        finally:
            del self._pending_acks[envelope_id]

    async def close(self) -> None:
        closing, self.connections = self.connections, []
        await asyncio.gather(*(socket.close() for socket in closing))

    def _receive_ack(self, frame: Json) -> None:
        ack = self._pending_acks.get(frame.get("envelope_id", ""))
        if ack and not ack.done():
            ack.set_result(frame.get("payload"))


async def post_signed_request(url: str, signing_secret: str, payload: Json, retry: int = 0) -> Json | None:
    form = payload if "command" in payload else {"payload": json.dumps(payload)}
    body = json.dumps(payload) if "event" in payload else urlencode(form)
    timestamp = str(int(time.time()))
    digest = hmac.new(signing_secret.encode(), f"v0:{timestamp}:{body}".encode(), "sha256").hexdigest()
    headers = {
        "Content-Type": "application/json" if "event" in payload else "application/x-www-form-urlencoded",
        "X-Slack-Request-Timestamp": timestamp,
        "X-Slack-Signature": f"v0={digest}",
    }
    if retry:
        headers |= {"X-Slack-Retry-Num": str(retry), "X-Slack-Retry-Reason": "http_timeout"}
    async with ClientSession() as session, session.post(url, data=body, headers=headers) as response:
        text = await response.text()
    if response.status != 200:
        raise AssertionError(f"{url} answered {response.status} instead of an ack: {text}")
    if not text:
        return None
    return json.loads(text) if response.content_type == "application/json" else {"text": text}
