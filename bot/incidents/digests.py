"""Decides whether an incident gets its own card or a line in a digest."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from bot.models.incident import Incident, ThreadReply
from bot.models.records import DigestLine
from bot.store import chat_messages
from bot.store.database import WriteConnection
from bot.store.digests import insert_digest_entry, is_in_open_digest, mark_digest_entry_urgent, update_digest_entry
from bot.store.key_values import RateLimiter
from bot.store.thread_replies import mark_replies_sent

# With its reply, its chart and its edits, a card takes several of a channel's 60 messages a minute.
CARD_BURST, CARD_INTERVAL = 10, timedelta(seconds=6)


def assign_card_or_digest(
    db: WriteConnection,
    incident: Incident,
    line: DigestLine,
    unsent_replies: Sequence[ThreadReply],
    channel: str,
    is_on_parent_card: bool,
    now: datetime,
) -> bool:
    """Assign `incident` a card or a digest entry, and return True if it has its own card.

    False means that a digest or another incident's card represents `incident`. Listing `incident` in a digest marks
    `unsent_replies` as sent.
    """
    is_listed = update_digest_entry(db, incident.id, line, now)
    if chat_messages.find_message(db, message_key := chat_messages.MessageKey(incident.id)):
        return True
    if incident.merged_into_id or is_on_parent_card:
        return False
    rate_limiter = RateLimiter(f"cards {channel}", CARD_BURST, CARD_INTERVAL)
    mentions_approvers = any(reply.mentions_approvers for reply in unsent_replies)
    needs_notification = mentions_approvers or not is_listed
    is_within_rate = rate_limiter.get_next_allowed_time(db, now) <= now
    has_capacity = is_within_rate and chat_messages.count_unposted_cards(db, channel) < CARD_BURST
    if incident.is_interactive or incident.unrecovered_services or (needs_notification and has_capacity):
        rate_limiter.consume_token(db, now)
        chat_messages.reserve_message(db, message_key, channel, now)
        return True
    if needs_notification:
        if not is_listed or not is_in_open_digest(db, incident.id, now):
            insert_digest_entry(db, incident.id, line, channel, now)
        if mentions_approvers:
            mark_digest_entry_urgent(db, incident.id, now)
    mark_replies_sent(db, incident.id, unsent_replies)
    return False
