"""Answers a question that no rule covers with model-generated PromQL. The metrics port restricts the query."""

import re

from graphs.errors import BackendError, DeclinedError
from graphs.explanation.prompts import build_prompt
from graphs.formatting import format_count
from graphs.masking import build_excerpt
from graphs.models.base import Model
from graphs.models.diagnosis import Claim
from graphs.models.metrics import QueryRow, RefusedQueryError
from graphs.models.questions import QuestionTask, ToolResult
from graphs.ports import ReadContext
from graphs.questions.model_client import call_cheap_model
from graphs.tools.periods import DEFAULT_SECONDS

MAX_METRICS = 40
MAX_ROWS = 10
INSTRUCTIONS = (
    "Write one PromQL instant query that answers the question, from the listed metrics only. Take rate() of counters, "
    "over the given range. Do not select a namespace, service or pod: that is added for you. "
    "If no listed metric fits, give an empty query."
)


class GeneratedQuery(Model):
    promql: str


async def run_generated_query(context: ReadContext, task: QuestionTask) -> ToolResult:
    target, question = task.target, task.question
    assert target
    labels_by_metric = await context.metrics.list_metric_names(target)
    words = set(re.findall("[a-z]{3,}", question.text))
    names = sorted(labels_by_metric, key=lambda name: (-sum(word.rstrip("s") in name for word in words), name))
    if not names:
        raise DeclinedError(f"I did not understand that, and found no other metrics of {target}.")
    metrics = [f"{name}{{{','.join(labels_by_metric[name])}}}" for name in names[:MAX_METRICS]]
    seconds = task.seconds or DEFAULT_SECONDS
    prompt = build_prompt(INSTRUCTIONS, question=question.text, metrics=metrics, range=f"{seconds}s")
    try:
        generated = await call_cheap_model(context, question, prompt, GeneratedQuery)
    except BackendError as error:
        raise DeclinedError(f"I did not understand that, and the model did not help. {error}") from None
    try:
        table = await context.metrics.run_restricted_query(target, generated.promql)
    except RefusedQueryError as error:
        raise DeclinedError(f"A model wrote a query for that, which I did not run: {error}") from None
    if not table.rows:
        raise DeclinedError("A model wrote a query for that, and it found nothing.")
    top_row, now = table.rows[0], context.clock()
    result = _format_row(top_row)
    result += f", the highest of {format_count(len(table.rows), 'result')}" if table.rows[1:] else ""
    return ToolResult(
        headline=f"{target}: a query that a model wrote gives {result}. Check that it is what you asked.",
        headline_zh=f"{target}：模型编写的查询得到 {result}。请核对该查询是否符合你的问题。",
        claims=tuple(Claim(text=_format_row(row), source=table.query, at=now) for row in table.rows[:MAX_ROWS]),
        figures={"value": top_row.value, "results": len(table.rows)},
    )


def _format_row(row: QueryRow) -> str:
    number = f"{row.value:,.0f}" if abs(row.value) >= 1000 else f"{row.value:.4g}"
    labels = ", ".join(f"{name}={value}" for name, value in row.labels.items() if name != "__name__")
    return f"{number} ({build_excerpt(labels, 160)})" if labels else number
