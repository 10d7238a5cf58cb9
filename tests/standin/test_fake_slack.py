import asyncio
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp.test_utils import TestServer
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.webhook.async_client import AsyncWebhookClient

from lab.slack import SlackStandIn


def build_mrkdwn(text="x"):
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def build_plain_text(text="x"):
    return {"type": "plain_text", "text": text}


def build_section(text="x", **extra):
    return {"type": "section", "text": build_mrkdwn(text), **extra}


def build_button(label="x", **extra):
    return {"type": "button", "text": build_plain_text(label), **extra}


def build_actions(*buttons):
    return {"type": "actions", "elements": list(buttons)}


def build_plan_blocks(value):
    return [
        build_section("3 pods stuck"),
        build_actions(build_button("Restart 3 pods", action_id="approve", value=value)),
    ]


async def capture_api_error(call):
    with pytest.raises(SlackApiError) as exc_info:
        await call
    return exc_info.value.response


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


@pytest.fixture
async def slack(clock):
    async with SlackStandIn(clock=lambda: clock.now) as slack:
        yield slack


@pytest.fixture
def client(slack):
    return AsyncWebClient(slack.bot_token, base_url=slack.api_url, retry_handlers=[])


@pytest.fixture
def post_message(slack, client):
    return lambda **args: client.chat_postMessage(**{"channel": slack.channel, "text": "hello", **args})


@pytest.fixture(params=["socket", "http"])
async def received(request, slack, client):
    """Run a Bolt app on each transport, and yield the bodies that its listeners receive."""
    app = AsyncApp(client=client, signing_secret=slack.signing_secret, process_before_response=True)
    bodies = []

    @app.action("approve")
    async def handle_approve(ack, body):
        bodies.append(body)
        await ack()

    @app.command("/triage")
    async def handle_triage(ack, body):
        bodies.append(body)
        await ack(f"Checking {body['text']}")

    if request.param == "socket":
        handler = AsyncSocketModeHandler(app, slack.app_token)
        await handler.connect_async()
        yield bodies
        await handler.close_async()
    else:
        async with TestServer(app.web_app()) as server:
            slack.request_url = str(server.make_url("/slack/events"))
            yield bodies


socket_only = pytest.mark.parametrize("received", ["socket"], indirect=True)
http_only = pytest.mark.parametrize("received", ["http"], indirect=True)


async def test_posts_replies_and_updates_are_recorded(slack, client, post_message):
    metadata = {"event_type": "incident", "event_payload": {"id": 1}}
    posted = await post_message(channel="#on-call", blocks=build_plan_blocks("1"), metadata=metadata)
    first = await slack.card_with("stuck")
    await post_message(text="needs you", thread_ts=posted["ts"], reply_broadcast=True)
    await client.chat_update(channel=posted["channel"], ts=first.ts, text="kept")
    assert slack.cards[0].content == "3 pods stuck\nRestart 3 pods"
    await client.chat_update(channel=slack.channel, ts=first.ts, text="fixed", blocks=[])

    assert [(card.content, card.buttons, card.metadata) for card in slack.cards] == [("fixed", [], metadata)]
    assert first.buttons == ["Restart 3 pods"]
    assert [(reply.text, reply.broadcast) for reply in slack.list_replies(first)] == [("needs you", True)]
    assert [version.text for version in slack.history] == ["hello", "needs you", "kept", "fixed"]
    assert slack.rejections == []


async def test_form_and_query_arguments_are_accepted(slack, client):
    form = {"channel": slack.channel, "text": "form", "blocks": '[{"type": "divider"}]'}
    await client.api_call("chat.postMessage", data=form)
    slack.groups["S0SRE"] = ["U0ALICE"]
    assert (await client.usergroups_users_list(usergroup="S0SRE"))["users"] == ["U0ALICE"]
    assert slack.cards[0].blocks == ({"type": "divider"},)


