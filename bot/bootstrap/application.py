"""Constructs and connects the server's components.

Input is stored before it is processed, so any job can be retried.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, replace

from fastapi import FastAPI

from bot.chat.approvers import ApproverMatcher
from bot.chat.authorization import Authorizer, format_bot_origin
from bot.chat.chart_uploader import ChartUploader
from bot.chat.commands import ChatCommandHandler
from bot.chat.page_links import PageLinkProtector
from bot.chat.publisher import MessagePublisher
from bot.chat.questions import QuestionHandler
from bot.errors import UsageError
from bot.incidents.group_commit import GroupCommitWriter
from bot.incidents.lease_sync import LeaseSync
from bot.incidents.routing import AlertRouter
from bot.incidents.runner import IncidentRunner, open_runner
from bot.jobs.dispatcher import Dispatcher
from bot.jobs.handlers.cards import CardJobHandler
from bot.jobs.handlers.click_responses import ClickResponseJobHandler
from bot.jobs.handlers.clicks import ClickJobHandler
from bot.jobs.handlers.digests import DigestJobHandler
from bot.jobs.handlers.explanations import ExplanationJobHandler
from bot.jobs.handlers.inbox import InboxJobHandler
from bot.jobs.handlers.incidents import IncidentJobHandler
from bot.jobs.handlers.inspection_digests import InspectionDigestJobHandler
from bot.jobs.handlers.inspections import InspectionJobHandler
from bot.jobs.handlers.leases import LeaseSyncJobHandler
from bot.jobs.handlers.maintenance import MaintenanceJobHandler
from bot.jobs.handlers.notifications import NotificationJobHandler
from bot.jobs.handlers.questions import QuestionJobHandler
from bot.jobs.handlers.reconciliation import ReconciliationJobHandler
from bot.jobs.handlers.routing import RoutingJobHandler
from bot.jobs.handlers.silences import SilenceJobHandler
from bot.server.health import HealthChecker
from bot.server.http import build_http_app
from bot.server.web.pages import add_page_routes
from bot.server.webhooks import WebhookReceiver
from bot.settings import Settings
from bot.store import Store
from bot.store.key_values import INSTALLATION_KEY, LINK_KEY
from bot.telemetry.metrics import Telemetry
from bot.views.page_access import PageAccess
from graphs.errors import BackendError
from graphs.models.explanation import Tier
from graphs.ports import Context
from graphs.ports.chat import ChatProvider
from integrations.alertmanager.client import AlertmanagerClient
from integrations.http.client import create_session
from integrations.llm.client import LlmClient, TokenUsage
from integrations.llm.settings import ModelSettings
from integrations.llm.token_limits import TokenLimitedModel, build_llm_clients
from integrations.notifications.destinations import build_apprise_destinations, build_webhook_destination
from integrations.notifications.errors import InvalidDestinationError
from integrations.notifications.webhook import WebhookDestination
lazy from integrations.notifications.apprise_destination import AppriseDestination

type ChatFactory = Callable[[str], AbstractAsyncContextManager[ChatProvider]]  # takes the `ChatProvider.origin`


@dataclass
class Bot:
    app: FastAPI
    store: Store
    telemetry: Telemetry
    runner: IncidentRunner
    dispatcher: Dispatcher
    commit_writer: GroupCommitWriter
    charts: ChartUploader

    async def wait_until_idle(self) -> None:
        await self.dispatcher.wait_until_idle()
        await asyncio.gather(*self.charts.upload_tasks)


@asynccontextmanager
async def open_bot(
    settings: Settings, open_chat: ChatFactory, context: Context, shutdown_timeout: float = 0
) -> AsyncIterator[Bot]:
    """Start and yield the bot. On exit, running jobs get `shutdown_timeout` seconds to finish."""
    telemetry = Telemetry()
    context = telemetry.instrument_context(context)
    context = replace(context, approvals=lambda target: settings.resolve_team(target).required_approvals)
    async with AsyncExitStack() as stack:
        store = stack.enter_context(closing(Store(settings.database.url.get_secret_value(), context.cluster.name)))
        stack.enter_context(store.database.driver.acquire_server_lock())
        context = _attach_model(context, settings.models, store, telemetry)
        runner = await stack.enter_async_context(open_runner(store, context, telemetry.instrument_step))
        installation = await store.key_values.get_or_create_token(INSTALLATION_KEY, 6, context.clock())
        origin = format_bot_origin(installation, context.cluster.name)
        provider = await stack.enter_async_context(open_chat(origin))
        access = PageAccess(settings.web, await store.key_values.get_or_create_token(LINK_KEY, 32, context.clock()))
        context, clock = runner.context, context.clock
        dispatcher = Dispatcher(store.database, telemetry, clock)
        runner.on_change = request_poll = dispatcher.request_poll

        chat = telemetry.instrument_adapter(provider.name, provider, ChatProvider)
        page_links = PageLinkProtector(store, provider, access, clock)  # not instrumented: its lookup is optional
        publisher = MessagePublisher(store, chat, settings.resolve_team(None).channel, clock, page_links.protect_card)
        charts = stack.enter_context(closing(ChartUploader(chat, context)))
        authorizer = Authorizer(store, settings, ApproverMatcher(store.user_groups, chat, clock))
        questions = QuestionHandler(store, context)
        lease_sync = LeaseSync(store, context, telemetry)
        alertmanager = None
        if settings.alertmanager.url:
            client = AlertmanagerClient(settings.alertmanager, await stack.enter_async_context(create_session()))
            alertmanager = telemetry.instrument_adapter("alertmanager", client, AlertmanagerClient)

        common = store, context, settings, telemetry
        job_handlers = [
            InboxJobHandler(*common, request_poll, lambda: dispatcher.closed),
            RoutingJobHandler(*common, AlertRouter(store, context, request_poll)),
            ClickJobHandler(*common, origin, authorizer, access),
            ClickResponseJobHandler(*common, publisher),
            QuestionJobHandler(*common, questions, authorizer, publisher, charts),
            IncidentJobHandler(*common, runner),
            CardJobHandler(*common, publisher, charts, access),
            DigestJobHandler(*common, publisher),
            ReconciliationJobHandler(*common, publisher),
            SilenceJobHandler(*common, alertmanager),
            NotificationJobHandler(*common, access, *build_destinations(settings)),
            ExplanationJobHandler(*common),
            InspectionJobHandler(*common),
            InspectionDigestJobHandler(*common, publisher),
            LeaseSyncJobHandler(*common, lease_sync),
            MaintenanceJobHandler(*common, runner),
        ]
        await dispatcher.start(job_handlers, settings.database.takeover)
        stack.push_async_callback(dispatcher.close, shutdown_timeout)

        due_jobs = dispatcher.due_jobs
        commands = ChatCommandHandler(*common, authorizer, origin, request_poll, questions, lease_sync, due_jobs)
        connection = await stack.enter_async_context(provider.open_connection(commands))
        commit_writer = GroupCommitWriter(store.inbox, clock, dispatcher.record_commit)
        health = HealthChecker(store, due_jobs, telemetry, provider, connection, clock)
        app = build_http_app(WebhookReceiver(commit_writer, settings.webhooks, telemetry, clock), health, telemetry)
        app.include_router(provider.build_router(commands))
        add_page_routes(app, store, context, access)
        yield Bot(app, store, telemetry, runner, dispatcher, commit_writer, charts)


def build_destinations(settings: Settings) -> tuple[dict[str, AppriseDestination], WebhookDestination | None]:
    try:
        return build_apprise_destinations(settings.reports), build_webhook_destination(settings.reports)
    except InvalidDestinationError as error:
        raise UsageError(str(error)) from None


def _attach_model(context: Context, settings: ModelSettings, store: Store, telemetry: Telemetry) -> Context:
    """Return `context` with the language model that `settings` configures, if any.

    The clients are loaded eagerly, so that no card waits for an import.
    """
    if not (chats := build_llm_clients(settings)):
        return context
    try:
        for chat in chats.values():
            chat.load_provider()
    except BackendError as error:
        raise UsageError(str(error)) from None

    def record_tokens(tier: Tier, tokens: TokenUsage) -> None:
        for direction, token_count in tokens._asdict().items():
            telemetry.tokens.labels(tier, direction).inc(token_count)

    clients = {tier: telemetry.instrument_adapter(f"{tier}_model", chat, LlmClient) for tier, chat in chats.items()}
    model = TokenLimitedModel(clients, settings, store.token_usage, context.clock, record_tokens)
    return replace(context, model=model)
