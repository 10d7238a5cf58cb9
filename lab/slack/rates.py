"""Slack's rate limits. A rejected call consumes no quota."""

import math
from collections import defaultdict
from collections.abc import Callable

from lab.slack.errors import RateLimited

POST_BURST = 5
CALLS_PER_MINUTE = {
    "chat.update": 50,
    "chat.delete": 50,
    "conversations.history": 50,
    "conversations.replies": 50,
    "conversations.info": 50,
    "usergroups.users.list": 20,
}


class RateLimits:
    def __init__(self, enabled: bool, clock: Callable[[], float]) -> None:
        self._enabled = enabled
        self._clock = clock
        self._burst_refilled_at: dict[str, float] = {}
        self._recent_calls: dict[str, list[float]] = defaultdict(list)

    def admit_post(self, channel: str) -> None:
        now = self._clock()
        backlog = max(self._burst_refilled_at.get(channel, now) - now, 0) + 1
        if self._enabled and backlog > POST_BURST:
            raise RateLimited(math.ceil(backlog - POST_BURST))
        self._burst_refilled_at[channel] = now + backlog

    def admit_call(self, method: str) -> None:
        if not self._enabled:
            return
        now = self._clock()
        recent = [called_at for called_at in self._recent_calls[method] if called_at + 60 > now]
        if len(recent) >= CALLS_PER_MINUTE[method]:
            raise RateLimited(math.ceil(recent[0] + 60 - now))
        self._recent_calls[method] = [*recent, now]
