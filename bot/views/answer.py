"""Renders the answer to a question as a card and as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

from bot.models.public_json import dump_public_json
from bot.views.components import render_paragraph
from graphs.models.card import Card, Link, Paragraph
from graphs.models.diagnosis import Claim
from graphs.models.questions import QuestionReply

MAX_HEADLINE_LENGTH = 280  # slightly below the length at which Slack headlines are truncated
TRANSLATIONS = {
    "can_ask": ("You can ask", "可以这样问"),
    "unseen": ("Could not see", "未能读取"),
    "read_as": ("A model read your question as", "模型对问题的理解"),
    "summary": ("Summary by a model ({})", "模型摘要（{}）"),
    "evidence": ("Evidence", "证据"),
    "below": ("The answer is below.", "回答如下。"),
}


def render_answer_card(reply: QuestionReply, next_steps: Sequence[str] = ()) -> Card:
    def translate_label(key: str) -> str:
        return TRANSLATIONS[key][reply.language == "zh"]

    headline, *body_lines = [result.get_headline(reply.language) for result in reply.results] or [reply.reason]
    if len(headline) > MAX_HEADLINE_LENGTH:
        headline, body_lines = translate_label("below"), [headline, *body_lines]
    paragraphs = [
        *render_paragraph([*body_lines, *next_steps]),
        *render_paragraph([reply.interpretation], translate_label("read_as")),
        *render_paragraph([f"{gap.what}: {gap.reason}" for gap in reply.gaps], translate_label("unseen"), "bullets"),
        *render_paragraph(reply.can_ask, translate_label("can_ask"), "bullets"),
        *render_paragraph(reply.summary, translate_label("summary").format(reply.model), "bullets"),
        *_render_evidence(reply, translate_label("evidence")),
    ]
    return Card(headline=headline, paragraphs=tuple(paragraphs))


def _render_evidence(reply: QuestionReply, heading: str) -> Iterator[Paragraph]:
    sources = list(dict.fromkeys(claim.source for claim in reply.evidence))

    def format_claim(claim: Claim) -> str:
        return f"{claim.text} [{sources.index(claim.source) + 1}, {claim.at:%m-%d %H:%M:%S} UTC]"

    for contribution in reply.expert_results:
        task, claims = contribution.task, contribution.result.claims
        subject_suffix = f": {task.target or task.topic}" if len(reply.expert_results) > 1 else ""
        links = tuple(Link(label=claim.source, url=claim.url) for claim in claims if claim.url)
        title = f"{heading} ({contribution.expert}{subject_suffix})"
        for bullet_list in render_paragraph([*map(format_claim, claims)], title, "bullets"):
            yield bullet_list.model_copy(update={"links": tuple(dict.fromkeys(links))})
    yield from render_paragraph([f"[{number}] {source}" for number, source in enumerate(sources, 1)], style="code")


def render_answer_json(reply: QuestionReply) -> dict[str, Any]:
    answers = [
        {
            "expert": contribution.expert,
            "text": contribution.result.get_headline(reply.language),
            "figures": contribution.result.figures,
            "topic": contribution.task.topic,
            "target": contribution.task.target,
            "namespace": contribution.task.namespace,
            "evidence": contribution.result.claims,
        }
        for contribution in reply.expert_results
    ]
    model_output = {"read_as": reply.interpretation, "summary": reply.summary}
    fields = {"status": reply.status, "reason": reply.reason, "gaps": reply.gaps, "can_ask": reply.can_ask}
    by_model = model_output if reply.interpretation or reply.summary else None
    return dump_public_json(fields | {"answers": answers, "by_model": by_model})
