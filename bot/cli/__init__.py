"""The command line interface. Imports are lazy, so that each command loads only its own dependencies."""

import atexit
import gc
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated
lazy import asyncio

import typer

from bot.errors import RefusedError, StoreError, UsageError
lazy from bot.bootstrap import backends
lazy from bot.cli.ask import run_ask
lazy from bot.cli.check import run_check
lazy from bot.cli.decision import run_decision
lazy from bot.cli.demo import run_demo
lazy from bot.cli.doctor.command import run_doctor
lazy from bot.cli.incidents import print_audit_log, print_incidents
lazy from bot.cli.init import run_init
lazy from bot.cli.inspect import run_inspect
lazy from bot.cli.mcp import run_mcp_server
lazy from bot.cli.replay import run_replay
lazy from bot.cli.serve import run_server, validate_server_settings
lazy from bot.cli.stats import print_incident_stats
lazy from bot.settings import loader
lazy from graphs.incident.graph import build_graph
lazy from graphs.ports import Context
lazy from integrations.slack.manifest import read_manifest

app = typer.Typer(
    help="Finds the cause behind an alert, and fixes it once a person approves.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "token_normalize_func": str.lower},
)


def _parse_namespace(text: str | None) -> str | None:
    if text and not re.fullmatch("[a-z0-9-]{1,63}", text := text.strip().lower()):
        raise typer.BadParameter("a namespace name has 1 to 63 letters, digits or hyphens.")
    return text


