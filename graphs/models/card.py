"""The provider-neutral message model, rendered by Slack or the terminal. All text is plain and untrusted."""

from datetime import datetime
from typing import Literal

from graphs.models.base import Model
from graphs.models.fix import Person
from graphs.models.questions import Channel, Requester

ButtonAction = Literal[
    "approve",
    "deny",
    "evidence",
    "again",
    "triage",
    "link",
    "choose",
    "approve_chosen",
    "stop",
    "silence",
    "right",
    "wrong",
    "page",
]


class Button(Model):
    action: ButtonAction
    label: str
    value: str  # the URL, for a link


class Choice(Model):
    """A checkbox. The selected values are sent with the next button click on the same message."""

    label: str
    value: str


class Link(Model):
    label: str
    url: str


class Paragraph(Model):
    title: str = ""
    lines: tuple[str, ...]
    style: Literal["plain", "bullets", "code"] = "plain"
    links: tuple[Link, ...] = ()


class FooterTimestamp(Model):
    """A footer timestamp, displayed in each reader's time zone."""

    label: str
    at: datetime
    by: Person | None = None


class Card(Model):
    headline: str  # also the notification text, so it must be self-contained
    paragraphs: tuple[Paragraph, ...] = ()
    choices: tuple[Choice, ...] = ()
    buttons: tuple[Button, ...] = ()
    timestamps: tuple[FooterTimestamp, ...] = ()
    mentions: tuple[str, ...] = ()


class Click(Model):
    action: ButtonAction
    value: str
    by: Person
    selected_values: tuple[str, ...] = ()
    channel: str
    origin: str  # identifies the bot instance that created the button
    key: str  # idempotency key; the same for a redelivered click
    is_external: bool = False  # `by` is from another organisation

    @property
    def requester(self) -> Requester:
        return Requester(self.by, Channel(self.channel), self.is_external)

    @property
    def run_id(self) -> str:
        return self.value.partition(":")[0]

    @property
    def alerts_hash(self) -> str:
        """Return the hash of the alerts that the card showed. Set only for a Silence button."""
        return self.value.partition(":")[2]


class CommandResponse(Model):
    card: Card
    is_public: bool = False
