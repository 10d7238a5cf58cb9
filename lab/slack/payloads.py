"""Builds the payloads that Slack sends for clicks and slash commands."""

import secrets
from collections.abc import Iterator, Sequence

from lab.slack.messages import (
    APP_ID,
    BOT_ID,
    BOT_USER_ID,
    CHANNEL_NAMES,
    TEAM_ID,
    Json,
    Message,
    list_buttons,
    list_checkboxes,
)


def serialize_message(message: Message) -> Json:
    fields = {
        "type": "message",
        "user": BOT_USER_ID,
        "bot_id": BOT_ID,
        "app_id": APP_ID,
        "team": TEAM_ID,
        "ts": message.ts,
        "thread_ts": message.thread_ts,
        "text": message.text,
        "blocks": _assign_block_ids(message),
        "metadata": message.metadata,
    }
    if message.author:
        fields |= {"user": message.author, "bot_id": None, "app_id": None}
    return {key: value for key, value in fields.items() if value}


def build_block_actions(
    message: Message,
    action: Json,
    selected_labels: Sequence[str],
    user: str,
    channel: str,
    action_ts: str,
    response_url: str,
) -> Json:
    container = {
        "type": "message",
        "message_ts": message.ts,
        "channel_id": channel,
        "is_ephemeral": message.user is not None,
    }
    if message.thread_ts:
        container["thread_ts"] = message.thread_ts
    payload: Json = {
        "type": "block_actions",
        "user": {"id": user, "username": _get_user_name(user), "name": _get_user_name(user), "team_id": TEAM_ID},
        "api_app_id": APP_ID,
        "token": "verification-token",
        "container": container,
        "trigger_id": secrets.token_hex(16),
        "team": {"id": TEAM_ID, "domain": "lab"},
        "enterprise": None,
        "is_enterprise_install": False,
        "channel": {"id": channel, "name": CHANNEL_NAMES.get(channel, "directmessage")},
        "state": {"values": _build_state_values(message, selected_labels)},
        "response_url": response_url,
        "actions": [action | {"action_ts": action_ts}],
    }
    # Slack omits the message from the payload if it is ephemeral.
    return payload if message.user else payload | {"message": serialize_message(message)}


def build_slash_command(text: str, user: str, channel: str, response_url: str) -> Json:
    return {
        "token": "verification-token",
        "team_id": TEAM_ID,
        "team_domain": "lab",
        "channel_id": channel,
        "channel_name": CHANNEL_NAMES.get(channel, "directmessage"),
        "user_id": user,
        "user_name": _get_user_name(user),
        "command": "/triage",
        "text": text,
        "api_app_id": APP_ID,
        "is_enterprise_install": "false",
        "response_url": response_url,
        "trigger_id": secrets.token_hex(16),
    }


def build_button_action(message: Message, label_prefix: str) -> Json:
    for block in _assign_block_ids(message):
        for button in list_buttons(block):
            if button["text"]["text"].startswith(label_prefix):
                button_fields = {key: value for key, value in button.items() if key != "url"}
                return {"action_id": secrets.token_hex(3), "block_id": block["block_id"]} | button_fields
    raise LookupError(f"no button starts with {label_prefix!r} among {message.buttons}:\n{message.content}")


def build_checkbox_action(message: Message, selected_labels: Sequence[str]) -> Json:
    """Return the action that selects the last of `selected_labels` in `message`. The action lists every selected option
    of that checkbox's group."""
    for group in _list_checkbox_groups(message, selected_labels):
        if any(option["text"]["text"] == selected_labels[-1] for option in group["selected_options"]):
            return group
    raise LookupError(f"no checkbox is labelled {selected_labels[-1]!r} among {message.choices}")


def _build_state_values(message: Message, selected_labels: Sequence[str]) -> Json:
    values: Json = {}
    for group in _list_checkbox_groups(message, selected_labels):
        values.setdefault(group.pop("block_id"), {})[group.pop("action_id")] = group
    return values


def _list_checkbox_groups(message: Message, selected_labels: Sequence[str]) -> Iterator[Json]:
    for block in _assign_block_ids(message):
        for index, group in enumerate(list_checkboxes(block)):
            yield {
                "type": "checkboxes",
                "block_id": block["block_id"],
                "action_id": group.get("action_id", f"auto{index}"),
                "selected_options": [
                    option for option in group["options"] if option["text"]["text"] in selected_labels
                ],
            }


def _assign_block_ids(message: Message) -> list[Json]:
    return [{"block_id": f"auto{index}"} | block for index, block in enumerate(message.blocks)]


def _get_user_name(user: str) -> str:
    return user.removeprefix("U0").lower()
