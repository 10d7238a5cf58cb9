"""Implementation of `triaged serve`."""

import gc
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from functools import partial

import structlog
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from bot.bootstrap.application import build_destinations, open_bot
from bot.bootstrap.slack import open_slack
from bot.errors import UsageError
from bot.server.listener import DrainingServer, open_listener
from bot.settings import Settings, SlackCredentials
from bot.settings.secrets import list_configured_secrets
from bot.telemetry.logs import configure_logging
from graphs.errors import BackendError
from graphs.ports import Context
from integrations.http.environment import get_tls_context
from integrations.llm.token_limits import build_llm_clients
from integrations.prometheus.client import PrometheusClient

POLL_INTERVAL_SECONDS = 1
# After SIGTERM; with the request timeout, they fit in Kubernetes's 30 s grace period.
SHUTDOWN_DELAY_SECONDS, JOB_SHUTDOWN_TIMEOUT_SECONDS = 3, 18
log = structlog.get_logger()


async def run_server(settings: Settings, connect: Callable[[Settings], AbstractAsyncContextManager[Context]]) -> None:
    credentials = SlackCredentials()
    _require_server_settings(settings, credentials)
    configure_logging(list_configured_secrets(settings, credentials))
    with open_listener(settings.server.host, settings.server.port) as listener:
        open_chat = partial(open_slack, settings, credentials)
        async with (
            connect(settings) as context,
            open_bot(settings, open_chat, context, JOB_SHUTDOWN_TIMEOUT_SECONDS) as bot,
        ):

            async def request_poll() -> None:
                bot.dispatcher.request_poll()

            scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
            scheduler.add_job(request_poll, "interval", seconds=POLL_INTERVAL_SECONDS, next_run_time=datetime.now(UTC))
            scheduler.start()
            if not settings.all_approvers:
                log.warning("no approvers configured: cards have no action buttons")
            gc.collect()
            gc.freeze()  # otherwise a full collection would scan every imported object while an alert is being handled
            log.info("server started", host=settings.server.host, port=listener.getsockname()[1])
            drain_seconds = SHUTDOWN_DELAY_SECONDS if settings.database.is_shared else 0
            await DrainingServer(bot.app, drain_seconds).serve_until_signal(listener)
            scheduler.shutdown(wait=False)
            log.info("server draining")
    log.info("server stopped")


def validate_server_settings(settings: Settings) -> None:
    """Raise `UsageError` for each startup error that can be detected without the network or the database."""
    _require_server_settings(settings, SlackCredentials())
    try:
        get_tls_context()
        PrometheusClient(settings.prometheus).close()
        for client in build_llm_clients(settings.models).values():
            client.load_provider()
        build_destinations(settings)
    except BackendError as error:
        raise UsageError(str(error)) from None


def _require_server_settings(settings: Settings, credentials: SlackCredentials) -> None:
    required = {
        "prometheus.url": settings.prometheus.url,
        "webhooks.token (any long random text; Alertmanager sends it as its bearer token)": settings.webhooks.token,
        "slack.channel (its id, or its name in quotes: YAML reads a bare #name as a comment)": settings.slack.channel,
        "SLACK_BOT_TOKEN": credentials.bot_token,
        "SLACK_APP_TOKEN (Socket Mode) or SLACK_SIGNING_SECRET (HTTP)": credentials.app_token
        or credentials.signing_secret,
    }
    if missing := [name for name, value in required.items() if not value]:
        raise UsageError("\n  ".join(["The server needs these settings:", *missing]))
