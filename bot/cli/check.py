"""Implementation of `triaged check`."""

import json
from asyncio import sleep
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from rich.console import Console

from bot.cli.replay import write_recording
from bot.errors import UsageError
from bot.incidents.lifecycle import request_triage
from bot.settings import Settings
from bot.views.json_output import render_check_json
from bot.views.terminal import describe_unresolved_target, get_exit_code, print_card, render_card_with_evidence
from graphs.actions import ACTIONS
from graphs.incident.read_only import diagnose_origin_chain
from graphs.models.recording import Recording
from graphs.models.run import Report, Subject
from graphs.ports import Context
lazy from bot.cli.interactive import run_interactively
lazy from bot.incidents.runner import open_runner
lazy from bot.store import Store


async def run_check(
    settings: Settings,
    context: Context,
    name: str,
    as_json: bool,
    should_fix: bool,
    selected_pods: Sequence[str],
    recording_path: Path | None,
) -> int:
    """Diagnose the target `name`, offer a fix if `should_fix` is set, and return the exit code."""
    console = Console(stderr=as_json)
    recordings: list[Recording] = []
    reports = await diagnose_origin_chain(replace(context, save_recording=recordings.append), Subject(name=name))
    if recording_path and recordings:
        write_recording(recording_path, recordings[0].model_dump_json().encode())
    *affected_reports, origin_report = reports
    for affected_report in affected_reports if not as_json or should_fix else ():
        print_card(console, render_card_with_evidence(context.cluster.name, affected_report, None))
    if should_fix and (plan := origin_report.plan):
        planned_pods = [pod.name for pod in plan.pods] if ACTIONS[plan.action].allows_pod_selection else []
        if unplanned := [pod for pod in selected_pods if pod not in planned_pods]:
            raise UsageError(f"--pod selects among the pods to restart, and the plan omits {', '.join(unplanned)}.")
        origin_report = await _run_fix(settings, context, Subject(target=origin_report.target), console, selected_pods)
    elif origin_report.verdict and not as_json:
        path = origin_report.target and origin_report.target.path
        fix_hint = f"To do it safely: triaged check {path} --fix" if origin_report.plan else None
        print_card(console, render_card_with_evidence(context.cluster.name, origin_report, fix_hint))
    report = affected_reports[0] if affected_reports else origin_report
    if as_json:
        origin_json = render_check_json(context.cluster.name, origin_report) if affected_reports else None
        print(json.dumps(render_check_json(context.cluster.name, report) | {"followed": origin_json}, indent=2))

    if not report.verdict:
        assert report.location
        raise UsageError(describe_unresolved_target(report.location))
    return get_exit_code(origin_report if origin_report.decision else report)


async def _run_fix(
    settings: Settings, context: Context, subject: Subject, console: Console, selected_pods: Sequence[str]
) -> Report:
    """Diagnose `subject` again as a stored incident, offer the fix, and return the final report.

    A fix needs the ledger, and a check without `--fix` stores nothing.
    """

    async def wait_until(deadline: datetime) -> None:
        await sleep((deadline - context.clock()).total_seconds())

    if settings.resolve_team(subject.target).second_approver:
        raise UsageError(f"A fix of {subject.target} requires two approvers, so --fix cannot apply it.")
    with closing(Store(settings.database.url.get_secret_value())) as store:
        async with open_runner(store, replace(context, approvals=lambda target: 1)) as runner:
            opened = await store.write(request_triage, subject, context.cluster.name, "terminal", context.clock())
            incident = await run_interactively(runner, opened.id, console, wait_until, selected_pods=selected_pods)
    console.print(f"Report: triaged incidents {incident.id}", highlight=False)
    return incident.runs[-1].report