@pytest.mark.filterwarnings("ignore:The top-level `text` argument is missing")
async def test_invalid_calls_return_slack_error_codes(slack, client, post_message):
    ts = (await post_message())["ts"]

    async def get_error_code(call):
        return (await capture_api_error(call))["error"]

    assert await get_error_code(post_message(channel="C0OTHER")) == "not_in_channel"
    assert await get_error_code(post_message(channel="#nowhere")) == "channel_not_found"
    assert await get_error_code(post_message(text=" ", blocks=[build_section()])) == "no_text"
    assert await get_error_code(post_message(metadata={"id": 1})) == "invalid_metadata_format"
    assert await get_error_code(client.auth_test(token="xoxb-wrong")) == "invalid_auth"
    assert await get_error_code(client.apps_connections_open(app_token=slack.bot_token)) == "not_allowed_token_type"
    assert await get_error_code(client.api_call("chat.sing")) == "unknown_method"
    assert await get_error_code(client.usergroups_users_list(usergroup="S0NONE")) == "no_such_subteam"
    assert await get_error_code(client.chat_update(channel="#on-call", ts=ts, text="x")) == "channel_not_found"
    await client.chat_update(channel=slack.channel, ts=ts, text="x" * 4000)
    assert await get_error_code(client.chat_update(channel=slack.channel, ts=ts, text="x" * 4001)) == "msg_too_long"
    slack.delete_message(slack.cards[0])
    assert await get_error_code(client.chat_update(channel=slack.channel, ts=ts, text="x")) == "message_not_found"
    assert len(slack.rejections) == 11


LIMITS = {
    "blocks": (50, lambda n: [build_section()] * n),
    "section": (3000, lambda n: [build_section("x" * n)]),
    "field": (2000, lambda n: [build_section(fields=[build_mrkdwn("x" * n)])]),
    "fields": (10, lambda n: [build_section(fields=[build_mrkdwn()] * n)]),
    "header": (150, lambda n: [{"type": "header", "text": build_plain_text("x" * n)}]),
    "context": (10, lambda n: [{"type": "context", "elements": [build_mrkdwn()] * n}]),
    "actions": (25, lambda n: [build_actions(*[build_button()] * n)]),
    "label": (75, lambda n: [build_actions(build_button("x" * n))]),
    "value": (2000, lambda n: [build_section(accessory=build_button(value="x" * n))]),
    "url": (3000, lambda n: [build_actions(build_button(url="https://example.com/".ljust(n, "x")))]),
    "action_id": (255, lambda n: [build_actions(build_button(action_id="x" * n))]),
    "block_id": (255, lambda n: [build_section(block_id="x" * n)]),
}


@pytest.mark.parametrize("name", LIMITS)
async def test_block_limits_are_enforced_at_boundary(slack, post_message, name):
    limit, build_blocks = LIMITS[name]
    await post_message(blocks=build_blocks(limit))
    assert (await capture_api_error(post_message(blocks=build_blocks(limit + 1))))["error"] == "invalid_blocks"
    assert f"over {limit}" in slack.rejections[0]
    assert len(slack.cards) == 1


MALFORMED_BLOCKS = {
    "non-empty string": [build_section("")],
    "non-empty list": [build_actions()],
    "needs text or fields": [{"type": "section"}],
    "must set verbatim": [{"type": "section", "text": {"type": "mrkdwn", "text": "x"}}],
    "must be plain_text": [{"type": "header", "text": build_mrkdwn()}],
    "must be section or": [{"type": "banner"}],
    "unknown keys": [build_section(color="red")],
    "repeats block_id": [build_section(block_id="a")] * 2,
    "repeats action_id": [build_actions(*[build_button(action_id="a")] * 2)],
    "primary or danger": [build_actions(build_button(style="default"))],
    "http(s) link": [build_actions(build_button(url="/graph"))],
    "confirm.title": [build_actions(build_button(confirm={"text": build_plain_text()}))],
}


@pytest.mark.parametrize("expected_error", MALFORMED_BLOCKS)
async def test_malformed_blocks_are_rejected(slack, post_message, expected_error):
    assert (await capture_api_error(post_message(blocks=MALFORMED_BLOCKS[expected_error])))["error"] == "invalid_blocks"
    assert expected_error in slack.rejections[0]


