"""A load generator with low CPU use: prebuilt requests, sent over raw streams."""

import asyncio
import json
import re
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

from lab.bot import WEBHOOK_TOKEN

CONTENT_LENGTH_PATTERN = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
RESPONSE_TIMEOUT_SECONDS = 30


def build_webhook_request(body: object) -> bytes:
    content = json.dumps(body).encode()
    head = (
        "POST /webhooks/alertmanager HTTP/1.1\r\nHost: triaged\r\nContent-Type: application/json\r\n"
        f"Authorization: Bearer {WEBHOOK_TOKEN}\r\nContent-Length: {len(content)}\r\n\r\n"
    )
    return head.encode() + content


@dataclass
class LoadGenerator:
    port: int
    requests: Sequence[bytes]
    accepted_indexes: list[int] = field(default_factory=list)  # indexes into `requests`
    accept_times: list[float] = field(default_factory=list)  # `time.monotonic()` for each of `accepted_indexes`

    async def send_requests(self, connection_count: int) -> None:
        """Send each request once, and record those with a 2xx response in `accepted_indexes`."""
        pending_indexes = iter(range(len(self.requests)))

        async def send_on_connection() -> None:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            with closing(writer):
                for index in pending_indexes:
                    writer.write(self.requests[index])
                    try:
                        async with asyncio.timeout(RESPONSE_TIMEOUT_SECONDS):
                            head = await reader.readuntil(b"\r\n\r\n")
                            await reader.readexactly(int(CONTENT_LENGTH_PATTERN.findall(head)[0]))
                    except ConnectionError, asyncio.IncompleteReadError, TimeoutError:
                        return
                    if head.startswith(b"HTTP/1.1 2"):
                        self.accepted_indexes.append(index)
                        self.accept_times.append(time.monotonic())

        await asyncio.gather(*(send_on_connection() for _ in range(connection_count)))
