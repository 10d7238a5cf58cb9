"""Reads request bodies within limits on their size, their duration and their total memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

SMALL_BODY_BYTES = 2**16
MAX_LARGE_BODIES = 4
MAX_QUEUED_BYTES = 8 * 2**20
READ_TIMEOUT_SECONDS = 20


class BodyReader:
    """Reads request bodies, at most `MAX_LARGE_BODIES` large ones at a time. TCP backpressure delays further large
    bodies, and small bodies never wait."""

    def __init__(
        self, max_bytes: int, max_queued_bytes: int = MAX_QUEUED_BYTES, timeout_seconds: float = READ_TIMEOUT_SECONDS
    ) -> None:
        self._max_bytes, self._max_queued_bytes, self._timeout_seconds = max_bytes, max_queued_bytes, timeout_seconds
        self._large_body_slots = asyncio.Semaphore(MAX_LARGE_BODIES)
        self._queued_bytes = 0  # of small bodies, and of the first chunks of large bodies that wait for a slot

    @asynccontextmanager
    async def read_body(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the body of `request`, which counts against the limits until the context exits."""
        self._check_size(declared_bytes := int(request.headers.get("content-length", 0)))
        if (encoding := request.headers.get("content-encoding", "").lower()) in ("gzip", "deflate", "br", "zstd"):
            raise HTTPException(415, f"Content-Encoding {encoding} is not supported. Send the body uncompressed.")
        async with AsyncExitStack() as reservations:
            try:
                async with asyncio.timeout(self._timeout_seconds):
                    body = await self._receive_chunks(request, declared_bytes, reservations)
            except ClientDisconnect:
                raise HTTPException(400, "The connection closed before the body was complete.") from None
            except TimeoutError:
                raise _create_overload_error(f"The body was not read within {self._timeout_seconds:g} s.") from None
            yield body

    async def _receive_chunks(self, request: Request, declared_bytes: int, reservations: AsyncExitStack) -> bytes:
        body, has_slot = bytearray(), False
        async for chunk in request.stream():
            body += chunk
            self._check_size(len(body))
            if has_slot:
                continue
            is_large = len(body) > SMALL_BODY_BYTES
            # Half of the queue is reserved for small, complete bodies, which large or stalled ones cannot displace.
            has_priority = not is_large and len(body) == declared_bytes
            if chunk and self._queued_bytes + len(chunk) > self._max_queued_bytes // (1 if has_priority else 2):
                raise _create_overload_error("Too many request bodies are in progress.")
            self._queued_bytes += len(chunk)
            reservations.callback(self._release_bytes, len(chunk))
            if is_large:
                await reservations.enter_async_context(self._large_body_slots)
                has_slot = True
        return bytes(body)

    def _release_bytes(self, byte_count: int) -> None:
        self._queued_bytes -= byte_count

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self._max_bytes:
            raise HTTPException(413, f"The body is larger than the limit of {self._max_bytes:,} bytes.")


def _create_overload_error(reason: str) -> HTTPException:
    """Return a 503 error with `reason`, because senders retry after that status."""
    return HTTPException(503, f"{reason} Send the request again.", {"Retry-After": "5"})
