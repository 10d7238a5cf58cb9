"""Rule-based routing of a question to tasks. A question is accepted only if it has exactly one parse."""

import re
from itertools import combinations

from graphs.errors import DeclinedError
from graphs.formatting import format_list, truncate_text
from graphs.models.cluster import Target
from graphs.models.questions import Question, QuestionTask
from graphs.ports import ReadContext
from graphs.questions.expert import Topic
from graphs.questions.experts import trends
from graphs.questions.parser import grammar
from graphs.questions.parser import names as name_parser
from graphs.questions.parser.grammar import ParsedQuestion
from graphs.questions.parser.names import KnownNames, parse_with_names, resolve_workload_name
from graphs.tools import periods
from graphs.tools.targets import UnknownNameError

MAX_TASKS = 8
MAX_AMBIGUOUS_NAMES = 4
MAX_NAME_LOOKUPS = 2
ORIGIN_REFERENCE = re.compile("(?<!what is )(?<!what's )(?<!where is )the origin(?![a-z-])|源头(?![是在])")

SELF_REFERENCE = re.compile(r"\b(?:is it|are we)\b|它|我们", re.ASCII)

TaskSubject = Target | str | None  # a workload or node, a namespace, or no subject


class NotUnderstoodError(DeclinedError):
    """The rules cannot parse the question. The caller may fall back to a model."""

    def __init__(self, parsed: ParsedQuestion, hint: str = "") -> None:
        unknown = parsed.unknown_words
        quoted = format_list([f"“{truncate_text(word, 60)}”" for word in dict.fromkeys(unknown)], 3)
        reason = f"I do not know {quoted}, as a word or as a name." if unknown else "I did not understand that."
        reason_zh = f"我不认识 {quoted}。" if unknown else "我没有理解这个问题。"
        if len(parsed.topics) == len(parsed.names) == 1:
            (topic,), (name,) = parsed.topics, parsed.names
            reason += f" The nearest that I can answer: {topic.example.replace('SERVICE', name)}"
            reason_zh += f"我能回答的最接近的问题：{topic.example_zh.replace('SERVICE', name)}"
        super().__init__(reason + hint, reason_zh + hint)
        self.parsed, self.hint = parsed, hint


async def route_by_rules(context: ReadContext, question: Question, known_names: KnownNames) -> list[QuestionTask]:
    text = ORIGIN_REFERENCE.sub(f" {question.origin.path} ", question.text) if question.origin else question.text
    text = name_parser.correct_spelling(name_parser.normalize_spacing(text, known_names), known_names)
    definite, ambiguous = name_parser.find_name_candidates(text, known_names)
    definite |= await _resolve_unknown_words(context, text, definite)
    if len(ambiguous) > MAX_AMBIGUOUS_NAMES:
        raise _build_ambiguity_error(ambiguous)
    subsets = [set(subset) for size in range(len(ambiguous) + 1) for subset in combinations(ambiguous, size)]
    parses = [parse_with_names(text, definite | subset) for subset in subsets]
    complete_parses = [parsed for parsed in parses if _is_complete(parsed, question)]
    if not complete_parses:
        raise _build_parse_error(parses[0], question)
    if len(complete_parses) > 1 and not all(parsed.search_topic for parsed in complete_parses):
        raise _build_ambiguity_error(ambiguous)
    return await build_tasks(context, question, complete_parses[-1], known_names)


async def _resolve_unknown_words(context: ReadContext, text: str, definite: set[str]) -> set[str]:
    """Return the unknown words in `text` that name a Service or a node, or are a path such as shop/payments."""
    parsed = parse_with_names(text, definite)
    unresolved = [word for word in dict.fromkeys(parsed.unknown_words) if grammar.WORD.fullmatch(word)]
    if parsed.search_topic:
        return set()
    paths = {word for word in unresolved if "/" in word}
    if not set(parsed.unknown_words) <= set(unresolved) or len(unresolved) - len(paths) > MAX_NAME_LOOKUPS:
        return set()
    # "restart" is recognized only next to a name, so resolving one name may eliminate all unknown words.
    candidates = unresolved[:MAX_NAME_LOOKUPS]
    sufficient = [word for word in candidates if not parse_with_names(text, definite | {word}).unknown_words]
    unresolved = sufficient or unresolved
    for word in set(unresolved) - paths:
        try:
            await resolve_workload_name(context, word, None)
        except UnknownNameError as error:
            raise NotUnderstoodError(parsed, "" if parsed.names else error.hint) from None
    return set(unresolved)


def _is_complete(parsed: ParsedQuestion, question: Question) -> bool:
    if parsed.search_topic:
        return True
    has_single_topics = all(len(clause.main_topics) <= 1 for clause in parsed.clauses)
    return bool(parsed.topics and has_single_topics and not parsed.unknown_words and (parsed.names or question.target))


def _build_parse_error(parsed: ParsedQuestion, question: Question) -> DeclinedError:
    if parsed.topics and not parsed.unknown_words and not (parsed.names or question.target):
        return DeclinedError("Which service? Name it in the question.", "请在问题中写明服务名。")
    return NotUnderstoodError(parsed)


def _build_ambiguity_error(ambiguous: set[str]) -> DeclinedError:
    name_list = format_list(sorted(ambiguous))
    return DeclinedError(
        f"{name_list} could be a word or a name here. Write a name in backticks, or as NAMESPACE/NAME.",
        f"{name_list} 既可能是普通词，也可能是名称。请把名称写成 命名空间/名称。",
    )


