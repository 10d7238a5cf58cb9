"""Implementation of `triaged doctor`."""

import asyncio
from collections.abc import AsyncIterator

from rich.console import Console
from rich.text import Text

from bot.bootstrap.backends import connect_backends
from bot.bootstrap.port_forwarding import DIAGNOSIS_URL_KEYS, forward_service_ports
from bot.cli.doctor import backends
from bot.cli.doctor.cluster import check_cluster
from bot.cli.doctor.database import check_database
from bot.cli.doctor.llm import check_models
from bot.cli.doctor.result import DoctorResult
from bot.cli.doctor.signals import check_signals
from bot.cli.doctor.slack import check_slack
from bot.settings import InboundWebhookSettings, Settings, SlackCredentials
from graphs.formatting import format_count
from integrations.notifications import webhook
from integrations.notifications.destinations import build_apprise_destinations
from integrations.notifications.errors import InvalidDestinationError
from integrations.notifications.settings import ReportSettings

LEVEL_STYLES = {"ok": "green", "off": "dim", "warn": "yellow", "fail": "bold red"}
REMEDY_INDENT = 19


async def run_doctor(settings: Settings, workload_name: str | None, namespace: str | None, max_workloads: int) -> int:
    """Print the result of every check. Return 1 if any check failed, otherwise 0."""
    console, levels = Console(soft_wrap=True), []
    async for results in _run_checks(settings, workload_name, namespace, max_workloads):
        for result in results:
            levels.append(result.level)
            label = (f"{result.level:<5} ", LEVEL_STYLES[result.level])
            console.print(Text.assemble(label, f"{result.subject:<13}{' '.join(result.text.split())}"))
            for line in result.remedy.splitlines():
                console.print(Text(" " * REMEDY_INDENT + line))
    summary = f"\n{format_count(levels.count('fail'), 'failure')}, {format_count(levels.count('warn'), 'warning')}."
    console.print(Text(summary, "bold"))
    return int("fail" in levels)


async def _run_checks(
    settings: Settings, workload_name: str | None, namespace: str | None, max_workloads: int
) -> AsyncIterator[list[DoctorResult]]:
    """Run the checks concurrently, so that their timeouts overlap, and yield the results in a fixed order."""
    cluster_task = asyncio.create_task(check_cluster(settings.kubernetes, workload_name, namespace))
    database_task = asyncio.create_task(asyncio.to_thread(check_database, settings.database))
    slack_task = asyncio.create_task(check_slack(settings, SlackCredentials()))
    models_task = asyncio.create_task(check_models(settings.models))
    async with forward_service_ports(settings, (*DIAGNOSIS_URL_KEYS, "alertmanager.url")) as forwarding:
        checks = backends.check_prometheus, backends.check_alertmanager, backends.check_loki, backends.check_traces
        prometheus_task, *backend_tasks = (asyncio.create_task(check(settings, forwarding)) for check in checks)
        cluster_check = await cluster_task
        yield cluster_check.results
        for task in (prometheus_task, *backend_tasks, database_task, slack_task, models_task):
            yield await task
        yield [_check_webhook_token(settings.webhooks), _check_report_destinations(settings.reports)]
        if prometheus_task.result()[0].level == "fail":
            yield [DoctorResult("off", "Signals", "not checked without Prometheus")]
        elif cluster_check.targets:
            async with connect_backends(forwarding.settings) as context:
                yield await check_signals(context.metrics, cluster_check.targets, max_workloads)


def _check_webhook_token(settings: InboundWebhookSettings) -> DoctorResult:
    if settings.token:
        return DoctorResult("ok", "Webhooks", "webhooks.token is set")
    remedy = "The Helm chart makes one. Otherwise set TRIAGED_WEBHOOKS__TOKEN to any long random text."
    return DoctorResult("warn", "Webhooks", "there is no token, and the server needs one", remedy)


def _check_report_destinations(settings: ReportSettings) -> DoctorResult:
    if not settings.apprise and not settings.webhook.url:
        return DoctorResult("off", "Reports", "none go beyond Slack")
    try:
        names = [*build_apprise_destinations(settings), *([webhook.DESTINATION_NAME] if settings.webhook.url else [])]
    except InvalidDestinationError as error:
        return DoctorResult("fail", "Reports", "the server would refuse these settings", str(error))
    return DoctorResult("ok", "Reports", f"{', '.join(names)}: well formed; nothing was sent")
