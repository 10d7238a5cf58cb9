"""Per-backend concurrency limit and request timeout."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextvars import Context
from datetime import timedelta

from integrations.http.errors import build_timeout_error


class ConcurrencyLimiter:
    """Limits concurrent requests to one backend, so that an unresponsive backend does not block the others."""

    def __init__(self, backend: str, timeout: timedelta, concurrency: int) -> None:
        self._backend = backend
        self._timeout = timeout.total_seconds()
        self._semaphore = asyncio.Semaphore(concurrency)
        self._last_response_at = -math.inf

    async def run[T](self, call: Callable[[], Awaitable[T]]) -> T:
        """Run `call` under the semaphore and return its result. Time in the queue counts towards the timeout only while
        no other request completes. A sent request holds the semaphore after its caller is cancelled, because the
        backend is still processing it."""
        queued_at, sent_at = time.monotonic(), math.inf

        async def acquire_and_call() -> T:
            nonlocal sent_at
            async with self._semaphore:
                sent_at = time.monotonic()
                try:
                    async with asyncio.timeout(self._timeout):
                        return await call()
                except TimeoutError:
                    raise build_timeout_error(self._backend, self._timeout) from None
                finally:
                    if (now := time.monotonic()) < sent_at + self._timeout:
                        self._last_response_at = now

        # Use an empty context: a pooled connection retains its last one, and the caller's references the run's state.
        task = asyncio.create_task(acquire_and_call(), context=Context())
        try:
            while not task.done():
                deadline = min(sent_at, max(queued_at, self._last_response_at)) + self._timeout
                if (remaining_seconds := deadline - time.monotonic()) <= 0:
                    raise build_timeout_error(self._backend, self._timeout)
                await asyncio.wait([task], timeout=remaining_seconds)
            return task.result()
        except BaseException:
            # Retrieve the exception, since no caller awaits it.
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
            if sent_at == math.inf:
                task.cancel()
            raise
