"""The question graph: route, run the tasks in parallel, merge, then optionally summarise and verify."""

import asyncio
import operator
from functools import cache
from typing import Annotated, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime
from langgraph.types import Send

from graphs.errors import BackendError, DeclinedError
from graphs.explanation.prompts import build_evidence, build_statements_prompt
from graphs.explanation.verifier import verify_statements
from graphs.formatting import format_list
from graphs.models.diagnosis import Gap
from graphs.models.explanation import ModelEvidence, Statement, Statements
from graphs.models.questions import ExpertResult, Question, QuestionReply, QuestionTask
from graphs.ports import ReadContext
from graphs.questions import routing
from graphs.questions.experts import EXPERT_BY_TOPIC, TOPICS
from graphs.questions.model_client import call_cheap_model
from graphs.questions.model_routing import route_by_model
from graphs.questions.parser.names import fetch_known_names
from graphs.tools.text import detect_language, normalize_question

EXPERT_TIMEOUT_SECONDS = 45
HELP_PHRASES = ("", "help", "what can i ask", "what can you do", "帮助")
MIN_CLAIMS_FOR_SUMMARY = 3
SummaryDraft = tuple[ModelEvidence, tuple[Statement, ...]]  # the evidence in the prompt, and the model's statements


class QuestionState(TypedDict, total=False):
    question: Question
    tasks: list[QuestionTask]
    contributions: Annotated[list[ExpertResult], operator.add]
    gaps: Annotated[list[Gap], operator.add]
    refusals: Annotated[list[str], operator.add]
    read_as: str
    reply: QuestionReply
    draft: SummaryDraft


async def answer_question(context: ReadContext, question: Question) -> QuestionReply:
    state = await build_graph().ainvoke({"question": question}, context=context.to_read_context())
    reply: QuestionReply = state["reply"]
    return reply


@cache
def build_graph() -> CompiledStateGraph[QuestionState, ReadContext, QuestionState, QuestionState]:
    graph = StateGraph(QuestionState, context_schema=ReadContext)
    graph.add_node("route", route_question)
    graph.add_node("consult", run_task, input_schema=QuestionTask)
    graph.add_node("merge", merge_results)
    graph.add_node("summarise", summarise_reply)
    graph.add_node("verify", verify_summary)
    graph.add_edge(START, "route")
    graph.add_conditional_edges("route", dispatch_tasks, ["consult", "merge"])
    graph.add_edge("consult", "merge")
    graph.add_conditional_edges("merge", select_summary_node, ["summarise", END])
    graph.add_conditional_edges("summarise", lambda state: "verify" if "draft" in state else END, ["verify", END])
    graph.add_edge("verify", END)
    return graph.compile()


async def route_question(state: QuestionState, runtime: Runtime[ReadContext]) -> QuestionState:
    context, question = runtime.context, state["question"]
    try:
        question = question.model_copy(update={"text": normalize_question(question.text)})
        if question.text.strip(" ?!.") in HELP_PHRASES:
            raise DeclinedError("Ask me about a service.", "可以问我某个服务的情况。")
        known = await fetch_known_names(context)
        try:
            return {"question": question, "tasks": await routing.route_by_rules(context, question, known)}
        except routing.NotUnderstoodError as parse_error:
            tasks = await route_by_model(context, question, parse_error, known)
            read_as = format_list([_format_task_title(task) for task in tasks])
            return {"question": question, "tasks": tasks, "read_as": read_as}
    except DeclinedError as error:
        return {"question": question, "refusals": [_localize_reason(error, question)]}
    except BackendError as error:
        return {"question": question, "gaps": [Gap(what="the cluster", reason=str(error))]}


def dispatch_tasks(state: QuestionState) -> list[Send] | str:
    return [Send("consult", task) for task in state.get("tasks", [])] or "merge"  # an empty list would end the run


