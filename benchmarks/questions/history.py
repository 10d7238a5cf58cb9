"""Builds a real store that contains one week-old incident, produced by the real incident runner."""

import io
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from datetime import datetime, timedelta

from rich.console import Console

from bot.cli.interactive import run_interactively
from bot.incidents.lifecycle import request_triage
from bot.incidents.runner import open_runner
from bot.store import Store
from graphs.models.policy import Policy
from graphs.models.run import Subject
from graphs.ports import IncidentHistoryReader
from integrations.simulated.backends import connect_simulated_backends
from integrations.simulated.fleet import VirtualClock
from integrations.simulated.scenarios import SCENARIOS


@asynccontextmanager
async def open_incident_history() -> AsyncIterator[IncidentHistoryReader | None]:
    clock = VirtualClock(VirtualClock()() - timedelta(days=7))
    fleet = SCENARIOS["stuck-pods"].build_fleet(clock=clock)
    context = replace(connect_simulated_backends(fleet, Policy()), approvals=lambda target: 1)

    async def wait_until(deadline: datetime) -> None:
        clock.advance_to(deadline)

    with tempfile.TemporaryDirectory() as directory, closing(Store(f"sqlite:///{directory}/triaged.db")) as store:
        async with open_runner(store, context) as runner:
            incident = await store.write(request_triage, Subject(target=fleet.target), "simulated", "terminal", clock())
            await run_interactively(runner, incident.id, Console(file=io.StringIO()), wait_until, assume_yes=True)
            yield runner.context.history
