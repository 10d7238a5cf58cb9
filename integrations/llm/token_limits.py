"""The two-tier language model behind `Context.model`, and its token limits."""

from collections import Counter
from collections.abc import Callable, Mapping
from datetime import date
from functools import partial
from typing import NamedTuple, Protocol

lazy from langchain_core.messages import AIMessage

from graphs.errors import BackendError
from graphs.models.base import Model
from graphs.models.explanation import Prompt, Tier
from graphs.ports import Clock
from integrations.llm.client import ChatRequest, LlmClient, ModelError, TokenUsage, build_messages
from integrations.llm.settings import ModelSettings
lazy from integrations.llm.chat_model import LimitedChatModel

LIMIT_MESSAGE = "The model was not asked: it could pass"


class TokenAccount(NamedTuple):
    day: date
    incident: str | None


class TokenLimitError(BackendError):
    pass


class TokenUsageStore(Protocol):
    async def reserve_tokens(self, account: TokenAccount, token_count: int, limits: ModelSettings) -> None:
        """Add `token_count` to `account`. Raise `TokenLimitError`, adding nothing, if that would exceed `limits`."""

    async def adjust_tokens(self, account: TokenAccount, token_delta: int) -> None: ...


def enforce_token_limits(account: TokenAccount, day_total: int, incident_total: int, limits: ModelSettings) -> None:
    """Raise `TokenLimitError` if `day_total` or `incident_total`, which include the next call, exceeds its limit."""
    if day_total > limits.tokens_per_day:
        raise TokenLimitError(f"{LIMIT_MESSAGE} models.tokens_per_day, {limits.tokens_per_day:,}.")
    if account.incident and incident_total > limits.tokens_per_incident:
        raise TokenLimitError(f"{LIMIT_MESSAGE} models.tokens_per_incident, {limits.tokens_per_incident:,}.")


class MemoryTokenUsageStore:
    """Counts tokens in memory, for CLI commands that have no database."""

    def __init__(self) -> None:
        self._usage: Counter[date | str | None] = Counter()

    async def reserve_tokens(self, account: TokenAccount, token_count: int, limits: ModelSettings) -> None:
        day_total, incident_total = (self._usage[key] + token_count for key in account)
        enforce_token_limits(account, day_total, incident_total, limits)
        await self.adjust_tokens(account, token_count)

    async def adjust_tokens(self, account: TokenAccount, token_delta: int) -> None:
        self._usage.update(dict.fromkeys(account, token_delta))


class TokenLimitedModel:
    def __init__(
        self,
        clients: Mapping[Tier, LlmClient],
        limits: ModelSettings,
        usage_store: TokenUsageStore,
        clock: Clock,
        on_usage: Callable[[Tier, TokenUsage], None] = lambda tier, tokens: None,
    ) -> None:
        self._clients, self._limits, self._usage_store = clients, limits, usage_store
        self._clock, self._on_usage = clock, on_usage

    def get_model_name(self, tier: Tier) -> str:
        return self._clients[self._resolve_tier(tier)].endpoint.name or ""

    def get_chat_model(self, tier: Tier, incident: str | None = None) -> LimitedChatModel:
        return LimitedChatModel(send_request=partial(self._send_request, self._resolve_tier(tier), incident))

    async def generate_reply[T: Model](
        self, tier: Tier, prompt: Prompt, schema: type[T], incident: str | None = None
    ) -> T:
        message = await self.get_chat_model(tier, incident).ainvoke(build_messages(prompt, schema), reply_type=schema)
        return schema.model_validate_json(message.text)

    async def _send_request(self, tier: Tier, incident: str | None, request: ChatRequest) -> AIMessage:
        """Reserve the maximum token usage of `request`, send it, then adjust the reservation to the actual usage. The
        reservation remains if the usage is never known, for example after a crash."""
        account = TokenAccount(self._clock().date(), incident)
        max_usage, usage = self._clients[tier].compute_max_usage(request), None
        await self._usage_store.reserve_tokens(account, sum(max_usage), self._limits)
        try:
            reply, usage = await self._clients[tier].send_request(request)
        except ModelError as error:
            usage = error.usage
            raise
        finally:
            self._on_usage(tier, usage or max_usage)
            if usage:
                await self._usage_store.adjust_tokens(account, sum(usage) - sum(max_usage))
        return reply

    def _resolve_tier(self, tier: Tier) -> Tier:
        """Return `tier` if it is configured, otherwise "cheap"."""
        return tier if tier in self._clients else "cheap"


def build_llm_clients(settings: ModelSettings) -> dict[Tier, LlmClient]:
    clients_by_tier: dict[Tier, LlmClient] = {"cheap": LlmClient(settings.cheap), "strong": LlmClient(settings.strong)}
    return {tier: client for tier, client in clients_by_tier.items() if client.endpoint.url}


def build_cli_model(settings: ModelSettings, clock: Clock) -> TokenLimitedModel | None:
    clients = build_llm_clients(settings)
    return TokenLimitedModel(clients, settings, MemoryTokenUsageStore(), clock) if clients else None
