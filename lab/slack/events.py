"""Builds the Events API payload for a user's mention of the app."""

import secrets
from typing import NamedTuple

from lab.slack.messages import APP_ID, BOT_USER_ID, TEAM_ID, Json, Message

MENTION_SCOPE = "app_mentions:read"


class MentionResult(NamedTuple):
    message: Message  # the user's message
    event: Json | None  # None if Slack sends the app no event
    ack_seconds: float | None = None


def encode_user_text(text: str) -> str:
    """Escape `text` as Slack does, and replace the app's name with a mention."""
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return escaped.replace("@triaged", f"<@{BOT_USER_ID}>")


def build_app_mention(message: Message, user: str) -> Json:
    event = {"type": "app_mention", "user": user, "text": message.text, "team": TEAM_ID, "channel": message.channel}
    event |= {"ts": message.ts, "event_ts": message.ts} | (
        {"thread_ts": message.thread_ts} if message.thread_ts else {}
    )
    bot = {
        "enterprise_id": None,
        "team_id": TEAM_ID,
        "user_id": BOT_USER_ID,
        "is_bot": True,
        "is_enterprise_install": False,
    }
    return {
        "token": "verification-token",
        "team_id": TEAM_ID,
        "api_app_id": APP_ID,
        "event": event,
        "type": "event_callback",
        "event_id": f"Ev{secrets.token_hex(5).upper()}",
        "event_time": int(float(message.ts)),
        "authorizations": [bot],
    }
