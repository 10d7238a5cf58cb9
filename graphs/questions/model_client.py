"""Calls the cheap model tier with a timeout that suits interactive use."""

import asyncio

from graphs.errors import BackendError
from graphs.models.base import Model
from graphs.models.explanation import Prompt
from graphs.models.questions import Question
from graphs.ports import ReadContext

MODEL_TIMEOUT_SECONDS = 15


async def call_cheap_model[T: Model](context: ReadContext, question: Question, prompt: Prompt, schema: type[T]) -> T:
    assert context.model
    incident = str(question.incident) if question.incident else None
    try:
        async with asyncio.timeout(MODEL_TIMEOUT_SECONDS):
            return await context.model.generate_reply("cheap", prompt, schema, incident)
    except TimeoutError:
        raise BackendError(f"The model did not answer within {MODEL_TIMEOUT_SECONDS} s.") from None
