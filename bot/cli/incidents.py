"""Implementation of `triaged incidents` and `triaged audit`."""

import json
from datetime import datetime
from pathlib import Path

from bot.cli.database import open_existing_store, require_incident
from bot.errors import UsageError
from bot.models.public_json import dump_public_json
from bot.settings import Settings
from bot.store import Store
from bot.views import incident_report
from bot.views.components import describe_incident_state, format_incident_title
from bot.views.json_output import render_incident_json
lazy from bot.cli.replay import write_recording


async def print_incidents(
    settings: Settings, incident_id: int | None, as_json: bool, show_logs: bool, limit: int, recording_path: Path | None
) -> None:
    if (show_logs or recording_path) and incident_id is None:
        raise UsageError("--logs and --record need an incident's id.")
    with open_existing_store(settings) as store:
        if incident_id is None:
            print(await _format_incident_list(store, as_json, limit))
        else:
            print(await _format_incident(store, incident_id, as_json, show_logs, recording_path))


async def _format_incident_list(store: Store, as_json: bool, limit: int) -> str:
    incidents = await store.incidents.load_latest(limit)
    if as_json:
        rows = [
            {
                "id": incident.id,
                "opened_at": incident.opened_at,
                "closed_at": incident.closed_at,
                "title": format_incident_title(incident),
                "state": describe_incident_state(incident),
            }
            for incident in incidents
        ]
        return json.dumps(dump_public_json(rows), indent=2)
    lines = [
        f"{incident.id:>5}  {incident.opened_at:%Y-%m-%d %H:%M} UTC  {'closed' if incident.closed_at else 'open':6}  "
        f"{format_incident_title(incident)}: {describe_incident_state(incident)}"
        for incident in incidents
    ]
    return "\n".join(lines) or "No incidents yet."


async def _format_incident(
    store: Store, incident_id: int, as_json: bool, show_logs: bool, recording_path: Path | None
) -> str:
    """Return the report of `incident_id`, or its saved logs if `show_logs` is set.

    If `recording_path` is set, write the recording to that path and return a confirmation instead.
    """
    incident = await require_incident(store, incident_id, load_all=True)
    if recording_path:
        run = incident_report.select_main_run(incident)
        if not run or not (recording_json := await store.runs.load_recording(run.id)):
            reason = "no workload was checked, or see retention.recordings"
            raise UsageError(f"Incident {incident_id} has no recording: {reason}.")
        write_recording(recording_path, recording_json)
        next_step = f"Run it again with: triaged replay {recording_path}"
        return f"{incident_report.describe_run(run)}\nWrote {recording_path}. {next_step}"
    if show_logs:
        logs = await store.ledger.load_saved_logs(incident_id)
        if as_json:
            return json.dumps(dump_public_json(logs), indent=2)
        texts = [f"==> {log.pod} {log.container}{' (previous)' if log.previous else ''}\n{log.text}" for log in logs]
        return "\n".join(texts) or "No logs were saved. They are saved just before a pod is evicted."
    entries = await store.audit.load_for_incident(incident_id)
    if as_json:
        return json.dumps(render_incident_json(incident, entries), indent=2)
    return incident_report.render_markdown(incident, entries).rstrip()


async def print_audit_log(settings: Settings, incident_id: int | None, since: datetime | None) -> None:
    with open_existing_store(settings) as store:
        async for entry_id, entry in store.audit.iterate_entries(incident_id, since):
            print(json.dumps({"id": entry_id, **dump_public_json(entry)}))
