"""Implementation of `triaged demo`: an incident on a simulated fleet, with the real graph and store."""

import asyncio
import secrets
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.text import Text
lazy from fastapi import FastAPI

from bot.cli.interactive import run_interactively
from bot.errors import UsageError
from bot.incidents.ingestion import process_inbox_batch
from bot.incidents.routing import AlertRouter
from bot.incidents.runner import open_runner
from bot.models.incident import Incident
from bot.store import Store
from graphs.formatting import format_count
from graphs.models.policy import Policy
from graphs.models.run import Alert, Notification
from graphs.ports import Context
from integrations.simulated.backends import connect_simulated_backends
from integrations.simulated.fleet import VirtualClock
from integrations.simulated.scenarios import SCENARIOS
lazy from bot.server.listener import DrainingServer, open_listener
lazy from bot.server.web.pages import add_page_routes
lazy from bot.settings import WebSettings
lazy from bot.views.page_access import PageAccess

SPEEDUP_FACTOR = 40


async def run_demo(scenario_name: str, assume_yes: bool, serve_page: bool) -> None:
    scenario = SCENARIOS.get("-".join(scenario_name.lower().replace("_", " ").split()))
    if not scenario:
        choices = (f"  {key}: {item.inject_fault.__doc__}" for key, item in SCENARIOS.items())
        raise UsageError("\n".join([f"There is no scenario {scenario_name!r}. There are:", *choices]))
    console, clock = Console(), VirtualClock(datetime.now(UTC))
    fleet = scenario.build_fleet(clock=clock)
    context = connect_simulated_backends(fleet, Policy())
    labels = {"alertname": "HighErrorRate", "namespace": fleet.target.namespace, "service": fleet.target.name}
    alert = Alert(fingerprint="demo", starts_at=clock(), firing=True, labels=labels)

    async def wait_until(deadline: datetime) -> None:
        if console.is_terminal:  # sleep only when a user is reading the output
            await asyncio.sleep((deadline - clock()).total_seconds() / SPEEDUP_FACTOR)
        clock.advance_to(deadline)

    console.print(Text("SIMULATED FLEET: no real cluster is touched, and time runs fast.", "bold yellow"))
    console.print(Text(f"{scenario.inject_fault.__doc__}\nAn alert arrives: {alert.name} for {fleet.target}.\n", "dim"))
    with TemporaryDirectory() as directory, closing(Store(f"sqlite:///{directory}/demo.db")) as store:
        async with open_runner(store, replace(context, approvals=lambda target: 1)) as runner:
            await store.inbox.insert_notifications([Notification(alerts=(alert,))], clock())
            await store.write(process_inbox_batch, clock())
            (incident_id,) = await AlertRouter(store, context).route_batch()
            incident = await run_interactively(runner, incident_id, console, wait_until, assume_yes)
            while incident.parent_id:
                incident = await run_interactively(runner, incident.parent_id, console, wait_until, assume_yes)
            if incident.id != incident_id and incident.closed_at:
                await run_interactively(runner, incident_id, console, wait_until, assume_yes)
        evictions_text = format_count(sum(len(item.evicted) for item in (fleet, *fleet.other_fleets)), "eviction")
        edits_text = format_count(len(fleet.edits), "edit")
        console.print(Text(f"The simulated cluster saw {evictions_text} and {edits_text}.", "dim"))
        if serve_page:
            await _serve_incident_page(store, context, incident)


async def _serve_incident_page(store: Store, context: Context, incident: Incident) -> None:
    with open_listener("127.0.0.1", 0) as listener:
        url, token = f"http://127.0.0.1:{listener.getsockname()[1]}", secrets.token_hex(8)
        access = PageAccess(WebSettings.model_validate({"url": url, "token": token}), secrets.token_hex())
        app = FastAPI(openapi_url=None)
        add_page_routes(app, store, context, access)
        print(f"\nIts page: {access.build_link(incident)}")
        print(f"The list: {url}/incidents, with any user name and the password {token}\nCtrl-C ends it.", flush=True)
        await DrainingServer(app).serve_until_signal(listener)
