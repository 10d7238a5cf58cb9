"""The LangChain chat model that graphs call. Each call is masked, and is sent by a function that applies the limits."""

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, override

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool

from graphs.masking import mask_json
from integrations.llm.client import ChatRequest


class LimitedChatModel(BaseChatModel):
    send_request: Callable[[ChatRequest], Awaitable[AIMessage]]

    @property
    @override
    def _llm_type(self) -> str:
        return "triaged"

    @override
    def bind_tools(self, tools: Sequence[Any], **options: Any) -> Runnable[LanguageModelInput, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **options)

    @override
    def _generate(self, *args: Any, **options: Any) -> ChatResult:
        raise NotImplementedError("LimitedChatModel is asynchronous: call ainvoke.")

    @override
    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: object = None, **options: Any
    ) -> ChatResult:
        """Mask `messages`, send them and return the reply. Raise `TypeError` for an option that `ChatRequest` lacks,
        such as `max_tokens`, because the option could bypass a limit."""
        request = ChatRequest([_mask_message(message) for message in messages], stop, **options)
        return ChatResult(generations=[ChatGeneration(message=await self.send_request(request))])


def _mask_message(message: BaseMessage) -> BaseMessage:
    if isinstance(message, AIMessage):  # the model's own output, whose reasoning blocks are signed
        return message
    try:  # masking JSON as text would remove some of its delimiters
        content = json.dumps(mask_json(json.loads(message.content)), ensure_ascii=False)  # type: ignore[arg-type]
    except ValueError, TypeError, RecursionError:
        content = mask_json(message.content)
    return message.model_copy(update={"content": content})
