"""Health checks for `/readyz` and `/metrics`."""

import asyncio
from datetime import timedelta

from bot.errors import StoreError
from bot.models.jobs import Backlog, JobType, compute_max_backlog_age
from bot.store import Store
from bot.store.chat_messages import MAIN_CHANNEL_REJECTION_KEY, find_rejection
from bot.store.due_jobs import DueJobs
from bot.telemetry.metrics import Telemetry
from graphs import formatting
from graphs.ports import Clock
from graphs.ports.chat import ChatConnection, ChatProvider

MAX_BACKLOG_SECONDS = 60
CONNECT_TIMEOUT = timedelta(seconds=5)


class HealthChecker:
    def __init__(
        self,
        store: Store,
        due_jobs: DueJobs,
        telemetry: Telemetry,
        chat: ChatProvider,
        connection: ChatConnection | None,
        clock: Clock,
    ) -> None:
        self._store, self._telemetry, self._clock = store, telemetry, clock
        self._due_jobs, self._chat, self._connection = due_jobs, chat, connection
        self._connect_deadline = clock() + CONNECT_TIMEOUT
        self._backlogs: dict[JobType, Backlog] = {}
        self._probe_task: asyncio.Task[None] | None = None

    async def check_components(self) -> tuple[bool, dict[str, bool]]:
        """Return whether the server is ready, and the health of each component.

        Readiness depends only on the database, which is all that storing an alert needs.
        """
        # The endpoint is unauthenticated, so concurrent requests share one write.
        if not self._probe_task or self._probe_task.done():
            self._probe_task = asyncio.create_task(self._probe_components())
        await asyncio.shield(self._probe_task)
        components = {component: not error for component, error in self._telemetry.last_errors.items()}
        return components["database"], components

    async def render_metrics(self) -> bytes:
        await self.check_components()
        return self._telemetry.render_metrics(self._backlogs)

    async def _probe_components(self) -> None:
        telemetry, provider = self._telemetry, self._chat.name
        if self._connection:
            if await self._connection.is_connected():
                telemetry.record_health(f"{provider}_socket", None)
            elif self._clock() > self._connect_deadline:
                telemetry.record_health(f"{provider}_socket", f"The {provider} socket is not connected.")
        backlogs = {}
        try:
            backlogs = await self._due_jobs.load_backlogs(self._clock())
            backlog_seconds = compute_max_backlog_age(backlogs)
            delay_error = f"Work has waited for {formatting.format_duration(backlog_seconds)}."
            telemetry.record_health("queues", delay_error if backlog_seconds > MAX_BACKLOG_SECONDS else None)
            rejection = await self._store.read(find_rejection, MAIN_CHANNEL_REJECTION_KEY)
            channel_error = self._chat.describe_error(rejection.code) if rejection else None
            telemetry.record_health(f"{provider}_channel", channel_error)
            await self._store.key_values.probe_write(self._clock())
            telemetry.record_health("database", None)
        except StoreError as error:
            telemetry.record_health("database", error)
        self._backlogs = backlogs
