"""Group commit of webhook deliveries: those that arrive during one transaction share the next."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import Context

from bot.errors import StoreError
from bot.store.inbox import ALERT_BATCH_SIZE, InboxRepository
from graphs.models.run import Notification
from graphs.ports import Clock


class GroupCommitWriter:
    def __init__(self, inbox: InboxRepository, clock: Clock, on_commit: Callable[[int], None]) -> None:
        """Initialize the writer. `on_commit` is called with the number of deliveries in each commit."""
        self._inbox, self._clock, self._on_commit = inbox, clock, on_commit
        self._pending: deque[tuple[Notification, asyncio.Future[str | None]]] = deque()
        self._flush_task: asyncio.Task[None] | None = None

    async def save_notification(self, notification: Notification) -> None:
        future: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._pending.append((notification, future))
        if not self._flush_task or self._flush_task.done():
            self._flush_task = asyncio.create_task(self._flush_pending(), context=Context())
        if error_message := await future:
            raise StoreError(error_message)

    async def _flush_pending(self) -> None:
        while self._pending:
            batch, alert_count = [], 0
            while self._pending and alert_count < ALERT_BATCH_SIZE:
                batch.append(self._pending.popleft())
                alert_count += len(batch[-1][0].alerts)
            error_message: str | None = "The webhook delivery could not be stored"
            try:
                await self._inbox.insert_notifications([notification for notification, _ in batch], self._clock())
                error_message = None
                self._on_commit(len(batch))
            except StoreError as error:
                error_message = str(error)
            finally:
                for _, future in batch:
                    if not future.cancelled():
                        future.set_result(error_message)
