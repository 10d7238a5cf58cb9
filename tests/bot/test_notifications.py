"""Notifications to destinations other than Slack, with real Apprise and local servers."""

import asyncio
import importlib
import json
import logging
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import requests
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from bot.errors import UsageError
from bot.settings import Settings
from bot.settings.loader import load_settings
from graphs.models.card import Link
from integrations.notifications import destinations
from integrations.notifications.apprise_destination import AppriseDestination, neutralize_markup
from integrations.notifications.destinations import build_apprise_destinations
from integrations.notifications.errors import InvalidDestinationError
from integrations.notifications.webhook import WebhookDestination
from tests.bot.failpoints import crash_at_call
from tests.bot.notification_servers import SmtpServer, WebhookServer
from tests.simulation import STUCK, inject_fault
from tests.support.messages import Message, list_numbers

ROOT = Path(__file__).parents[2]
EXAMPLES = dict(re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/reports.md").read_text()))
SIGNING_SECRET = "whsec_" + "a2V5" * 8
WEB = {"url": "https://triaged.example.com"}
UNTRUSTED_MARKUP = '<at>all</at> <at user_id="all"></at> @everyone <!channel> [tap](http://evil.example) <img src=x>'


@pytest.fixture
async def webhook_server():
    async with WebhookServer() as server:
        yield server


@pytest.fixture
async def chat_server():
    async with WebhookServer() as server:
        yield server


@pytest.fixture
async def smtp_server():
    async with SmtpServer() as server:
        yield server


def build_webhook_settings(webhook_server):
    return {"webhook": {"url": f"http://{webhook_server.address}/hunter2", "secret": SIGNING_SECRET}}


def build_apprise_settings(chat_server):
    return {"apprise": {"chat": f"json://{chat_server.address}/hunter2"}}


async def test_fixed_incident_sends_verdict_and_fix_notifications_to_each_destination(
    harness, webhook_server, smtp_server
):
    await harness.start_bot(
        web=WEB, reports=build_webhook_settings(webhook_server) | {"apprise": {"mail": smtp_server.url}}
    )
    await harness.fail_three_pods()
    await harness.click_button("Check again")
    await harness.advance_time(seconds=5)
    await harness.click_button("Restart")
    await harness.advance_time(minutes=5, step=30)
    await harness.send_alert(status="resolved")

    assert webhook_server.list_json_values("type") == ["incident.verdict", "incident.fix_ended"]
    verdict, fix = webhook_server.list_json_values("data")
    assert verdict["status"] == "waiting"
    assert verdict["action"] == "restart"
    assert len(verdict["suspects"]) == 3
    assert fix["status"] == "fixed"
    assert fix["approved_by"] == ["U0ALICE"]
    assert [email["subject"] for email in smtp_server.emails] == [verdict["headline"], fix["headline"]]
    assert fix["url"] in smtp_server.emails[1].get_content()
    page = await harness.http.get(fix["url"].removeprefix(WEB["url"]), headers={"Authorization": ""})
    assert page.status_code == 200


async def test_recovery_is_notified_and_healthy_check_is_not(harness, fleet, webhook_server):
    await harness.start_bot(reports=build_webhook_settings(webhook_server))
    await harness.run_slash_command("order-service")
    assert webhook_server.requests == []
    await harness.send_alert()
    await harness.send_alert(status="resolved")
    assert webhook_server.list_json_values("type") == ["incident.verdict", "incident.recovered"]


async def test_inactivity_close_sends_no_recovery_notification(harness, webhook_server):
    await harness.start_bot(reports=build_webhook_settings(webhook_server))
    await harness.send_alert()
    await harness.advance_time(minutes=25 * 60, step=25 * 3600)
    assert (await harness.load_incident(1)).closed_at
    assert webhook_server.list_json_values("type") == ["incident.verdict"]


async def test_documented_examples_match_sent_notifications(harness, webhook_server):
    await harness.start_bot(reports=build_webhook_settings(webhook_server))
    await harness.fail_three_pods()
    exec(EXAMPLES["python"], example := {})
    verify, (headers, body), now = example["is_from_triaged"], webhook_server.requests[0], harness.clock().timestamp()

    assert verify(SIGNING_SECRET, headers, body, now)
    assert not verify(SIGNING_SECRET, headers, body + b" ", now)
    assert not verify(SIGNING_SECRET, headers, body, now + 301)
    assert not verify("whsec_" + "b2V5" * 8, headers, body, now)
    documented, sent = json.loads(EXAMPLES["json"]), json.loads(body)
    assert documented.keys() == sent.keys()
    assert documented["data"].keys() == sent["data"].keys()
    assert len(build_apprise_destinations(Settings(**yaml.safe_load(EXAMPLES["yaml"])).reports)) == 2


async def test_notifications_keep_order_across_outage_and_restart(harness, webhook_server):
    await harness.start_bot(reports=build_webhook_settings(webhook_server))
    webhook_server.status = 503
    await harness.send_alert()
    await harness.send_alert(status="resolved")
    await harness.advance_time(minutes=1, step=10)
    failure_line = Message.BACKEND_FAILING.find_line((await harness.run_slash_command("status")).content)
    assert "reports.webhook" in failure_line
    assert "503" in failure_line
    await harness.start_bot(reports=build_webhook_settings(webhook_server))
    webhook_server.status = 200
    await harness.advance_time(minutes=1, step=10)

    assert webhook_server.list_json_values("type") == [*["incident.verdict"] * 4, "incident.recovered"]
    assert len({(request.headers["webhook-id"], request.body) for request in webhook_server.requests[:4]}) == 1


@pytest.mark.parametrize(("after", "copy_count"), [(False, 1), (True, 2)])
async def test_crash_during_send_delivers_at_least_once(harness, webhook_server, monkeypatch, after, copy_count):
    await harness.start_bot(reports=build_webhook_settings(webhook_server))
    reached = crash_at_call(monkeypatch, WebhookDestination, "send_payload", after)
    await harness.post_payload(harness.build_payload())
    await asyncio.wait_for(reached.wait(), 10)
    await harness.start_bot(reports=build_webhook_settings(webhook_server))
    assert len(webhook_server.requests) == copy_count
    assert len(set(webhook_server.list_json_values("id"))) == 1


async def test_retries_are_bounded_and_secrets_are_not_logged(harness, webhook_server, chat_server, caplog, capsys):
    caplog.set_level(logging.WARNING)
    await harness.start_bot(reports=build_webhook_settings(webhook_server) | build_apprise_settings(chat_server))
    webhook_server.status = chat_server.status = 500
    await harness.send_alert()
    await harness.advance_time(minutes=4 * 24 * 60, step=12 * 3600)
    assert len(webhook_server.requests) == 7
    assert len(chat_server.requests) == 7
    metrics = (await harness.http.get("/metrics")).text
    assert 'triaged_reports_dropped_total{destination="reports.apprise.chat"} 1.0' in metrics
    assert "hunter2" not in str(
        [(await harness.run_slash_command("status")).content, metrics, caplog.text, capsys.readouterr()]
    )


async def test_notification_is_delivered_after_12_hour_outage(harness, webhook_server, chat_server):
    await harness.start_bot(reports=build_webhook_settings(webhook_server) | build_apprise_settings(chat_server))
    webhook_server.status = chat_server.status = 503
    await harness.send_alert()
    await harness.advance_time(minutes=12 * 60, step=2 * 3600)
    webhook_server.status = chat_server.status = 200
    webhook_server.requests.clear()
    chat_server.requests.clear()
    await harness.advance_time(minutes=30, step=15 * 60)
    assert webhook_server.list_json_values("type") == ["incident.verdict"]
    assert len(chat_server.requests) == 1


async def test_email_with_invalid_recipient_is_sent_to_valid_recipient_three_times(harness, smtp_server):
    await harness.start_bot(reports={"apprise": {"mail": f"{smtp_server.url},gone@example.com"}})
    await harness.send_alert()
    await harness.advance_time(minutes=30, step=60)
    assert [email["to"] for email in smtp_server.emails] == ["oncall@example.com"] * 3


@pytest.mark.parametrize("status", ["denied", "expired"])
async def test_denied_or_expired_plan_sends_plan_ended(harness, webhook_server, status):
    await harness.start_bot(reports=build_webhook_settings(webhook_server))
    await harness.fail_three_pods()
    await (harness.click_button("Deny") if status == "denied" else harness.advance_time(minutes=16, step=16 * 60))
    assert webhook_server.list_json_values("type") == ["incident.verdict", "incident.plan_ended"]
    last_event = webhook_server.list_json_values("data")[-1]
    assert last_event["status"] == status
    assert not Message.PLAN_WAITING_IN_CHAT.is_in(str(last_event))


async def test_rejected_notification_does_not_block_next_notification(harness, webhook_server):
    await harness.start_bot(reports=build_webhook_settings(webhook_server))
    webhook_server.status = 422
    await harness.send_alert()
    webhook_server.status = 200
    await harness.send_alert(status="resolved")
    assert webhook_server.list_json_values("type") == ["incident.verdict", "incident.recovered"]


@pytest.mark.parametrize("slow_destination", ["hook", "chat"])
async def test_blocked_destination_delays_neither_slack_nor_other_destination(
    harness, fleet, webhook_server, chat_server, slow_destination
):
    blocked_server, other_server = (
        (webhook_server, chat_server) if slow_destination == "hook" else (chat_server, webhook_server)
    )
    blocked_server.may_respond.clear()
    await harness.start_bot(
        reports=build_webhook_settings(webhook_server) | build_apprise_settings(chat_server) | {"timeout": "60s"}
    )
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.post_payload(harness.build_payload())
    await asyncio.wait_for(
        asyncio.gather(blocked_server.request_received.wait(), other_server.request_received.wait()), 10
    )
    await harness.slack.wait_until(lambda: harness.slack.cards)
    assert "Restart 3 pods" in harness.card.buttons
    blocked_server.may_respond.set()


async def test_send_attempt_fails_at_timeout(harness, webhook_server, chat_server):
    webhook_server.may_respond.clear()
    chat_server.may_respond.clear()
    await harness.start_bot(
        reports=build_webhook_settings(webhook_server) | build_apprise_settings(chat_server) | {"timeout": "0.1s"}
    )
    await harness.send_alert()
    last_errors = harness.bot.telemetry.last_errors
    assert Message.BACKEND_TIMEOUT.is_in(last_errors["reports.webhook"])
    assert last_errors["reports.apprise.chat"]


async def test_alert_storm_batches_emails_and_sends_every_webhook_event(harness, webhook_server, smtp_server):
    await harness.start_bot(
        web=WEB, reports=build_webhook_settings(webhook_server) | {"apprise": {"mail": smtp_server.url}}
    )
    for number in range(30):
        await harness.send_alert(f"Kind{number}", service="unknown")
    assert len(webhook_server.requests) == 30
    assert len(smtp_server.emails) == 5
    await harness.advance_time(minutes=20, step=300)
    summary = smtp_server.emails[-1]
    assert len(smtp_server.emails) == 6
    assert list_numbers(summary["subject"]) == [25]
    assert "Kind29" in summary.get_content()
    assert Message.OMITTED_EVENTS.format(5) in summary.get_content()


async def test_new_destination_gets_no_earlier_events(harness, webhook_server, chat_server):
    await harness.start_bot(reports=build_webhook_settings(webhook_server))
    await harness.send_alert()
    await harness.start_bot(reports=build_apprise_settings(chat_server))
    await harness.send_alert(status="resolved")
    assert len(webhook_server.requests) == 1
    assert [title.rpartition(": ")[2] for title in chat_server.list_json_values("title")] == ["recovered"]


async def test_untrusted_text_is_escaped_in_html_email(harness, smtp_server):
    await harness.start_bot(reports={"apprise": {"mail": f"{smtp_server.url}&format=html"}})
    await harness.send_alert(f"Bad\nBcc: x@example.com {UNTRUSTED_MARKUP}", summary=UNTRUSTED_MARKUP, service="unknown")
    (email,) = smtp_server.emails
    html = email.get_body(["html"]).get_content()
    assert set(re.findall(r"<\w+", html)) == {"<br"}
    assert "everyone" in html
    assert email["bcc"] is None


@pytest.mark.parametrize(
    "url", ["feishu://abc123", "dingtalk://abc123", "workflows://example.com:443/abc123/signature1"]
)
async def test_chat_notification_keeps_page_link_and_neutralizes_mentions(chat_server, monkeypatch, url):
    original = requests.Session.send

    def send_to_local_server(session, request, **options):
        request.url = f"http://{chat_server.address}{urlsplit(request.url).path}"
        return original(session, request, **options | {"proxies": {}})

    monkeypatch.setattr(requests.Session, "send", send_to_local_server)
    link = Link(label="Open", url="https://triaged.example.com/incidents/1?key=1.a")
    await AppriseDestination("chat", SecretStr(url), timedelta(seconds=10)).send_notification(
        UNTRUSTED_MARKUP, [UNTRUSTED_MARKUP], link, is_success=False
    )
    sent = json.dumps(chat_server.requests[0].json, ensure_ascii=False)
    assert link.url in sent and "everyone" in sent
    assert not re.search(r"<|@|\[tap|http://evil|mention|github", sent)


@given(st.lists(st.sampled_from([*"<>@[]`&;#:/.\n\r a", "www", "lt", "://"]) | st.text(max_size=3)).map("".join))
def test_neutralize_markup_removes_mention_and_link_syntax(text):
    assert not re.search(r"[<>@\[\]`\n\r]|://|www\.|&#?\w+;", neutralize_markup(text))


@pytest.mark.parametrize(
    "url", ["hunter2", "nothing://hunter2", "tgram://hunter2", "json://[hunter2", "mailto://:hunter2@"]
)
async def test_invalid_apprise_url_fails_startup_without_leaking_url(harness, caplog, url):
    with pytest.raises(UsageError, match=r"reports\.apprise\.second: Apprise cannot use") as error:
        await harness.start_bot(reports={"apprise": {"first": "json://127.0.0.1", "second": url}})
    assert "hunter2" not in str(error.value) + caplog.text


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("apprise: [json://hunter2]", "reports.apprise: write `name: URL`"),
        ("apprise: {'json://hunter2': chat}", "reports.apprise: write `name: URL`"),
        ("webhook: {url: 'http://hunter2'}", "reports.webhook: it needs a secret"),
        (f"webhook: {{url: hunter2, secret: {SIGNING_SECRET}}}", "reports.webhook.url: write an http"),
        ("webhook: {url: 'http://a', secret: hunter2}", "reports.webhook.secret: write at least 24 bytes"),
    ],
)
def test_invalid_report_setting_error_names_key_without_value(text, expected_error):
    Path("triaged.yaml").write_text(f"reports:\n  {text}")
    with pytest.raises(UsageError) as error:
        load_settings()
    assert expected_error in str(error.value)
    assert "hunter2" not in str(error.value)


