"""Read-only runs of the incident graph: no approval, no persistence and no fix."""

import uuid
from functools import cache
from typing import cast

from graphs.incident.graph import build_graph
from graphs.incident.state import TriageState, build_run_report
from graphs.models.run import Report, RunRequest, Subject
from graphs.ports import Context, ReadContext

MAX_ORIGIN_HOPS = 5
_get_graph = cache(build_graph)


async def run_diagnosis(context: ReadContext, subject: Subject, alert_firing: bool = False) -> Report:
    request = RunRequest(run_id=uuid.uuid4().hex, subject=subject, alert_firing=alert_firing)
    # Only a run with a `Context` is offered for approval, and only an approved run reaches the nodes that need one.
    state = await _get_graph().ainvoke({"request": request}, context=cast(Context, context.to_read_context()))
    return build_run_report(cast(TriageState, state))


async def diagnose_origin_chain(context: ReadContext, subject: Subject) -> list[Report]:
    """Return the report for `subject`, followed by the report of each successive origin workload."""
    reports = []
    while True:
        reports.append(report := await run_diagnosis(context, subject))
        origin = report.verdict.origin.workload if report.verdict and report.verdict.origin else None
        if not origin or origin in (earlier.target for earlier in reports) or len(reports) > MAX_ORIGIN_HOPS:
            return reports
        subject = Subject(target=origin)
