"""Builds each provider's LangChain client, restricted to the configured URL and without retries."""

from collections.abc import AsyncIterator
from types import ModuleType
from typing import Any, NamedTuple

import httpx2
from langchain_core.language_models import BaseChatModel
lazy import anthropic
lazy import openai
lazy from langchain_anthropic import ChatAnthropic
lazy from langchain_openai import ChatOpenAI

from integrations.http.environment import find_proxy, get_tls_context
from integrations.llm.settings import ModelEndpoint

MAX_RESPONSE_BYTES = 2**20
PLACEHOLDER_API_KEY = "none"  # or the client would send a key from the environment to the configured server


class LlmProvider(NamedTuple):
    client: BaseChatModel
    sdk: ModuleType  # both SDKs define the same API error classes, but with no common base class
    error_type: type[Exception]
    truncation_errors: tuple[Any, ...] = ()


def build_provider(endpoint: ModelEndpoint) -> LlmProvider:
    options: dict[str, Any] = {
        "model": endpoint.name,
        "base_url": str(endpoint.url).rstrip("/"),
        "api_key": endpoint.token or PLACEHOLDER_API_KEY,
        "max_tokens": endpoint.reply_tokens,
        "timeout": endpoint.timeout.total_seconds(),
        "max_retries": 0,
        "disable_streaming": True,
        # This client follows no redirects and keeps no idle connections, so it needs no closing.
        "http_async_client": httpx2.AsyncClient(
            trust_env=False,
            proxy=find_proxy(str(endpoint.url)),
            verify=get_tls_context(),
            limits=httpx2.Limits(max_keepalive_connections=0),
            headers={"Accept-Encoding": "identity"},
            event_hooks={"response": [_limit_response_size]},
        ),
    }
    if endpoint.provider == "anthropic":
        return LlmProvider(ChatAnthropic(**options, anthropic_proxy=None), anthropic, anthropic.AnthropicError)
    client = ChatOpenAI(**options, openai_proxy=None, use_responses_api=False)
    return LlmProvider(client, openai, openai.OpenAIError, (openai.LengthFinishReasonError,))


class _SizeLimitedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
                raise httpx2.ReadError("its answer is larger than 1 MiB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _limit_response_size(response: httpx2.Response) -> None:
    assert isinstance(response.stream, httpx2.AsyncByteStream)
    response.stream = _SizeLimitedStream(response.stream)
