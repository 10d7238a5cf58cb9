"""Detects duplicate Slack messages by their visible content."""

import re
from collections import Counter
from collections.abc import Iterable

from lab.slack import Message

INCIDENT_ID_PATTERN = re.compile(r"Incident (\d+), since")


def parse_incident_id(card: Message) -> int | None:
    match = INCIDENT_ID_PATTERN.search(card.content)
    return int(match[1]) if match else None


def count_duplicate_cards(messages: Iterable[Message]) -> int:
    """Return the number of top-level `messages` that repeat an incident's card or another message's content."""
    return _count_duplicates(
        parse_incident_id(message) or message.content
        for message in _get_latest_versions(messages)
        if not message.thread_ts
    )


def count_duplicate_replies(messages: Iterable[Message]) -> int:
    """Return the number of replies in `messages` that repeat another reply's content.

    Replies are compared across threads, which is safe because each reply names its service.
    """
    return _count_duplicates(message.content for message in _get_latest_versions(messages) if message.thread_ts)


def _get_latest_versions(versions: Iterable[Message]) -> Iterable[Message]:
    return {message.ts: message for message in versions if not message.user}.values()


def _count_duplicates(keys: Iterable[object]) -> int:
    return sum(count - 1 for count in Counter(keys).values())