async def build_tasks(
    context: ReadContext, question: Question, parsed: ParsedQuestion, known_names: KnownNames
) -> list[QuestionTask]:
    if len(parsed.periods) > 1 or len(parsed.quantiles) > 1:
        raise DeclinedError(
            "Ask about one period and one percentile at a time.", "一次只能问一个时间范围和一个分位数。"
        )
    seconds, quantile = next(map(periods.validate_period, parsed.periods), None), next(iter(parsed.quantiles), None)
    if search_topic := parsed.search_topic:
        workload_names = [name for name in parsed.names if name in known_names.workloads]
        is_named = len(workload_names) == 1
        subject = await _resolve_subject(context, workload_names, known_names) if is_named else question.target
        pairs = [(search_topic, subject)]
    else:
        pairs = await _pair_topics_with_subjects(context, question, parsed, known_names)
    for topic, subject in pairs:
        is_trend = topic.name in trends.TREND_TOPICS and trends.mentions_trend(question.text)
        _validate_task(topic, subject, seconds, parsed.is_past_tense and not is_trend)
        if topic.name in ("onset", "cause") and trends.mentions_trend(question.text, trends.FALLING):
            raise DeclinedError("I can date and explain trouble, but not a recovery.", "我只能分析故障，不能分析恢复。")
    has_subject = parsed.names or SELF_REFERENCE.search(question.text)
    if not has_subject and any(topic.name == "affected" for topic in parsed.topics):
        raise DeclinedError("I cannot list what is affected. Name a service.", "我无法列出受影响的服务，请写明服务名。")
    if quantile and not any(topic.name == "latency" for topic, _ in pairs):
        raise DeclinedError("I give percentiles only of latency.", "只有延迟可以按分位数查询。")
    return [
        QuestionTask(
            topic=topic.name,
            question=question,
            target=subject if isinstance(subject, Target) else None,
            namespace=subject if isinstance(subject, str) else None,
            seconds=seconds,
            quantile=quantile,
        )
        for topic, subject in pairs
    ]


async def _pair_topics_with_subjects(
    context: ReadContext, question: Question, parsed: ParsedQuestion, known_names: KnownNames
) -> list[tuple[Topic, TaskSubject]]:
    """Return the (topic, subject) pairs of `parsed`.

    If every clause has a topic and a name, there is one pair per clause. If not, every topic is paired with every
    subject.
    """
    clauses = [clause for clause in parsed.clauses if clause.topics or clause.names]
    if len(clauses) > MAX_TASKS or len(parsed.topics) * len(parsed.names) > 2 * MAX_TASKS:
        raise _build_task_limit_error()
    subjects = [await _resolve_subject(context, clause.names, known_names) for clause in clauses if clause.names]
    complete_count = sum(bool(clause.topics and clause.names) for clause in clauses)
    if 1 < complete_count < len(clauses):
        raise DeclinedError("I cannot tell which name goes with what. Ask one at a time.", "请分开提问。")
    if complete_count == len(clauses):
        pairs = [(clause.main_topics[0], subject) for clause, subject in zip(clauses, subjects, strict=True)]
    else:
        pairs = [(topic, subject) for subject in subjects or [question.target] for topic in parsed.topics]
    if len(pairs := list(dict.fromkeys(pairs))) > MAX_TASKS:
        raise _build_task_limit_error()
    return pairs


def _build_task_limit_error() -> DeclinedError:
    return DeclinedError(f"Ask for at most {MAX_TASKS} things at a time.", f"一次最多问 {MAX_TASKS} 项。")


async def _resolve_subject(context: ReadContext, names: list[str], known_names: KnownNames) -> TaskSubject:
    """Return the subject for `names`, which holds one name, or a name and its namespace.

    A workload takes precedence over a namespace of the same name.
    """
    match list(dict.fromkeys(names)):
        case [name] if name in known_names.namespaces and name not in known_names.workloads:
            return name
        case [name]:
            return await resolve_workload_name(context, name, None)
        case [first, second] if (first in known_names.namespaces) != (second in known_names.namespaces):
            namespace, name = (first, second) if first in known_names.namespaces else (second, first)
            return await resolve_workload_name(context, name, namespace)
    raise DeclinedError(
        f"I cannot tell how {format_list(names)} relate here. To ask about each, join them with “and”.",
        f"我不清楚 {format_list(names)} 之间的关系。如需分别查询，请用“和”连接。",
    )


def _validate_task(topic: Topic, subject: TaskSubject, seconds: int | None, is_past_tense: bool) -> None:
    if seconds and not topic.supports_period:
        raise DeclinedError(f"I cannot tell {topic.name} for a period. Ask without one.", "这类问题不能指定时间范围。")
    if is_past_tense and not (seconds or topic.is_historical or topic.is_search):
        raise DeclinedError(
            "I can tell how things are now, or over a period such as “in the last 30 minutes”.",
            "我只能回答当前的情况，或“最近 30 分钟”这样的时间范围。",
        )
    if isinstance(subject, str) and not topic.supports_namespace:
        raise DeclinedError(f"{subject} is a namespace. Name a service in it.", f"{subject} 是命名空间，请写明服务名。")
    if isinstance(subject, Target) and subject.kind == "Node" and not topic.supports_node:
        raise DeclinedError(f"{subject.name} is a node. Name a service.", f"{subject.name} 是节点，请写明服务名。")
