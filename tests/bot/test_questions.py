"""Questions in Slack and in a terminal."""

import asyncio
import json
import socket
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import pytest
import uvicorn

from bot.chat import authorization, questions
from bot.errors import StoreError
from bot.views.answer import TRANSLATIONS
from integrations.simulated.fleet import Behaviour
from lab.slack import events
from tests.simulation import STUCK, add_call_chain, inject_fault
from tests.support.cards import load_card_incident
from tests.support.messages import Message, list_numbers


async def send_mention(harness, text, thread=None, **sender):
    """Post `text` in Slack, in `thread` if set, and return the bot's new messages."""
    message_count = len(harness.slack.history)
    await harness.slack.send_mention(text, thread, **sender)
    await harness.bot.wait_until_idle()
    return [message for message in harness.slack.history[message_count:] if not message.author]


async def test_thread_mention_uses_incident_and_restart_request_changes_nothing(harness):
    await harness.fail_three_pods()

    (reply,) = await send_mention(harness, "@triaged what's the error rate?", harness.card)
    assert reply.thread_ts == harness.card.ts
    assert reply.text.startswith("shop/order-service: ")
    assert "9.8%" in reply.text
    assert "5 min" in reply.text
    assert "requests by pod over 300s" in reply.content

    reply, *_ = await send_mention(harness, "@triaged restart it", harness.card, user="U0MALLORY")
    assert Message.FIX_REQUEST_IGNORED.is_in(reply.text)
    await harness.advance_time(minutes=1, step=30)
    assert "Restart 3 pods" in harness.card.buttons
    assert harness.fleet.evicted == []


async def test_outage_thread_question_resolves_origin(harness):
    (payments,) = add_call_chain(harness.fleet, "payments")
    inject_fault(payments, payments.pods, Behaviour(rate=150, error_ratio=0.3))
    await harness.send_alert()

    (reply,) = await send_mention(harness, "@triaged 源头的错误率是多少？", harness.card)
    assert reply.text.startswith("shop/payments：最近 5 分钟错误率 24%")
    (reply,) = await send_mention(harness, "@triaged is order-service affected too?", harness.card)
    assert reply.text.startswith("Yes. shop/order-service")


async def test_grouped_incident_thread_resolves_origin_after_verdict_changes(harness, fleet):
    checkout, ledger = add_call_chain(fleet, "checkout", "ledger")
    inject_fault(fleet, fleet.pods, fleet.build_behaviour(error_ratio=0.1))
    await harness.send_alert()
    fleet.set_behaviour(fleet.pods, fleet.normal)
    inject_fault(ledger, ledger.pods[:2], STUCK, minutes=20)
    await harness.post_payload(harness.build_payload(service="ledger"))
    await harness.advance_time(seconds=5)
    for service in (fleet, checkout):
        service.set_behaviour(
            service.pods, replace(service.pods[0].get_behaviour(harness.clock()), log_line="ERROR 503")
        )
    await harness.advance_time(minutes=240, step=14_400)
    await harness.send_alert()

    grouped_card = harness.get_card("order-service")
    assert (await load_card_incident(harness, grouped_card)).is_grouped
    assert "shop/ledger" in grouped_card.text
    (reply,) = await send_mention(harness, "@triaged errors of the origin", grouped_card)
    assert reply.text.startswith("shop/ledger: ")
    (reply,) = await send_mention(harness, "@triaged errors?", grouped_card)
    assert reply.text.startswith("shop/order-service: ")


async def test_redelivered_mention_with_lost_response_is_answered_once(harness):
    harness.slack.fail_calls("chat.postMessage", drop=True, applied=True)
    mention = await harness.slack.send_mention("@triaged pods of order-service")
    await harness.slack.redeliver_event(mention.event)
    await harness.advance_time(seconds=10)
    await harness.start_bot()
    await harness.slack.redeliver_event(mention.event, retry=2)
    await harness.advance_time(minutes=2, step=60)

    (reply,) = harness.slack.list_replies(mention.message)
    assert reply.text.startswith("shop/order-service: ")
    assert list_numbers(reply.text) == [12, 12, 12]  # ready, existing, desired


async def test_mention_over_signed_http_is_answered(harness):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(harness.app, log_config=None, ws="none"))
        server_task = asyncio.create_task(server.serve([listener]))
        harness.slack.request_url = f"http://127.0.0.1:{listener.getsockname()[1]}/slack/events"
        mention = await harness.slack.send_mention("@triaged order-service 重启了几次")
        await harness.slack.redeliver_event(mention.event)
        await harness.bot.wait_until_idle()
        server.should_exit = True
        await server_task
    (reply,) = harness.slack.list_replies(mention.message)
    assert "共重启 0 次" in reply.text


async def test_slow_backend_delays_no_ack_and_question_queue_is_bounded(harness, monkeypatch):
    monkeypatch.setattr(questions, "MAX_PENDING_QUESTIONS", 3)
    release = asyncio.Event()
    started_queries = asyncio.Queue()
    original = harness.context.metrics.query_traffic

    async def fetch_traffic_after_release(*arguments):
        started_queries.put_nowait(None)
        await release.wait()
        return await original(*arguments)

    harness.context.metrics.query_traffic = fetch_traffic_after_release
    mentions = [await harness.slack.send_mention("@triaged errors of order-service") for _ in range(4)]
    await started_queries.get(), await started_queries.get()
    await harness.bot.dispatcher.poll_due_jobs()
    assert started_queries.empty()
    release.set()
    await harness.bot.wait_until_idle()

    texts = [harness.slack.list_replies(mention.message)[0].text for mention in mentions]
    assert ["0.2%" in text for text in texts] == [True, True, True, False]
    assert texts[-1] == questions.BUSY_CARD.headline


