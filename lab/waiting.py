"""Polls until a condition is true."""

import asyncio
from collections.abc import Awaitable, Callable


class WaitTimeout(TimeoutError):
    """The condition did not become true within the timeout."""


async def wait_until[T](
    predicate: Callable[[], Awaitable[T]], timeout: float, description: str, *, interval: float = 0.3
) -> T:
    """Poll `predicate` and return its first truthy result."""
    try:
        async with asyncio.timeout(timeout) as deadline:
            while not (result := await predicate()):
                await asyncio.sleep(interval)
    except TimeoutError:
        if not deadline.expired():
            raise
        raise WaitTimeout(f"timed out after {timeout:g} s waiting for {description}") from None
    return result
