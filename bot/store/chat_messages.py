"""The bot's chat messages. Each post and edit is recorded as an intent before the call and a result after it."""

import uuid
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Connection, Table, Update, bindparam, case, func, literal, select

from bot.store import key_values
from bot.store.database import Repository, append_transaction, read_transaction, write_transaction
from bot.store.key_values import RateLimiter
from bot.store.schema import UtcTime, chat_messages, digests, incidents

CARD_NAME = "card"
MAIN_CHANNEL_REJECTION_KEY = "slack rejection in the main channel"
# After this delay, a call with a lost response has either taken effect or never will.
RECONCILE_DELAY = timedelta(minutes=1)
# Slack allows 50 edits a minute. Deferrable edits leave capacity for urgent ones.
EDIT_RATE_LIMITER = RateLimiter("edits", burst=10, interval=timedelta(seconds=3))
SELECT_BY_INCIDENT = select(chat_messages).filter_by(incident_id=bindparam("incident_id"), name=bindparam("name"))
SELECT_BY_DIGEST = select(chat_messages).filter_by(digest_id=bindparam("digest_id"), name=bindparam("name"))
# Answers and inspection digests.
SELECT_UNOWNED = select(chat_messages).filter_by(incident_id=None, digest_id=None, name=bindparam("name"))


class MessageKey(NamedTuple):
    """Identifies one message of an incident or a digest."""

    incident_id: int | None = None
    digest_id: int | None = None
    name: str = CARD_NAME


class StoredMessage(NamedTuple):
    idempotency_key: str
    incident_id: int | None
    digest_id: int | None
    name: str
    channel: str
    thread: str | None
    channel_id: str | None
    message_id: str | None
    content_hash: str | None
    first_tried_at: datetime
    post_count: int
    attempt: int
    reconcile_at: datetime | None
    provider: str


class ChannelRejection(NamedTuple):
    """The provider's error for the last post to a channel, if no post or edit there has succeeded since."""

    code: str
    at: datetime


class MessageRepository(Repository):
    @read_transaction
    def load_by_idempotency_key(self, db: Connection, idempotency_key: str) -> StoredMessage | None:
        row = db.execute(select(chat_messages).filter_by(idempotency_key=idempotency_key)).first()
        return StoredMessage._make(row) if row else None

    @read_transaction
    def find_channel_id(self, db: Connection, provider: str, channel: str) -> str | None:
        """Return the id that `provider` returned for an earlier post to `channel`, or None."""
        query = select(chat_messages.c.channel_id).filter_by(channel=channel, provider=provider)
        channel_id: str | None = db.scalar(query.where(chat_messages.c.channel_id.is_not(None)).limit(1))
        return channel_id

    @write_transaction
    def record_post_intent(
        self, db: Connection, key: MessageKey, provider: str, channel: str, thread: str | None, now: datetime
    ) -> StoredMessage:
        """Record a post attempt for `key`. Return the message's previous state with the new attempt number."""
        message = find_message(db, key)
        if message and message.provider != provider:  # its ids are meaningless to `provider`
            db.execute(chat_messages.delete().filter_by(idempotency_key=message.idempotency_key))
            message = None
        message = message or reserve_message(db, key, channel, now)
        first_tried_at = message.first_tried_at if message.post_count else now
        values = {"provider": provider, "channel": channel, "thread": thread, "first_tried_at": first_tried_at}
        return _record_intent(db, message, now, post_count=message.post_count + 1, **values)

    @write_transaction
    def record_edit_intent(
        self, db: Connection, message: StoredMessage, is_deferrable: bool, now: datetime
    ) -> StoredMessage | datetime:
        """Record an edit attempt for `message`, and return the message with the new attempt number.

        If `is_deferrable` is set and the edit rate limit is reached, return the retry time instead.
        """
        if is_deferrable and (allowed_at := EDIT_RATE_LIMITER.get_next_allowed_time(db, now)) > now:
            return allowed_at
        EDIT_RATE_LIMITER.consume_token(db, now)
        row = db.execute(select(chat_messages).filter_by(idempotency_key=message.idempotency_key)).one()
        return _record_intent(db, StoredMessage._make(row), now, content_hash=None)

    @append_transaction
    def record_success(
        self,
        db: Connection,
        message: StoredMessage,
        channel_id: str,
        message_id: str,
        content_hash: str | None,
        now: datetime,
        rejection_key: str,
    ) -> StoredMessage:
        """Record a successful post or edit of `message`, and return the updated message.

        A superseded job may also write this record. Of two duplicate posts, the first one recorded is kept.
        """
        key_values.delete_entry(db, rejection_key)
        statement = _build_update(message)
        db.execute(statement.filter_by(message_id=None).values(channel_id=channel_id, message_id=message_id))
        # If another attempt began after this one, it is unknown which content the chat shows.
        is_latest = (chat_messages.c.attempt == message.attempt) & (chat_messages.c.message_id == message_id)
        final_update = statement.values(
            content_hash=case((is_latest, content_hash), else_=None),
            reconcile_at=case((is_latest, literal(message.reconcile_at, UtcTime)), else_=literal(now, UtcTime)),
        )
        return StoredMessage._make(db.execute(final_update.returning(chat_messages)).one())

    @write_transaction
    def revert_attempt(self, db: Connection, message: StoredMessage) -> None:
        """Restore `message` to its state before an attempt that the provider rejected, and so had no effect."""
        # `channel` and `thread` identify where an earlier attempt may have succeeded.
        columns = ("reconcile_at", "post_count", "content_hash", "channel", "thread")
        previous_values = {name: getattr(message, name) for name in columns}
        db.execute(_build_update(message).filter_by(attempt=message.attempt).values(previous_values))

    @append_transaction
    def schedule_reconciliation(self, db: Connection, message: StoredMessage, reconcile_at: datetime) -> None:
        db.execute(_build_update(message).values(reconcile_at=reconcile_at))

    @write_transaction
    def replace_message(self, db: Connection, message: StoredMessage, replacement: StoredMessage) -> StoredMessage:
        db.execute(chat_messages.delete().filter_by(idempotency_key=message.idempotency_key))
        db.execute(_build_update(replacement).values(name=message.name))
        return replacement._replace(name=message.name)

    @write_transaction
    def invalidate_card(self, db: Connection, incident_id: int, now: datetime) -> None:
        """Schedule an edit of the card of `incident_id`, even if the card's content is unchanged."""
        db.execute(chat_messages.update().filter_by(incident_id=incident_id, name=CARD_NAME).values(content_hash=None))
        _schedule_delivery(db, incidents, incident_id, now)

    @write_transaction
    def mark_reconciled(self, db: Connection, message: StoredMessage, now: datetime) -> None:
        """Clear `reconcile_at` of `message`, and schedule an edit if `message` is a card.

        The edit is needed because a delayed edit may have overwritten a newer one.
        """
        values = {"reconcile_at": None, "content_hash": None, "attempt": chat_messages.c.attempt + 1}
        db.execute(_build_update(message).filter_by(reconcile_at=message.reconcile_at).values(values))
        if message.name == CARD_NAME:
            table = incidents if message.incident_id else digests
            _schedule_delivery(db, table, message.incident_id or message.digest_id, now)


