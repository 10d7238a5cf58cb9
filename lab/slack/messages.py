"""Immutable message versions, and the workspace that stores them."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from integrations.slack.manifest import list_bot_scopes

Json = dict[str, Any]

TEAM_ID = "T0LAB"
APP_ID = "A0TRIAGED"
BOT_ID = "B0TRIAGED"
BOT_USER_ID = "U0TRIAGED"
ON_CALL_CHANNEL = "C0ONCALL"
CHANNEL_NAMES = {ON_CALL_CHANNEL: "on-call", "C0TEAM": "team", "C0OTHER": "other"}
JOINED_CHANNELS = (ON_CALL_CHANNEL, "C0TEAM")


def extract_text_objects(node: Any) -> Iterator[Json]:
    """Yield the visible text objects under `node` in reading order. Confirmation dialogs are excluded."""
    if isinstance(node, list | tuple):
        for child in node:
            yield from extract_text_objects(child)
    elif isinstance(node, dict):
        if node.get("type") in ("mrkdwn", "plain_text"):
            yield node
        else:
            yield from extract_text_objects(
                [node.get(key) for key in ("text", "fields", "elements", "options", "accessory")]
            )


def list_buttons(block: Json) -> list[Json]:
    return _list_elements(block, "button")


def list_checkboxes(block: Json) -> list[Json]:
    return _list_elements(block, "checkboxes")


def _list_elements(block: Json, kind: str) -> list[Json]:
    elements = [*block.get("elements", []), block.get("accessory", {})]
    return [element for element in elements if element.get("type") == kind]


@dataclass(frozen=True)
class Message:
    """One version of a message. `user` is the recipient of an ephemeral message, otherwise None."""

    channel: str
    ts: str
    thread_ts: str | None
    text: str
    blocks: tuple[Json, ...]
    user: str | None = None
    broadcast: bool = False
    at: float = field(default_factory=time.perf_counter)
    metadata: Json | None = None
    author: str | None = None  # a user id; None for the app

    @property
    def content(self) -> str:
        """The visible text, with markup and escapes as sent, so that an active mention differs from an escaped one."""
        if not self.blocks:
            return self.text
        return "\n".join(text["text"] for text in extract_text_objects(self.blocks))

    @property
    def buttons(self) -> list[str]:
        return [button["text"]["text"] for block in self.blocks for button in list_buttons(block)]

    @property
    def choices(self) -> list[str]:
        groups = [group for block in self.blocks for group in list_checkboxes(block)]
        return [option["text"]["text"] for group in groups for option in group["options"]]


class Workspace:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.messages: dict[str, Message] = {}
        self.history: list[Message] = []
        self.scopes = list_bot_scopes()  # as if installed from the manifest
        self.groups: dict[str, list[str]] = {}
        self.shared_channels: set[str] = set()
        self.restrictions: dict[str, str] = {}  # a key of `RESTRICTIONS`, by channel id
        self.next_change = asyncio.Event()
        self._serial = itertools.count(1)

    def notify_change(self) -> None:
        self.next_change.set()
        self.next_change = asyncio.Event()

    def generate_ts(self) -> str:
        return f"{int(self._clock())}.{next(self._serial):06d}"

    def post_message(self, channel: str, body: Json, user: str | None = None, author: str | None = None) -> Message:
        parent = self.messages.get(body.get("thread_ts", ""))
        # A reply to a deleted message is posted in the channel.
        thread_ts = (parent.thread_ts or parent.ts) if parent else None
        return self._store_message(
            Message(
                channel=channel,
                ts=self.generate_ts(),
                thread_ts=thread_ts,
                text=body["text"],
                blocks=tuple(body.get("blocks", ())),
                user=user,
                author=author,
                broadcast=bool(thread_ts and body.get("reply_broadcast")),
                metadata=body.get("metadata"),
            )
        )

    def edit_message(self, message: Message, body: Json) -> Message:
        return self._store_message(
            replace(
                message,
                text=body["text"],
                blocks=tuple(body.get("blocks", message.blocks)),
                metadata=body.get("metadata", message.metadata),
                at=time.perf_counter(),
            )
        )

    def delete_message(self, message: Message) -> None:
        del self.messages[message.ts]
        self.notify_change()

    def format_transcript(self) -> str:
        def describe_location(message: Message) -> str:
            if message.user:
                return f"only for {message.user}"
            return f"reply to {message.thread_ts}" if message.thread_ts else "card"

        entries = [f"--- {item.ts} ({describe_location(item)})\n{item.content}" for item in self.messages.values()]
        return "\n".join(entries) or "(no messages)"

    def _store_message(self, message: Message) -> Message:
        self.messages[message.ts] = message
        self.history.append(message)
        self.notify_change()
        return message
