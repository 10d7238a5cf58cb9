"""Local HTTP and SMTP servers that record the notifications they receive."""

import asyncio
import email
import email.policy
import json
from typing import NamedTuple

from aiohttp import web
from aiohttp.test_utils import TestServer


class RecordedRequest(NamedTuple):
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class WebhookServer:
    def __init__(self):
        self.requests, self.status = [], 200
        self.may_respond, self.request_received = asyncio.Event(), asyncio.Event()
        self.may_respond.set()

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/{path:.*}", self._handle_request)
        self._server = TestServer(app)
        await self._server.start_server()
        self.address = f"127.0.0.1:{self._server.port}"
        return self

    async def __aexit__(self, *_):
        self.may_respond.set()
        await self._server.close()

    async def _handle_request(self, request):
        self.requests.append(RecordedRequest(request.headers, await request.read()))
        self.request_received.set()
        await self.may_respond.wait()
        return web.json_response({"code": 0, "errcode": 0, "path": request.path}, status=self.status)

    def list_json_values(self, key):
        return [request.json[key] for request in self.requests]


class SmtpServer:
    async def __aenter__(self):
        self.emails = []
        self._server = await asyncio.start_server(self._handle_connection, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"mailto://127.0.0.1:{port}?smtp=127.0.0.1&from=triaged@example.com&to=oncall@example.com"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _handle_connection(self, reader, writer):
        writer.write(b"220 ready\r\n")
        while (command := (await reader.readline()).strip().upper()) not in (b"", b"QUIT"):
            if command == b"DATA":
                writer.write(b"354 go on\r\n")
                raw_message = (await reader.readuntil(b"\r\n.\r\n")).removesuffix(b".\r\n").replace(b"\r\n..", b"\r\n.")
                self.emails.append(email.message_from_bytes(raw_message, policy=email.policy.default))
            writer.write(b"550 no such user\r\n" if b"<GONE@" in command else b"250 ok\r\n")
        writer.write(b"221 bye\r\n")
        writer.close()
