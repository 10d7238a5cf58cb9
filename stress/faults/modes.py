"""Failure modes of an HTTP backend."""

import asyncio
import socket
import struct
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from aiohttp import web

from stress.faults.secrets import CONNECTION_STRING

FaultKind = Literal["slow", "failing", "nonsense"]
FAULT_KINDS: tuple[FaultKind, ...] = ("slow", "failing", "nonsense")
JSON_CONTENT_TYPE, HTML_CONTENT_TYPE = "application/json", "text/html"
WRONG_SCHEMA_BODY = (
    '{"ok": true, "ts": 7, "channel": [], "messages": "x", "data": {"result": {}}, "metadata": [], "items": 7}'
)


@dataclass(frozen=True)
class FaultMode:
    name: str
    kind: FaultKind
    respond: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]
    forwards_request: bool = False  # the backend processes the request, and only its response is replaced

    def enable_forwarding(self) -> FaultMode:
        return replace(self, name=f"{self.name} after forwarding", forwards_request=True)


async def _hang_request(request: web.BaseRequest) -> web.StreamResponse:
    return await asyncio.Future()


async def _trickle_response(request: web.BaseRequest) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": JSON_CONTENT_TYPE})
    await response.prepare(request)
    while True:  # until the client disconnects, which cancels this handler
        await response.write(b" ")
        await asyncio.sleep(0.3)


async def _reset_connection(request: web.BaseRequest) -> web.StreamResponse:
    if request.transport:
        linger_option = struct.pack("ii", 1, 0)
        request.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger_option)
        request.transport.abort()
    return web.Response()


async def _send_fixed_response(
    status: int, content_type: str, text: str, request: web.BaseRequest
) -> web.StreamResponse:
    return web.Response(status=status, content_type=content_type, text=text)


FAULT_MODES = (
    FaultMode("hang", "slow", _hang_request),
    FaultMode("trickle", "slow", _trickle_response),
    FaultMode(
        "503", "failing", partial(_send_fixed_response, 503, "text/plain", f"upstream {CONNECTION_STRING} is down")
    ),
    FaultMode("reset", "failing", _reset_connection),
    FaultMode(
        "HTML",
        "nonsense",
        partial(_send_fixed_response, 200, HTML_CONTENT_TYPE, "<html><body>Please log in</body></html>"),
    ),
    FaultMode(
        "truncated JSON",
        "nonsense",
        partial(_send_fixed_response, 200, JSON_CONTENT_TYPE, '{"ok": true, "data": {"result": [{"met'),
    ),
    FaultMode("wrong shape", "nonsense", partial(_send_fixed_response, 200, JSON_CONTENT_TYPE, WRONG_SCHEMA_BODY)),
    FaultMode("bare ok", "nonsense", partial(_send_fixed_response, 200, JSON_CONTENT_TYPE, '{"ok": true}')),
)
