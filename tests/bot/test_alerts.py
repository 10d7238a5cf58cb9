"""Grouping of alerts into incidents, and delivery of cards to Slack."""

import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from graphs.models.cluster import Target
from integrations.simulated.fleet import Behaviour
from tests.simulation import STUCK, inject_fault
from tests.support.cards import is_alert_reply, list_firing_alert_names
from tests.support.messages import Message

CAPTURES = Path(__file__).parents[1] / "captures"


@pytest.fixture
def send_capture(harness, fleet):
    fleet.target = Target(namespace="default", kind="Deployment", name="order-service")

    async def send_captured_payload(name):
        await harness.post_payload(json.loads((CAPTURES / f"alert-{name}.json").read_text()))
        await harness.bot.wait_until_idle()
        return await harness.load_incident(1)

    return send_captured_payload


async def test_captured_notifications_for_one_service_create_one_card(harness, send_capture):
    for name in ("firing", "firing", "truncated", "firing-pods"):
        incident = await send_capture(name)
    assert len(incident.firing_alerts) == 4
    assert len((await send_capture("mixed")).firing_alerts) == 3
    assert len((await send_capture("mixed-truncated")).firing_alerts) == 3, "a left-out alert has not resolved"
    incident = await send_capture("resolved")
    assert [alert.name for alert in incident.firing_alerts] == ["PodHighErrorRate"] * 2
    assert not incident.closed_at
    assert len(harness.slack.cards) == 1


async def test_resolved_group_resolves_truncated_alerts(harness, send_capture):
    await send_capture("firing-pods")
    payload = json.loads((CAPTURES / "alert-mixed-truncated.json").read_text())
    await harness.post_payload(payload | {"status": "resolved", "alerts": payload["alerts"][:1], "truncatedAlerts": 2})
    await harness.bot.wait_until_idle()
    assert (await harness.load_incident(1)).closed_at


async def test_payload_with_only_truncated_firing_alerts_creates_card(harness, send_capture):
    payload = json.loads((CAPTURES / "alert-mixed-truncated.json").read_text())
    await harness.post_payload(payload | {"alerts": payload["alerts"][:1], "truncatedAlerts": 2})
    await harness.bot.wait_until_idle()
    assert "default/order-service" in harness.headline
    assert Message.ALERTS_TRUNCATED.format(2) in harness.card.content


async def test_resolved_alert_without_incident_creates_no_card(harness, send_capture):
    assert await send_capture("resolved") is None
    assert not harness.slack.cards


async def test_concurrent_duplicate_alerts_create_one_card_with_valid_plan(harness, fleet):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    payload = harness.build_payload()
    await asyncio.gather(*(harness.post_payload(payload) for _ in range(5)))
    await harness.bot.wait_until_idle()
    plan_card = harness.card
    await harness.advance_time(minutes=5, step=300)
    await harness.send_alert()
    assert len(harness.slack.cards) == 1
    assert len(harness.thread) == 1
    await harness.click_button("Restart", plan_card)
    assert len(fleet.evicted) == 1


async def test_new_alert_name_reruns_diagnosis_and_mentions_approvers_only_for_new_plan(harness, fleet):
    await harness.fail_three_pods()
    await harness.send_alert("PodHighErrorRate", pod=fleet.pods[0].name)
    assert "PodHighErrorRate" in await list_firing_alert_names(harness)
    assert sum("<@U0ALICE>" in reply.text for reply in harness.thread) == 1
    inject_fault(fleet, fleet.pods[3:4], STUCK)
    await harness.send_alert("PodHighErrorRate", pod=fleet.pods[3].name)
    assert "Restart 4 pods" in harness.card.buttons
    assert "<@U0ALICE>" in harness.thread[-1].text


async def test_new_alert_during_fix_is_posted_and_fix_continues(harness, fleet):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    await harness.send_alert("DiskFilling")
    assert is_alert_reply(harness.thread[-1], "DiskFilling")
    assert "<@U0ALICE>" in harness.thread[-1].text
    await harness.advance_time(minutes=4, step=20)
    assert await harness.load_status() == "fixed"


async def test_alert_after_fix_opens_new_incident_only_if_still_firing_later(harness):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    await harness.advance_time(minutes=4, step=20)
    await harness.send_alert()
    assert len(harness.slack.cards) == 1
    await harness.advance_time(minutes=60, step=3600)
    await harness.send_alert()
    assert len(harness.slack.cards) == 2


async def test_incident_closes_after_one_day_without_alerts(harness):
    await harness.send_alert()
    await harness.advance_time(minutes=24 * 60, step=86_400)
    assert (await harness.load_incident(1)).closed_at
    await harness.send_alert()
    assert len(harness.slack.cards) == 2


async def test_firing_alert_without_findings_is_not_reported_healthy(harness):
    await harness.send_alert()
    assert await harness.load_cause() == "nothing_found"
    assert "healthy" not in harness.card.content
    assert "Deny" not in harness.card.buttons


@pytest.mark.parametrize("backend", ["prometheus_up", "kubernetes_up"])
async def test_diagnosis_during_backend_outage_reports_data_unavailable(harness, fleet, backend):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    setattr(fleet, backend, False)
    await harness.send_alert()
    assert (await harness.load_report()).is_data_unavailable
    assert "HighErrorRate" in await list_firing_alert_names(harness)
    assert "Deny" not in harness.card.buttons
    assert "<@U0ALICE>" in harness.thread[-1].text

    setattr(fleet, backend, True)
    await harness.click_button("Check again")
    await harness.send_alert("Other")
    assert "Restart 3 pods" in harness.card.buttons
    assert len(harness.slack.cards) == 1


