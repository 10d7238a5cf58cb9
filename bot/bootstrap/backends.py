"""Builds the graph's `Context` from the adapters of the configured backends."""

import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from datetime import UTC, datetime

from bot.bootstrap.port_forwarding import DIAGNOSIS_URL_KEYS, forward_service_ports
from bot.errors import UsageError
from bot.incidents.history import build_incident_history
from bot.settings import Settings
from graphs.errors import BackendError
from graphs.models.cluster import Target
from graphs.models.kinds import KUBERNETES
from graphs.models.policy import list_service_entries
from graphs.ports import Context
from integrations.http.client import create_session
from integrations.kubernetes.api import KubernetesApi
from integrations.kubernetes.platform import KubernetesPlatform
from integrations.kubernetes.reader import ApiReader
from integrations.llm.token_limits import build_cli_model
from integrations.loki import LokiLogStore
from integrations.prometheus.metrics import PrometheusMetrics
from integrations.prometheus.settings import ServiceMetrics
from integrations.runbooks.index import RunbookIndex
from integrations.traces import connect_tracing


@asynccontextmanager
async def open_backends(settings: Settings, url_keys: Sequence[str] = DIAGNOSIS_URL_KEYS) -> AsyncIterator[Context]:
    """Yield a `Context` for a CLI command, port-forwarding the URL settings in `url_keys` where needed."""
    async with forward_service_ports(settings, url_keys) as forwarded:
        for problem in forwarded.errors.values():
            print(problem, file=sys.stderr)
        async with connect_backends(forwarded.settings) as context:
            yield context


@asynccontextmanager
async def connect_backends(settings: Settings) -> AsyncIterator[Context]:
    """Yield a `Context` with the adapters that `settings` configures, and close their connections on exit."""
    if not settings.prometheus.url:
        raise UsageError("prometheus.url is not set. Put it in triaged.yaml, or set TRIAGED_PROMETHEUS__URL.")

    def find_service_metrics(target: Target) -> ServiceMetrics | None:
        entries = reversed(list_service_entries(settings.services, target))
        return next((entry.metrics for entry in entries if entry.metrics), None)

    disable_langsmith_tracing()
    async with AsyncExitStack() as stack:
        try:
            kubernetes = settings.kubernetes
            api = KubernetesApi(kubernetes.context, kubernetes.timeout, kubernetes.concurrency)
            stack.push_async_callback(api.aclose)
            session = await stack.enter_async_context(create_session())
            metrics = PrometheusMetrics(settings.prometheus, find_service_metrics, _get_utc_now)
            cluster = KubernetesPlatform(api, settings.cluster, kubernetes.namespace)
            context = Context(
                platforms={KUBERNETES: cluster},
                cluster=cluster,
                kubernetes=ApiReader(api, kubernetes.namespace),
                metrics=stack.enter_context(closing(metrics)),
                log_store=LokiLogStore(settings.loki, session) if settings.loki.url else None,
                tracing=connect_tracing(settings.traces, session),
                history=build_incident_history(settings),
                runbooks=RunbookIndex(settings.runbooks.directory) if settings.runbooks.directory else None,
                model=build_cli_model(settings.models, _get_utc_now),
                clock=_get_utc_now,
                policy=settings,
                cluster_label=settings.cluster,
            )
        except BackendError as error:
            raise UsageError(str(error)) from None
        yield context


def _get_utc_now() -> datetime:
    return datetime.now(UTC)


def disable_langsmith_tracing() -> None:
    """Unset the variables that make LangGraph send each step's state to LangSmith. Call before running any graph."""
    for suffix in ("TRACING", "TRACING_V2", "HANDLER"):
        os.environ.pop(f"LANGSMITH_{suffix}", None)
        os.environ.pop(f"LANGCHAIN_{suffix}", None)