@pytest.mark.parametrize(
    ("method", "allowed_count", "retry_seconds"),
    [("chat.postMessage", 5, 1), ("chat.update", 50, 60), ("usergroups.users.list", 20, 60)],
)
async def test_rate_limit_returns_429_with_retry_after(
    slack, client, post_message, clock, method, allowed_count, retry_seconds
):
    slack.groups = {"S0SRE": []}
    args = {"channel": slack.channel, "ts": (await post_message())["ts"], "text": "x", "usergroup": "S0SRE"}
    clock.now += 1
    for _ in range(allowed_count):
        await client.api_call(method, json=args)
    response = await capture_api_error(client.api_call(method, json=args))
    assert response.status_code == 429
    assert response.headers["Retry-After"] == str(retry_seconds)
    clock.now += retry_seconds
    await client.api_call(method, json=args)
    assert slack.rate_limited_count == 1
    assert slack.rejections == []


async def test_disabled_rate_limits_allow_bursts():
    async with SlackStandIn(rate_limits=False) as slack:
        client = AsyncWebClient(slack.env["SLACK_BOT_TOKEN"], base_url=slack.env["TRIAGED_SLACK__API_URL"])
        for _ in range(10):
            await client.chat_postMessage(channel=slack.channel, text="x")


async def test_injected_failures_apply_in_order(slack, post_message):
    slack.fail_calls("chat.postMessage", times=2, error="is_archived")
    slack.fail_calls("chat.postMessage", status=503)
    slack.fail_calls("chat.postMessage", retry_after=7)
    slack.fail_calls("chat.postMessage", drop=True)
    slack.fail_calls("chat.postMessage", drop=True, applied=True)
    assert [(await capture_api_error(post_message()))["error"] for _ in range(2)] == ["is_archived"] * 2
    assert (await capture_api_error(post_message())).status_code == 503
    assert (await capture_api_error(post_message())).headers["Retry-After"] == "7"
    for text in ("lost", "landed"):
        with pytest.raises(aiohttp.ClientError):
            await post_message(text=text)
    await post_message()
    assert [card.text for card in slack.cards] == ["landed", "hello"]
    assert slack.rejections == []


async def test_blocked_call_takes_effect_on_release_after_client_cancels(slack, post_message):
    release = slack.block_calls("chat.postMessage")
    waiting_task, cancelled_task = asyncio.create_task(post_message()), asyncio.create_task(post_message())
    await slack.wait_until(lambda: len(slack.calls) == 2)
    cancelled_task.cancel()
    await asyncio.wait([cancelled_task])
    assert not waiting_task.done() and not slack.cards
    release.set()
    await waiting_task
    await slack.wait_until(lambda: len(slack.cards) == 2)


async def test_wait_timeout_error_includes_channel_content(slack, post_message):
    await post_message(text="only this")
    with pytest.raises(TimeoutError, match="only this"):
        await slack.card_with("something else", timeout=0)


async def test_click_on_stale_snapshot_sends_stale_value(slack, client, post_message, received):
    await post_message(blocks=build_plan_blocks("old"))
    [stale] = slack.cards
    await client.chat_update(channel=slack.channel, ts=stale.ts, text="x", blocks=build_plan_blocks("new"))
    ack = await slack.click(stale, "Restart", user="U0BOB")
    await slack.click(slack.cards[0], "Restart")

    old, new = (body["actions"][0] for body in received)
    assert old["value"] == "old"
    assert new["value"] == "new"
    assert ack.payload is None
    assert old["action_ts"] != new["action_ts"]
    assert received[0]["user"]["name"] == "bob"
    assert received[0]["message"]["ts"] == stale.ts
    with pytest.raises(LookupError, match="Restart 3 pods"):
        await slack.click(stale, "Deny")


async def test_command_ack_is_ephemeral(slack, received):
    ack = await slack.send_command("a&b é", channel="C0OTHER")
    assert ack.payload == {"text": "Checking a&b é"}
    assert [(message.user, message.channel) for message in slack.ephemerals] == [("U0ALICE", "C0OTHER")]
    assert slack.cards == []


@socket_only
async def test_ephemeral_message_supports_click_and_delete(slack, client, received):
    await client.chat_postEphemeral(channel=slack.channel, user="U0ALICE", text="x", blocks=build_plan_blocks("1"))
    await slack.click(slack.ephemerals[0], "Restart")
    assert received[0]["container"]["is_ephemeral"] and "message" not in received[0]
    await AsyncWebhookClient(received[0]["response_url"]).send(delete_original=True)
    assert slack.ephemerals == []


