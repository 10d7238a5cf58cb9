"""Runs `triaged mcp` against a simulated fleet. On exit, writes the fleet's changes to changed.json."""

import atexit
import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import structlog

from bot import cli
from bot.bootstrap import backends
from bot.incidents.history import build_incident_history
from integrations.runbooks.index import RunbookIndex
from integrations.simulated.fleet import Fleet
from tests.simulation import STUCK, build_context, inject_fault

fleet = Fleet()
inject_fault(fleet, fleet.pods[:3], replace(STUCK, log_line="ERROR no pool at postgres://app:hunter2@db/shop"))


def create_simulated_context(settings):
    structlog.get_logger().warning("a log line")
    runbooks = RunbookIndex(settings.runbooks.directory)
    return replace(build_context(fleet, settings), history=build_incident_history(settings), runbooks=runbooks)


backends.connect_backends = lambda settings: nullcontext(create_simulated_context(settings))
atexit.register(
    lambda: Path("changed.json").write_text(json.dumps([*fleet.evicted, *fleet.edits, *fleet.emitted_events]))
)
cli.app(["mcp"])
