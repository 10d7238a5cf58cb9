"""A language model stub that returns scripted replies."""

from collections.abc import Callable
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from graphs.errors import BackendError
from graphs.models.base import Model
from graphs.models.explanation import Prompt, Tier

ScriptedReply = BaseModel | dict[str, object] | BackendError


class RecordedModelCall(NamedTuple):
    tier: Tier
    prompt: Prompt
    incident: str | None


class ScriptedModel:
    """Returns `replies` in order, then raises `BackendError`. A callable reply is called with the prompt."""

    def __init__(self, *replies: ScriptedReply | Callable[[Prompt], ScriptedReply]) -> None:
        self.replies = list(replies)
        self.calls: list[RecordedModelCall] = []

    def get_model_name(self, tier: Tier) -> str:
        return f"scripted-{tier}"

    async def generate_reply[T: Model](
        self, tier: Tier, prompt: Prompt, schema: type[T], incident: str | None = None
    ) -> T:
        self.calls.append(RecordedModelCall(tier, prompt, incident))
        reply = self.replies.pop(0) if self.replies else BackendError("The model could not be reached.")
        if callable(reply):
            reply = reply(prompt)
        if isinstance(reply, BackendError):
            raise reply
        try:
            return schema.model_validate(reply)
        except ValidationError:
            raise BackendError("The model's reply was not in the form asked for.") from None