async def test_mention_with_store_failure_is_not_acknowledged(harness):
    harness.slack.ack_timeout = 0.2
    with patch.object(harness.bot.store.questions, "insert_mention", side_effect=StoreError("The disk is full")):
        outcome = await asyncio.gather(harness.slack.send_mention("@triaged help"), return_exceptions=True)
    assert isinstance(outcome[0], TimeoutError)


async def test_irrelevant_mention_is_ignored_oversized_is_rejected_and_markup_is_escaped(harness):
    assert await send_mention(harness, "errors of order-service") == []
    assert await send_mention(harness, "@triaged errors of order-service", channel="C0OTHER") == []
    bot_event = events.build_app_mention((await harness.slack.send_mention("hello")).message, "U0ROBOT")
    bot_event["event"]["bot_id"] = "B0ROBOT"
    await harness.slack.redeliver_event(bot_event, retry=0)
    await harness.bot.wait_until_idle()
    assert "chat.postMessage" not in harness.slack.calls

    (reply,) = await send_mention(harness, "@triaged " + "errors " * 1000)
    assert reply.text == questions.TOO_LONG_CARD.headline
    assert "500" in reply.text
    (reply,) = await send_mention(harness, "@triaged <!channel> password=hunter2hunter2")
    assert TRANSLATIONS["can_ask"][0] in reply.content
    assert "<!channel>" not in reply.content
    assert "hunter2" not in reply.content


async def test_unconfigured_channel_answers_only_approvers_ephemerally(harness):
    (refusal,) = await send_mention(harness, "@triaged pods of order-service", user="U0MALLORY", channel="C0TEAM")
    (reply,) = await send_mention(harness, "@triaged pods of order-service", channel="C0TEAM")
    assert refusal.user == "U0MALLORY"
    assert refusal.text == authorization.UNCONFIGURED_CHANNEL
    assert reply.user == "U0ALICE"
    assert "12 of 12" in reply.text

    for text in ("ask order-service logs", "order-service", "order-servcie", "status", "incident 1"):
        assert (
            await harness.run_slash_command(text, user="U0MALLORY", channel="C0OTHER")
        ).text == authorization.UNCONFIGURED_CHANNEL
    assert "chat.postMessage" not in harness.slack.calls
    assert "12 of 12" in (await harness.run_slash_command("ask pods of order-service", channel="C0OTHER")).text


async def test_named_channel_and_team_channel_answer_without_approvers(harness):
    slack = {"channel": "#on-call", "api_url": harness.slack.api_url}
    await harness.start_bot(approvers=[], slack=slack, namespaces={"bank": {"channel": "C0TEAM"}})
    assert "Checking" in (await harness.run_slash_command("order-service")).text
    harness.fleet.add_workload("ledger", 12, namespace="bank")
    for channel in (harness.slack.channel, "C0TEAM"):
        (reply,) = await send_mention(harness, "@triaged pods of ledger", channel=channel)
        assert reply.user is None
        assert "12 of 12" in reply.text


@pytest.mark.parametrize(
    ("team", "expected_text"), [("T0VENDOR", authorization.EXTERNAL_USER), (events.TEAM_ID, "12 of 12")]
)
async def test_shared_channel_rejects_external_user(harness, team, expected_text):
    event = events.build_app_mention((await harness.slack.send_mention("pods of order-service")).message, "U0MALLORY")
    event["event"]["user_team"] = team
    await harness.slack.redeliver_event(event | {"is_ext_shared_channel": True}, retry=0)
    await harness.bot.wait_until_idle()
    assert expected_text in harness.slack.history[-1].text


async def test_latency_answer_includes_chart(harness):
    harness.draws_charts = True
    await harness.use_fleet(harness.fleet)
    (reply,) = await send_mention(harness, "@triaged order-service latency")
    assert [(file.name, file.thread_ts) for file in harness.slack.files] == [
        ("order-service-latency.png", reply.thread_ts)
    ]


async def test_ask_returns_answer_as_slash_command_and_as_cli_command(harness):
    assert list_numbers((await harness.run_slash_command("ask how many pods does `order-service` have?")).text) == [
        12,
        12,
        12,
    ]
    assert TRANSLATIONS["can_ask"][0] in (await harness.run_slash_command("ask")).content

    with patch("bot.bootstrap.backends.connect_backends", lambda settings: nullcontext(harness.context)):
        json_result = await harness.run_cli("ask", "order-service", "qps", "--json")
        declined = await harness.run_cli("ask", "is order-service slower than yesterday?")
        fix = await harness.run_cli("ask", "restart order-service")
    (output,) = json.loads(json_result.stdout)["answers"]
    assert json_result.exit_code == 0
    assert output["figures"]["rate"] == 600
    assert declined.exit_code == 2
    assert "triaged check shop/deployment/order-service --fix" in fix.stdout
