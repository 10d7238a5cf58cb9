"""Selects a read-only topic with a model. Names and periods come only from the rule-based parser."""

import re
from dataclasses import replace
from functools import cache
from typing import Any, Literal

from pydantic import create_model

from graphs.errors import BackendError
from graphs.explanation.prompts import build_prompt
from graphs.models.base import Model
from graphs.models.questions import Question, QuestionTask
from graphs.ports import ReadContext
from graphs.questions.experts import TOPICS
from graphs.questions.model_client import call_cheap_model
from graphs.questions.parser.grammar import QuestionClause
from graphs.questions.parser.names import KnownNames
from graphs.questions.routing import NotUnderstoodError, build_tasks

MODEL_TOPICS = tuple(name for name in TOPICS if name != "fix")  # only the rules may route to a fix
# No topic supports these qualifiers, and a small model would ignore them and select the closest topic.
UNSUPPORTED_QUALIFIER = re.compile(
    r"\b(?:not|no|never|without|except|(?:is|are|was|do|does|did|has|ca|wo)nt?|than|vs|versus|compared?|yesterday|today"
    r"|tonight|tomorrow|ago|night|morning|afternoon|evening|week|month|earlier|between|until|will|\w+day"
    r"|delete|kill|scale|drain|cordon|evict|restart|bounce|reboot|roll ?back|approve)\b"
    r"|[不没未非别比昨今明]|除了|之前|[上下本]个?[周月午]|删除|扩容|缩容|重启|回滚|批准"
    r"|[0-9]:[0-9]|[0-9] ?(?:[ap]m\b|点)",
    re.ASCII,
)


async def route_by_model(
    context: ReadContext, question: Question, parse_error: NotUnderstoodError, known_names: KnownNames
) -> list[QuestionTask]:
    """Return the tasks for the topic that the model selects for `question`.

    Raise `parse_error` if no model is configured, the model call fails, or no topic can answer `question` exactly.
    """
    parsed = parse_error.parsed
    # In a question with a topic and no name, an unknown word is most likely a nonexistent name.
    has_subject = parsed.names or (question.target and not parsed.topics)
    has_qualifier = UNSUPPORTED_QUALIFIER.search(" ".join(parsed.unknown_words))
    if not context.model or not has_subject or parse_error.hint or has_qualifier:
        raise parse_error
    topic_examples = " ".join(f"{name}: {TOPICS[name].example}" for name in MODEL_TOPICS)
    instructions = (
        f"Pick the topic of a question about a Kubernetes service, or none if no topic fits exactly. {topic_examples}. "
        "In service, copy the service's name from the question, or leave it empty if it names none."
    )
    prompt = build_prompt(instructions, question=question.text)
    try:
        choice = await call_cheap_model(context, question, prompt, _build_choice_schema())
    except BackendError:
        raise parse_error from None
    name, service = choice.topic, choice.service.strip().lower()
    has_unknown_service = service and not parsed.names and service in question.text
    # A numeric filter is, for example, a status code or a version.
    has_numeric_filter = any(re.search("[0-9]", word) for word in parsed.unknown_words)
    if name == "none" or has_unknown_service or (has_numeric_filter and name != "query"):
        raise parse_error
    clauses = [QuestionClause(names=clause.names) for clause in parsed.clauses if clause.names]
    clauses.append(QuestionClause([TOPICS[name]]))
    return await build_tasks(context, question, replace(parsed, clauses=clauses), known_names)


@cache
def _build_choice_schema() -> Any:
    topic_type: Any = Literal[*MODEL_TOPICS, "none"]
    return create_model("Routed", __base__=Model, topic=(topic_type, ...), service=(str, ...))
