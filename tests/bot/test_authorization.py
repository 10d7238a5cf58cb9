"""Who may send each Slack request, and which workloads a channel sees."""

from typing import get_args
from unittest.mock import AsyncMock, patch

import pytest

from bot.chat.authorization import EXTERNAL_USER
from bot.errors import RefusalReason
from graphs.models.card import ButtonAction
from graphs.models.run import TargetResolution
from graphs.questions.experts import TOPICS
from integrations.simulated.fleet import Behaviour
from lab.slack import payloads
from lab.slack.messages import list_buttons
from tests.bot.test_questions import send_mention
from tests.simulation import STUCK, inject_fault
from tests.support.messages import Message, list_numbers

TEAM = {"channel": "C0TEAM", "approvers": ["U0CAROL"]}
GUEST = {"user": "U0GUEST", "channel": "C0TEAM"}
WEB = {"url": "http://bot"}
LOG_LINE = STUCK.log_line
QUESTIONS = [
    topic.example.partition(" (")[0] for topic in TOPICS.values() if topic.phrases and "SERVICE" in topic.example
]


async def click_as_external_user(harness, card, label, user="U0VENDOR", action=None):
    """Click `label` on `card` as `user` of another Slack Connect organisation, and return the ephemeral replies.

    If `action` is set, it replaces the button's action in the payload.
    """
    build_payload = payloads.build_block_actions

    def build_external_payload(*args):
        payload = build_payload(*args)
        payload["user"]["team_id"] = "T0VENDOR"
        if action:
            (clicked,) = payload["actions"]
            clicked["action_id"] = f"{action}:{clicked['action_id'].partition(':')[2]}"
        return payload

    reply_count = len(harness.slack.ephemerals)
    with patch.object(payloads, "build_block_actions", build_external_payload):
        await harness.click_button(label, card, user=user)
    return await harness.slack.wait_until(lambda: harness.slack.ephemerals[reply_count:])


@pytest.fixture(params=["namespace", "service"])
async def ledger(request, harness, fleet):
    """Return a workload owned by the team in channel C0TEAM, after opening incident 1 for another team's workload."""
    is_namespace = request.param == "namespace"
    ledger = fleet.add_workload("ledger", 4, namespace="bank" if is_namespace else "shop")
    await harness.start_bot(**{"namespaces": {"bank": TEAM}} if is_namespace else {"services": {"ledger": TEAM}})
    await harness.fail_three_pods()
    return ledger


async def test_every_button_rejects_external_user(harness, fleet):
    await harness.start_bot(web=WEB)
    await harness.fail_three_pods()
    card = harness.card
    for action in sorted(set(get_args(ButtonAction)) - {"link"}):
        (reply,) = await click_as_external_user(harness, card, "Evidence", action=action)
        assert harness.get_refusal_reason(reply.text) == RefusalReason.NOT_APPROVER, action
        assert LOG_LINE not in reply.content
        assert reply.buttons == []
    assert await harness.list_audit_entries("feedback", "decision") == []
    await harness.click_button("Restart", card)
    assert len(fleet.evicted) == 1


async def test_external_approver_sees_evidence_only_for_own_workloads(harness, ledger):
    (reply,) = await click_as_external_user(harness, harness.card, "Evidence", user="U0ALICE")
    assert LOG_LINE in reply.content
    (reply,) = await click_as_external_user(harness, harness.card, "Evidence", user="U0CAROL")
    assert harness.get_refusal_reason(reply.text) == RefusalReason.OTHER_TEAM


async def test_team_channel_answers_topics_only_for_own_workloads(harness, fleet, ledger):
    assert len(QUESTIONS) > 10
    for question in QUESTIONS:
        (reply,) = await send_mention(harness, f"@triaged {question.replace('SERVICE', 'shop/order-service')}", **GUEST)
        assert Message.UNKNOWN_WORKLOAD.is_in(reply.text), question
        assert Message.TEAM_SCOPE_NOTICE.is_in(reply.content)
        reply, *_ = await send_mention(harness, f"@triaged {question.replace('SERVICE', 'ledger')}", **GUEST)
        assert str(ledger.target) in reply.text, question
    assert len((await harness.load_incident(1)).runs) == 1


async def test_team_channel_does_not_resolve_names_of_other_teams(harness, fleet, ledger):
    names = ["order-service", "order-servcie", "order", "svc/order-service", fleet.pods[0].name, fleet.nodes[0].name]
    for name in names:
        for text in (name, f"ask what is wrong with {name}"):
            reply = await harness.run_slash_command(text, **GUEST)
            assert Message.TEAM_SCOPE_NOTICE.is_in(reply.content), text
            assert "shop/" not in reply.content, text
            assert reply.buttons == [], text
    reply = await harness.run_slash_command("incident 1", **GUEST)
    assert harness.get_refusal_reason(reply.text) == RefusalReason.OTHER_TEAM
    assert (await harness.run_slash_command("ledgr", **GUEST)).buttons == [str(ledger.target)]
    assert Message.CHECK_STARTED.is_in((await harness.run_slash_command(ledger.pods[0].name, **GUEST)).text)


