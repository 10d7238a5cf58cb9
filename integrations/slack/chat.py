"""The `ChatProvider` for Slack."""

import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import aiohttp
from pydantic import TypeAdapter
from slack_sdk.web.async_client import AsyncWebClient
lazy from fastapi import APIRouter

from graphs.models.card import Card
from graphs.ports.chat import ChatConnection, ChatError, ChatHandlers, ChatProvider, ImageUpload, PostedMessage
from integrations.slack import blocks
from integrations.slack.errors import MALFORMED_RESPONSE_CODE, build_error, call_api, translate_parse_errors
lazy from integrations.slack.events_route import build_events_router
lazy from integrations.slack.listener import build_slack_app
lazy from integrations.slack.socket_mode import SocketModeConnection

TIMEOUT_SECONDS = 10
MAX_FILE_TITLE_LENGTH, MAX_ALT_TEXT_LENGTH = 250, 1000
CLOCK_SKEW = timedelta(minutes=5)
MAX_PAGES = 10
_POSTED_MESSAGE_ADAPTER = TypeAdapter(PostedMessage)


class SlackChat(ChatProvider):
    name = "slack"
    is_group_id, is_user_id = staticmethod(blocks.is_group_id), staticmethod(blocks.is_user_id)

    def __init__(
        self,
        token: str,
        api_url: str,
        session: aiohttp.ClientSession,
        origin: str,
        signing_secret: str = "",
        app_token: str = "",
        on_hello: Callable[[int], None] = lambda connection_count: None,
    ) -> None:
        """Create the Web API client. `signing_secret` enables incoming requests over HTTP, and `app_token` over Socket
        Mode. `on_hello` receives the app's connection count whenever Socket Mode connects."""
        # The SDK's retry handler would resend a post after a dropped connection and create a duplicate.
        self.client = AsyncWebClient(token, api_url, timeout=TIMEOUT_SECONDS, session=session, retry_handlers=[])
        self.origin, self._token, self._session = origin, token, session
        self._signing_secret, self._app_token, self._on_hello = signing_secret, app_token, on_hello

    def build_router(self, handlers: ChatHandlers) -> APIRouter:
        app = build_slack_app(self._token, self.origin, handlers, self._signing_secret, self._session)
        return build_events_router(app, self._signing_secret)

    def open_connection(self, handlers: ChatHandlers) -> AbstractAsyncContextManager[ChatConnection | None]:
        if not self._app_token:
            return nullcontext()
        app = build_slack_app(self._token, self.origin, handlers, self._signing_secret, self._session)
        return aclosing(SocketModeConnection(app, self._app_token, self.client, self._on_hello))

    def is_channel_id(self, channel: str) -> bool:
        return bool(re.fullmatch("[CDG][A-Z0-9]+", channel))

    def describe_error(self, code: str) -> str:
        return str(build_error(code))

    async def post_message(
        self, channel: str, card: Card, idempotency_key: str, thread_id: str | None = None, broadcast: bool = False
    ) -> PostedMessage:
        thread_options = {"thread_ts": thread_id, "reply_broadcast": broadcast} if thread_id else {}
        options = {"channel": channel, "unfurl_links": False, "unfurl_media": False, **thread_options}
        metadata = _build_metadata(idempotency_key)
        response = await self._send_card(self.client.chat_postMessage, card, metadata=metadata, **options)
        with translate_parse_errors():
            return _POSTED_MESSAGE_ADAPTER.validate_python((response["channel"], response["ts"]))

    async def find_messages(
        self, channel: str, thread_id: str | None, idempotency_key: str, since: datetime
    ) -> list[PostedMessage]:
        """Return the messages with `idempotency_key`, oldest first. Requires the scope channels:history, or
        groups:history for a private channel."""
        client = self.client
        metadata = _build_metadata(idempotency_key)
        fetch_page = partial(client.conversations_replies, ts=thread_id) if thread_id else client.conversations_history
        oldest, message_ids, cursor = f"{(since - CLOCK_SKEW).timestamp():.0f}", set(), None
        for _ in range(MAX_PAGES):
            request = fetch_page(channel=channel, oldest=oldest, include_all_metadata=True, limit=200, cursor=cursor)
            page = await call_api(request)
            with translate_parse_errors():
                message_ids |= {str(item["ts"]) for item in page["messages"] if item.get("metadata") == metadata}
                if not (cursor := (page.get("response_metadata") or {}).get("next_cursor")):
                    break
        return [PostedMessage(channel, message_id) for message_id in sorted(message_ids)]

    async def get_permalink(self, message: PostedMessage) -> str:
        response = await call_api(self.client.chat_getPermalink(channel=message.channel, message_ts=message.message_id))
        with translate_parse_errors():
            return str(response["permalink"])

    async def delete_message(self, message: PostedMessage) -> None:
        await call_api(self.client.chat_delete(channel=message.channel, ts=message.message_id))

    async def update_message(self, message: PostedMessage, card: Card) -> None:
        response = await self._send_card(self.client.chat_update, card, channel=message.channel, ts=message.message_id)
        if response.get("ts") != message.message_id:
            raise build_error(MALFORMED_RESPONSE_CODE)

    async def post_ephemeral(self, channel: str, user_id: str, card: Card) -> None:
        await self._send_card(self.client.chat_postEphemeral, card, channel=channel, user=user_id)

    async def upload_image(self, thread: PostedMessage, image: ImageUpload) -> None:
        """Upload `image` to `thread`. Requires the scope files:write."""
        alt_text = image.alt_text[:MAX_ALT_TEXT_LENGTH]
        request = self.client.files_getUploadURLExternal(filename=image.name, length=len(image.png), alt_txt=alt_text)
        upload_target = await call_api(request)
        await call_api(self._send_bytes(upload_target["upload_url"], image.png))
        file = {"id": upload_target["file_id"], "title": blocks.escape_text(image.title, MAX_FILE_TITLE_LENGTH)}
        complete_upload = self.client.files_completeUploadExternal
        await call_api(complete_upload(files=[file], channel_id=thread.channel, thread_ts=thread.message_id))

    async def is_externally_shared(self, channel_id: str) -> bool:
        """Return whether `channel_id` is shared with another organisation or has a pending Slack Connect invitation.
        Requires the scope channels:read, or groups:read for a private channel."""
        response = await call_api(self.client.conversations_info(channel=channel_id))
        with translate_parse_errors():
            return bool(response["channel"].get("is_ext_shared") or response["channel"].get("is_pending_ext_shared"))

    async def list_group_members(self, group_id: str) -> list[str]:
        if not self._token:  # `triaged approve` does not require one
            raise build_error("SLACK_BOT_TOKEN is not set")
        response = await call_api(self.client.usergroups_users_list(usergroup=group_id))
        with translate_parse_errors():
            return list(response["users"])

    async def _send_bytes(self, url: str, content: bytes) -> None:
        # The upload URL is pre-authorized, so the bot token is not sent.
        timeout = aiohttp.ClientTimeout(TIMEOUT_SECONDS)
        async with self._session.post(url, data=content, timeout=timeout) as response:
            if response.status != 200:
                raise build_error(f"upload refused ({response.status})")

    async def _send_card(self, method: Callable[..., Awaitable[Any]], card: Card, **options: Any) -> Any:
        """Send `card` with `method` and return the response. If Slack rejects the blocks, retry without link buttons,
        whose URL may be invalid, and then as plain text."""
        action_buttons = tuple(button for button in card.buttons if button.action != "link")
        for variant in dict.fromkeys([card, card.model_copy(update={"buttons": action_buttons})]):
            try:
                rendered = blocks.render_blocks(variant, self.origin)
                text = blocks.format_notification_text(card)
                return await call_api(method(text=text, blocks=rendered, parse="none", **options))
            except ChatError as error:
                if error.code not in ("invalid_blocks", "msg_too_long", "msg_blocks_too_long"):
                    raise
        return await call_api(method(text=blocks.render_plain_text(card), blocks=[], parse="none", **options))


def _build_metadata(idempotency_key: str) -> dict[str, Any]:
    """Return message metadata that contains only `idempotency_key`, because the whole workspace can read metadata."""
    return {"event_type": "triaged_post", "event_payload": {"id": idempotency_key}}
