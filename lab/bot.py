"""Runs the real `triaged` command against the lab."""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from subprocess import DEVNULL, STDOUT, CompletedProcess
from typing import Self

import httpx

from lab.cluster import PROMETHEUS_URL
from lab.process import run_command
from lab.slack import SlackStandIn
from lab.waiting import wait_until
from lab.webhook import build_alertmanager_body

TRIAGED_EXECUTABLE = Path(sys.executable).with_name("triaged")
WEBHOOK_TOKEN = "not-a-secret-only-for-the-lab"  # as in config/alertmanager.yml
APPROVER = "U0ALICE"
START_SECONDS = 60
STOP_SECONDS = 10


class BotNotRunning(RuntimeError):
    """The server has exited, or was never started."""


class AlertRefused(RuntimeError):
    """The server responded to a webhook with an error status."""


class BotProcess:
    """Async context manager that runs `triaged serve`. `run_cli` needs neither the server nor Slack. The lab's
    Alertmanager sends to port 8080; on any other `port`, the server receives only alerts from `post_alert`."""

    command: Sequence[str] = (str(TRIAGED_EXECUTABLE), "serve")

    def __init__(
        self,
        slack: SlackStandIn | None,
        directory: Path,
        settings: Mapping[str, str] | None = None,
        port: int = 8080,
    ) -> None:
        self.directory = directory
        self.log_file = directory / "triaged.log"
        self.url = f"http://127.0.0.1:{port}"
        self.env = {
            **_get_inherited_environment(),
            **(slack.env if slack else {}),
            "TRIAGED_PROMETHEUS__URL": PROMETHEUS_URL,
            "TRIAGED_WEBHOOKS__TOKEN": WEBHOOK_TOKEN,
            "TRIAGED_CLUSTER": "lab",
            "TRIAGED_APPROVERS": APPROVER,
            "TRIAGED_INSPECTION__ENABLED": "false",
            "TRIAGED_SERVER__HOST": "127.0.0.1",
            "TRIAGED_SERVER__PORT": str(port),
            **(settings or {}),
        }
        self._slack = slack
        self._process: asyncio.subprocess.Process | None = None
        directory.mkdir(parents=True, exist_ok=True)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    @property
    def pid(self) -> int:
        return self._require_process().pid

    @property
    def log(self) -> str:
        """The server's output, accumulated across restarts."""
        return self.log_file.read_text() if self.log_file.exists() else ""

    async def start(self) -> None:
        """Start the server, reusing any existing database, and wait until it is ready."""
        await self.stop()
        with self.log_file.open("ab") as log:
            self._process = await asyncio.create_subprocess_exec(
                *self.command, cwd=self.directory, env=self.env, stdin=DEVNULL, stdout=log, stderr=STDOUT
            )
        try:
            await wait_until(self._is_ready, START_SECONDS, f"/readyz; see {self.log_file}", interval=0.02)
            if self._slack:
                await self._slack.wait_for_connection()
        except BaseException:
            await self.kill()
            raise

    async def stop(self) -> None:
        """Send SIGTERM, then SIGKILL if the server has not exited after STOP_SECONDS."""
        if self._process and self._process.returncode is None:
            self._process.terminate()
            try:
                await asyncio.wait_for(self._process.wait(), STOP_SECONDS)
            except TimeoutError:
                await self.kill()

    async def kill(self) -> None:
        """Send SIGKILL to simulate a crash."""
        if self._process and self._process.returncode is None:
            self._process.kill()
            await asyncio.wait_for(self._process.wait(), STOP_SECONDS)

    async def post_alert(
        self,
        labels: Mapping[str, str],
        *,
        annotations: Mapping[str, str] | None = None,
        resolved: bool = False,
        starts_at: datetime | None = None,
    ) -> httpx.Response:
        """Post an Alertmanager webhook to the server. Raise `AlertRefused` on an error status. To repeat or resolve an
        alert, pass the same `labels` and `starts_at`."""
        body = build_alertmanager_body(labels, annotations or {}, starts_at or datetime.now(UTC), resolved)
        async with self._build_client() as client:
            response = await client.post(
                "/webhooks/alertmanager", json=body, headers={"Authorization": f"Bearer {WEBHOOK_TOKEN}"}
            )
        if not response.is_success:
            raise AlertRefused(f"{response.status_code} {response.text}\nThe log ends:\n{self.log[-3000:]}")
        return response

    async def run_cli(self, *args: str, stdin: str = "", timeout: float = 120) -> CompletedProcess[str]:
        """Run `triaged` with `args`, using the server's settings and directory."""
        return await run_command(
            [str(TRIAGED_EXECUTABLE), *args], stdin=stdin, timeout=timeout, env=self.env, cwd=self.directory
        )

    def _require_process(self) -> asyncio.subprocess.Process:
        if self._process is None or self._process.returncode is not None:
            raise BotNotRunning(f"triaged serve is not running. Its log ends:\n{self.log[-3000:]}")
        return self._process

    def _build_client(self) -> httpx.AsyncClient:
        # Plain HTTP only: loading the certificate store would add to the benchmark's times.
        return httpx.AsyncClient(base_url=self.url, timeout=10, trust_env=False, verify=False)

    async def _is_ready(self) -> bool:
        self._require_process()
        try:
            async with self._build_client() as client:
                return (await client.get("/readyz")).status_code == 200
        except httpx.TransportError:
            return False


def _get_inherited_environment() -> dict[str, str]:
    """Return `os.environ` without the developer's triaged and Slack settings, or proxies (unreachable in the lab)."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("TRIAGED_", "SLACK_")) and not name.upper().endswith("_PROXY")
    }