def _build_update(message: StoredMessage) -> Update:
    return chat_messages.update().filter_by(idempotency_key=message.idempotency_key)


def _schedule_delivery(db: Connection, table: Table, row_id: int | None, now: datetime) -> None:
    db.execute(table.update().filter_by(id=row_id).values(unsent_since=now, version=table.c.version + 1))


def get_rejection_key(channel: str, main_channel: str) -> str:
    """Return the key under which the `ChannelRejection` of `channel` is stored."""
    return MAIN_CHANNEL_REJECTION_KEY if channel == main_channel else f"slack rejection in {channel}"


def find_rejection(db: Connection, key: str) -> ChannelRejection | None:
    code, at = key_values.read_value(db, key), key_values.read_time(db, key)
    return ChannelRejection(code, at) if code and at else None


def find_message(db: Connection, key: MessageKey) -> StoredMessage | None:
    query = SELECT_BY_INCIDENT if key.incident_id else SELECT_BY_DIGEST if key.digest_id else SELECT_UNOWNED
    row = db.execute(query, key._asdict()).first()
    return StoredMessage._make(row) if row else None


def count_unposted_cards(db: Connection, channel: str) -> int:
    query = select(func.count()).select_from(chat_messages)
    return db.scalar(query.filter_by(channel=channel, message_id=None, name=CARD_NAME)) or 0


def reserve_message(db: Connection, key: MessageKey, channel: str, now: datetime) -> StoredMessage:
    row = key._asdict() | {"idempotency_key": uuid.uuid4().hex, "channel": channel, "first_tried_at": now}
    row |= {"post_count": 0, "attempt": 0}
    return StoredMessage._make(db.execute(chat_messages.insert().returning(chat_messages), row).one())


def _record_intent(db: Connection, message: StoredMessage, now: datetime, **values: object) -> StoredMessage:
    values |= {"attempt": message.attempt + 1, "reconcile_at": now + RECONCILE_DELAY}
    db.execute(_build_update(message).values(values))
    return message._replace(attempt=message.attempt + 1)
