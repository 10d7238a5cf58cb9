"""The environment of one trial: fake backends, an empty database and the server replicas."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp

from integrations.simulated.fleet import Fleet
from lab.bot import APPROVER, WEBHOOK_TOKEN
from lab.postgres import PostgresServer
from stress import rpc
from stress.clock import SharedClock
from stress.databases import create_temporary_database
from stress.failpoints import EventTrace
from stress.fake_backends import FakeBackends, InstrumentedSlack
from stress.replica import Replica
from stress.server_process import LaunchConfig
from stress.store_reader import StoreReader, StoreUnreadableError

POLL_SECONDS = 0.05
WAIT_TIMEOUT_SECONDS = 120


class WaitTimeoutError(Exception):
    """An awaited condition was not met before its timeout."""


@dataclass
class StressEnvironment:
    directory: Path
    clock: SharedClock
    fleet: Fleet
    trace: EventTrace
    backends: FakeBackends
    slack: InstrumentedSlack
    postgres: PostgresServer | None
    store_reader: StoreReader
    http: aiohttp.ClientSession
    replicas: list[Replica]
    background_tasks: list[asyncio.Task[None]] = field(default_factory=list)  # started by failpoints
    suspended_pids: set[int | None] = field(default_factory=set)
    fix_ended: bool = False
    unexpected_exit_count: int = 0
    keep_directory: bool = False  # for debugging

    def start_background_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self.background_tasks.append(asyncio.create_task(coroutine))

    async def wait_until[T](
        self, condition: Callable[[], T | None], description: str, timeout_seconds: float = WAIT_TIMEOUT_SECONDS
    ) -> T:
        deadline = time.monotonic() + timeout_seconds
        while time.monotonic() < deadline:
            self.restart_exited_replicas()
            with suppress(StoreUnreadableError):
                if result := condition():
                    return result
            await asyncio.sleep(POLL_SECONDS)
        raise WaitTimeoutError(f"timed out after {timeout_seconds:g} s waiting for {description}")

    def is_idle(self) -> bool:
        return self.store_reader.is_idle(self.clock())

    def restart_exited_replicas(self) -> None:
        """Restart and count the replicas that exited unexpectedly, as Kubernetes would."""
        for replica in self.replicas:
            if replica.has_exited_unexpectedly:
                self.unexpected_exit_count += 1
                replica.start()

    async def wait_until_ready(self) -> None:
        deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
        for replica in self.replicas:
            while not await self._is_ready(replica):
                if time.monotonic() > deadline:
                    raise WaitTimeoutError(f"timed out after {WAIT_TIMEOUT_SECONDS} s waiting for /readyz")
                self.restart_exited_replicas()
                await asyncio.sleep(POLL_SECONDS)
        await self.wait_until(
            lambda: self.slack.open_connections >= len(self.replicas), "every server to connect to Slack"
        )

    async def _is_ready(self, replica: Replica) -> bool:
        with suppress(aiohttp.ClientError, TimeoutError):
            async with self.http.get(f"{replica.url}/readyz") as response:
                return response.ok
        return False


@asynccontextmanager
async def open_environment(
    build_fleet: Callable[..., Fleet],
    postgres: PostgresServer | None,
    replica_count: int = 1,
    takeover_timeout: str | None = None,
    is_instrumented: bool = True,
) -> AsyncIterator[StressEnvironment]:
    """Yield an environment whose replicas are not started yet, so that failpoints can be added first."""
    directory, trace, servers = Path(tempfile.mkdtemp(prefix="triaged-stress-")), EventTrace(), []
    clock = SharedClock(directory / "clock")
    fleet = build_fleet(clock=clock)
    backends = FakeBackends(fleet, trace, servers, charts_enabled=not is_instrumented)
    async with AsyncExitStack() as stack:
        url = stack.enter_context(create_temporary_database(postgres, directory))
        store_reader = stack.enter_context(closing(StoreReader(url)))
        stack.callback((await rpc.start_rpc_server(directory / "socket", backends.handle_call)).close)
        slack = await stack.enter_async_context(InstrumentedSlack(lambda: clock().timestamp(), trace, servers))
        http = await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(10)))
        env = slack.env | {
            "TRIAGED_APPROVERS": APPROVER,
            "TRIAGED_WEBHOOKS__TOKEN": WEBHOOK_TOKEN,
            "TRIAGED_PROMETHEUS__URL": "http://never-asked.invalid",
            "TRIAGED_INSPECTION__ENABLED": "false",
            "TRIAGED_SERVER__HOST": "127.0.0.1",
            "TRIAGED_DATABASE__URL": url,
            "TRIAGED_DATABASE__TAKEOVER": takeover_timeout or "",
        }
        for index in range(replica_count):
            config = LaunchConfig(directory, directory / f"server-{index}.log", env, is_instrumented)
            servers.append(stack.enter_context(closing(Replica(config))))
        environment = StressEnvironment(
            directory, clock, fleet, trace, backends, slack, postgres, store_reader, http, servers
        )
        try:
            yield environment
        finally:
            trace.failpoints.clear()
            for task in environment.background_tasks:
                task.cancel()
    if environment.keep_directory:
        (directory / "slack.txt").write_text(
            "\n\n".join(f"{entry.ts} {entry.thread_ts}\n{entry.content}" for entry in slack.history)
        )
        (directory / "trace.txt").write_text(
            "\n".join(f"{entry.at:.3f} {entry.pid} {entry.name}" for entry in trace.events)
        )
    else:
        shutil.rmtree(directory)