NamespaceOption = Annotated[
    str | None, typer.Option("--namespace", "-n", callback=_parse_namespace, help="Default: look in all.")
]
ConfigOption = Annotated[
    Path | None, typer.Option("--config", envvar="TRIAGED_CONFIG", help="Settings file. Default: ./triaged.yaml.")
]
IncidentIdArgument = Annotated[
    int, typer.Argument(metavar="ID", min=1, max=2**62, help="`triaged incidents` lists them.")
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first. Required without a terminal.")]
SlackIdOption = Annotated[
    str | None, typer.Option("--as", metavar="SLACK_ID", help="Who you are. Needed where it takes two.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RecordOption = Annotated[Path | None, typer.Option("--record", metavar="FILE", help="Write the evidence for `replay`.")]


def get_current_time() -> datetime:
    return datetime.now(UTC)


@app.callback()
def _configure_process(typer_context: typer.Context) -> None:
    # Imports and pod lists allocate millions of objects, which the default threshold would scan repeatedly.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # skips several more scans at interpreter shutdown
    typer_context.with_resource(_exit_on_error())


@contextmanager
def _exit_on_error() -> Iterator[None]:
    """Print a `UsageError`, `RefusedError` or `StoreError` to stderr and exit with 2."""
    try:
        yield
    except (UsageError, RefusedError, StoreError) as error:
        typer.echo(error, err=True)
        raise typer.Exit(2) from None


@app.command("demo")
def handle_demo_command(
    scenario: Annotated[str, typer.Argument(help="A wrong name lists them all.")] = "stuck-pods",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve without asking.")] = False,
    web: Annotated[bool, typer.Option("--web", help="Also serve the incident's page, until Ctrl-C.")] = False,
) -> None:
    """Run an incident on a simulated fleet."""
    asyncio.run(run_demo(scenario, yes, web))


@app.command("init")
def handle_init_command(
    channel: Annotated[str, typer.Option(metavar="ID", help="The Slack channel for cards.")] = "",
    namespace: NamespaceOption = None,
    slack_manifest: Annotated[bool, typer.Option("--slack-manifest", help="Only print the Slack app's.")] = False,
    config: ConfigOption = None,
) -> None:
    """Write initial settings for the cluster. Exits with 1 if it found no Prometheus, 2 if it wrote nothing."""
    if slack_manifest:
        print(read_manifest(), end="")
        return
    raise typer.Exit(asyncio.run(run_init(config or loader.DEFAULT_SETTINGS_FILE, namespace, channel)))


@app.command("doctor")
def handle_doctor_command(
    service: Annotated[str | None, typer.Argument(help="Look at this workload only.")] = None,
    namespace: NamespaceOption = None,
    limit: Annotated[int, typer.Option(min=0, help="How many workloads' signals to look for.")] = 40,
    config: ConfigOption = None,
) -> None:
    """Check each connection and permission, read-only. Exits with 1 if one fails, 2 on invalid settings."""
    settings = loader.load_settings(config)
    raise typer.Exit(asyncio.run(run_doctor(settings, service and _qualify_name(namespace, service), namespace, limit)))


@app.command("check")
def handle_check_command(
    service: Annotated[str, typer.Argument(help="NAME, NAMESPACE/NAME, NAMESPACE/KIND/NAME or node/NAME.")],
    namespace: NamespaceOption = None,
    as_json: JsonOption = False,
    fix: Annotated[bool, typer.Option("--fix", help="Ask here for approval, then fix and verify.")] = False,
    pod: Annotated[list[str] | None, typer.Option(help="With --fix, restart only this pod. May be repeated.")] = None,
    record: RecordOption = None,
    config: ConfigOption = None,
) -> None:
    """Triage a service. Exits with 0 if healthy, 1 on a problem, 2 if inconclusive."""
    settings, target = loader.load_settings(config), _qualify_name(namespace, service)
    pods = [name.strip().lower() for name in pod or ()]
    connection = backends.open_backends(settings)
    _run_with_backends(connection, lambda context: run_check(settings, context, target, as_json, fix, pods, record))


@app.command("inspect")
def handle_inspect_command(
    service: Annotated[str | None, typer.Argument(help="Inspect this workload only.")] = None,
    namespace: NamespaceOption = None,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """Report conditions likely to cause alerts. Exits with 0 if there are none, 1 if any, 2 if inconclusive."""
    settings, target = loader.load_settings(config), service and _qualify_name(namespace, service)
    connection = backends.open_backends(settings, ["prometheus.url"])
    _run_with_backends(connection, lambda context: run_inspect(context, namespace, target, as_json))


@app.command("ask")
def handle_ask_command(
    question: Annotated[list[str], typer.Argument(help='Such as "what changed in payments?". `help` lists more.')],
    as_json: JsonOption = False,
    chart: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the answer's chart as a PNG.")] = None,
    config: ConfigOption = None,
) -> None:
    """Ask about a service, in English or Chinese. Exits with 0 if answered, 2 if declined or data is unavailable."""
    connection = backends.open_backends(loader.load_settings(config))
    _run_with_backends(connection, lambda context: run_ask(context, " ".join(question), as_json, chart))


def _run_with_backends(
    connection: AbstractAsyncContextManager[Context], command: Callable[[Context], Awaitable[int]]
) -> None:
    """Run `command` with the context from `connection`, and exit with the code that `command` returns."""

    async def connect_and_run() -> int:
        async with connection as context:
            return await command(context)

    raise typer.Exit(asyncio.run(connect_and_run()))


def _qualify_name(namespace: str | None, service: str) -> str:
    """Prefix `service` with `namespace`, unless `namespace` is unset or is already its prefix."""
    is_prefixed = service.strip().lower().startswith(f"{namespace}/")
    return f"{namespace}/{service}" if namespace and not is_prefixed else service


@app.command("serve")
def handle_serve_command(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only load the settings. Exits with 2 if wrong.")] = False,
    config: ConfigOption = None,
) -> None:
    """Run the server, which handles alerts and Slack commands."""
    settings = loader.load_settings(config)
    if dry_run:
        validate_server_settings(settings)
        print("These settings can be used.")
        return
    asyncio.run(run_server(settings, backends.connect_backends))


@app.command("approve")
def handle_approve_command(
    incident_id: IncidentIdArgument, yes: YesOption = False, person: SlackIdOption = None, config: ConfigOption = None
) -> None:
    """Approve an incident's pending plan, for when Slack is down. The server then executes it."""
    asyncio.run(run_decision(loader.load_settings(config), "approved", incident_id, yes, person, get_current_time))


@app.command("deny")
def handle_deny_command(
    incident_id: IncidentIdArgument, yes: YesOption = False, person: SlackIdOption = None, config: ConfigOption = None
) -> None:
    """Deny an incident's pending plan, or stop its running fix."""
    asyncio.run(run_decision(loader.load_settings(config), "denied", incident_id, yes, person, get_current_time))


@app.command("audit")
def handle_audit_command(
    incident_id: Annotated[int | None, typer.Argument(metavar="[ID]", min=1, max=2**62)] = None,
    since: Annotated[datetime | None, typer.Option(help="In UTC.")] = None,
    config: ConfigOption = None,
) -> None:
    """Print every proposal, click, refusal and change as JSON Lines, or those of one incident."""
    asyncio.run(print_audit_log(loader.load_settings(config), incident_id, since and since.replace(tzinfo=UTC)))


@app.command("incidents")
def handle_incidents_command(
    incident_id: Annotated[int | None, typer.Argument(metavar="[ID]", min=1, max=2**62)] = None,
    as_json: JsonOption = False,
    logs: Annotated[bool, typer.Option("--logs", help="Print the logs saved before the restart.")] = False,
    stats: Annotated[bool, typer.Option("--stats", help="Print how often verdicts and fixes held.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many to list.")] = 30,
    record: RecordOption = None,
    config: ConfigOption = None,
) -> None:
    """List incidents, or print the report of one incident as Markdown."""
    if stats:
        if incident_id or logs or record:
            raise UsageError("--stats counts all incidents, so it takes no id, --logs or --record.")
        asyncio.run(print_incident_stats(loader.load_settings(config), as_json))
        return
    asyncio.run(print_incidents(loader.load_settings(config), incident_id, as_json, logs, limit, record))


@app.command("mcp")
def handle_mcp_command(config: ConfigOption = None) -> None:
    """Serve the read-only tools to other agents, over MCP on stdin and stdout."""
    asyncio.run(run_mcp_server(loader.load_settings(config)))


@app.command("replay")
def handle_replay_command(file: Path, as_json: JsonOption = False) -> None:
    """Recompute a recorded verdict offline. Exit codes are those of `check`."""
    raise typer.Exit(run_replay(file, as_json))


@app.command("graph")
def handle_graph_command() -> None:
    """Print the graph as Mermaid."""
    print(build_graph().get_graph().draw_mermaid(with_styles=False), end="")