async def run_task(state: QuestionTask, runtime: Runtime[ReadContext]) -> QuestionState:
    """Run the topic handler for the task `state`, and return the state update.

    A failure is returned as a refusal or a gap, because an exception would fail all parallel branches.
    """
    expert = EXPERT_BY_TOPIC[state.topic]
    gap_title = f"{expert} ({_format_task_title(state)})"
    try:
        async with asyncio.timeout(EXPERT_TIMEOUT_SECONDS):
            result = await TOPICS[state.topic].answer_task(runtime.context, state)
    except DeclinedError as error:
        return {"refusals": [_localize_reason(error, state.question)]}
    except BackendError as error:
        return {"gaps": [Gap(what=gap_title, reason=str(error))]}
    except TimeoutError:
        return {"gaps": [Gap(what=gap_title, reason=f"No answer within {EXPERT_TIMEOUT_SECONDS} s.")]}
    return {"contributions": [ExpertResult(expert=expert, task=state, result=result)]}


async def merge_results(state: QuestionState) -> QuestionState:
    language = detect_language(state["question"].text)
    results = tuple(state["contributions"])
    gaps = tuple(state["gaps"])
    if refusals := state["refusals"]:
        topics = [topic for topic in TOPICS.values() if topic.phrases]
        examples = tuple(topic.example_zh if language == "zh" else topic.example for topic in topics)
        return {"reply": QuestionReply(status="declined", language=language, reason=refusals[0], can_ask=examples)}
    if len(results) < len(gaps):
        reason = "能看到的信息太少，无法回答。" if language == "zh" else "I could see too little to answer."
        return {"reply": QuestionReply(status="could_not_see", language=language, reason=reason, gaps=gaps)}
    gaps = tuple(dict.fromkeys([*gaps, *(gap for item in results for gap in item.result.gaps)]))
    reply = QuestionReply(
        status="answered", language=language, expert_results=results, gaps=gaps, interpretation=state.get("read_as", "")
    )
    return {"reply": reply}


def select_summary_node(state: QuestionState, runtime: Runtime[ReadContext]) -> str:
    return "summarise" if runtime.context.model and needs_summary(state["reply"]) else END


async def summarise_reply(state: QuestionState, runtime: Runtime[ReadContext]) -> QuestionState:
    try:
        return {"draft": await draft_summary(runtime.context, state["question"], state["reply"])}
    except BackendError:  # the summary is optional
        return {}


async def verify_summary(state: QuestionState, runtime: Runtime[ReadContext]) -> QuestionState:
    assert runtime.context.model
    evidence, statements = state["draft"]
    summary = tuple(statement.text for statement in verify_statements(statements, evidence).accepted)
    model_name = runtime.context.model.get_model_name("cheap")
    return {"reply": state["reply"].model_copy(update={"summary": summary, "model": model_name})}


def _format_task_title(task: QuestionTask) -> str:
    subject = task.target or task.namespace
    return f"{task.topic} of {subject}" if subject else task.topic


def _localize_reason(error: DeclinedError, question: Question) -> str:
    return error.reason_zh if detect_language(question.text) == "zh" else str(error)


def needs_summary(reply: QuestionReply) -> bool:
    return len(reply.evidence) >= MIN_CLAIMS_FOR_SUMMARY and not any(result.triage_target for result in reply.results)


async def draft_summary(context: ReadContext, question: Question, reply: QuestionReply) -> SummaryDraft:
    """Return the evidence from `reply` and the model's unverified statements about that evidence.

    `question` is excluded from the evidence, so that its text cannot support a statement.
    """
    # A headline inherits the source of its first claim, so it counts as log text if that claim does.
    headlines = [item.claims[0].model_copy(update={"text": item.headline}) for item in reply.results if item.claims]
    subjects = dict.fromkeys(str(item.task.target or item.task.namespace or "") for item in reply.expert_results)
    evidence = build_evidence(", ".join(subjects), [*headlines, *reply.evidence])
    instructions = f"Answer the question from the facts, in {'Chinese' if reply.language == 'zh' else 'English'}."
    prompt = build_statements_prompt(instructions, evidence, question=question.text)
    return evidence, (await call_cheap_model(context, question, prompt, Statements)).statements
