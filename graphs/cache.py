"""An asynchronous TTL cache with request coalescing."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Hashable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, cast

from cachetools import TLRUCache

_EPOCH = datetime.fromtimestamp(0, UTC)


class _Entry(NamedTuple):
    expires_at: datetime
    value: Any
    error: BaseException | None = None


class AsyncCache:
    def __init__(self, clock: Callable[[], datetime] = lambda: _EPOCH, *, cache_errors: bool = False) -> None:
        """Create an empty cache. Without `clock`, entries never expire. `cache_errors` also caches failures."""
        self._clock, self._cache_errors = clock, cache_errors
        self._entries = TLRUCache[Hashable, _Entry, datetime](math.inf, lambda key, entry, now: entry.expires_at, clock)
        self._pending: dict[Hashable, asyncio.Task[Any]] = {}

    async def get[T](
        self,
        key: Hashable,
        fetch: Callable[[], Coroutine[Any, Any, T]],
        ttl: timedelta | Callable[[T], timedelta] = timedelta(minutes=1),
    ) -> T:
        """Return the cached value of `key`, or call `fetch` and cache its result for `ttl` from the start of the call.

        Concurrent callers share one fetch, which continues if they are cancelled.
        """
        if entry := self._entries.get(key):
            if entry.error:
                raise entry.error
            return cast(T, entry.value)
        started_at = self._clock()

        def store_result(task: asyncio.Task[T]) -> None:
            del self._pending[key]
            if task.cancelled():
                return
            if not (error := task.exception()):
                self._entries[key] = _Entry(started_at + (ttl(task.result()) if callable(ttl) else ttl), task.result())
            elif self._cache_errors and not callable(ttl):
                self._entries[key] = _Entry(started_at + ttl, None, error)

        if key not in self._pending:
            self._pending[key] = asyncio.create_task(fetch())
            self._pending[key].add_done_callback(store_result)
        return cast(T, await asyncio.shield(self._pending[key]))

    def peek(self, key: Hashable) -> Any:
        """Return the cached value of `key`, or None if it is absent or has expired."""
        entry = self._entries.get(key)
        return entry.value if entry else None

    def put(self, key: Hashable, value: object, ttl: timedelta) -> None:
        self._entries[key] = _Entry(self._clock() + ttl, value)

    def invalidate(self, key: Hashable) -> None:
        self._entries.pop(key, None)