@socket_only
async def test_response_url_post_replaces_card_unless_replace_original_is_false(slack, post_message, received):
    await post_message(blocks=build_plan_blocks("1"))
    await slack.click(slack.cards[0], "Restart")
    webhook_client = AsyncWebhookClient(received[0]["response_url"])
    await webhook_client.send(text="private", replace_original=False)
    await webhook_client.send(text="overwritten")
    assert [message.content for message in slack.ephemerals + slack.cards] == ["private", "overwritten"]


@socket_only
async def test_response_url_expires_after_five_uses_or_30_minutes(slack, received, clock):
    await slack.send_command("a")
    await slack.send_command("b")
    exhausted_client, expired_client = (AsyncWebhookClient(body["response_url"]) for body in received)
    assert [(await exhausted_client.send(text="x")).status_code for _ in range(6)] == [200] * 5 + [404]
    clock.now += 1801
    assert "expired_url" in (await expired_client.send(text="x")).body
    assert len(slack.rejections) == 2


async def test_late_ack_raises_timeout(slack, received):
    slack.ack_timeout = 0.05
    release = slack.block_calls("auth.test")  # Bolt calls it before its first listener.
    with pytest.raises(TimeoutError, match="no ack"):
        await slack.send_command("slow")
    slack.ack_timeout = 3
    release.set()
    await slack.send_command("prompt")


@socket_only
async def test_bolt_reconnects_after_disconnect(slack, received):
    await slack.wait_for_connection()
    await slack.disconnect()
    await slack.send_command("again")
    assert slack.calls.count("apps.connections.open") == 2


async def test_socket_sends_hello_and_answers_ping(slack, client):
    url = (await client.apps_connections_open(app_token=slack.app_token))["url"]
    async with aiohttp.ClientSession() as session, session.ws_connect(url, autoping=False) as socket:
        assert (await socket.receive_json())["type"] == "hello"
        await socket.ping(b"there?")
        assert (await socket.receive())[:2] == (aiohttp.WSMsgType.PONG, b"there?")


@http_only
async def test_bolt_rejects_wrong_signature(slack, received):
    slack.signing_secret = "another"
    with pytest.raises(AssertionError, match="401"):
        await slack.send_command("x")
    assert received == []


def build_checkboxes(count=1, label="x", value=""):
    options = [{"text": build_plain_text(label), "value": value or str(number)} for number in range(count)]
    return {"type": "checkboxes", "action_id": "tick", "options": options}


@pytest.mark.parametrize(
    "group",
    [
        build_checkboxes(0),
        build_checkboxes(11),
        build_checkboxes(label="x" * 76),
        build_checkboxes(value="x" * 151),
        build_checkboxes(2, value="x"),
    ],
)
async def test_checkboxes_over_limits_are_rejected(post_message, group):
    assert (await capture_api_error(post_message(blocks=[build_actions(group)])))["error"] == "invalid_blocks"


async def test_click_with_unknown_checkbox_raises_lookup_error(slack, post_message):
    await post_message(blocks=[build_actions(build_checkboxes(10, "x" * 75), build_button("Go"))])
    with pytest.raises(LookupError, match="no checkbox"):
        await slack.click(slack.cards[0], "Go", selected_labels=["y"])


async def test_sdk_upload_creates_file_without_message(slack, client, post_message):
    ts = (await post_message())["ts"]
    await client.files_upload_v2(content=b"\x89PNG", filename="a.png", title="A", channel=slack.channel, thread_ts=ts)
    assert [(file.name, file.title, file.bytes, file.thread_ts) for file in slack.files] == [
        ("a.png", "A", b"\x89PNG", ts)
    ]
    assert len(slack.history) == 1
    assert len(slack.cards) == 1
    assert slack.list_replies(slack.cards[0]) == []


async def test_complete_upload_without_content_is_rejected(slack, client):
    upload = await client.files_getUploadURLExternal(filename="a.png", length=4)
    response = await capture_api_error(client.files_completeUploadExternal(files=[{"id": upload["file_id"]}]))
    assert response["error"] == "file_not_found"
    assert slack.files == []
