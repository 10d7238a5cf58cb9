"""Answers trend questions by comparing the current value of a metric with that of a longer period."""

import asyncio
import re

from graphs.errors import DeclinedError
from graphs.formatting import format_bytes
from graphs.models.citations import join_sources, pin_query
from graphs.models.diagnosis import Claim
from graphs.models.questions import QuestionTask, ToolResult
from graphs.ports import ReadContext
from graphs.questions.expert import call_tool, extend_result
from graphs.tools.periods import DEFAULT_SECONDS

HOUR_SECONDS = 3600
TREND_TOPICS = ("errors", "latency", "traffic", "memory")
MOTION_VERBS = "(?:go(?:es|ne|ing)?|went|com(?:e|ing)|came|creeping|shooting|shot|trending|ramping|ticking) (?:back )?"
RISING = (
    f"(?:spik|surg|increas)(?:e[sd]?|ing)|ris(?:e[sn]?|ing)|grow(?:s|n|ing|th)?|{MOTION_VERBS}up|getting worse"
    "|(?:blow(?:s|n|ing)?|blew|pick(?:s|ed|ing)|pil(?:ed|ing)) up|explod(?:e[sd]?|ing)|through the roof"
    "|(?:climb|jump|trend|skyrocket|balloon)(?:s|ed|ing)?"
    "|上[涨升]|增[长加]|[飙暴猛突][升涨增]|[升变][高大多]|涨(?:上[来去])?|趋势|走势"
)
FALLING = (
    f"(?:decreas|declin|improv|stabili[sz])(?:e[sd]?|ing)|recover(?:s|ed|ing)?|fall(?:s|en|ing)?|{MOTION_VERBS}down"
    "|drop(?:s|ped|ping)?(?=$|[,?]| off| in)|getting better"
    "|(?:calm|settl|quiet|eas|subsid|taper)(?:e|e?d|ing)?(?: (?:down|off))?|(?:died|dying) down|clear(?:ed|ing) up"
    "|(?<=errors )stop(?:ped)?|(?:go|gone|went) away|(?<=报错)停|平稳|缓解"
    "|下[降跌]|[降掉跌](?:下[来去]|低)?|回落|减少|变少|恢复|好转"
)
TREND = f"{RISING}|{FALLING}"
LEAK = "leak(?:s|ed|ing|y)?|泄[漏露]"


def mentions_trend(text: str, pattern: str = f"{TREND}|{LEAK}") -> bool:
    return bool(re.search(f"(?<![a-z/-])(?:{pattern})(?![a-z/-])", text))


async def measure_with_trend(tool_name: str, context: ReadContext, task: QuestionTask) -> ToolResult:
    """Return the result of tool `tool_name`. If `task` asks about a trend, append the result for a longer period."""
    if not mentions_trend(task.question.text):
        return await call_tool(tool_name, context, task)
    comparison_seconds = HOUR_SECONDS if task.seconds in (None, DEFAULT_SECONDS) else task.seconds
    calls = (call_tool(tool_name, context, task, seconds=seconds) for seconds in (DEFAULT_SECONDS, comparison_seconds))
    current, comparison = await asyncio.gather(*calls)
    result = extend_result(
        current, f"To compare, {comparison.headline}", f"作为对比，{comparison.headline_zh}", *comparison.claims[:1]
    )
    return result.model_copy(update={"chart": comparison.chart})


async def measure_memory(context: ReadContext, task: QuestionTask) -> ToolResult:
    current = await call_tool("memory", context, task)
    if not mentions_trend(task.question.text) or not current.chart:
        return current
    chart_series = await context.metrics.query_chart_series(current.chart)
    if len(samples := chart_series.others) < 2:
        raise DeclinedError("There are too few samples of its memory to tell a trend.", "内存样本太少，无法判断趋势。")
    first, last = (f"{format_bytes(value)} ({at:%H:%M} UTC)" for at, value in (samples[0], samples[-1]))
    text = f"The average pod went from {first} to {last}"
    source = join_sources(pin_query(chart_series.query, at) for at, _ in (samples[0], samples[-1]))
    claim = Claim(text=text, source=source, at=context.clock())
    return extend_result(current, f"{text}.", f"每个 Pod 平均从 {first} 到 {last}。", claim)
