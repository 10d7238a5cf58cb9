"""Named trace events, such as "after platform.write_lock", and the failpoints that they trigger."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from stress.replica import Replica


class TraceEvent(NamedTuple):
    name: str
    pid: int | None
    at: float


class CallDroppedError(ConnectionError):
    """Raised by a failpoint to abort the call that triggered it."""


@dataclass
class Failpoint:
    pattern: str
    action: Callable[[Replica], Awaitable[None]]  # the call waits until this returns
    occurrence: int = 1
    armed_by: str | None = None  # counting starts after an event with this name
    triggered_at: float | None = None

    def should_trigger(self, event_name: str) -> bool:
        if self.armed_by:
            self.armed_by = None if event_name == self.armed_by else self.armed_by
            return False
        if self.triggered_at or not fnmatchcase(event_name, self.pattern):
            return False
        self.occurrence -= 1
        return self.occurrence <= 0


class EventTrace:
    def __init__(self) -> None:
        self.events: list[TraceEvent] = []
        self.failpoints: list[Failpoint] = []

    async def record_event(self, name: str, replica: Replica | None) -> None:
        """Record the event `name` and run the matching failpoints.

        `replica` is None if the calling process has exited.
        """
        self.events.append(TraceEvent(name, replica.pid if replica else None, time.monotonic()))
        for failpoint in [failpoint for failpoint in self.failpoints if failpoint.should_trigger(name)]:
            if replica and replica.pid:
                failpoint.triggered_at = time.monotonic()
                self.events.append(TraceEvent("failpoint triggered", replica.pid, failpoint.triggered_at))
                await failpoint.action(replica)
