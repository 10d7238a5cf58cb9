"""Sends notifications to one Apprise URL. Import this module only if a URL is configured, because Apprise is optional
and increases memory use."""

import asyncio
import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import requests
from apprise import Apprise, AppriseAsset, NotifyFormat, NotifyType
from apprise.conversion import convert_between
from pydantic import SecretStr

from graphs.errors import BackendError
from graphs.formatting import truncate_text
from graphs.models.card import Link
from integrations.http.blocking import BlockingSession
from integrations.http.concurrency import ConcurrencyLimiter
from integrations.notifications.errors import InvalidDestinationError, PartialDeliveryError

DEBUG_HINT = "`apprise -vv -b test URL` says why."
READ_TIMEOUT_FACTOR = 3  # a response is still read for this many timeouts, although the attempt has timed out
MAX_LINE_LENGTH = 400
# Escaping is insufficient: each service has its own syntax, and many parse markup in plain text too.
FULL_WIDTH_TABLE = {ord(character): ord(character) + 0xFEE0 for character in "<>@[]`"}
LINK_OR_ENTITY = re.compile(r"(?i):(?=//)|(?<=www)\.|&(?=#?\w+;)")


class AppriseDestination:
    def __init__(self, name: str, url: SecretStr, timeout: timedelta) -> None:
        logging.getLogger("apprise").disabled = True  # its log records include parts of the URL and full responses
        # Apprise accepts no session. Its plugins call `requests.post`, which instantiates this class.
        requests.sessions.Session = BlockingSession  # type: ignore[misc]
        # Omit Apprise's icon URLs, which the recipients' clients would fetch.
        asset = AppriseAsset(app_id="triaged", app_desc="triaged", app_url="", image_url_mask="", image_url_logo="")
        try:
            service = Apprise.instantiate(url.get_secret_value(), asset)
        except ValueError:
            service = None
        if service is None:
            message = f"Wrong setting {name}: Apprise cannot use this URL. `apprise --dry-run -vv URL` says why."
            raise InvalidDestinationError(message)
        service.socket_connect_timeout = timeout.total_seconds()
        service.socket_read_timeout = timeout.total_seconds() * READ_TIMEOUT_FACTOR
        self._late_delivery: tuple[str, str] | None = None
        self._delivered_recipients: list[object] = []
        mark_delivered = service.mark_delivered

        def record_delivery(key: object, per_message: bool = False) -> None:
            self._delivered_recipients.append(key)
            mark_delivered(key, per_message)

        # Apprise returns one boolean for all recipients, but calls `mark_delivered` for each successful one.
        service.mark_delivered = record_delivery  # type: ignore[method-assign]
        self._name, self._apprise, self._limiter = name, Apprise(service, asset), ConcurrencyLimiter(name, timeout, 1)
        self._executor = ThreadPoolExecutor(1)  # a dedicated thread, so that a hung destination blocks no other
        self._is_markdown = service.resolve_format(NotifyFormat.TEXT) == NotifyFormat.MARKDOWN

    async def send_notification(self, title: str, lines: Sequence[str], link: Link | None, is_success: bool) -> None:
        """Send one notification. `link` is trusted; `title` and `lines` are not, so their markup is neutralized."""
        lines = [neutralize_markup(line) for line in lines]
        if self._is_markdown:  # Apprise's own conversion would escape the link and join the lines
            lines = [convert_between(NotifyFormat.TEXT, NotifyFormat.MARKDOWN, line) for line in lines]
            body = "\n\n".join([*lines, *([f"[{link.label}]({link.url})"] if link else [])])
        else:
            body = "\n".join([*lines, *([f"{link.label}: {link.url}"] if link else [])])
        body_format = NotifyFormat.MARKDOWN if self._is_markdown else NotifyFormat.TEXT
        notify_type = NotifyType.SUCCESS if is_success else NotifyType.WARNING

        def send_blocking() -> bool:
            if self._late_delivery == (title, body):
                return True
            self._delivered_recipients.clear()
            with self._apprise.notify(body, neutralize_markup(title), notify_type, body_format) as result:
                self._late_delivery = (title, body) if result else None
                return bool(result)

        if await self._limiter.run(lambda: asyncio.get_running_loop().run_in_executor(self._executor, send_blocking)):
            self._late_delivery = None
            return
        if self._delivered_recipients:
            raise PartialDeliveryError(f"{self._name} took a report only in part. {DEBUG_HINT}")
        raise BackendError(f"{self._name} did not take a report. {DEBUG_HINT}")


def neutralize_markup(text: str) -> str:
    """Return `text` as one line, with full-width markup characters, so that no chat parses a mention or link."""
    line = truncate_text(" ".join(text.split()), MAX_LINE_LENGTH).translate(FULL_WIDTH_TABLE)
    return LINK_OR_ENTITY.sub(lambda match: chr(ord(match[0]) + 0xFEE0), line)
