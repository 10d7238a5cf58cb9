import asyncio
from datetime import timedelta
from unittest.mock import AsyncMock

import pytest

from graphs.cache import AsyncCache
from graphs.errors import BackendError

TTL = timedelta(seconds=30)


@pytest.mark.parametrize("ttl", [TTL, lambda value: value * TTL], ids=["constant", "from value"])
@pytest.mark.parametrize(("elapsed_seconds", "expected_value"), [(29, 1), (30, 2)])
async def test_cached_value_expires_after_ttl_on_injected_clock(fleet, ttl, elapsed_seconds, expected_value):
    now = fleet.clock()
    fetch = AsyncMock(side_effect=[1, 2])
    cache = AsyncCache(lambda: now)
    await cache.get("key", fetch, ttl)
    now += timedelta(seconds=elapsed_seconds)
    assert await cache.get("key", fetch, ttl) == expected_value


async def test_cache_shares_one_fetch_and_completes_it_when_first_caller_is_cancelled():
    cache = AsyncCache()
    release = asyncio.Event()
    fetch = AsyncMock(side_effect=release.wait)
    first, second = (asyncio.create_task(cache.get("key", fetch)) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    release.set()
    assert await second is True
    assert fetch.await_count == 1


@pytest.mark.parametrize(("cache_errors", "expected_count"), [(False, 2), (True, 1)])
async def test_failed_fetch_is_repeated_unless_errors_are_cached(cache_errors, expected_count):
    cache = AsyncCache(cache_errors=cache_errors)
    fetch = AsyncMock(side_effect=BackendError("unavailable"))
    for _ in range(2):
        with pytest.raises(BackendError):
            await cache.get("key", fetch)
    assert fetch.await_count == expected_count


def test_peek_returns_stored_value_until_invalidated():
    cache = AsyncCache()
    cache.put("key", "value", TTL)
    assert cache.peek("key") == "value"
    cache.invalidate("key")
    assert cache.peek("key") is None
