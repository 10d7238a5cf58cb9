"""The explanation graph. Its input is a final verdict, and its only output is text."""

import operator
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime

from graphs.errors import BackendError
from graphs.explanation.prompts import build_evidence, build_statements_prompt
from graphs.explanation.verifier import get_cited_facts, verify_statements
from graphs.models.diagnosis import Verdict
from graphs.models.explanation import ModelEvidence, ModelExplanation, RejectedStatement, Statements, Tier
from graphs.ports import LanguageModel

UNEXPLAINED_CAUSES = ("unclear", "service_wide")  # tied causes, or a failure without a detected cause
TASK_PROMPTS: dict[Tier, str] = {
    "cheap": "Explain this incident to the on-call engineer: what is wrong, and what shows it.",
    "strong": "The rules named no single cause for this incident. Say which cause the facts favour, and why.",
}


@dataclass(frozen=True)
class ExplanationContext:
    """The dependencies of the explanation graph, which exclude cluster access."""

    model: LanguageModel
    incident: str | None = None
    opinions_enabled: bool = True


class ExplanationState(TypedDict, total=False):
    subject: str
    verdict: Verdict
    evidence: ModelEvidence
    drafts: Annotated[dict[Tier, Statements], operator.or_]
    failures: Annotated[list[str], operator.add]
    advice: list[ModelExplanation]
    dropped: list[RejectedStatement]


async def gather_evidence(state: ExplanationState) -> ExplanationState:
    verdict = state["verdict"]
    return {"evidence": build_evidence(state["subject"], verdict.evidence, f"The rules concluded: {verdict.headline}")}


def select_draft_nodes(state: ExplanationState, runtime: Runtime[ExplanationContext]) -> list[str]:
    verdict = state["verdict"]
    needs_opinion = verdict.severe and verdict.cause in UNEXPLAINED_CAUSES and runtime.context.opinions_enabled
    return ["summarise", "give_opinion"] if needs_opinion else ["summarise"]


def build_draft_node(tier: Tier) -> Callable[..., Awaitable[ExplanationState]]:
    async def draft_statements(state: ExplanationState, runtime: Runtime[ExplanationContext]) -> ExplanationState:
        prompt, context = build_statements_prompt(TASK_PROMPTS[tier], state["evidence"]), runtime.context
        try:
            return {"drafts": {tier: await context.model.generate_reply(tier, prompt, Statements, context.incident)}}
        except BackendError as error:
            return {"failures": [str(error)]}

    return draft_statements


async def verify_drafts(state: ExplanationState, runtime: Runtime[ExplanationContext]) -> ExplanationState:
    evidence, advice, dropped = state["evidence"], [], list[RejectedStatement]()
    for tier, draft in sorted(state["drafts"].items()):
        result = verify_statements(draft.statements, evidence)
        dropped += result.rejected
        if result.accepted:
            explanation = ModelExplanation(
                tier=tier,
                model=runtime.context.model.get_model_name(tier),
                statements=result.accepted,
                cited_facts=get_cited_facts(result.accepted, evidence),
                rejected_count=len(result.rejected),
            )
            advice.append(explanation)
    return {"advice": advice, "dropped": dropped}


def build_explanation_graph() -> CompiledStateGraph[ExplanationState, ExplanationContext]:
    graph = StateGraph(ExplanationState, context_schema=ExplanationContext)
    graph.add_node("gather", gather_evidence)
    graph.add_node("summarise", build_draft_node("cheap"))
    graph.add_node("give_opinion", build_draft_node("strong"))
    graph.add_node("verify", verify_drafts)
    graph.add_edge(START, "gather")
    graph.add_conditional_edges("gather", select_draft_nodes, ["summarise", "give_opinion"])
    graph.add_edge("summarise", "verify")
    graph.add_edge("give_opinion", "verify")
    graph.add_edge("verify", END)
    return graph.compile()
