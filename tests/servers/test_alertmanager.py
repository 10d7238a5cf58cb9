"""Tests of the Silence button against a real Alertmanager, which `lab/recipe.sh install` provides."""

import asyncio
import json
import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from graphs.errors import BackendError
from integrations.alertmanager.client import AlertmanagerClient
from integrations.simulated.fleet import Fleet, VirtualClock
from lab.ports import ReservedPort
from lab.waiting import wait_until
from tests.bot.conftest import harness as harness
from tests.bot.failpoints import crash_at_call
from tests.simulation import STUCK, add_call_chain, inject_fault

CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
DEBIAN_PREFIX = Path(os.environ.get("LAB_HOME") or CACHE_DIRECTORY / "triaged-lab") / "deb/usr"
# Debian's build reads its templates from /usr/share, so it runs in a mount namespace with a bind mount there.
MOUNT_NAMESPACE_COMMAND = [
    "unshare",
    "-m",
    "sh",
    "-ec",
    'mount --bind "$0" /usr/share; exec "$@"',
    DEBIAN_PREFIX / "share",
]


def build_labels(name="HighErrorRate", **extra_labels):
    return {"alertname": name, "namespace": "shop", "service": "order-service"} | extra_labels


class AlertmanagerServer:
    """A real Alertmanager whose receiver queues notifications until the test delivers them to the bot."""

    def __init__(self, harness, api, notifications):
        self.harness, self.api, self.notifications = harness, api, notifications

    async def post_alerts(self, *alerts, ends_in=timedelta(hours=1)):
        ends_at = (datetime.now(UTC) + ends_in).isoformat()
        (
            await self.api.post("alerts", json=[{"labels": alert, "endsAt": ends_at} for alert in alerts])
        ).raise_for_status()

    async def fire_alerts(self, *alerts):
        """Post `alerts`, and deliver Alertmanager's notifications to the bot until it has received all of them."""
        await self.post_alerts(*alerts)
        undelivered = {json.dumps(alert, sort_keys=True) for alert in alerts}
        while undelivered:
            await self.harness.post_payload(payload := await asyncio.wait_for(self.notifications.get(), 20))
            undelivered -= {json.dumps(alert["labels"], sort_keys=True) for alert in payload["alerts"]}
        await self.harness.advance_time(seconds=2)

    async def resolve_alerts(self, *alerts):
        await self.post_alerts(*alerts, ends_in=timedelta(0))

    async def list_silences(self):
        return (await self.api.get("silences")).json()

    async def list_silenced_labels(self):
        return [alert["labels"] for alert in (await self.api.get("alerts")).json() if alert["status"]["silencedBy"]]

    async def is_ready(self):
        try:
            return (await self.api.get("status")).is_success
        except httpx.TransportError:
            return False


@pytest.fixture
def fleet():
    """Return a fleet whose clock starts near the current time, because Alertmanager uses the system clock."""
    return Fleet(clock=VirtualClock(datetime.now(UTC) - timedelta(minutes=10)))


@pytest.fixture
async def alertmanager(harness, fleet, tmp_path):
    binary, notifications = DEBIAN_PREFIX / "bin/prometheus-alertmanager", asyncio.Queue()
    assert binary.exists(), f"{binary} is missing; run lab/recipe.sh install"

    async def receive_notification(request):
        notifications.put_nowait(await request.json())
        return web.Response()

    app = web.Application(client_max_size=2**24)
    app.router.add_post("/", receive_notification)
    async with TestServer(app) as receiver:
        route = {"receiver": "bot", "group_by": ["alertname"], "group_wait": "0s", "group_interval": "1s"}
        receivers = [{"name": "bot", "webhook_configs": [{"url": str(receiver.make_url("/"))}]}]
        (tmp_path / "config.yml").write_text(json.dumps({"route": route, "receivers": receivers}))
        with ReservedPort() as port, (tmp_path / "log").open("w") as log:
            options = ["--config.file=config.yml", "--storage.path=data", "--cluster.listen-address="]
            address = f"127.0.0.1:{port.number}"
            process = subprocess.Popen(
                [*MOUNT_NAMESPACE_COMMAND, binary, *options, f"--web.listen-address={address}"], stderr=log
            )
            try:
                async with httpx.AsyncClient(base_url=f"http://{address}/api/v2/", timeout=20) as api:
                    server = AlertmanagerServer(harness, api, notifications)
                    server.settings = {"alertmanager": {"url": f"http://{address}", "timeout": "20s"}}
                    await wait_until(server.is_ready, 20, "Alertmanager", interval=0.05)
                    inject_fault(fleet, fleet.pods[:3], STUCK)
                    await harness.start_bot(**server.settings)
                    yield server
            finally:
                process.kill()
                process.wait(10)


def has_silence_button(card):
    return "Silence 2 h" in card.buttons


