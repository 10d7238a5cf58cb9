"""Runs a server on a new database, and times the requests that produce a card."""

import asyncio
import re
import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import aiohttp

from benchmarks.speed.results import WrongResultError, check_result
from benchmarks.speed.service import FAULTY_POD_COUNT, BenchmarkService
from lab.bot import WEBHOOK_TOKEN, BotProcess
from lab.slack import Message, SlackStandIn
from lab.slack.messages import list_buttons
from lab.webhook import build_alertmanager_body

PORT = 8090  # differs from the port that Alertmanager notifies
ROOT = Path(__file__).parents[2]
CHECKOUT_ENV = {"PYTHONPATH": str(ROOT)}  # overrides the installed package
RESTART_LABEL = f"Restart {FAULTY_POD_COUNT} pods"
CARD_TIMEOUT_SECONDS = 120
IDLE_POLL_SECONDS = 0.4


def create_bot_process(
    directory: Path, slack: SlackStandIn | None = None, settings: Mapping[str, str] | None = None
) -> BotProcess:
    return BotProcess(slack, directory, {**CHECKOUT_ENV, **(settings or {})}, PORT)


@dataclass
class BenchmarkServer:
    process: BotProcess
    slack: SlackStandIn
    http: aiohttp.ClientSession

    async def time_webhook(self, service: BenchmarkService) -> float:
        # A new kind of alert forces a new diagnosis.
        labels = {"namespace": service.namespace, "service": service.name, "severity": "critical"}
        body = build_alertmanager_body(
            labels | {"alertname": f"Errors{uuid.uuid4().hex[:8]}"}, {}, datetime.now(UTC), False
        )
        await self.wait_until_idle()
        previous_values, started = self._get_restart_values(), time.perf_counter()
        headers = {"Authorization": f"Bearer {WEBHOOK_TOKEN}"}
        async with self.http.post("/webhooks/alertmanager", json=body, headers=headers) as response:
            check_result(response.ok, f"the webhook was answered with {response.status}")
        return (await self._wait_for_new_plan(service, previous_values)).at - started

    async def time_slash_command(self, service: BenchmarkService) -> float:
        await self.wait_until_idle()
        previous_values, started = self._get_restart_values(), time.perf_counter()
        await self.slack.send_command(service.path)
        return (await self._wait_for_new_plan(service, previous_values)).at - started

    async def wait_until_idle(self) -> None:
        """Wait until Slack calls stop, so that a card's reply and chart do not overlap the next run."""
        call_count = None
        while call_count != (call_count := len(self.slack.calls)):
            await asyncio.sleep(IDLE_POLL_SECONDS)

    async def wait_for_card(
        self,
        description: str,
        predicate: Callable[[Message], object],
        timeout: float = CARD_TIMEOUT_SECONDS,
        skip: int = 0,
    ) -> Message:
        """Return the first card version that satisfies `predicate`, ignoring the first `skip` Slack history entries."""

        def find_card() -> Message | None:
            return next(
                (message for message in self.slack.history[skip:] if not message.thread_ts and predicate(message)), None
            )

        try:
            return await self.slack.wait_until(find_card, timeout)
        except TimeoutError:
            last = self.slack.cards[-1].content if self.slack.cards else "none"
            raise WrongResultError(
                f"no {description}\nLast card: {last}\nThe log ends:\n{self.process.log[-3000:]}"
            ) from None

    def _get_restart_values(self) -> set[str | None]:
        return {None, *map(get_restart_value, self.slack.history)}

    async def _wait_for_new_plan(self, service: BenchmarkService, previous_values: set[str | None]) -> Message:
        card = await self.wait_for_card(
            f"new button {RESTART_LABEL!r}", lambda card: get_restart_value(card) not in previous_values
        )
        words = set(re.findall(r"[a-z0-9]+", card.content))  # a card may abbreviate a pod name to its suffix
        named = {pod.name for pod in service.pods if pod.name.rpartition("-")[2] in words}
        check_result(named == service.faulty_pods, f"the card names {named}, not {service.faulty_pods}\n{card.content}")
        check_result(
            f"{FAULTY_POD_COUNT} of {service.size} pods" in card.content.replace(",", ""), f"miscounted\n{card.content}"
        )
        return card


@asynccontextmanager
async def run_process(process: BotProcess, slack: SlackStandIn) -> AsyncIterator[BenchmarkServer]:
    async with process, aiohttp.ClientSession(process.url, timeout=aiohttp.ClientTimeout(total=60)) as http:
        yield BenchmarkServer(process, slack, http)


@asynccontextmanager
async def run_server(directory: Path, settings: Mapping[str, str] | None = None) -> AsyncIterator[BenchmarkServer]:
    async with (
        SlackStandIn(rate_limits=False) as slack,
        run_process(create_bot_process(directory, slack, settings), slack) as server,
    ):
        yield server


def get_restart_value(card: Message) -> str | None:
    """Return the value of the Restart button on `card`, which changes with each diagnosis."""
    buttons = (button for block in card.blocks for button in list_buttons(block))
    return next((button.get("value") for button in buttons if button["text"]["text"] == RESTART_LABEL), None)


def read_memory_mib(process: BotProcess, field: str = "VmRSS") -> float:
    """Return `field` of the status of `process` in MiB: VmRSS for current resident memory, VmHWM for the peak."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{process.pid}/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024
