"""The process under test: the real `triaged serve`, with the harness's cluster, metrics and clock."""

import os
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bot import cli
from bot.bootstrap import backends
from bot.cli import serve
from bot.settings import Settings
from graphs.models.kinds import KUBERNETES
from graphs.ports import Context
from stress.clock import SharedClock
from stress.rpc import RemotePort, report_event

# It imports both databases' libraries, which would add to the measured memory.
lazy from stress import hooks

FAST_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class LaunchConfig:
    directory: Path
    log_path: Path
    env: dict[str, str]
    is_instrumented: bool  # reports its database writes, and polls fast enough to follow clock jumps


def run_server(config: LaunchConfig) -> None:
    with config.log_path.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    for name in list(os.environ):  # removes the developer's settings and proxies
        if name.upper().startswith(("TRIAGED_", "SLACK_")) or name.upper().endswith("_PROXY"):
            del os.environ[name]
    os.environ.update(config.env)
    if config.is_instrumented:
        hooks.install_hooks(partial(report_event, config.directory / "socket"))
        serve.POLL_INTERVAL_SECONDS = FAST_POLL_SECONDS
    os.chdir(config.directory)  # so that no triaged.yaml is loaded
    backends.connect_backends = lambda settings: nullcontext(_build_remote_context(config.directory, settings))
    cli.app(["serve"])


def _build_remote_context(directory: Path, settings: Settings) -> Context:
    create_port = partial(RemotePort, directory / "socket")
    return Context(
        platforms={KUBERNETES: create_port("platform", resolve_target=None)},
        cluster=create_port("cluster", name="simulated"),
        kubernetes=create_port("kubernetes", scope=None, default_namespace="default"),
        metrics=create_port("metrics"),
        clock=SharedClock(directory / "clock"),
        policy=settings,
    )
