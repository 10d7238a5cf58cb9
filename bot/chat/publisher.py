"""Idempotent posting and editing of chat messages, despite lost responses and crashes."""

import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta

import structlog

from bot.store import Store
from bot.store.chat_messages import RECONCILE_DELAY, MessageKey, StoredMessage, find_message, get_rejection_key
from bot.store.key_values import read_time, upsert_entry
from graphs.models.card import Card
from graphs.models.fix import Person
from graphs.ports import Clock
from graphs.ports.chat import ChatError, ChatErrorKind, ChatProvider, PostedMessage, select_member_ids

REPLACEMENT_CARD_NAME = "replacement card"  # the `MessageKey.name` of a card until it replaces an uneditable one
DUPLICATE_LOOKUP_TIMEOUT = timedelta(seconds=30)  # after this, post again and risk a duplicate
log = structlog.get_logger()
type CardProtector = Callable[[str, Card], Awaitable[Card]]  # adapts a card to the channel that receives it


class RetryLaterError(Exception):
    def __init__(self, retry_at: datetime) -> None:
        self.retry_at = retry_at


class MessageRejectedError(RetryLaterError):
    """Raised for a provider error not known to be transient: a retry in the same channel may never succeed."""

    def __init__(self, retry_at: datetime, cause: ChatError) -> None:
        super().__init__(retry_at)
        self.kind, self.code = cause.kind, cause.code


