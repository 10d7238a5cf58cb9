"""A message that a channel rejects is posted in the main channel, or is queued and reported. None is lost."""

import pytest

from bot.views.components import OUTCOME_TEMPLATES
from bot.views.digest import GROUP_TITLES
from graphs.actions import ACTIONS
from lab.slack.restrictions import RESTRICTIONS
from tests.bot.test_alert_storms import send_alert_storm
from tests.bot.test_telemetry import scrape_metrics
from tests.simulation import STUCK, inject_fault
from tests.support.cards import list_digests, list_firing_alert_names
from tests.support.messages import Message, list_numbers

MAIN_CHANNEL, TEAM_CHANNEL = "C0ONCALL", "C0TEAM"


@pytest.fixture
async def slack(harness):
    """Yield the fake Slack, with a team channel for `shop`.

    At teardown, discard the rejections that channel restrictions caused.
    """
    await harness.start_bot(namespaces={"shop": {"channel": TEAM_CHANNEL}})
    yield harness.slack
    harness.slack.rejections[:] = [text for text in harness.slack.rejections if "the channel is" not in text]


def list_restrictions(operation):
    return [name for name, codes in RESTRICTIONS.items() if operation in codes]


def list_channels(slack):
    return [card.channel for card in slack.cards]


@pytest.mark.parametrize("restriction", list_restrictions("post"))
async def test_rejected_card_falls_back_to_main_channel_with_working_buttons(harness, slack, fleet, restriction):
    slack.restrictions[TEAM_CHANNEL] = restriction
    await harness.fail_three_pods()
    assert list_channels(slack) == [MAIN_CHANNEL]
    assert len(harness.thread) == 1
    await harness.click_button("Restart")
    assert len(fleet.evicted) == 1


@pytest.mark.parametrize(
    ("code", "expected_channel"), [("an_undocumented_code", MAIN_CHANNEL), ("service_unavailable", TEAM_CHANNEL)]
)
async def test_only_transient_error_is_retried_in_same_channel(harness, slack, code, expected_channel):
    slack.fail_calls("chat.postMessage", error=code)
    await harness.send_alert()
    await harness.advance_time(seconds=5)
    assert list_channels(slack) == [expected_channel]


@pytest.mark.parametrize("restriction", list_restrictions("edit"))
async def test_uneditable_card_moves_to_main_channel_once(harness, slack, restriction):
    await harness.fail_three_pods()
    slack.restrictions[TEAM_CHANNEL] = restriction
    await harness.click_button("Deny")
    await harness.send_alert("Other")
    await harness.advance_time(minutes=2, step=60)
    assert list_channels(slack) == [TEAM_CHANNEL, MAIN_CHANNEL]
    assert "Other" in await list_firing_alert_names(harness)
    assert OUTCOME_TEMPLATES["denied"].format(ACTIONS["restart"].noun) in harness.thread[0].text


@pytest.mark.parametrize("restriction", ["non_threadable", "threads_locked"])
@pytest.mark.parametrize("channel", [TEAM_CHANNEL, MAIN_CHANNEL])
async def test_rejected_reply_notifies_approvers_in_main_channel(harness, slack, fleet, restriction, channel):
    await harness.start_bot(namespaces={"shop": {"channel": channel}})
    slack.restrictions[channel] = restriction
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.send_alert()
    await harness.advance_time(minutes=2, step=60)
    assert list_channels(slack) == [channel, MAIN_CHANNEL]
    verdict = (await harness.load_incident(1)).verdict
    assert len(verdict.suspects) == 3
    assert f"{verdict.headline} <@U0ALICE>" in slack.cards[1].text


async def test_rejected_reminder_moves_pending_plan_to_main_channel(harness, slack):
    await harness.fail_three_pods()
    slack.restrictions[TEAM_CHANNEL] = "archived"
    ttl_seconds = harness.settings.fix.approval_ttl.total_seconds()
    await harness.advance_time(seconds=0.9 * ttl_seconds, step=ttl_seconds)
    assert Message.EXPIRY_REMINDER.is_in(slack.cards[1].text)
    assert harness.card.channel == MAIN_CHANNEL
    assert harness.card.buttons[0] == "Restart 3 pods"


@pytest.mark.parametrize("is_archived_first", [True, False])
async def test_rejected_digest_falls_back_to_main_channel(harness, slack, fleet, is_archived_first):
    names = [fleet.add_workload(f"service-{number:02}", 1).target.name for number in range(13)]
    if is_archived_first:
        slack.restrictions[TEAM_CHANNEL] = "archived"
    await send_alert_storm(harness, names[:-1])
    slack.restrictions[TEAM_CHANNEL] = "archived"
    await send_alert_storm(harness, names[-1:])
    await harness.advance_time(seconds=5)
    digests = [card.text for card in list_digests(harness) if card.channel == MAIN_CHANNEL]
    assert [3, 3] in [list_numbers(text) for text in digests if GROUP_TITLES["quiet"].lower() in text]


async def test_chat_error_in_all_channels_does_not_duplicate_card(harness, slack):
    await harness.fail_three_pods()
    slack.restrictions.update({TEAM_CHANNEL: "key_revoked", MAIN_CHANNEL: "key_revoked"})
    await harness.click_button("Deny")
    slack.restrictions.clear()
    await harness.advance_time(minutes=2, step=60)
    assert list_channels(slack) == [TEAM_CHANNEL]
    assert await harness.load_status() == "denied"


async def test_main_channel_rejection_is_reported_until_card_is_delivered(harness, slack):
    async def get_health():
        checks = (await harness.http.get("/readyz")).json()["checks"]
        return checks["slack_channel"], (await scrape_metrics(harness))["up", "slack_channel"]

    await harness.start_bot()
    slack.restrictions[MAIN_CHANNEL] = "read_only"
    await harness.send_alert()
    assert "restricted_action_read_only_channel" in (await harness.run_slash_command("status")).content
    await harness.start_bot()
    assert slack.cards == []
    assert await get_health() == (("failing", 0))
    slack.restrictions.clear()
    await harness.advance_time(seconds=5)
    assert list_channels(slack) == [MAIN_CHANNEL]
    assert await get_health() == (("ok", 1))
