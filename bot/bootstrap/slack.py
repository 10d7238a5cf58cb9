"""Builds the Slack provider from the settings."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from bot.errors import UsageError
from bot.settings import Settings, SlackCredentials
from graphs.errors import BackendError
from integrations.http.client import create_session
from integrations.slack.chat import TIMEOUT_SECONDS, SlackChat

log = structlog.get_logger()


@asynccontextmanager
async def open_slack(settings: Settings, credentials: SlackCredentials, origin: str = "") -> AsyncIterator[SlackChat]:
    def log_connection(connection_count: int) -> None:
        log.info("connected to Slack")
        # The extra connection may also be a stale one from a crashed process.
        if connection_count > 1 and not settings.database.is_shared:
            log.warning("multiple Socket Mode connections: each installation needs its own Slack app")

    secrets = credentials.bot_token, credentials.signing_secret, credentials.app_token
    token, signing_secret, app_token = (secret.get_secret_value() if secret else "" for secret in secrets)
    try:
        session = create_session(TIMEOUT_SECONDS)
    except BackendError as error:  # an unreadable CA bundle
        raise UsageError(str(error)) from None
    async with session:
        yield SlackChat(token, str(settings.slack.api_url), session, origin, signing_secret, app_token, log_connection)
