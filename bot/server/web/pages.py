"""The HTTP routes under /incidents."""

import asyncio
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Path, Query, Request, Response
from fastapi.responses import HTMLResponse
lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from bot.models.incident import Incident, Run
from bot.server.web.page_data import build_pod_rows, compute_durations, group_claims_by_source, list_graph_steps
from bot.store import Store
from bot.store.database import current_queue
from bot.store.incidents import load_incident
from bot.views.card import render_incident_card, render_report_card
from bot.views.chart_images import fetch_and_render_chart, format_alt_text
from bot.views.components import describe_incident_state, format_incident_name, format_incident_title
from bot.views.incident_report import build_timeline, describe_run, render_postmortem, select_significant_runs
from bot.views.page_access import PageAccess
from bot.views.thread import list_chart_requests
from graphs.errors import BackendError
from graphs.models.card import Card
from graphs.ports import Context

PAGE_SIZE, MAX_ENTRIES = 50, 500
SECURITY_HEADERS = {
    # Blocks scripts and external resources, whatever a label or a log line contains.
    "Content-Security-Policy": "default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",  # the URL may contain the signed key
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
IncidentIdParameter = Annotated[int, Path(ge=1, le=2**62)]


@dataclass(frozen=True)
class PageServices:
    store: Store
    context: Context
    access: PageAccess
    # Charts are rendered one at a time, as for the chat, so that page requests cannot starve a diagnosis.
    chart_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def has_token(self, request: Request) -> bool:
        return self.access.has_token(request.headers.get("authorization", ""))


async def get_services(request: Request) -> PageServices:
    services: PageServices = request.app.state.page_services
    return services


async def _select_pages_queue() -> None:
    current_queue.set("pages")


Services = Annotated[PageServices, Depends(get_services)]
router = APIRouter(prefix="/incidents", dependencies=[Depends(_select_pages_queue)])


def add_page_routes(app: FastAPI, store: Store, context: Context, access: PageAccess) -> None:
    app.state.page_services = PageServices(store, context, access)
    app.include_router(router)


async def load_authorized_incident(
    request: Request, services: Services, incident_id: IncidentIdParameter, key: str = ""
) -> Incident:
    if not services.access.is_key_valid(key, incident_id, services.context.clock()) and not services.has_token(request):
        if key:
            message = "This link has expired or is incomplete. Open the address without its key, with web.token."
            raise HTTPException(403, message)
        raise _build_auth_error()
    if not (incident := await services.store.read(load_incident, incident_id, all_runs=True)):
        raise HTTPException(404, f"There is no incident {incident_id}. It may be past retention.incidents.")
    return incident


AuthorizedIncident = Annotated[Incident, Depends(load_authorized_incident)]


async def select_run(
    incident: AuthorizedIncident, run_number: Annotated[int | None, Query(alias="run")] = None
) -> Run | None:
    """Return the run `run_number`, or by default the latest run, which the card shows."""
    if run_number is None:
        return incident.run
    if not (run := next((run for run in incident.runs if run.number == run_number), None)):
        raise HTTPException(404, f"Incident {incident.id} has no check {run_number}.")
    return run


SelectedRun = Annotated[Run | None, Depends(select_run)]


@router.get("")
async def get_incident_list(
    request: Request,
    services: Services,
    state: Literal["all", "open", "closed"] = "all",
    name: Annotated[str, Query(max_length=200)] = "",
    before: Annotated[int | None, Query(ge=1, le=2**62)] = None,
) -> Response:
    if not services.has_token(request):
        raise _build_auth_error()
    is_open = None if state == "all" else state == "open"
    incidents = await services.store.incidents.load_latest(PAGE_SIZE + 1, before, is_open, name.strip(), all_runs=True)
    has_next_page = len(incidents) > PAGE_SIZE
    older_query = has_next_page and urlencode({"state": state, "name": name, "before": incidents[PAGE_SIZE - 1].id})
    rows = [
        (incident, format_incident_name(incident), describe_incident_state(incident), compute_durations(incident))
        for incident in incidents[:PAGE_SIZE]
    ]
    return _render_template("list.html", rows=rows, state=state, name=name, older=older_query)


@router.get("/{incident_id}")
async def get_incident_page(
    request: Request, services: Services, incident: AuthorizedIncident, run: SelectedRun, key: str = ""
) -> Response:
    run_report = run.report if run else None
    recording = await services.store.runs.load_recording(run.id) if run else None
    verdict = run_report.verdict if run_report else None
    other_runs = [other for other in select_significant_runs(incident) if other is not run]
    pods, more_pods = await asyncio.to_thread(build_pod_rows, recording, verdict) if recording and verdict else ([], 0)
    return _render_template(
        "incident.html",
        incident=incident,
        card=_build_card(incident, run),
        run_title=describe_run(run) if run else None,
        is_latest_run=run is incident.run,
        other_runs=[(describe_run(other), _build_query(key, other)) for other in other_runs[:MAX_ENTRIES]],
        times=compute_durations(incident),
        path=list_graph_steps(run_report),
        verdict=verdict,
        evidence=group_claims_by_source(verdict) if verdict else {},
        pods=pods,
        more_pods=more_pods,
        charts=[format_alt_text(chart) for chart in list_chart_requests(incident, run_report)],
        timeline=build_timeline(incident)[-MAX_ENTRIES:],
        entries=(await services.store.audit.load_for_incident(incident.id))[-MAX_ENTRIES:],
        has_recording=bool(recording),
        has_token=services.has_token(request),
        query=_build_query(key),
        run_query=_build_query(key, run),
    )


@router.get("/{incident_id}/chart-{number}.png")
async def get_chart(
    services: Services, incident: AuthorizedIncident, run: SelectedRun, number: Annotated[int, Path(ge=0)]
) -> Response:
    metrics = services.context.metrics
    try:
        async with services.chart_lock:
            charts = list_chart_requests(incident, run.report if run else None)
            png = await fetch_and_render_chart(metrics, charts[number]) if number < len(charts) else None
    except BackendError as error:
        raise HTTPException(502, str(error)) from None
    if not png:
        raise HTTPException(404, "There is no such chart, or Prometheus no longer has its samples.")
    return Response(png, media_type="image/png", headers=SECURITY_HEADERS)


@router.get("/{incident_id}/recording.json")
async def get_recording(services: Services, incident: AuthorizedIncident, run: SelectedRun) -> Response:
    if not run or not (data := await services.store.runs.load_recording(run.id)):
        raise HTTPException(404, "This check has no recording. It may be past retention.recordings.")
    return _build_download_response(data, "application/json", f"incident-{incident.id}-check-{run.number}.json")


@router.get("/{incident_id}/postmortem.md")
async def get_postmortem(services: Services, incident: AuthorizedIncident) -> Response:
    full_incident = await services.store.read(load_incident, incident.id, load_all=True) or incident
    draft = render_postmortem(full_incident, await services.store.audit.load_for_incident(incident.id))
    return _build_download_response(draft.encode(), "text/markdown", f"incident-{incident.id}.md")


def _build_card(incident: Incident, run: Run | None) -> Card:
    """Return the card that shows `run` of `incident`.

    While a rerun is pending, the incident's card shows only "checking", so the card is rendered from `run.report`.
    """
    if not run or (run is incident.run and not incident.rerun):
        return render_incident_card(incident)
    return render_report_card(format_incident_title(incident), run.report)


def _build_query(key: str, run: Run | None = None) -> str:
    """Return the query string for the signed `key` and, if given, the number of `run`.

    The number makes the URL select `run` even after later runs.
    """
    parameters = {name: value for name, value in (("key", key), ("run", run and run.number)) if value}
    return f"?{urlencode(parameters)}" if parameters else ""


def _build_auth_error() -> HTTPException:
    message = "Open the link on an incident's card, or give web.token as the password, with any user name."
    return HTTPException(401, message, {"WWW-Authenticate": 'Basic realm="triaged"'})


def _render_template(template: str, **values: Any) -> Response:
    return HTMLResponse(_get_template_environment().get_template(template).render(values), headers=SECURITY_HEADERS)


def _build_download_response(data: bytes, media_type: str, filename: str) -> Response:
    headers = SECURITY_HEADERS | {"Content-Disposition": f"attachment; filename={filename}"}
    return Response(data, media_type=media_type, headers=headers)


@cache
def _get_template_environment() -> Environment:
    return Environment(loader=PackageLoader("bot.server.web"), autoescape=True, undefined=StrictUndefined)
