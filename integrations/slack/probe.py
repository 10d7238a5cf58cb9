"""Slack API checks that have no visible effect in the workspace."""

from typing import NamedTuple

from integrations.slack.chat import SlackChat
from integrations.slack.errors import call_api, translate_parse_errors


class SlackIdentity(NamedTuple):
    user: str
    team: str
    is_bot: bool
    scopes: frozenset[str]


async def fetch_identity(chat: SlackChat) -> SlackIdentity:
    response = await call_api(chat.client.auth_test())
    with translate_parse_errors():
        scopes_header = {name.lower(): value for name, value in response.headers.items()}.get("x-oauth-scopes", "")
        scopes = frozenset(scope.strip() for scope in scopes_header.split(","))
        return SlackIdentity(response["user"], response["team"], bool(response.get("bot_id")), scopes)


async def require_channel_membership(chat: SlackChat, channel: str) -> None:
    """Raise `ChatError` unless the bot is a member of `channel`. Only a member can read the channel's history."""
    await call_api(chat.client.conversations_history(channel=channel, limit=1))


async def require_app_token(chat: SlackChat, token: str) -> None:
    """Validate `token` by requesting a Socket Mode URL. The URL is not opened, because a second connection would
    receive clicks meant for the server."""
    await call_api(chat.client.apps_connections_open(app_token=token))