async def test_silence_click_matches_only_alert_by_unmasked_labels(harness, alertmanager):
    alert_labels = build_labels(password="hunter2-hunter2", query='a "b"\n' + "x" * 2000)
    await alertmanager.fire_alerts(alert_labels)
    await alertmanager.post_alerts(alert_labels | {"service": "payments"}, alert_labels | {"shard": "b"})
    await harness.click_button("Silence")
    await alertmanager.post_alerts(alert_labels | {"deployment": "payments"}, alert_labels | {"alertname": "Slow"})

    (silence,) = await alertmanager.list_silences()
    assert await alertmanager.list_silenced_labels() == [alert_labels]
    assert silence["createdBy"] == "alice (U0ALICE)"
    assert not any(matcher["isRegex"] for matcher in silence["matchers"])
    (entry,) = await harness.list_audit_entries("silence")
    assert entry.by.id == "U0ALICE"
    assert entry.details["silences"] == [silence["id"]]
    assert abs(datetime.fromisoformat(silence["endsAt"]) - entry.at - timedelta(hours=2)) < timedelta(seconds=1)
    assert "1 alert silenced by <@U0ALICE>" in harness.card.content and "Silent until" in harness.card.content
    assert has_silence_button(harness.card) is False
    assert "Restart 3 pods" in harness.card.buttons
    assert "hunter2" not in str([await harness.list_audit_entries(), harness.slack.history])


async def test_silence_click_on_stale_card_covers_only_displayed_alerts(harness, alertmanager):
    await alertmanager.fire_alerts(build_labels())
    stale_card = harness.card
    await alertmanager.fire_alerts(build_labels("DataLoss"))
    await harness.click_button("Silence", stale_card)
    assert await alertmanager.list_silenced_labels() == [build_labels()]
    assert has_silence_button(harness.card) is True


async def test_silence_of_1000_alerts_creates_one_silence_per_alert_name(harness, alertmanager):
    alert_labels = [build_labels(f"Kind{number % 2}", path=f"/a.b/({number})|.*") for number in range(1000)]
    await alertmanager.fire_alerts(*alert_labels)
    await harness.click_button("Silence")
    await alertmanager.post_alerts(
        build_labels("Kind0", path="/aXb/(0)|.*"),
        build_labels("Kind0", path="other"),
        alert_labels[0] | {"service": "cart"},
    )

    assert len(await alertmanager.list_silences()) == 2
    assert sorted(labels["path"] for labels in await alertmanager.list_silenced_labels()) == sorted(
        labels["path"] for labels in alert_labels
    )
    assert "1,000 alerts silenced" in harness.card.content


async def test_silence_click_over_limit_reports_unsilenced_alerts_and_keeps_button(harness, alertmanager):
    await alertmanager.fire_alerts(*(build_labels(f"Kind{number}") for number in range(12)))
    await harness.click_button("Silence")
    assert "Not silenced: 2 other alerts" in harness.thread[-1].content
    await harness.click_button("Silence", user="U0BOB")
    assert len(await alertmanager.list_silences()) == 12
    assert len(await alertmanager.list_silenced_labels()) == 12
    assert has_silence_button(harness.card) is False


async def test_concurrent_silence_clicks_create_one_silence(harness, alertmanager):
    await alertmanager.fire_alerts(build_labels())
    card = harness.card
    await asyncio.gather(*(harness.slack.click(card, "Silence", user=user) for user in ("U0ALICE", "U0BOB")))
    await harness.bot.wait_until_idle()
    assert len(await alertmanager.list_silences()) == 1
    assert "Your tap changed nothing" in harness.last_ephemeral.text


@pytest.mark.parametrize("crash_after_call", [False, True])
async def test_crash_during_silence_request_creates_each_silence_once(
    harness, alertmanager, monkeypatch, crash_after_call
):
    await alertmanager.fire_alerts(build_labels(), build_labels("Slow"))
    failpoint_reached = crash_at_call(monkeypatch, AlertmanagerClient, "create_silence", crash_after_call)
    await harness.slack.click(harness.card, "Silence")
    await asyncio.wait_for(failpoint_reached.wait(), 10)
    await harness.start_bot(**alertmanager.settings)
    assert len(await alertmanager.list_silences()) == 2
    assert len(await alertmanager.list_silenced_labels()) == 2
    assert len(await harness.list_audit_entries("silence")) == 1


@pytest.mark.parametrize("was_applied", [False, True])
async def test_silence_request_timeout_is_reported_and_reconciled(harness, alertmanager, monkeypatch, was_applied):
    original_silence = AlertmanagerClient.create_silence

    async def raise_timeout(*args):
        if was_applied:
            await original_silence(*args)
        raise BackendError("Alertmanager did not answer within 3 s.")

    await alertmanager.fire_alerts(build_labels())
    monkeypatch.setattr(AlertmanagerClient, "create_silence", raise_timeout)
    await harness.click_button("Silence")
    assert (
        "the silence failed <@U0ALICE>" in harness.thread[-1].text
        and "may have been made" in harness.thread[-1].content
    )
    await harness.advance_time(minutes=1, step=60)
    assert ("silenced by" in harness.card.content) == was_applied
    assert has_silence_button(harness.card) == (not was_applied)