class MessagePublisher:
    def __init__(
        self, store: Store, chat: ChatProvider, main_channel: str, clock: Clock, protect_card: CardProtector
    ) -> None:
        self._messages, self._store, self._chat, self._clock = store.messages, store, chat, clock
        self._main_channel, self._protect_card = main_channel, protect_card

    async def upsert_card(
        self, key: MessageKey, channel: str, card: Card, is_deferrable: bool = False
    ) -> PostedMessage:
        """Post `card` or edit its outdated message, and return the message. A rejected edit posts a replacement."""
        message = await self.post_card_once(key, channel, card)
        if message.content_hash != _hash_card(card):
            try:
                await self._edit_message(message, card, is_deferrable)
            except MessageRejectedError as error:
                destination = channel if error.kind is ChatErrorKind.MESSAGE_MISSING else self._main_channel
                # `message` is kept until its replacement exists: an error such as invalid_auth rejects both calls.
                replacement = await self.post_card_once(key._replace(name=REPLACEMENT_CARD_NAME), destination, card)
                message = await self._messages.replace_message(message, replacement)
                if message.content_hash != _hash_card(card):  # an earlier attempt posted the replacement
                    await self._edit_message(message, card, is_deferrable)
        return get_message_ref(message)

    async def post_card_once(
        self, key: MessageKey, channel: str, card: Card, thread: str | None = None, broadcast: bool = False
    ) -> StoredMessage:
        """Post `card` once per `key` and return the stored message. A rejected post goes to the main channel."""
        message = await self._store.read(find_message, key)
        if message and message.provider == self._chat.name:
            if message.message_id:
                return message
            if message.post_count and (matches := await self._find_earlier_posts(message)):
                return await self._record_success(message, message.channel, matches[0], None)
        try:
            return await self._send_post(key, channel, card, thread, broadcast)
        except MessageRejectedError as error:
            if channel == self._main_channel and not thread:
                raise
            log.warning("post rejected, falling back to main channel", channel=channel, error=error.code)
        return await self._send_post(key, self._main_channel, card)

    async def post_ephemeral(self, channel: str, user: Person, card: Card) -> datetime | None:
        """Show `card` to `user` only. Return the retry time after a retryable error, else None."""
        try:
            await self._chat.post_ephemeral(channel, user.id, card)
        except ChatError as error:
            log.warning("ephemeral message failed", user=user.id, error=str(error))
            return self._clock() + error.retry_after if error.is_retryable else None
        return None

    async def load_posted(self, key: MessageKey) -> PostedMessage | None:
        """Return the message for `key`, or None if it has not been posted through the current chat provider."""
        message = await self._store.read(find_message, key)
        is_posted = message and message.message_id and message.provider == self._chat.name
        return get_message_ref(message) if message and is_posted else None

    async def fetch_permalink(self, message: PostedMessage) -> str | None:
        """Return the permalink of `message`, or None if the request fails, so that the card is not delayed."""
        with suppress(RetryLaterError):
            async with self._guard_call("link"):
                return await self._chat.get_permalink(message)
        return None

    async def reconcile_message(self, idempotency_key: str) -> None:
        """Delete duplicates of the message with `idempotency_key`, left by a post with an unknown outcome."""
        message = await self._messages.load_by_idempotency_key(idempotency_key)
        if not message or not message.reconcile_at or message.reconcile_at > self._clock():
            return
        try:
            for match in await self._search_messages(message) if message.post_count > 1 else ():
                if match.message_id != message.message_id:
                    async with self._guard_call("delete", ignore_rejection=True):
                        await self._chat.delete_message(match)
                        log.info("duplicate message deleted", incident=message.incident_id)
            await self._messages.mark_reconciled(message, self._clock())
        except RetryLaterError as error:
            await self._messages.schedule_reconciliation(message, error.retry_at)

    async def _send_post(
        self, key: MessageKey, channel: str, card: Card, thread: str | None = None, broadcast: bool = False
    ) -> StoredMessage:
        try:
            async with self._guard_call(f"post {channel}"):
                prepared = await self._prepare_card(channel, card)
                message = await self._messages.record_post_intent(key, self._chat.name, channel, thread, self._clock())
                async with self._record_attempt_failure(message):
                    sent = await self._chat.post_message(channel, prepared, message.idempotency_key, thread, broadcast)
        except MessageRejectedError as error:
            if not thread:  # a locked thread implies nothing about its channel
                rejection_key = get_rejection_key(channel, self._main_channel)
                await self._store.write(upsert_entry, rejection_key, self._clock(), error.code)
            raise
        return await self._record_success(message, channel, sent, _hash_card(card))

    async def _record_success(
        self, message: StoredMessage, channel: str, posted: PostedMessage, content_hash: str | None
    ) -> StoredMessage:
        rejection_key = get_rejection_key(channel, self._main_channel)
        return await self._messages.record_success(message, *posted, content_hash, self._clock(), rejection_key)

    async def _prepare_card(self, channel: str, card: Card) -> Card:
        mentions = select_member_ids(self._chat.name, card.mentions)
        return await self._protect_card(channel, card.model_copy(update={"mentions": mentions}))

    async def _edit_message(self, message: StoredMessage, card: Card, is_deferrable: bool) -> None:
        async with self._guard_call("edit"):
            prepared = await self._prepare_card(get_message_ref(message).channel, card)
            attempt = await self._messages.record_edit_intent(message, is_deferrable, self._clock())
            if isinstance(attempt, datetime):
                raise RetryLaterError(attempt)
            async with self._record_attempt_failure(attempt):
                await self._chat.update_message(get_message_ref(message), prepared)
            await self._record_success(attempt, message.channel, get_message_ref(message), _hash_card(card))

    async def _find_earlier_posts(self, message: StoredMessage) -> list[PostedMessage]:
        """Return the posted copies of `message`.

        If the search fails, raise `RetryLaterError` until `DUPLICATE_LOOKUP_TIMEOUT` after the first post attempt, and
        return an empty list after that.
        """
        try:
            return await self._search_messages(message)
        except RetryLaterError:
            if self._clock() - message.first_tried_at < DUPLICATE_LOOKUP_TIMEOUT:
                raise
            return []

    async def _search_messages(self, message: StoredMessage) -> list[PostedMessage]:
        """Return the chat messages that have the idempotency key of `message`.

        If the channel id is unknown, return an empty list; `reconcile_message` repeats the search later.
        """
        channel = message.channel_id or await self._messages.find_channel_id(self._chat.name, message.channel)
        if self._chat.is_channel_id(channel := channel or message.channel):
            thread = message.thread
            async with self._guard_call("replies" if thread else "history", ignore_rejection=True):
                return await self._chat.find_messages(channel, thread, message.idempotency_key, message.first_tried_at)
        return []

    @asynccontextmanager
    async def _record_attempt_failure(self, message: StoredMessage) -> AsyncIterator[None]:
        try:
            yield
        except ChatError as error:
            if error.kind is ChatErrorKind.OUTCOME_UNKNOWN:
                await self._messages.schedule_reconciliation(message, self._clock() + RECONCILE_DELAY)
            else:
                await self._messages.revert_attempt(message)
            raise

    @asynccontextmanager
    async def _guard_call(self, rate_limit_name: str, ignore_rejection: bool = False) -> AsyncIterator[None]:
        """Enforce `Retry-After` for `rate_limit_name` across replicas, and convert `ChatError` to `RetryLaterError`."""
        key = f"{self._chat.name} rests: {rate_limit_name}"
        if (retry_at := await self._store.read(read_time, key)) and self._clock() < retry_at:
            raise RetryLaterError(retry_at)
        try:
            yield
        except ChatError as error:
            log.warning("chat call failed", call=rate_limit_name, error=str(error))
            retry_at = self._clock() + error.retry_after
            if error.kind is ChatErrorKind.RATE_LIMITED:
                await self._store.write(upsert_entry, key, retry_at)
            if error.is_retryable:
                raise RetryLaterError(retry_at) from None
            if not ignore_rejection:
                raise MessageRejectedError(retry_at, error) from None


def get_message_ref(message: StoredMessage) -> PostedMessage:
    assert message.channel_id and message.message_id
    return PostedMessage(message.channel_id, message.message_id)


def _hash_card(card: Card) -> str:
    return hashlib.sha256(card.model_dump_json().encode()).hexdigest()[:16]