def test_apprise_destination_loads_from_environment_variable(monkeypatch):
    monkeypatch.setenv("TRIAGED_REPORTS__APPRISE__CHAT", "json://127.0.0.1")
    assert list(build_apprise_destinations(load_settings().reports)) == ["reports.apprise.chat"]


def test_missing_apprise_extra_raises_with_install_hint(monkeypatch):
    monkeypatch.delitem(sys.modules, "integrations.notifications.apprise_destination", raising=False)
    monkeypatch.setitem(sys.modules, "apprise", None)
    module = importlib.reload(destinations)  # resets its lazy import
    with pytest.raises(InvalidDestinationError, match=r"\[reports\]"):
        module.build_apprise_destinations(Settings(reports={"apprise": {"chat": "json://127.0.0.1"}}).reports)


def test_server_import_does_not_load_apprise():
    code = "import sys, bot.cli.serve; print('apprise' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "False\n"


async def test_timed_out_apprise_send_is_not_repeated(harness, chat_server):
    chat_server.may_respond.clear()
    await harness.start_bot(reports=build_apprise_settings(chat_server) | {"timeout": "0.5s"})
    await harness.send_alert()
    chat_server.may_respond.set()
    await harness.advance_time(minutes=6, step=6 * 60)
    assert len(chat_server.requests) == 1