async def test_silence_click_on_resolved_alert_creates_no_silence(harness, alertmanager):
    await alertmanager.fire_alerts(build_labels())
    await alertmanager.resolve_alerts(build_labels())
    await harness.click_button("Silence")
    assert "has none of these alerts" in harness.thread[-1].content
    assert await alertmanager.list_silences() == []


async def test_card_is_updated_when_silenced_alert_resolves_and_fires_again(harness, alertmanager, fleet):
    await alertmanager.fire_alerts(build_labels())
    await harness.click_button("Silence")
    await alertmanager.resolve_alerts(build_labels())
    await harness.advance_time(minutes=3, step=60)
    assert "HighErrorRate firing" in harness.card.content
    await harness.advance_time(minutes=1, step=60)
    assert "HighErrorRate resolved" in harness.card.content

    await alertmanager.post_alerts(build_labels())
    await harness.advance_time(minutes=2, step=60)
    assert "HighErrorRate resolved" in harness.card.content

    await alertmanager.api.delete(f"silence/{(await alertmanager.list_silences())[0]['id']}")
    await harness.advance_time(minutes=2, step=60)
    assert "HighErrorRate firing" in harness.card.content
    assert "Silent until" not in harness.card.content
    assert has_silence_button(harness.card) is True


async def test_silenced_alert_absent_for_two_minutes_stays_firing(harness, alertmanager):
    await alertmanager.fire_alerts(build_labels())
    await harness.click_button("Silence")
    await alertmanager.resolve_alerts(build_labels())
    await harness.advance_time(minutes=2, step=60)
    await alertmanager.post_alerts(build_labels())
    await harness.advance_time(minutes=5, step=60)
    assert [alert.firing for alert in (await harness.load_incident(1)).alerts] == [True]


async def test_expired_silence_is_removed_from_card(harness, alertmanager):
    await alertmanager.fire_alerts(build_labels())
    await harness.click_button("Silence")
    await harness.advance_time(minutes=119, step=119 * 60)
    assert "Silent until" in harness.card.content
    await harness.advance_time(minutes=1, step=60)
    assert "Silent until" not in harness.card.content
    assert has_silence_button(harness.card) is True


async def test_verified_fix_expires_silence_and_recurrence_is_reported(harness, alertmanager, fleet):
    await alertmanager.fire_alerts(build_labels())
    await harness.click_button("Silence")
    await harness.click_button("Restart")
    await harness.advance_time(minutes=4, step=20)
    assert "fixed" in harness.headline
    assert await alertmanager.list_silenced_labels() == [build_labels()]
    await alertmanager.resolve_alerts(build_labels())
    await harness.advance_time(minutes=6, step=60)
    assert [silence["status"]["state"] for silence in await alertmanager.list_silences()] == ["expired"]
    assert "Silent" not in harness.card.content
    assert [entry.by and entry.by.id for entry in await harness.list_audit_entries("silence")] == ["U0ALICE", None]

    inject_fault(fleet, fleet.pods[:3], STUCK)
    await alertmanager.post_alerts(build_labels())
    await harness.advance_time(minutes=1, step=60)
    assert await alertmanager.list_silenced_labels() == []
    assert "Restart 3 pods" in harness.card.buttons


async def test_silence_expires_30_minutes_after_alerts_resolve(harness, alertmanager):
    await alertmanager.fire_alerts(build_labels())
    await harness.click_button("Silence")
    await alertmanager.resolve_alerts(build_labels())
    for state in ("active", "expired"):
        await harness.advance_time(minutes=20, step=300)
        assert [silence["status"]["state"] for silence in await alertmanager.list_silences()] == [state]


async def test_alert_refiring_between_polls_keeps_silence(harness, alertmanager):
    await alertmanager.fire_alerts(build_labels())
    await harness.click_button("Silence")
    await alertmanager.resolve_alerts(build_labels())
    await harness.advance_time(minutes=2, step=60)
    await alertmanager.post_alerts(build_labels())
    await harness.advance_time(minutes=40, step=40 * 60)
    assert await alertmanager.list_silenced_labels() == [build_labels()]


async def test_outage_silence_covers_affected_services_except_other_teams(harness, alertmanager, fleet):
    inject_fault(fleet, fleet.pods, fleet.normal)
    *_, ledger = add_call_chain(fleet, "payments", "ledger")
    inject_fault(ledger, ledger.pods[:1], STUCK)
    await harness.start_bot(**alertmanager.settings, services={"payments": {"approvers": ["U0CAROL"]}})
    await alertmanager.fire_alerts(build_labels(), build_labels(service="payments"), build_labels(service="ledger"))
    await harness.advance_time(seconds=10)
    await harness.click_button("Silence", harness.get_card("ledger"))
    matchers = [matcher for item in await alertmanager.list_silences() for matcher in item["matchers"]]
    assert sorted(item["value"] for item in matchers if item["name"] == "service") == ["ledger", "order-service"]
    assert not has_silence_button(harness.get_card("ledger"))
