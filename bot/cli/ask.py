"""Implementation of `triaged ask`."""

import json
from pathlib import Path

from rich.console import Console

from bot.errors import UsageError
from bot.views.answer import render_answer_card, render_answer_json
from bot.views.chart_images import fetch_and_render_chart
from bot.views.terminal import EXIT_INCONCLUSIVE, print_card
from graphs.errors import BackendError
from graphs.models.questions import Question, QuestionReply
from graphs.ports import Context
from graphs.questions import graph


async def run_ask(context: Context, text: str, as_json: bool, chart_path: Path | None) -> int:
    """Print the answer to the question `text` and return the exit code."""
    reply = await graph.answer_question(context, Question(text=text))
    if as_json:
        print(json.dumps(render_answer_json(reply), indent=2, ensure_ascii=False))
    else:
        targets = [result.triage_target for result in reply.results if result.triage_target]
        next_steps = [f"To start one: triaged check {target.path} --fix" for target in targets]
        print_card(Console(), render_answer_card(reply, next_steps))
    if reply.status != "answered":
        return EXIT_INCONCLUSIVE
    if chart_path:
        await _write_chart(context, reply, chart_path)
    return 0


async def _write_chart(context: Context, reply: QuestionReply, path: Path) -> None:
    request = next((tool_result.chart for tool_result in reply.results if tool_result.chart), None)
    try:
        if not request or not (png := await fetch_and_render_chart(context.metrics, request)):
            raise UsageError("This answer has no chart, or too few samples for one.")
        path.write_bytes(png)
    except (BackendError, OSError) as error:
        raise UsageError(f"Could not write the chart to {path}: {error}") from None
