"""Receives clicks, commands and mentions, over Socket Mode or signed HTTP."""

import asyncio
import html
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import ClientSession
from slack_bolt.async_app import AsyncAck, AsyncApp, AsyncRespond
from slack_bolt.authorization import AuthorizeResult
from slack_sdk.webhook.async_client import AsyncWebhookClient

from graphs.models.card import Click, CommandResponse
from graphs.models.fix import Person
from graphs.models.questions import Channel, Mention, Requester
from graphs.ports.chat import ChatHandlers
from integrations.slack import blocks

ACK_TIMEOUT_SECONDS = 2  # Slack's own timeout is 3 s


def build_slack_app(
    token: str, origin: str, handlers: ChatHandlers, signing_secret: str, session: ClientSession
) -> AsyncApp:
    async def authorize_request(enterprise_id: str | None, team_id: str | None) -> AuthorizeResult:
        # Bolt's default calls the Web API first, which would drop clicks while that API is slow or down.
        return AuthorizeResult(enterprise_id=enterprise_id, team_id=team_id, bot_token=token)

    # Bolt warns that SLACK_BOT_TOKEN is ignored when `authorize` is set. It resets the logger's level, so use a filter.
    logging.getLogger("slack_bolt.AsyncApp").addFilter(_filter_token_warning)
    app = AsyncApp(
        name="triaged",
        authorize=authorize_request,
        signing_secret=signing_secret,
        request_verification_enabled=bool(signing_secret),
    )

    async def send_answer(respond: AsyncRespond, answer: CommandResponse, replace_original: bool = False) -> None:
        # Calling `respond` would open a session that ignores NO_PROXY and REQUESTS_CA_BUNDLE.
        await AsyncWebhookClient(respond.response_url or "", session=session).send(
            text=blocks.format_notification_text(answer.card),
            blocks=blocks.render_blocks(answer.card, origin),
            response_type="in_channel" if answer.is_public else "ephemeral",
            replace_original=replace_original,
        )

    async def run_command(text: str, requester: Requester, card_origin: str | None, ack: AsyncAck) -> CommandResponse:
        """Run the command `text` and return its response. Call `ack` when the handler finishes, or after
        ACK_TIMEOUT_SECONDS at the latest."""
        task = asyncio.create_task(handlers.handle_command(text, requester, card_origin))
        await asyncio.wait([task], timeout=ACK_TIMEOUT_SECONDS)
        await ack()
        return await task

    @app.command(re.compile("^/"))  # matches any name that the workspace gave the command
    async def handle_command(ack: AsyncAck, command: dict[str, Any], respond: AsyncRespond) -> None:
        user = Person(id=command["user_id"], name=command.get("user_name") or command["user_id"])
        channel = Channel(command["channel_id"], command.get("channel_name"))
        # Slack Connect does not share slash commands, so the user belongs to the workspace that installed the app.
        text = _unescape_command_text(command.get("text", ""))
        await send_answer(respond, await run_command(text, Requester(user, channel), None, ack))

    @app.action(re.compile("^triage:"))
    async def handle_triage_click(
        ack: AsyncAck, body: dict[str, Any], action: dict[str, Any], respond: AsyncRespond
    ) -> None:
        is_ephemeral = bool(body.get("container", {}).get("is_ephemeral"))
        channel = Channel(body["container"]["channel_id"], body.get("channel", {}).get("name"))
        requester = Requester(_parse_person(body), channel, _is_external_click(body))
        answer = await run_command(action["value"], requester, _parse_origin(action), ack)
        await send_answer(respond, answer, replace_original=is_ephemeral)

    @app.action(re.compile("^(approve|deny|evidence|again|choose|approve_chosen|stop|silence|right|wrong|page):"))
    async def handle_click(ack: AsyncAck, body: dict[str, Any], action: dict[str, Any], respond: AsyncRespond) -> None:
        user = _parse_person(body)
        click = Click(
            action=action["action_id"].partition(":")[0],
            value=action["value"],
            by=user,
            selected_values=_parse_selected_values(body),
            channel=body["container"]["channel_id"],
            origin=_parse_origin(action),
            key=f"{user.id}:{action['action_ts']}",
            is_external=_is_external_click(body),
        )
        if error_card := await handlers.handle_click(click):
            # Not acknowledged, so that Slack also shows a warning.
            await send_answer(respond, CommandResponse(card=error_card))
        else:
            await ack()

    # Slack also sends these actions, and shows a warning unless they are acknowledged.
    @app.action(re.compile("^(link|tick):"))
    async def acknowledge_action(ack: AsyncAck) -> None:
        await ack()

    async def store_mention(body: dict[str, Any], event: dict[str, Any], next: Callable[[], Awaitable[None]]) -> None:
        """Store the mention in `body`. This runs as middleware, before Bolt acknowledges the event, so Slack resends a
        mention that was not stored."""
        if event.get("bot_id") or not event.get("user") or await handlers.handle_mention(_parse_mention(body)):
            await next()  # mentions by bots are not answered, to prevent a reply loop

    @app.event("app_mention", middleware=[store_mention])
    async def handle_mention() -> None:
        """Do nothing: a job answers the stored mention."""

    return app


def _filter_token_warning(record: logging.LogRecord) -> bool:
    return "SLACK_BOT_TOKEN env variable" not in record.getMessage()


def _parse_mention(body: dict[str, Any]) -> Mention:
    event = body["event"]
    own_ids = {item.get(key) for item in body.get("authorizations", ()) for key in ("team_id", "enterprise_id")}
    team_id = event.get("user_team") or event.get("team")
    is_external = bool(body.get("is_ext_shared_channel")) and team_id not in own_ids - {None}
    user, thread_id = Person(id=event["user"], name=event["user"]), event.get("thread_ts") or event["ts"]
    return Mention(
        text=event.get("text", ""),
        by=user,
        channel=event["channel"],
        message_id=event["ts"],
        thread=thread_id,
        is_external=is_external,
    )


def _is_external_click(body: dict[str, Any]) -> bool:
    """Return whether the click in `body` is from a user outside the app's workspace. In `block_actions`, `team` is the
    app's workspace and `user.team_id` the user's. The payload does not name the user's organisation, so another
    workspace of an Enterprise Grid counts as external."""
    own_ids = {(body.get(key) or {}).get("id") for key in ("team", "enterprise")} - {None}
    return body["user"].get("team_id") not in own_ids


def _parse_person(body: dict[str, Any]) -> Person:
    user = body["user"]
    return Person(id=user["id"], name=user.get("username") or user.get("name") or user["id"])


def _parse_origin(action: dict[str, Any]) -> str:
    return "".join(action["action_id"].split(":", 2)[2:])


def _parse_selected_values(body: dict[str, Any]) -> tuple[str, ...]:
    """Return the checked values. `body["state"]` has every input of the message, keyed by block and action."""
    state = (body.get("state") or {}).get("values") or {}
    inputs = [element for block in state.values() for element in block.values()]
    return tuple(option["value"] for element in inputs for option in element.get("selected_options") or ())


def _unescape_command_text(text: str) -> str:
    """Return `text` without Slack's HTML escaping, and without the links that Slack makes of names containing a dot."""
    return html.unescape(re.sub(r"<[^<>|]*\|([^<>]*)>", r"\1", text))
