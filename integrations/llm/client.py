"""A client for one language model: sends one request within its timeout, and reports the token usage."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import ValidationError
lazy import httpx2
lazy from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from graphs.errors import BackendError, ErrorReason
from graphs.formatting import format_count
from graphs.masking import build_excerpt
from graphs.masking.registry import replace_encodings
from graphs.models.base import Model
from graphs.models.explanation import Prompt
from integrations.http.credentials import list_encodings
from integrations.llm.settings import ModelEndpoint
lazy from integrations.llm.providers import LlmProvider, build_provider

MESSAGE_OVERHEAD_TOKENS, TOOL_OVERHEAD_TOKENS = 150, 1000  # added by the server's chat template and tool instructions
OVERLOADED_STATUSES = (503, 529)
MALFORMED_REPLY_MESSAGE = "The model's reply was not in the form asked for."
# The SDKs do not validate responses, so a malformed one raises any of these on first use.
MALFORMED_RESPONSE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


class TokenUsage(NamedTuple):
    input: int
    output: int


NO_USAGE = TokenUsage(0, 0)


class ChatRequest(NamedTuple):
    messages: Sequence[BaseMessage]
    stop: list[str] | None = None
    tools: Sequence[dict[str, Any]] = ()  # in OpenAI's format, which both providers' clients accept
    tool_choice: str | None = None
    reply_type: type[Model] | None = None  # if set, the reply's content is the JSON of a valid instance


class ModelError(BackendError):
    def __init__(
        self,
        message: str,
        usage: TokenUsage | None = None,
        *,
        reason: ErrorReason = ErrorReason.MALFORMED,
        status: int | None = None,
    ) -> None:
        super().__init__(message, reason=reason, status=status)
        self.usage = usage  # None if the call's token usage is unknown


class LlmClient:
    def __init__(self, endpoint: ModelEndpoint) -> None:
        self.endpoint = endpoint
        self._provider: LlmProvider | None = None

    def load_provider(self) -> LlmProvider:
        """Return the cached provider. The first call imports its SDK, which takes several seconds."""
        try:
            self._provider = self._provider or build_provider(self.endpoint)
        except ModuleNotFoundError as error:
            message = f"This model needs {error.name}. In the checkout: pip install '.[{self.endpoint.provider}]'"
            raise ModelError(message, NO_USAGE, reason=ErrorReason.MISSING_PACKAGE) from None
        except ConnectionError as error:  # an unsupported proxy
            message = f"The model could not be reached: {error}"
            raise ModelError(message, NO_USAGE, reason=ErrorReason.UNREACHABLE) from None
        return self._provider

    def compute_max_usage(self, request: ChatRequest) -> TokenUsage:
        """Return an upper bound on the tokens that `request` uses, by counting bytes: a token is at least one byte."""
        parts: list[object] = [message.content for message in request.messages]
        parts += [message.tool_calls for message in request.messages if isinstance(message, AIMessage)]
        parts += [list(request.tools), request.reply_type.model_json_schema() if request.reply_type else ""]
        texts = [part if isinstance(part, str) else json.dumps(part) for part in parts if part]
        overhead = MESSAGE_OVERHEAD_TOKENS * len(request.messages) + TOOL_OVERHEAD_TOKENS * bool(request.tools)
        return TokenUsage(len("".join(texts).encode()) + overhead, self.endpoint.reply_tokens)

    async def send_request(self, request: ChatRequest) -> tuple[AIMessage, TokenUsage | None]:
        """Send `request`. Return the reply, and its token usage if the server reported one."""
        provider = self._provider or await asyncio.to_thread(self.load_provider)
        try:
            async with asyncio.timeout(self.endpoint.timeout.total_seconds()):
                message = await self._invoke_client(provider, request)
            text, usage = message.text, _extract_usage(message)
        except TimeoutError, provider.sdk.APITimeoutError:
            description = f"The model did not answer within {self.endpoint.timeout.total_seconds():g} s."
            raise ModelError(description, reason=ErrorReason.TIMEOUT) from None
        except provider.error_type as error:
            raise self._translate_error(provider, error) from None
        except MALFORMED_RESPONSE_ERRORS:
            raise ModelError(MALFORMED_REPLY_MESSAGE) from None
        if request.reply_type:
            message.content = self._parse_reply(text, request.reply_type, usage).model_dump_json()
        return message, usage

    async def _invoke_client(self, provider: LlmProvider, request: ChatRequest) -> AIMessage:
        client, messages, stop = provider.client, request.messages, request.stop
        if request.tools:
            return await client.bind_tools(request.tools, tool_choice=request.tool_choice).ainvoke(messages, stop=stop)
        if not (request.reply_type and self.endpoint.json_schema):
            return await client.ainvoke(messages, stop=stop)
        schema = request.reply_type.model_json_schema()
        structured_client: Any = client.with_structured_output(schema, method="json_schema", include_raw=True)
        message: AIMessage = (await structured_client.ainvoke(messages))["raw"]
        return message

    def _parse_reply(self, text: str, reply_type: type[Model], usage: TokenUsage | None) -> Model:
        text = text.rpartition("</think>")[2]  # some models surround the JSON with a code fence or with reasoning
        try:
            return reply_type.model_validate_json(text[text.find("{") : text.rfind("}") + 1], extra="ignore")
        except ValidationError:
            if usage and usage.output >= self.endpoint.reply_tokens:
                raise self._build_truncation_error(usage) from None
            raise ModelError(MALFORMED_REPLY_MESSAGE, usage) from None

    def _build_truncation_error(self, usage: TokenUsage | None) -> ModelError:
        message = f"The model's reply was cut at {format_count(self.endpoint.reply_tokens, 'token')}."
        return ModelError(message, usage, reason=ErrorReason.INCOMPLETE)

    def _translate_error(self, provider: LlmProvider, error: Exception) -> ModelError:
        if isinstance(error, provider.truncation_errors):
            usage = error.completion.usage
            return self._build_truncation_error(usage and _validate_usage(usage.prompt_tokens, usage.completion_tokens))
        if isinstance(error, provider.sdk.APIStatusError):
            status = error.status_code
            is_unbilled = status < 500 or status in OVERLOADED_STATUSES  # a gateway may time out while the model runs
            message = f"The model's server answered {status}: {self._format_error(error)}"
            return ModelError(message, NO_USAGE if is_unbilled else None, status=status)
        if not isinstance(error, provider.sdk.APIConnectionError):
            return ModelError(MALFORMED_REPLY_MESSAGE)
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__:
            causes.append(cause)
        never_sent = any(isinstance(cause, httpx2.ConnectError) for cause in causes)
        reason = self._format_error(next(cause for cause in reversed(causes) if str(cause)))
        message = f"The model could not be reached: {reason}"
        return ModelError(message, NO_USAGE if never_sent else None, reason=ErrorReason.UNREACHABLE)

    def _format_error(self, error: BaseException) -> str:
        """Return an excerpt of `error` with the API key masked, because a server may echo a rejected key."""
        text, api_key = str(getattr(error, "body", None) or error), self.endpoint.token
        encodings = list_encodings([api_key.get_secret_value()] if api_key else [])
        return build_excerpt(replace_encodings(text, encodings), 200)


def build_messages(prompt: Prompt, reply_type: type[Model]) -> list[BaseMessage]:
    """Return the system and user messages for `prompt`, with the schema of `reply_type` appended to the instructions.
    Most servers enforce the schema but do not show it to the model."""
    schema = json.dumps(reply_type.model_json_schema(), separators=(",", ":"), ensure_ascii=False)
    instructions = f"{prompt.instructions} Reply with one JSON object of this schema: {schema}"
    return [SystemMessage(instructions), HumanMessage(prompt.data)]


def _extract_usage(message: AIMessage) -> TokenUsage | None:
    usage = message.usage_metadata
    return _validate_usage(usage["input_tokens"], usage["output_tokens"]) if usage else None


def _validate_usage(*counts: int) -> TokenUsage | None:
    """Return `counts` as a `TokenUsage`, or None unless each is an integer between 1 and 2**24 - 1."""
    return TokenUsage(*counts) if all(isinstance(count, int) and 0 < count < 2**24 for count in counts) else None
