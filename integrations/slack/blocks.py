"""Renders a card as Block Kit within Slack's limits, and escapes all untrusted text."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from graphs.models.card import Button, Card, Choice, FooterTimestamp, Link, Paragraph
from graphs.models.fix import Person

Block = dict[str, Any]

MAX_SECTION_LENGTH = 3000
MAX_LINE_LENGTH = 1200
MAX_HEADLINE_LENGTH = 300
MAX_BUTTON_LABEL_LENGTH, MAX_ACTION_ID_LENGTH = 75, 255
MAX_PARAGRAPHS = 40
MAX_LINKS_LENGTH, MAX_LINK_LABEL_LENGTH = 1500, 100  # a paragraph's links may use half of MAX_SECTION_LENGTH
MAX_CHOICES, CHOICES_PER_GROUP = 100, 10
MAX_CHOICE_LABEL_LENGTH, MAX_CHOICE_VALUE_LENGTH = 75, 150
BUTTON_STYLES = {"approve": "primary", "approve_chosen": "primary", "stop": "danger"}


def escape_text(text: str, max_length: int) -> str:
    """Escape `text`, then truncate it to `max_length` without splitting an entity. Slack counts the escaped length."""
    escaped = text[: max_length + 1].replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return escaped if len(escaped) <= max_length else re.sub(r"&[a-z]*$", "", escaped[: max_length - 1]) + "…"


def is_user_id(member_id: str) -> bool:
    return bool(re.fullmatch("[UW][A-Z0-9]+", member_id))


def is_group_id(member_id: str) -> bool:
    return member_id.startswith("S")


def format_mention(member_id: str) -> str:
    return f"<!subteam^{member_id}>" if is_group_id(member_id) else f"<@{member_id}>"


def format_notification_text(card: Card) -> str:
    """Return the text of the push notification for `card`."""
    return " ".join([escape_text(card.headline, MAX_HEADLINE_LENGTH), *map(format_mention, card.mentions[:50])])


def render_blocks(card: Card, origin: str = "") -> list[Block]:
    """Render `card` as blocks. `origin` is embedded in each action id, so Slack returns it with each click."""
    headline = escape_text(card.headline, MAX_HEADLINE_LENGTH)
    blocks = [_build_section(" ".join([f"*{headline}*", *map(format_mention, card.mentions[:50])]))]
    blocks += [
        _build_section(_format_paragraph(paragraph))
        for paragraph in card.paragraphs[:MAX_PARAGRAPHS]
        if paragraph.title or any(paragraph.lines) or paragraph.links
    ]
    if (omitted_count := len(card.paragraphs) - MAX_PARAGRAPHS) > 0:
        blocks.append(_build_section(f"… and {omitted_count} more"))
    blocks += _build_checkboxes(card.choices)
    if card.buttons:
        buttons = [_build_button(index, button, origin) for index, button in enumerate(card.buttons[:25])]
        blocks.append({"type": "actions", "elements": buttons})
    if card.timestamps:
        blocks.append({"type": "context", "elements": [_build_mrkdwn(" · ".join(map(_format_stamp, card.timestamps)))]})
    return blocks


def render_plain_text(card: Card) -> str:
    """Return `card` as plain text, the fallback when Slack rejects its blocks."""
    lines = [line for paragraph in card.paragraphs for line in (paragraph.title, *paragraph.lines) if line]
    return escape_text("\n".join([card.headline, *lines]), MAX_SECTION_LENGTH)


def _format_paragraph(paragraph: Paragraph) -> str:
    title = [f"*{escape_text(paragraph.title, MAX_HEADLINE_LENGTH)}*"] if paragraph.title else []
    links = _format_links(paragraph.links)
    remaining_length = MAX_SECTION_LENGTH - MAX_HEADLINE_LENGTH - 50 - len(links)
    rendered_lines: list[str] = []
    for line in paragraph.lines:
        # A backtick in untrusted text could close a code block.
        text = ("• " if paragraph.style == "bullets" else "") + escape_text(line.replace("`", "'"), MAX_LINE_LENGTH)
        remaining_length -= len(text) + 1
        if remaining_length < 0:
            rendered_lines.append(f"… and {len(paragraph.lines) - len(rendered_lines)} more")
            break
        rendered_lines.append(text)
    body = "\n".join(rendered_lines)
    if body and paragraph.style == "code":
        body = f"```{body}```"
    return "\n".join(part for part in (*title, body, links) if part).strip() or "·"


def _format_links(links: Sequence[Link]) -> str:
    """Format `links`, omitting non-HTTP URLs and those that do not fit: a truncated URL has a different target."""
    rendered_links: list[str] = []
    for link in links:
        if not re.match(r"(?ai)https?://[^\s/]", link.url):
            continue
        url = quote(link.url, safe="%/:?#[]@!$&'()+,;=", errors="replace").replace("&", "&amp;")
        label = escape_text(" ".join(link.label.replace("`", "'").replace("|", " ").split()), MAX_LINK_LABEL_LENGTH)
        text = f"<{url}|{label or 'link'}>"
        if len(" · ".join([*rendered_links, text])) <= MAX_LINKS_LENGTH:
            rendered_links.append(text)
    return " · ".join(rendered_links)


def _build_checkboxes(choices: Sequence[Choice]) -> list[Block]:
    # Values are never truncated, because a truncated value could identify a different choice.
    valid_choices = {choice.value: choice for choice in choices if 0 < len(choice.value) <= MAX_CHOICE_VALUE_LENGTH}
    options = [_build_option(choice) for choice in list(valid_choices.values())[:MAX_CHOICES]]
    groups = [
        {"type": "checkboxes", "action_id": f"tick:{offset}", "options": options[offset : offset + CHOICES_PER_GROUP]}
        for offset in range(0, len(options), CHOICES_PER_GROUP)
    ]
    result: list[Block] = [{"type": "actions", "elements": groups}] if groups else []
    if omitted_count := len(choices) - len(options):
        result.append(_build_section(f"… and {omitted_count} more that cannot be listed here"))
    return result


def _build_option(choice: Choice) -> Block:
    label = escape_text(choice.label.strip() or choice.value, MAX_CHOICE_LABEL_LENGTH)
    return {"text": {"type": "plain_text", "text": label}, "value": choice.value}


def _format_stamp(stamp: FooterTimestamp) -> str:
    author_text = f" by {_format_person(stamp.by)}" if stamp.by else ""
    time = f"<!date^{int(stamp.at.timestamp())}^{{time}}|{stamp.at:%H:%M} UTC>"
    return f"{escape_text(stamp.label, 100)}{author_text} {time}"


def _format_person(person: Person) -> str:
    return format_mention(person.id) if is_user_id(person.id) else escape_text(person.name, 100)


def _build_button(index: int, button: Button, origin: str) -> Block:
    return {
        "type": "button",
        "action_id": f"{button.action}:{index}:{origin}"[:MAX_ACTION_ID_LENGTH],
        "text": {"type": "plain_text", "text": escape_text(button.label, MAX_BUTTON_LABEL_LENGTH)},
        "url" if button.action == "link" else "value": button.value,
        **({"style": BUTTON_STYLES[button.action]} if button.action in BUTTON_STYLES else {}),
    }


def _build_section(text: str) -> Block:
    return {"type": "section", "text": _build_mrkdwn(text)}


def _build_mrkdwn(text: str) -> Block:
    # Without `verbatim`, Slack converts a bare @channel or URL in a log line into a mention or a link.
    return {"type": "mrkdwn", "text": text, "verbatim": True}
