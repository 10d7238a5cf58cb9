"""Runs each question and grades its answer as right, declined or wrong."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from graphs.models.policy import Policy
from graphs.models.questions import Question, QuestionReply
from graphs.ports import IncidentHistoryReader
from graphs.questions.graph import answer_question
from integrations.simulated.backends import connect_simulated_backends
from tests.support.questions.expected import QuestionCase
from tests.support.questions.fixture import ShopFixture

Grade = Literal["right", "declined", "wrong"]


async def grade_cases(
    cases: Sequence[QuestionCase], history: IncidentHistoryReader | None = None
) -> list[tuple[QuestionCase, QuestionReply, Grade]]:
    fixture, results = ShopFixture(), []
    context = replace(connect_simulated_backends(fixture.main_fleet, Policy()), history=history)
    for case in cases:
        target, origin = (fixture.services[name].target if name else None for name in (case.thread, case.origin))
        reply = await answer_question(context, Question(text=case.text, target=target, origin=origin))
        results.append((case, reply, grade_reply(fixture, case, reply)))
    return results


def grade_reply(fixture: ShopFixture, case: QuestionCase, reply: QuestionReply) -> Grade:
    """Return the grade of `reply` for `case`: "right", "declined" or "wrong". A missing or extra result is "wrong"."""
    if reply.status != "answered":
        return "declined"
    if len(reply.expert_results) != len(case.expectations):
        return "wrong"
    for expected, actual in zip(case.expectations, reply.expert_results, strict=True):
        subject = (
            fixture.services[expected.subject].target if expected.subject in fixture.services else expected.subject
        )
        figures = actual.result.figures | ({"triage": 1} if actual.result.triage_target == subject else {})
        has_expected_subject = subject == (actual.task.target or actual.task.namespace)
        if not has_expected_subject or not expected.predicate(
            fixture, figures, actual.result.get_headline(reply.language)
        ):
            return "wrong"
    return "right"
