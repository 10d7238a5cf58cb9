"""Runs a scenario by acting as Alertmanager and the approver. Acknowledged alerts and clicks are never resent."""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import aiohttp

from lab.bot import APPROVER, WEBHOOK_TOKEN
from lab.slack import Message
from lab.webhook import build_alertmanager_body
from stress.duplicates import count_duplicate_cards, count_duplicate_replies
from stress.environment import POLL_SECONDS, WAIT_TIMEOUT_SECONDS, StressEnvironment, WaitTimeoutError
from stress.failpoints import CallDroppedError
from stress.replica import Replica
from stress.scenarios import StressScenario

ZONES = ("a", "b", "c")  # one alert per zone
FIX_STEP_SECONDS, EXPIRY_STEP_SECONDS = 45, 250
STALL_STEP_SECONDS = 3
RECONCILE_STEP_SECONDS = 70


class ScenarioRunner:
    def __init__(self, environment: StressEnvironment, scenario: StressScenario) -> None:
        self.environment, self.scenario = environment, scenario
        self.unhealthy_pod_uids = {
            pod.uid
            for pod in environment.fleet.pods
            if pod.get_behaviour(environment.clock()) != environment.fleet.normal
        }
        self.acknowledged_alerts: dict[str, bool] = {}  # by fingerprint: whether it fires
        self.clicked_at: datetime | None = None
        self.click_acknowledged = False
        self._started_at = environment.clock()
        self._replica_cycle = itertools.cycle(environment.replicas)

    async def run_scenario(self) -> None:
        environment, scenario = self.environment, self.scenario
        await self.deliver_alert(ZONES[0])
        await self.wait_until(self.find_plan_card, "a card with a plan")
        await self.deliver_alert(ZONES[1])
        if scenario.button:
            await self._click_decision(scenario.button)
        await self.deliver_alert(ZONES[2])
        step_seconds = FIX_STEP_SECONDS if scenario.button else EXPIRY_STEP_SECONDS
        await self.wait_until(self.has_ended, scenario.expected_outcome, step_seconds)
        environment.fix_ended = True
        await asyncio.gather(*environment.background_tasks)
        await self._resolve_incident()
        await self._wait_for_reconciliation()

    def has_ended(self) -> bool:
        return any(self.scenario.expected_outcome in card.text for card in self.environment.slack.cards)

    def find_plan_card(self) -> Message | None:
        return next((card for card in self.environment.slack.cards if "Deny" in card.buttons), None)

    async def deliver_alert(self, zone: str, resolved: bool = False) -> None:
        """Post the alert of `zone` to the replicas round-robin, until one accepts it."""
        deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
        while not await self.post_alert(replica := next(self._replica_cycle), zone, resolved):
            if time.monotonic() > deadline:
                raise WaitTimeoutError("no server accepted the alert")
            self.environment.restart_exited_replicas()
            await asyncio.sleep(POLL_SECONDS)
        await self._record_event("after alert acknowledged", replica)

    async def post_alert(self, replica: Replica, zone: str, resolved: bool = False) -> bool:
        target = self.environment.fleet.target
        labels = {"alertname": "HighErrorRate", "namespace": target.namespace, "service": target.name, "zone": zone}
        body = build_alertmanager_body(labels, {}, self._started_at, resolved)
        body["groupKey"] += zone  # one group per alert, or one resolution would resolve all and hide lost ones
        [alert] = body["alerts"]
        if resolved:
            alert["endsAt"] = self.environment.clock().isoformat()
        if replica.pid and not replica.is_suspended:
            url, headers = f"{replica.url}/webhooks/alertmanager", {"Authorization": f"Bearer {WEBHOOK_TOKEN}"}
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self.environment.http.post(url, json=body, headers=headers) as response:
                    if response.ok:
                        self.acknowledged_alerts[alert["fingerprint"]] = not resolved
                        return True
        return False

    async def wait_until(self, condition: Callable[[], object], description: str, step_seconds: float = 0) -> None:
        """Wait until `condition` returns a true value.

        Advance the clock by `step_seconds` whenever the bot is idle, and by `STALL_STEP_SECONDS` after each second
        without a trace event.
        """
        environment, advanced_at = self.environment, time.monotonic()

        def poll_condition() -> object:
            nonlocal advanced_at
            if result := condition():
                return result
            is_idle = step_seconds and environment.is_idle()
            if is_idle or time.monotonic() - max(advanced_at, environment.trace.events[-1].at) > 1:
                environment.clock.advance(seconds=step_seconds if is_idle else STALL_STEP_SECONDS)
                advanced_at = time.monotonic()
            return None

        await environment.wait_until(poll_condition, description)

    async def _click_decision(self, button: str) -> None:
        """Click `button`, and retry until the click is acknowledged or the plan is no longer open."""
        environment, deadline = self.environment, time.monotonic() + WAIT_TIMEOUT_SECONDS
        while not self.click_acknowledged and (card := self.find_plan_card()):
            if time.monotonic() > deadline:
                raise WaitTimeoutError("no server accepted the click")
            self.clicked_at = self.clicked_at or environment.clock()
            await self._record_event("click sent", None)
            with suppress(TimeoutError, ConnectionError):
                await environment.slack.click(card, button, APPROVER)
                self.click_acknowledged = True
                await self._record_event("after click acknowledged", environment.replicas[0])
            await asyncio.sleep(0)

    async def _resolve_incident(self) -> None:
        environment = self.environment
        if self.scenario.expected_outcome != "fixed":
            environment.fleet.set_behaviour(environment.fleet.pods, environment.fleet.normal)
            environment.clock.advance(minutes=10)
        for zone in ZONES:
            await self.deliver_alert(zone, resolved=True)
        await self.wait_until(
            lambda: all(incident.closed for incident in environment.store_reader.load_incidents()),
            "the incident to close",
        )

    async def _wait_for_reconciliation(self) -> None:
        environment, slack = self.environment, self.environment.slack
        for _ in range(2):
            await self.wait_until(environment.is_idle, "the bot to be idle")
            environment.clock.advance(seconds=RECONCILE_STEP_SECONDS)
            await asyncio.sleep(0.3)
        for _ in range(8):
            if count_duplicate_cards(slack.cards) or count_duplicate_replies(slack.visible_messages):
                environment.clock.advance(seconds=RECONCILE_STEP_SECONDS / 2)
                await asyncio.sleep(1)
        await self.wait_until(
            lambda: all(task.done() for task in environment.background_tasks) and environment.is_idle(),
            "the bot to be idle",
        )

    async def _record_event(self, event_name: str, replica: Replica | None) -> None:
        with suppress(CallDroppedError):
            await self.environment.trace.record_event(event_name, replica)
