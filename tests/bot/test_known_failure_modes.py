"""Faults that users have reported in alerting and remediation tools. The expected behaviour is model-labelled.

P13, the rotated Kubernetes token, is in tests/integrations/test_token_rotation.py.
"""

import asyncio

import pytest

from bot.errors import RefusalReason
from graphs.errors import BackendError
from integrations.simulated.fleet import Behaviour, Fleet
from tests.bot.conftest import BotHarness
from tests.simulation import STUCK, inject_fault
from tests.support.messages import Message, list_numbers


@pytest.fixture
def blocked_prometheus(harness, monkeypatch):
    """Block Prometheus queries for order-service, and return the events `query_started` and `deadline`.

    When the test sets `deadline`, the blocked query fails with a timeout.
    """
    original = harness.context.metrics.query_traffic
    query_started = asyncio.Event()
    deadline = asyncio.Event()

    async def fetch_traffic(target, windows):
        if target.name != "order-service":
            return await original(target, windows)
        query_started.set()
        await deadline.wait()
        raise BackendError("Prometheus did not answer within 10 s.")

    monkeypatch.setattr(harness.context.metrics, "query_traffic", fetch_traffic)
    return query_started, deadline


async def test_p01_exported_labels_take_precedence_over_exporter_pod(harness, fleet):
    exporter = fleet.add_workload("kube-state-metrics", 1, namespace="monitoring")
    exporter_labels = {"namespace": "monitoring", "service": "kube-state-metrics", "pod": exporter.pods[0].name}
    await harness.send_alert(
        "KubePodCrashLooping", **exporter_labels, exported_namespace="shop", exported_pod=fleet.pods[0].name
    )
    await harness.send_alert("KubePodCrashLooping", **exporter_labels)
    assert [card.text.partition(":")[0] for card in harness.slack.cards] == [
        "simulated shop/order-service",
        "simulated monitoring/kube-state-metrics",
    ]


async def test_p02_blocked_query_delays_no_other_alert_and_reports_timeout(harness, fleet, blocked_prometheus):
    query_started, deadline = blocked_prometheus
    await harness.post_payload(harness.build_payload())
    await query_started.wait()
    await harness.post_payload(harness.build_payload(service=fleet.add_workload("payments", 2).target.name))
    await harness.slack.card_with("shop/payments")
    deadline.set()
    await harness.bot.wait_until_idle()
    card = harness.get_card("order-service")
    assert await harness.load_cause(card) == "could_not_see"
    verdict = (await harness.load_report(card)).verdict
    assert Message.BACKEND_TIMEOUT.is_in(card.content)
    assert verdict.snapshot.ready == 12
    assert "12 of 12" in card.content


async def test_p03_duplicate_notification_applies_fix_once(harness, fleet):
    failing_uids = inject_fault(fleet, fleet.pods[:3], STUCK)
    payload = harness.build_payload()
    await asyncio.gather(harness.post_payload(payload), harness.post_payload(payload))
    await harness.bot.wait_until_idle()
    await harness.click_button("Restart")
    await harness.post_payload(payload)
    await harness.advance_time(minutes=4, step=20)
    assert len(harness.slack.cards) == 1
    assert sorted(fleet.evicted) == sorted(failing_uids)


async def test_p04_webhook_responds_while_diagnosis_runs(harness, blocked_prometheus):
    query_started, deadline = blocked_prometheus
    await harness.post_payload(harness.build_payload())
    await query_started.wait()
    await harness.post_payload(harness.build_payload())
    deadline.set()
    await harness.bot.wait_until_idle()
    assert len(harness.slack.cards) == 1


async def test_p05_each_alert_in_payload_uses_own_status(harness, fleet):
    fleet.add_workload("payments", 2)
    harness.build_payload(service="payments")
    firing, resolved = harness.build_payload(), harness.build_payload(status="resolved", service="payments")
    await harness.post_payload(firing | {"alerts": resolved["alerts"] + firing["alerts"]})
    await harness.send_alert("Other")
    await harness.send_alert("Other", status="resolved")
    assert ["shop/order-service" in card.text for card in harness.slack.cards] == [True]
    assert not (await harness.load_incident(1)).closed_at