async def test_namespace_question_omits_workloads_of_other_teams(harness, fleet, ledger):
    fleet.add_workload("billing", 2, namespace=ledger.target.namespace)
    await harness.start_bot(services={"ledger": TEAM})
    reply = await harness.run_slash_command(f"ask is {ledger.target.namespace} healthy?", **GUEST)
    assert list_numbers(reply.text) == [1, 1]  # triaged, and in total
    assert Message.TEAM_SCOPE_NOTICE.is_in(reply.content)
    assert "billing" not in reply.content
    assert "order-service" not in reply.content


async def test_status_command_counts_only_visible_incidents(harness, ledger):
    await harness.run_slash_command("ledger", **GUEST)
    inject_fault(ledger, ledger.pods[:1], STUCK)
    await harness.send_alert(namespace=ledger.target.namespace, service="ledger")
    harness.bot.telemetry.record_health("prometheus", ConnectionError("query for order-service failed"))
    reply = await harness.run_slash_command("status", **GUEST)
    assert list_numbers(reply.text) == [1, 1, 0]  # open, waiting, fixing
    assert "ledger" in reply.content
    assert "order-service" not in reply.content
    assert Message.BACKEND_FAILING.format("prometheus") in reply.content
    assert list_numbers((await harness.run_slash_command("status", user="U0GUEST")).text) == [2, 2, 0]


async def test_team_approver_in_unconfigured_channel_sees_only_own_workloads(harness, ledger):
    carol = {"user": "U0CAROL", "channel": "C0OTHER"}
    assert "4 of 4" in (await harness.run_slash_command("ask pods of ledger", **carol)).text
    assert LOG_LINE not in (await harness.run_slash_command("ask shop/order-service logs", **carol)).content
    assert "4 of 4" in (await harness.run_slash_command("ask pods of ledger", channel="C0OTHER")).text


async def test_diagnosis_names_origin_of_other_team_and_hides_its_logs(harness, fleet):
    ledger = fleet.add_dependency(fleet.add_workload("ledger", 4, namespace="bank"))
    await harness.start_bot(namespaces={"shop": TEAM})
    inject_fault(ledger, ledger.pods, Behaviour(rate=150, error_ratio=0.3, log_line="ERROR account 4711 is locked"))
    await harness.send_alert()
    affected_card = harness.get_card("order-service")
    (diagnosis,) = await send_mention(harness, "@triaged what is wrong?", affected_card, user="U0GUEST")
    assert "bank/ledger" in diagnosis.text
    (logs,) = await send_mention(harness, "@triaged logs of the origin", affected_card, user="U0GUEST")
    assert Message.TEAM_SCOPE_NOTICE.is_in(logs.content)
    assert not any("4711" in message.content for message in harness.slack.history if message.channel == "C0TEAM")


async def test_old_card_uses_new_team_after_workload_is_reassigned(harness, fleet):
    await harness.start_bot(namespaces={"shop": TEAM})
    await harness.fail_three_pods()
    await harness.start_bot(namespaces={"shop": {"approvers": ["U0CAROL"]}, "bank": TEAM})
    for label in ("Evidence", "Check again"):
        await harness.click_button(label, user="U0GUEST")
        assert harness.last_refusal_reason == RefusalReason.OTHER_TEAM
    (reply,) = await send_mention(harness, "@triaged logs", harness.card, user="U0GUEST")
    assert LOG_LINE not in reply.content
    await harness.click_button("Restart", user="U0CAROL")
    assert len(fleet.evicted) == 1


async def test_shared_channel_gets_page_link_only_after_authorization(harness):
    harness.slack.shared_channels.add(harness.slack.channel)
    await harness.start_bot(web=WEB)
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    assert not any("key=" in str(message.blocks) for message in harness.slack.history)
    (reply,) = await click_as_external_user(harness, harness.card, "Open page")
    assert EXTERNAL_USER in reply.text
    assert reply.buttons == []
    await harness.click_button("Open page", user="U0GUEST")
    (button,) = list_buttons(harness.last_ephemeral.blocks[-1])
    assert (await harness.http.get(button["url"], headers={"Authorization": ""})).status_code == 200


@pytest.mark.parametrize("failure", [{"status": 503}, {"error": "missing_scope"}])
async def test_card_omits_page_key_when_channel_lookup_fails(harness, failure):
    harness.slack.fail_calls("conversations.info", **failure)
    await harness.start_bot(web=WEB)
    await harness.fail_three_pods()
    assert "Open page" in harness.card.buttons
    assert "key=" not in str(harness.card.blocks)


async def test_team_channel_cannot_triage_resolved_target_of_other_team(harness, fleet, ledger):
    with patch("graphs.targets.resolve_target", AsyncMock(return_value=TargetResolution(target=fleet.target))):
        for text in ("ledger", "ask restart ledger"):
            assert Message.WORKLOAD_OF_OTHER_TEAM.is_in((await harness.run_slash_command(text, **GUEST)).content)
    assert len((await harness.load_incident(1)).runs) == 1
