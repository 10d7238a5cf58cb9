"""End-to-end harness: the bot on a simulated fleet and a virtual clock, with real Bolt and a fake Slack server."""

import asyncio
import dis
import sqlite3
import sys
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import entry_points
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import httpx
import pytest
from sqlalchemy import NullPool, create_engine
from sqlalchemy.util import LRUCache
from typer.testing import CliRunner

from bot import cli
from bot.bootstrap.application import open_bot
from bot.bootstrap.slack import open_slack
from bot.errors import RefusedError
from bot.settings import Settings, SlackCredentials
from bot.store import Store
from bot.store.incidents import load_incident
from bot.views.components import describe_run_state
from graphs.models.chart import ChartSeries
from integrations.simulated.scenarios import SCENARIOS
from lab.slack import SlackStandIn
from tests.simulation import STUCK, build_context, inject_fault

TOKEN = "test-token"


async def fetch_empty_series(chart):
    return ChartSeries()


class NoFsyncConnection(sqlite3.Connection):
    """A connection that never calls fsync. Its commits survive a crash of the process, but not a power failure."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        try:
            super().execute("PRAGMA synchronous=OFF")
        except sqlite3.Error:  # for example, the file is not a database
            self.close()
            raise

    def execute(self, statement, *args):
        return super().execute(statement.replace("PRAGMA synchronous=FULL", "PRAGMA synchronous=OFF"), *args)


@cache
def build_empty_database():
    """Return the bytes of a migrated SQLite database, so that each test does not run the migrations again."""
    with TemporaryDirectory() as directory:
        Store(f"sqlite:///{directory}/empty.db").close()
        return Path(directory, "empty.db").read_bytes()


@pytest.fixture(autouse=True, scope="session")
def fast_bot_startup():
    """Turn off fsync, and cache the results that depend only on the code, which each start of a bot would compute.

    These are the compiled SQL, the bytecode that LangGraph searches for subgraphs, and the installed alert sources.
    """
    with create_engine("sqlite://", poolclass=NullPool).connect() as connection:
        dialect, compiled_cache = connection.dialect, LRUCache(1000)

    def create_engine_with_shared_cache(url, **options):
        engine = create_engine(url, **options, execution_options={"compiled_cache": compiled_cache})
        engine.dialect = dialect  # the dialect instance is part of the cache key
        return engine

    def connect_without_fsync(*args, **options):
        return connect(*args, **options, factory=NoFsyncConnection)

    connect = sqlite3.connect
    list_instructions = cache(lambda code: list(dis.get_instructions(code)))
    list_entry_points = cache(lambda group, search_path: entry_points(group=group))
    with (
        patch("bot.store.sqlite.create_engine", create_engine_with_shared_cache),
        patch("sqlite3.connect", connect_without_fsync),
        patch("sqlite3.dbapi2.connect", connect_without_fsync),
        patch("langgraph.pregel._utils.dis", SimpleNamespace(get_instructions=list_instructions)),
        patch("integrations.sources.entry_points", lambda group: list_entry_points(group, tuple(sys.path))),
    ):
        yield


class BotHarness:
    """Runs the bot in-process and drives it through webhooks, Slack and the CLI."""

    def __init__(self, fleet, slack, database):
        self.fleet = fleet
        self.slack = slack
        self.clock = fleet.clock
        self.database = database
        self.context = build_context(fleet)
        self._exit_stack = AsyncExitStack()
        self._alert_start_times = {}
        self.refusals = []  # each `RefusedError` raised in this process; the `harness` fixture records them
        self.draws_charts = False  # off by default: rendering a chart takes longer than most tests

    async def start_bot(self, **settings):
        """Start the bot with `settings`, or restart it on the same database."""
        await self.stop_bot()
        defaults = {
            "approvers": ["U0ALICE", "U0BOB"],
            "database": {"url": self.database},
            "inspection": {"enabled": False},
            "webhooks": {"token": TOKEN},
            "slack": {"channel": self.slack.channel, "api_url": self.slack.api_url},
        }
        self.settings = Settings(**defaults | settings)
        credentials = SlackCredentials(
            bot_token=self.slack.bot_token, app_token=self.slack.app_token, signing_secret=self.slack.signing_secret
        )
        if not self.draws_charts:
            self.context.metrics.query_chart_series = fetch_empty_series
        context = replace(self.context, policy=self.settings, cluster_label=self.settings.cluster)
        open_chat = partial(open_slack, self.settings, credentials)
        self.bot = await self._exit_stack.enter_async_context(open_bot(self.settings, open_chat, context))
        self.app = self.bot.app
        client = httpx.AsyncClient(
            transport=httpx.ASGITransport(self.app), base_url="http://bot", headers={"Authorization": f"Bearer {TOKEN}"}
        )
        self.http = await self._exit_stack.enter_async_context(client)
        await self.slack.wait_for_connection()
        await self.advance_time(seconds=0)

    async def stop_bot(self):
        await self._exit_stack.aclose()

    def build_payload(self, name="HighErrorRate", status="firing", summary="", **labels):
        labels = {"alertname": name, "namespace": "shop", "service": self.fleet.target.name} | labels
        group_key = str(sorted(labels.items()))
        starts_at = (
            self._alert_start_times.setdefault(group_key, self.clock())
            if status == "firing"
            else self._alert_start_times.pop(group_key)
        )
        alert = {"status": status, "labels": labels, "annotations": {"summary": summary}}
        alert |= {"startsAt": starts_at.isoformat(), "endsAt": self.clock().isoformat()}
        return {"version": "4", "status": status, "groupKey": group_key, "alerts": [alert]}

    async def post_payload(self, payload):
        response = await self.http.post("/webhooks/alertmanager", json=payload)
        assert response.status_code == 200, response.text

    async def send_alert(self, *args, **labels):
        await self.post_payload(self.build_payload(*args, **labels))
        await self.bot.wait_until_idle()

    async def use_fleet(self, fleet):
        self.fleet = fleet
        self.context = build_context(fleet)
        await self.start_bot()
        return fleet

    async def run_scenario(self, scenario, **labels):
        fleet = await self.use_fleet(SCENARIOS[scenario].build_fleet(clock=self.clock))
        await self.send_alert(**labels)
        return fleet

    def add_unhealthy_services(self, count, pod_count=4):
        """Add and return `count` services, each with one stuck pod on a different node."""
        services = [self.fleet.add_workload(f"service-{index}", pod_count) for index in range(count)]
        for index, service in enumerate(services):
            service.set_behaviour([service.pods[index % pod_count]], STUCK)
        self.clock.advance(minutes=4)
        return services

    async def fail_three_pods(self):
        """Fail three pods and send an alert, so that the card offers a restart. Return the pods' UIDs."""
        failing_uids = inject_fault(self.fleet, self.fleet.pods[:3], STUCK)
        await self.send_alert()
        assert "Restart 3 pods" in self.card.buttons
        return failing_uids

    async def click_button(self, label, card=None, **sender):
        await self.slack.click(card or self.card, label, **sender)
        await self.bot.wait_until_idle()

    async def run_slash_command(self, text, **sender):
        """Send the slash command `text` and return its reply, the only new message without metadata."""
        message_count = len(self.slack.history)
        await self.slack.send_command(text, **sender)
        reply = await self.slack.wait_until(
            lambda: next((message for message in self.slack.history[message_count:] if not message.metadata), None)
        )
        await self.bot.wait_until_idle()
        return reply

    async def run_cli(self, *args, stdin=None):
        """Run the CLI with `args` on the server's database and clock."""
        self.clock.advance(seconds=1)
        with (
            patch("bot.cli.get_current_time", self.clock),
            patch("bot.settings.loader.load_settings", lambda path: self.settings),
        ):
            result = await asyncio.to_thread(CliRunner().invoke, cli.app, args, input=stdin, catch_exceptions=False)
        await self.bot.wait_until_idle()
        return result

    def get_card(self, name):
        (card,) = [card for card in self.slack.cards if f"/{name}:" in card.text]
        return card

    async def advance_time(self, minutes=0, seconds=0, step=5):
        remaining_seconds = minutes * 60 + seconds
        while True:
            self.clock.advance(seconds=min(step, remaining_seconds))
            await self.bot.wait_until_idle()
            if (remaining_seconds := remaining_seconds - step) <= 0:
                return

    async def load_incident(self, incident_id, **options):
        return await self.bot.store.read(load_incident, incident_id, **options)

    async def load_report(self, card=None):
        """Return the latest report of the incident of `card` (default: the last card), which must show its state."""
        card = card or self.card
        (idempotency_key,) = card.metadata["event_payload"].values()
        message = await self.bot.store.messages.load_by_idempotency_key(idempotency_key)
        report = (await self.load_incident(message.incident_id)).run.report
        assert f": {describe_run_state(report)}" in card.text, "the card is out of date"
        return report

    async def load_status(self, card=None):
        return (await self.load_report(card)).status

    async def load_cause(self, card=None):
        return (await self.load_report(card)).verdict.cause

    def get_refusal_reason(self, text):
        """Return the reason of the latest refusal whose message is in `text`, or None if there is none."""
        return next((error.reason for error in reversed(self.refusals) if str(error) and str(error) in text), None)

    async def list_audit_entries(self, *kinds):
        return [entry async for _, entry in self.bot.store.audit.iterate_entries() if not kinds or entry.kind in kinds]

    @property
    def card(self):
        return [card for card in self.slack.cards if card.metadata][-1]

    @property
    def headline(self):
        return self.card.text

    @property
    def thread(self):
        return self.slack.list_replies(self.card)

    @property
    def last_ephemeral(self):
        return self.slack.ephemerals[-1]

    @property
    def last_refusal_reason(self):
        return self.get_refusal_reason(self.last_ephemeral.text)


@pytest.fixture
async def harness(fleet, database):
    if database.startswith("sqlite") and not Path("triaged.db").exists():
        Path("triaged.db").write_bytes(build_empty_database())
    async with SlackStandIn(clock=lambda: fleet.clock().timestamp(), rate_limits=False) as slack:
        harness = BotHarness(fleet, slack, database)
        initialize = RefusedError.__init__

        def initialize_and_record(error, reason, message):
            initialize(error, reason, message)
            harness.refusals.append(error)

        await harness.start_bot()
        with patch.object(RefusedError, "__init__", initialize_and_record):
            yield harness
        await harness.stop_bot()
        assert slack.rejections == []
