"""The environment of one fault trial: a server, its own Slack and database, and a proxy for each backend."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from lab import cluster
from lab.bot import BotProcess
from lab.ports import ReservedPort
from lab.slack import SlackStandIn
from lab.slack.messages import Message
from stress.faults import secrets
from stress.faults.disk import TmpfsDisk
from stress.faults.proxy import FaultProxy
from stress.faults.service import FaultyService

WAIT_TIMEOUT_SECONDS = 60
FAST_SETTINGS = {
    "TRIAGED_PROMETHEUS__TIMEOUT": "3s",
    "TRIAGED_KUBERNETES__TIMEOUT": "3s",
    "TRIAGED_FIX__WAVE_TIME": "5s",
    "TRIAGED_FIX__WAVE_REQUESTS": "10",
    "TRIAGED_FIX__STEADY_TIME": "10s",
    "TRIAGED_FIX__POLL": "1s",
    "TRIAGED_FIX__AT_ONCE": "10",  # the trial groups share a cluster
    "TRIAGED_FIX__REPEATS_PER_DAY": "100",  # the trials of a group share a workload
}


class FalseStatementError(Exception):
    """A Slack message or a webhook response misreported the state."""


class WrongActionError(Exception):
    """The bot made a cluster change that the trial does not allow."""


@dataclass
class FaultEnvironment:
    service: FaultyService
    bot: BotProcess
    slack: SlackStandIn
    prometheus: FaultProxy
    api_server: FaultProxy
    slack_api: FaultProxy
    disk: TmpfsDisk
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    async def post_alert(self) -> None:
        labels = {"alertname": "HighErrorRate"} | self.service.labels | secrets.ALERT_LABELS
        await self.bot.post_alert(labels, annotations=secrets.ALERT_ANNOTATIONS, starts_at=self.started_at)

    async def wait_for_card(self, *headlines: str, timeout: float = WAIT_TIMEOUT_SECONDS) -> Message:
        """Wait until a card's headline contains one of `headlines`, and return the card."""

        def find_card() -> Message | None:
            return next((card for card in self.slack.cards if any(text in card.text for text in headlines)), None)

        return await self.slack.wait_until(find_card, timeout)

    async def wait_for_reply(self, text: str) -> None:
        await self.slack.wait_until(
            lambda: any(message.thread_ts and text in message.content for message in self.slack.history),
            WAIT_TIMEOUT_SECONDS,
        )

    async def wait_for_plan(self) -> Message:
        def find_plan_card() -> Message | None:
            return next((card for card in self.slack.cards if "Deny" in card.buttons), None)

        card = await self.slack.wait_until(find_plan_card, WAIT_TIMEOUT_SECONDS)
        if not all(name in card.content for name in self.service.failing_pods) or "Restart" not in card.buttons[0]:
            raise FalseStatementError(f"the plan is not to restart {self.service.failing_pods}: {card.content}")
        return card

    async def request_recheck(self) -> Message:
        await self.slack.click(self.slack.cards[0], "Check again")
        return await self.wait_for_plan()

    def require_never_posted(self, *phrases: str) -> None:
        for message in self.slack.history:
            if matches := [phrase for phrase in phrases if phrase in f"{message.text}\n{message.content}"]:
                raise FalseStatementError(f"a Slack message contains {matches[0]!r}: {message.content}")

    async def require_evicted(self, count: int) -> None:
        evicted = await self.service.list_evicted_pods()
        if len(evicted) != count or not evicted <= self.service.failing_pods:
            raise WrongActionError(f"expected {count} of {self.service.failing_pods} to be evicted, and {evicted} were")

    @property
    def duplicate_messages(self) -> list[str]:
        """Return the texts of duplicate cards and replies, including those deleted later."""
        first_ids: dict[str, str] = {}
        duplicates: dict[str, str] = {}
        for message in self.slack.history:
            identity = json.dumps(message.metadata) if message.thread_ts else "card"
            if not message.user and first_ids.setdefault(identity, message.ts) != message.ts:
                duplicates[message.ts] = message.text
        return list(duplicates.values())

    def collect_outputs(self) -> dict[str, str]:
        """Return everything that the server has sent or written, by output name."""
        sent = [(message.text, message.blocks, message.metadata) for message in self.slack.history]
        files = self.disk.directory.glob("triaged.db*")
        return {
            "Slack": f"{sent} {self.slack.files}",
            "the database": "".join(path.read_bytes().decode("latin-1") for path in files),
            "the log": self.bot.log,
        }

    async def export_stored_data(self) -> dict[str, str]:
        """Return the recording and saved logs of incident 1, by output name.

        They are exported with the CLI, because a search of the database file misses compressed data.
        """
        path = self.bot.directory / "recording.json"
        await self.bot.run_cli("incidents", "1", "--record", str(path))
        logs = await self.bot.run_cli("incidents", "1", "--logs")
        return {"a recording": path.read_text(), "saved logs": logs.stdout}


@asynccontextmanager
async def open_fault_environment(
    service: FaultyService, directory: Path, settings: Mapping[str, str]
) -> AsyncIterator[FaultEnvironment]:
    async with AsyncExitStack() as stack:
        disk = stack.enter_context(TmpfsDisk(directory / "disk"))
        slack = await stack.enter_async_context(SlackStandIn())
        backends = cluster.PROMETHEUS_URL, cluster.API_SERVER_URL, slack.api_url.removesuffix("/api/")
        prometheus, api_server, slack_api = [await stack.enter_async_context(FaultProxy(url)) for url in backends]
        addresses = {
            "TRIAGED_PROMETHEUS__URL": prometheus.url,
            "TRIAGED_SLACK__API_URL": f"{slack_api.url}/api/",
            "TRIAGED_DATABASE__URL": f"sqlite:///{disk.directory}/triaged.db",
            "KUBECONFIG": str(_write_kubeconfig(directory, api_server.url)),
        }
        bot = BotProcess(
            slack, directory, FAST_SETTINGS | addresses | dict(settings), stack.enter_context(ReservedPort()).number
        )
        yield FaultEnvironment(
            service, await stack.enter_async_context(bot), slack, prometheus, api_server, slack_api, disk
        )


def _write_kubeconfig(directory: Path, server: str) -> Path:
    config = {
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": {"server": server}}],
        "users": [{"name": "lab", "user": {}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
    }
    (path := directory / "kubeconfig").write_text(json.dumps(config))
    return path
