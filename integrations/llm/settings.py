from datetime import timedelta
from typing import Literal, Self

from pydantic import Field, HttpUrl, model_validator

from graphs.models.policy import Duration, SettingsSection
from integrations.http.settings import HeaderSecret


class ModelEndpoint(SettingsSection):
    provider: Literal["openai", "anthropic"] = Field(
        "openai", description="`anthropic`, or `openai` for any server with that API"
    )
    url: HttpUrl | None = Field(None, description="The API's base address, which for `openai` usually ends in `/v1`")
    name: str | None = Field(None, min_length=1, description="The model's name at that server")
    token: HeaderSecret = Field(None, description="The API key. A local server may need none")
    timeout: Duration = Field(timedelta(seconds=30), description="The timeout of a whole call. Calls are not retried")
    reply_tokens: int = Field(
        600, ge=16, le=32_000, description="The maximum tokens in a reply, including any reasoning"
    )
    json_schema: bool = Field(True, description="Disable it for a server that rejects a JSON schema for the reply")

    @model_validator(mode="after")
    def _validate_endpoint(self) -> Self:
        if (self.url or self.name or self.token) and not (self.url and self.name):
            raise ValueError("a model needs both url and name")
        if self.url and (self.url.username or self.url.password or self.url.query):
            raise ValueError("write the url without a password or a query, and put the key in token")
        return self


class ModelSettings(SettingsSection):
    cheap: ModelEndpoint = Field(ModelEndpoint(), description="Routes questions and summarises")
    strong: ModelEndpoint = Field(
        ModelEndpoint(),
        description="The same keys as `cheap`. This model gives an opinion if the rules find no cause for a severe "
        "incident",
    )
    explain_incidents: bool = Field(True, description="If false, models are used only for questions")
    tokens_per_incident: int = Field(
        30_000,
        ge=0,
        description="The limit on input and output tokens per incident, for both tiers, including its questions",
    )
    tokens_per_day: int = Field(
        1_000_000, ge=0, description="The limit on input and output tokens per UTC day, for all replicas"
    )

    @model_validator(mode="after")
    def _require_cheap_tier(self) -> Self:
        if self.strong.url and not self.cheap.url:
            raise ValueError("set cheap too. With one model, set only cheap")
        return self
