"""The port for language models."""

from typing import Protocol

lazy from langchain_core.language_models import BaseChatModel

from graphs.models.base import Model
from graphs.models.explanation import Prompt, Tier


class LanguageModel(Protocol):
    """A language model client. Each call is masked, and counts against the daily and per-`incident` token limits.

    A call raises `BackendError` on an outage, a timeout, a malformed reply or an exhausted limit.
    """

    def get_model_name(self, tier: Tier) -> str: ...

    def get_chat_model(self, tier: Tier, incident: str | None = None) -> BaseChatModel:
        """Return an asynchronous chat model that supports `bind_tools`."""

    async def generate_reply[T: Model](
        self, tier: Tier, prompt: Prompt, schema: type[T], incident: str | None = None
    ) -> T:
        """Return the chat model's reply to `prompt` as an instance of `schema`."""
