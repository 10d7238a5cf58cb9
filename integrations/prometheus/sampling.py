"""Measures the scrape interval and the ingestion delay of a counter, and caches the result."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

from graphs.cache import AsyncCache
from graphs.models.sampling import Sampling
from graphs.ports import Clock
from integrations.prometheus.client import PrometheusClient
from integrations.prometheus.metric_discovery import EMPTY_RESULT_TTL, RESULT_TTL
from integrations.prometheus.queries import PART_LABEL, combine_queries

RANGE_SECONDS = 600
MAX_DELAY_SECONDS = 120  # older samples mean that ingestion has stopped, and must not widen the windows
EXPECTED_DELAY_SECONDS = 30
DELAYED_TTL = timedelta(minutes=2)  # a longer delay is likely a backlog that will clear


class SamplingCache:
    def __init__(self, client: PrometheusClient, clock: Clock) -> None:
        self._client = client
        self._cache = AsyncCache(clock)

    async def get_sampling(self, selector: str | None) -> Sampling:
        if not selector:
            return Sampling()
        return await self._cache.get(selector, partial(self._measure_sampling, selector), _get_ttl)

    async def run_query[T](
        self,
        selector: str | None,
        query: Callable[[int], Awaitable[T]],
        get_window: Callable[[Sampling], int] = lambda sampling: sampling.recent_seconds,
    ) -> T:
        """Call `query` with the rate window for `selector`, in seconds, and return its result. On a cache miss, `query`
        runs with the default window while the scrape interval is measured, and runs again only if the measured window
        differs."""
        assumed_seconds = get_window(self.get_cached_sampling(selector))
        sampling, result = await asyncio.gather(self.get_sampling(selector), query(assumed_seconds))
        return result if get_window(sampling) == assumed_seconds else await query(get_window(sampling))

    def get_cached_sampling(self, selector: str | None) -> Sampling:
        return self._cache.peek(selector) or Sampling()

    def invalidate(self, selector: str | None) -> None:
        self._cache.invalidate(selector)

    async def _measure_sampling(self, selector: str) -> Sampling:
        series = f"{selector}[{RANGE_SECONDS}s]"
        parts = {
            # The time between the last two samples of each series that increased.
            "interval": f"quantile(0.5, idelta({series}) / irate({series}) > 0)",
            "age": f"min(time() - timestamp({selector}))",
            "time": "vector(time())",
            # Has a result only on a server that uses the last sample before a window.
            "previous": "increase(vector(time())[1s:1m])",
        }
        result = await self._client.query_instant(combine_queries(parts))
        samples = {sample.labels.get(PART_LABEL): sample for sample in result}
        age, time = samples.get("age"), samples.get("time")
        interval = samples["interval"].value if "interval" in samples else 0
        if age and not interval:
            interval = await self._estimate_idle_interval(selector)
        # The response has the time of the request, and `time()` that of the evaluation. Both are the server's.
        latency_offset = max(round(time.timestamp - time.value), 0) if time else 0
        return Sampling(
            interval=max(round(interval), 1) if interval else 0,
            delay=min(max(age.value, 0), MAX_DELAY_SECONDS) if age else 0,
            lookbehind=latency_offset + (math.ceil(interval) if "previous" in samples else 0),
        )

    async def _estimate_idle_interval(self, selector: str) -> float:
        """Estimate the scrape interval of constant counters and native histograms from sample counts. Return 0 if no
        series of `selector` spans RANGE_SECONDS."""
        counts = f"count_over_time({selector}[{RANGE_SECONDS}s]) and {selector} offset {RANGE_SECONDS}s"
        samples = await self._client.query_instant(f"max({counts} and {selector})")
        return RANGE_SECONDS / samples[0].value if samples and samples[0].value else 0


def _get_ttl(sampling: Sampling) -> timedelta:
    if not sampling.interval:
        return EMPTY_RESULT_TTL
    return DELAYED_TTL if sampling.delay > sampling.interval + EXPECTED_DELAY_SECONDS else RESULT_TTL
