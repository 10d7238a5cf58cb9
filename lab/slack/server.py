"""The fake Slack server's HTTP layer: decodes and records calls, and fails or blocks those that a test specifies."""

import asyncio
import json
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from lab.slack.errors import RateLimited, RejectedRequestError
from lab.slack.messages import Json


@dataclass(frozen=True)
class Fault:
    error: str | None = None
    status: int | None = None
    retry_after: int | None = None
    drop: bool = False
    applied: bool = False

    def build_response(self) -> web.Response:
        status = self.status or (200 if self.retry_after is None else 429)
        retry_after = 1 if status == 429 and self.retry_after is None else self.retry_after
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        if status >= 500 and not self.error:
            return web.Response(text="Server Error", status=status, headers=headers)
        error = self.error or ("ratelimited" if status == 429 else "internal_error")
        return web.json_response({"ok": False, "error": error}, status=status, headers=headers)


class Server:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.calls: list[str] = []
        self.rejections: list[str] = []
        self.rate_limited_count = 0
        self.faults: dict[str, deque[Fault]] = defaultdict(deque)
        self.gates: dict[str, asyncio.Event] = {}
        self._on_change = on_change

    async def handle_call(self, request: web.Request, method: str, handler: Callable[[Json], Json]) -> web.Response:
        return await self._serve_with_faults(request, method, partial(self._execute_call, request, method, handler))

    async def handle_upload(self, request: web.Request, receive: Callable[[bytes], str]) -> web.Response:
        """Pass the raw body of `request` to `receive` and respond in plain text. `calls` records it as "upload"."""

        async def receive_upload() -> web.Response:
            try:
                return web.Response(text=receive(await request.read()))
            except RejectedRequestError as rejection:
                self.record_rejection("upload", rejection)
                return web.Response(text=rejection.error, status=400)

        return await self._serve_with_faults(request, "upload", receive_upload)

    def record_rejection(self, source: str, rejection: RejectedRequestError) -> None:
        self.rejections.append(f"{source}: {rejection}")
        self._on_change()

    async def _serve_with_faults(
        self, request: web.Request, method: str, execute: Callable[[], Awaitable[web.Response]]
    ) -> web.Response:
        # Both calls cache the body, so a blocked call still takes effect after its client has disconnected.
        await request.read()
        await request.post()
        self.calls.append(method)
        self._on_change()
        if method in self.gates:
            await self.gates[method].wait()
        if not self.faults[method]:
            return await execute()
        fault = self.faults[method].popleft()
        if fault.applied:
            await execute()
        if fault.drop and request.transport:
            request.transport.abort()
        return fault.build_response()

    async def _execute_call(self, request: web.Request, method: str, handler: Callable[[Json], Json]) -> web.Response:
        try:
            return web.json_response({"ok": True} | handler(await _parse_arguments(request)))
        except RateLimited as error:
            self.rate_limited_count += 1
            self._on_change()
            return Fault(retry_after=error.retry_after).build_response()
        except RejectedRequestError as rejection:
            self.record_rejection(method, rejection)
            body = {"ok": False, "error": rejection.error, "errors": [rejection.detail]}
            if method == "response_url":
                return web.json_response(body, status=404 if rejection.error.endswith("_url") else 400)
            return web.json_response(body)


async def _parse_arguments(request: web.Request) -> Json:
    args: Json = dict(request.query)
    try:
        if request.content_type == "application/json":
            args |= json.loads(await request.text() or "{}")
        else:
            args |= await request.post()
        for key in ("blocks", "metadata", "files"):
            if isinstance(args.get(key), str):
                args[key] = json.loads(args[key])
    except ValueError as error:
        raise RejectedRequestError("invalid_json", str(error)) from error
    args["reply_broadcast"] = args.get("reply_broadcast") in (True, "true", "1")
    if "Authorization" in request.headers:
        args["token"] = request.headers["Authorization"].removeprefix("Bearer ")
    return {key: value for key, value in args.items() if value is not None}
