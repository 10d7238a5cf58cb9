"""The `Expert` and `Topic` types. To add an expert, add a module to `experts/` and list it in `EXPERTS`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from graphs.models.diagnosis import Claim
from graphs.models.questions import QuestionTask, ToolResult
from graphs.ports import ReadContext
from graphs.tools import TOOLS


@dataclass(frozen=True)
class Topic:
    """A question type, with its patterns and its handler.

    `phrases` are regular expressions over the lower-case question, in which `§` replaces each name. The longest match
    wins. A question is accepted only if it consists entirely of phrases, names, a period and stop words.
    """

    name: str
    handler: str | Callable[[ReadContext, QuestionTask], Awaitable[ToolResult]]  # a string is a key of `TOOLS`
    phrases: tuple[str, ...]
    example: str
    example_zh: str
    supports_period: bool = False  # the handler uses `QuestionTask.seconds`
    is_historical: bool = False  # accepts the past tense without a period
    supports_namespace: bool = False  # the handler uses `QuestionTask.namespace`
    supports_node: bool = False  # the target may be a node
    is_search: bool = False  # other words are search terms; needs no target; excludes other topics
    stop_words: str = ""  # a regular expression for stop words that apply only with this topic
    subsumes: tuple[str, ...] = ()  # topics whose phrases only qualify this one, as in "when did the errors start"

    async def answer_task(self, context: ReadContext, task: QuestionTask) -> ToolResult:
        """Return the result of `handler` for `task`. May raise `BackendError` or `DeclinedError`."""
        if isinstance(self.handler, str):
            return await call_tool(self.handler, context, task)
        return await self.handler(context, task)


@dataclass(frozen=True)
class Expert:
    name: str
    topics: tuple[Topic, ...]


async def call_tool(name: str, context: ReadContext, task: QuestionTask, **overrides: object) -> ToolResult:
    """Return the result of the tool `name` for the values of `task`. A tool ignores undeclared arguments."""
    arguments = {
        "service": task.target,
        "namespace": task.namespace,
        "seconds": task.seconds,
        "quantile": task.quantile,
        "incident": task.question.incident,
        "origin": task.question.origin,
    }
    given = {key: value for key, value in arguments.items() if value is not None}
    result: ToolResult = await TOOLS[name].ainvoke(given | overrides | {"context": context})
    return result


def extend_result(result: ToolResult, text: str, text_zh: str, *claims: Claim) -> ToolResult:
    """Return `result` with `text` and `text_zh` appended to its headlines, and with the additional `claims`."""
    headlines = {"headline": f"{result.headline} {text}", "headline_zh": f"{result.headline_zh}{text_zh}"}
    return result.model_copy(update={**headlines, "claims": (*result.claims, *claims)})
