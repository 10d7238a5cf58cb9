"""The interface between the bot and a chat service."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple, Protocol

lazy from fastapi import APIRouter

from graphs.models.card import Card, Click, CommandResponse
from graphs.models.fix import DEFAULT_CHAT_PROVIDER
from graphs.models.questions import Mention, Requester

DEFAULT_RETRY_DELAY = timedelta(seconds=5)


class ChatErrorKind(Enum):
    RATE_LIMITED = auto()
    UNAVAILABLE = auto()  # the call had no effect, and a retry may succeed
    OUTCOME_UNKNOWN = auto()  # the call may have taken effect, or may still take effect
    MESSAGE_MISSING = auto()  # the message was deleted or can no longer be edited, but its channel is usable
    REJECTED = auto()  # a retry in the same channel may never succeed


class ChatError(Exception):
    """A failed call to a chat service. `code` is the provider's own error code, which the bot only stores and shows."""

    def __init__(
        self, kind: ChatErrorKind, code: str, message: str = "", retry_after: timedelta = DEFAULT_RETRY_DELAY
    ) -> None:
        super().__init__(message or code)
        self.kind, self.code, self.retry_after = kind, code, retry_after
        self.is_retryable = kind not in (ChatErrorKind.MESSAGE_MISSING, ChatErrorKind.REJECTED)


class PostedMessage(NamedTuple):
    channel: str
    message_id: str


class ImageUpload(NamedTuple):
    name: str
    title: str
    alt_text: str
    png: bytes


class ChatHandlers(Protocol):
    """Receives the requests that a provider has authenticated."""

    async def handle_click(self, click: Click) -> Card | None:
        """Store `click`. Return None, or an error card for the user if it cannot be stored."""

    async def handle_mention(self, mention: Mention) -> bool:
        """Store `mention` and return whether it was stored."""

    async def handle_command(self, text: str, requester: Requester, origin: str | None) -> CommandResponse:
        """Run `/triage` with the arguments `text` for `requester`, and return the response.
        `origin` identifies the installation that created the clicked button, and is None for a typed command."""


class ChatConnection(Protocol):
    async def is_connected(self) -> bool: ...


class ChatProvider(Protocol):
    """A chat service. Its calls have a timeout, raise `ChatError` and never retry: the bot decides when to resend.

    A subclass must implement `post_message`, `update_message`, `post_ephemeral` and `build_router`.
    """

    name: str  # the `provider` of its users and messages, and its label in metrics
    origin: str  # identifies this installation; sent with each button, and returned as `Click.origin`

    async def post_message(
        self, channel: str, card: Card, idempotency_key: str, thread_id: str | None = None, broadcast: bool = False
    ) -> PostedMessage:
        """Post `card` and return its message. With `broadcast`, a reply in `thread_id` is also shown in `channel`."""

    async def update_message(self, message: PostedMessage, card: Card) -> None:
        raise NotImplementedError

    async def post_ephemeral(self, channel: str, user_id: str, card: Card) -> None:
        """Show `card` to `user_id` only."""
        raise NotImplementedError

    def build_router(self, handlers: ChatHandlers) -> APIRouter:
        """Return the HTTP routes that authenticate the service's requests and pass them to `handlers`."""

    def open_connection(self, handlers: ChatHandlers) -> AbstractAsyncContextManager[ChatConnection | None]:
        """Open an outbound connection that passes requests to `handlers`, if the provider uses one."""
        return nullcontext()

    async def find_messages(
        self, channel: str, thread_id: str | None, idempotency_key: str, since: datetime
    ) -> list[PostedMessage]:
        """Return the messages with `idempotency_key`, oldest first. The default is [], so delivery is at least once."""
        return []

    async def delete_message(self, message: PostedMessage) -> None:
        """Delete `message`, a duplicate that `find_messages` returned."""
        raise NotImplementedError

    async def get_permalink(self, message: PostedMessage) -> str | None:
        return None

    async def upload_image(self, thread: PostedMessage, image: ImageUpload) -> None:
        """Upload `image` to `thread`. The default implementation discards `image`."""
        return

    async def list_group_members(self, group_id: str) -> list[str]:
        return []

    async def is_externally_shared(self, channel_id: str) -> bool:
        """Return whether another organisation may read `channel_id`. The default is True, which omits signed links."""
        return True

    def is_group_id(self, member_id: str) -> bool:
        return False

    def is_channel_id(self, channel: str) -> bool:
        """Return whether the configured `channel` is an id, not a name. A name's id is known only after a post."""
        return True

    def describe_error(self, code: str) -> str:
        """Return the message for `code`, a stored `ChatError.code`."""
        return f"{self.name}: {code}"


def select_member_ids(provider: str, qualified_ids: Sequence[str]) -> tuple[str, ...]:
    """Return the ids in `qualified_ids` that belong to `provider`, without the prefix. Reverses `qualify_id`."""
    pairs = (item.split(":", 1) if ":" in item else (DEFAULT_CHAT_PROVIDER, item) for item in qualified_ids)
    return tuple(member_id for prefix, member_id in pairs if prefix == provider)