async def test_same_alert_name_in_other_namespace_or_cluster_gets_own_card(harness):
    await harness.start_bot(cluster="prod")
    await harness.send_alert()
    await harness.send_alert(namespace="staging")
    await harness.send_alert(cluster="prod-us")
    assert len(harness.slack.cards) == 3
    assert Message.NO_MATCHING_WORKLOAD.is_in(harness.slack.cards[1].content)
    assert Message.OTHER_CLUSTER.format("prod-us", "prod") in harness.slack.cards[2].content


async def test_slow_diagnosis_posts_placeholder_card_first(harness, monkeypatch):
    original = harness.context.metrics.query_traffic
    query_started = asyncio.Event()
    release = asyncio.Event()

    async def fetch_traffic_after_release(*args):
        query_started.set()
        await release.wait()
        return await original(*args)

    monkeypatch.setattr(harness.context.metrics, "query_traffic", fetch_traffic_after_release)
    await harness.post_payload(harness.build_payload(summary="12% errors"))
    await query_started.wait()
    harness.clock.advance(seconds=2)
    await harness.bot.dispatcher.poll_due_jobs()
    assert (await harness.slack.card_with("12% errors")).text.endswith("checking")
    release.set()
    await harness.bot.wait_until_idle()
    assert len(harness.slack.cards) == 1
    assert await harness.load_cause() == "nothing_found"


async def test_warming_pods_are_rechecked_automatically(harness, fleet):
    for pod in fleet.pods[:3]:
        fleet.replace_pod(pod, Behaviour(latency=1))
    harness.clock.advance(seconds=60)
    await harness.send_alert("HighLatency")
    assert await harness.load_cause() == "warming_up"
    await harness.advance_time(minutes=1, step=30)
    assert "Restart 3 pods" in harness.card.buttons


@pytest.mark.parametrize(
    "failure", [{"status": 500}, {"drop": True}, {"error": "not_in_channel"}, {"status": 429, "retry_after": 30}]
)
async def test_card_is_delivered_after_slack_failure_and_restart(harness, failure):
    harness.slack.fail_calls("chat.postMessage", times=2, **failure)
    await harness.send_alert()
    await harness.advance_time(seconds=failure.get("retry_after", 5) - 1, step=1)
    assert harness.slack.calls.count("chat.postMessage") == 1
    await harness.start_bot()
    assert harness.slack.calls.count("chat.postMessage") == 1
    await harness.advance_time(seconds=35)
    assert len(harness.slack.cards) == 1


async def test_deleted_card_is_reposted(harness):
    await harness.send_alert()
    harness.slack.delete_message(harness.card)
    await harness.send_alert("Other")
    assert len(harness.slack.cards) == 1
    harness.slack.rejections.clear()


async def test_rejected_blocks_fall_back_to_plain_text(harness):
    harness.slack.fail_calls("chat.postMessage", error="invalid_blocks")
    await harness.send_alert()
    assert not harness.card.blocks
    assert "HighErrorRate" in await list_firing_alert_names(harness)


@pytest.mark.sqlite
async def test_untrusted_text_is_escaped_and_secrets_are_masked(harness, fleet):
    log_line = "ERROR <!channel> ``` db=postgres://app:hunter2@db " + "&" * 5000
    inject_fault(fleet, fleet.pods[:3], Behaviour(error_ratio=0.5, log_line=log_line))
    await harness.send_alert("<@U0BOSS>", summary="<!here> password=hunter2", api_token="hunter2")
    await harness.click_button("Evidence")
    await harness.click_button("Restart")
    posted_text = "".join(message.content + message.text for message in harness.slack.history)
    assert "&lt;!channel&gt;" in harness.slack.ephemerals[0].content
    assert not any(
        forbidden_text in posted_text for forbidden_text in ("<!channel>", "<!here>", "<@U0BOSS>", "hunter2")
    )
    await harness.stop_bot()
    with closing(sqlite3.connect("triaged.db")) as database:
        dump = "".join(database.iterdump())
    assert "postgres://app:" in dump
    assert "hunter2" not in dump and b"hunter2".hex().upper() not in dump


async def test_alert_added_to_old_incident_is_broadcast_to_channel(harness, fleet):
    await harness.send_alert("CPUThrottlingHigh")
    await harness.advance_time(minutes=600, step=36_000)
    await harness.send_alert("OrdersNotShipping")
    assert harness.thread[-1].broadcast
    assert is_alert_reply(harness.thread[-1], "OrdersNotShipping")
    assert "<@U0ALICE>" in harness.thread[-1].text


async def test_unresolvable_alerts_each_get_card_with_labels(harness):
    for host in ("db-1", "db-2"):
        await harness.send_alert("InstanceDown", service="", instance=host)
    assert [f"instance=db-{number}" in card.content for number, card in enumerate(harness.slack.cards, 1)] == [
        True,
        True,
    ]


async def test_kubernetes_outage_does_not_merge_different_workloads(harness, fleet):
    fleet.kubernetes_up = False
    for pod in ("order-service-5f8d6c7b49-l2n7k", "order-service-5f8d6c7b49-x2k4p", "payments-7d9f8b6c5d-x2k4p"):
        await harness.send_alert("KubePodCrashLooping", service="kube-state-metrics", pod=pod)
    assert len(harness.slack.cards) == 2


async def test_failed_fix_does_not_block_diagnosis_of_next_outage(harness, fleet):
    fleet.new_pod_behaviour = STUCK
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    await harness.send_alert(status="resolved")
    await harness.advance_time(minutes=2, step=20)
    assert await harness.load_status() == "no_help"
    fleet.set_behaviour(fleet.pods, STUCK)
    harness.clock.advance(minutes=5)
    await harness.send_alert()
    assert await harness.load_cause() == "service_wide"
    assert len((await harness.load_report()).verdict.suspects) == 12
