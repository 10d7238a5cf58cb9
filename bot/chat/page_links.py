"""Keeps the signed link to an incident's page off the cards that another organisation can read.

A link button sends no request to the bot. Such cards therefore get a `page` button, whose click is authorized.
"""

import asyncio
import re
from datetime import timedelta
from functools import partial

from bot.store import Store
from bot.store.incidents import load_incident
from bot.views.page_access import PageAccess
from graphs.cache import AsyncCache
from graphs.models.card import Button, Card
from graphs.ports import Clock
from graphs.ports.chat import ChatError, ChatProvider

CACHE_TTL = timedelta(minutes=1)
LOOKUP_TIMEOUT_SECONDS = 1  # the card waits for the lookup


class PageLinkProtector:
    def __init__(self, store: Store, chat: ChatProvider, page_access: PageAccess, clock: Clock) -> None:
        self._store, self._chat, self._cache = store, chat, AsyncCache(clock)
        list_url = page_access.list_url
        self._url_pattern = re.compile(rf"{re.escape(list_url)}/([0-9]{{1,18}})\?key=") if list_url else None

    async def protect_card(self, channel: str, card: Card) -> Card:
        """Return `card` without signed page links if `channel`, an id or a name, may be shared externally."""
        buttons = [await self._protect_button(channel, button) for button in card.buttons]
        return card.model_copy(update={"buttons": tuple(filter(None, buttons))})

    async def _protect_button(self, channel: str, button: Button) -> Button | None:
        match = self._url_pattern.match(button.value) if self._url_pattern else None
        if not match or not await self._cache.get(channel, partial(self._is_shared, channel), CACHE_TTL):
            return button
        incident = await self._store.read(load_incident, int(match[1]))
        return Button(action="page", label=button.label, value=incident.run.id) if incident and incident.run else None

    async def _is_shared(self, channel: str) -> bool:
        """Return whether `channel` is shared with another organisation, and True if the lookup fails."""
        channel_id: str | None = channel
        if not self._chat.is_channel_id(channel):
            channel_id = await self._store.messages.find_channel_id(self._chat.name, channel)
        if not channel_id:
            return True
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
                return await self._chat.is_externally_shared(channel_id)
        except TimeoutError, ChatError:
            return True
