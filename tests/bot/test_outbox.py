"""Each message is delivered exactly once when Slack fails, is slow or loses a response."""

import asyncio

import pytest

from bot.errors import RefusalReason
from tests.bot.failpoints import crash_at_call
from tests.simulation import STUCK, inject_fault
from tests.support.cards import list_firing_alert_names

LOST_RESPONSE_FAULTS = [{"drop": True}, {"status": 502}, {"error": "internal_error"}]


def count_posted_messages(slack):
    return len({message.ts for message in slack.history if not message.user})


@pytest.mark.parametrize("fault", LOST_RESPONSE_FAULTS)
async def test_messages_with_lost_responses_are_not_resent(harness, fleet, fault):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    harness.slack.fail_calls("chat.postMessage", times=2, applied=True, **fault)
    await harness.send_alert()
    await harness.advance_time(minutes=2, step=10)
    assert len(harness.slack.cards) == 1
    assert len(harness.thread) == 1
    assert count_posted_messages(harness.slack) == 2
    await harness.click_button("Restart")
    assert await harness.load_status() == "fixing"


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
async def test_crash_before_or_after_recording_post_creates_no_duplicate_card(harness, monkeypatch, after):
    reached = crash_at_call(monkeypatch, type(harness.bot.store.messages), "record_success", after)
    await harness.post_payload(harness.build_payload())
    await asyncio.wait_for(reached.wait(), 10)
    await harness.start_bot()
    await harness.advance_time(minutes=2, step=60)
    assert len(harness.slack.cards) == 1
    assert count_posted_messages(harness.slack) == 1


async def test_delayed_duplicate_post_is_deleted(harness):
    release = harness.slack.block_calls("chat.postMessage")
    await harness.post_payload(harness.build_payload())
    await harness.slack.wait_until(lambda: "chat.postMessage" in harness.slack.calls)
    harness.slack.allow_new_calls("chat.postMessage")
    await harness.start_bot()
    release.set()
    await harness.slack.wait_until(lambda: len(harness.slack.cards) == 2)
    await harness.advance_time(minutes=1, step=60)
    await harness.send_alert("Other")
    assert len(harness.slack.cards) == 1
    assert "Other" in await list_firing_alert_names(harness)


async def test_delayed_stale_update_is_corrected(harness):
    await harness.fail_three_pods()
    release = harness.slack.block_calls("chat.update")
    await harness.slack.click(harness.card, "Restart")
    await harness.slack.wait_until(lambda: "chat.update" in harness.slack.calls)
    harness.slack.allow_new_calls("chat.update")
    await harness.start_bot()
    await harness.click_button("Stop")
    release.set()
    await harness.slack.card_with("restarting")
    await harness.advance_time(minutes=1, step=60)
    assert await harness.load_status() == "stopped"


async def test_lost_first_post_to_named_channel_leaves_one_card(harness):
    await harness.start_bot(slack={"channel": "#on-call", "api_url": harness.slack.api_url})
    harness.slack.fail_calls("chat.postMessage", drop=True, applied=True)
    await harness.send_alert()
    await harness.advance_time(minutes=2, step=10)
    assert len(harness.slack.cards) == 1


@pytest.mark.parametrize("fault", [{"error": "missing_scope"}, {"status": 500}])
async def test_unreadable_channel_history_does_not_lose_card(harness, fault):
    harness.slack.fail_calls("chat.postMessage", drop=True)
    harness.slack.fail_calls("conversations.history", times=100, **fault)
    await harness.send_alert()
    await harness.advance_time(seconds=35)
    assert len(harness.slack.cards) == 1


async def test_retry_after_applies_to_all_cards_in_channel(harness, fleet):
    harness.slack.fail_calls("chat.postMessage", status=429, retry_after=30)
    await harness.send_alert()
    await harness.send_alert(service=fleet.add_workload("payments", 2).target.name)
    await harness.advance_time(seconds=25)
    assert harness.slack.calls.count("chat.postMessage") == 1
    await harness.advance_time(seconds=5)
    assert len(harness.slack.cards) == 2


async def test_reply_with_mentions_is_posted_while_card_update_is_rate_limited(harness, fleet):
    await harness.send_alert()
    harness.slack.fail_calls("chat.update", status=429, retry_after=50)
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.send_alert("Other")
    verdict = (await harness.load_incident(1)).verdict
    assert len(verdict.suspects) == 3
    assert f"{verdict.headline} <@U0ALICE>" in harness.thread[-1].text
    await harness.advance_time(seconds=50, step=25)
    assert "Restart 3 pods" in harness.card.buttons


async def test_ephemeral_refusal_is_delivered_after_slack_recovers(harness):
    await harness.fail_three_pods()
    harness.slack.fail_calls("chat.postEphemeral", status=503)
    await harness.click_button("Restart", user="U0MALLORY")
    await harness.start_bot()
    await harness.advance_time(seconds=5)
    assert [message.user for message in harness.slack.ephemerals] == ["U0MALLORY"]
    assert harness.last_refusal_reason == RefusalReason.NOT_APPROVER