async def test_p06_unresolved_alert_expires_plan_and_later_opens_new_incident(harness, fleet):
    await harness.fail_three_pods()
    plan_card = harness.card
    inject_fault(fleet, fleet.pods[:3], fleet.normal)
    await harness.advance_time(minutes=15, step=300)
    await harness.click_button("Restart", plan_card)
    assert "expired" in harness.last_ephemeral.text
    assert fleet.evicted == []
    await harness.advance_time(minutes=7 * 24 * 60, step=7 * 86_400)
    await harness.send_alert()
    assert len(harness.slack.cards) == 2


async def test_p07_same_alert_name_on_different_workloads_gets_separate_cards(harness, fleet):
    for namespace, name in (("shop", "checkout"), ("staging", "checkout"), ("shop", "payments")):
        fleet.add_workload(name, 2, namespace=namespace)
        await harness.send_alert("HighErrorRate", namespace=namespace, service=name)
    assert [card.text.split()[1] for card in harness.slack.cards] == [
        "shop/checkout:",
        "staging/checkout:",
        "shop/payments:",
    ]


async def test_p08_oversized_card_is_truncated_or_sent_as_plain_text(harness):
    fleet = await harness.use_fleet(Fleet(harness.clock, size=600, min_available=None))
    inject_fault(fleet, fleet.pods[:200], Behaviour(error_ratio=0.5, log_line="ERROR " + "pool " * 2000))
    await harness.send_alert()
    assert "Restart 200 pods" in harness.card.buttons
    assert 190 in list_numbers(harness.card.content)  # the number of unlisted pods
    harness.slack.fail_calls("chat.update", error="invalid_blocks")
    await harness.click_button("Deny")
    assert await harness.load_status() == "denied"
    assert harness.card.blocks == (())


@pytest.mark.parametrize(
    ("sender", "expected_reason"),
    [({"user": "U0MALLORY"}, RefusalReason.NOT_APPROVER), ({"channel": "C0TEAM"}, RefusalReason.WRONG_CHANNEL)],
)
async def test_p09_click_from_wrong_user_or_channel_is_rejected_and_audited(harness, fleet, sender, expected_reason):
    await harness.fail_three_pods()
    await harness.click_button("Restart", **sender)
    (refusal,) = await harness.list_audit_entries("refusal")
    assert harness.last_refusal_reason == expected_reason
    assert harness.get_refusal_reason(refusal.text) == expected_reason
    assert fleet.evicted == []
    await harness.click_button("Restart")
    assert len(fleet.evicted) == 1


async def test_p10_click_routed_to_other_cluster_bot_is_rejected(harness, fleet):
    await harness.fail_three_pods()
    plan_card = harness.card
    choice_message = await harness.run_slash_command("order-servcie")
    await harness.stop_bot()
    staging = BotHarness(Fleet(harness.clock), harness.slack, "sqlite:///staging.db")
    staging.context.cluster.name = "staging"
    await staging.start_bot()
    await staging.fail_three_pods()
    assert [card.text.split()[0] for card in harness.slack.cards] == ["simulated", "staging"]
    await staging.click_button("Restart", plan_card)
    refusal_text = Message.OTHER_INSTALLATION.format("simulated", "staging")
    assert refusal_text in harness.last_ephemeral.text
    await staging.click_button("shop/order-service", choice_message)
    await harness.slack.wait_until(
        lambda: sum(refusal_text in message.text for message in harness.slack.ephemerals) == 2
    )
    assert fleet.evicted == []
    assert staging.fleet.evicted == []
    assert len(await staging.list_audit_entries("refusal")) == 2
    await staging.stop_bot()


async def test_p11_fix_applied_twice_in_one_day_is_not_offered_again(harness, fleet):
    for _ in range(2):
        await harness.fail_three_pods()
        await harness.click_button("Restart")
        await harness.advance_time(minutes=4, step=20)
        await harness.send_alert(status="resolved")
        harness.clock.advance(hours=1)
        await harness.start_bot()
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.send_alert()
    assert "Deny" not in harness.card.buttons
    assert Message.DAILY_LIMIT.format("2 h and 67 min") in harness.card.content
    assert "<@U0ALICE>" in harness.thread[-1].text


async def test_p12_no_traffic_after_first_wave_ends_as_unverified(harness, fleet):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    fleet.set_behaviour(fleet.pods, fleet.build_behaviour(rate=0))
    await harness.advance_time(minutes=11, step=60)
    assert await harness.load_status() == "unverified"
    assert len(fleet.evicted) == 1
