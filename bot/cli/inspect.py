"""Implementation of `triaged inspect`."""

import json

from rich.console import Console

from bot.errors import UsageError
from bot.models.public_json import dump_public_json
from bot.views.inspection import render_inspection_report
from bot.views.terminal import EXIT_HEALTHY, EXIT_INCONCLUSIVE, EXIT_PROBLEM, describe_unresolved_target, print_card
from graphs import inspection
from graphs.models.cluster import Target
from graphs.models.run import Subject
from graphs.ports import Context
from graphs.targets import resolve_subject


async def run_inspect(context: Context, namespace: str | None, name: str | None, as_json: bool) -> int:
    """Print the inspection of `namespace` or the workload `name`, and return the exit code."""
    target = None if name is None else await _require_target(context, name)
    result = await inspection.run_inspection(context, namespace, target)
    if as_json:
        print(json.dumps({"cluster": context.cluster.name} | dump_public_json(result), indent=2))
    else:
        print_card(Console(), render_inspection_report(context.cluster.name, result))
    return EXIT_PROBLEM if result.concerns else EXIT_INCONCLUSIVE if result.gaps else EXIT_HEALTHY


async def _require_target(context: Context, name: str) -> Target:
    resolution = await resolve_subject(context, Subject(name=name))
    if not resolution.target:
        raise UsageError(describe_unresolved_target(resolution))
    return resolution.target
