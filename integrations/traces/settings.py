import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, HttpUrl, model_validator

from integrations.http.settings import BackendSettings

TRACE_ID_PLACEHOLDER = "{trace_id}"


def _validate_link_template(link: str) -> str:
    if not re.fullmatch(r"https?://[^\s<>|]+", link) or TRACE_ID_PLACEHOLDER not in link:
        raise ValueError(
            f"write an address that holds {TRACE_ID_PLACEHOLDER}, such as https://jaeger.example.com/trace/{TRACE_ID_PLACEHOLDER}"
        )
    return link


class TraceSettings(BackendSettings):
    jaeger_url: HttpUrl | None = Field(None, description="Jaeger's query API")
    tempo_url: HttpUrl | None = Field(None, description="Tempo's query API, instead of Jaeger's")
    link: Annotated[str, AfterValidator(_validate_link_template)] | None = Field(
        None,
        description="The URL of a trace for users, containing `{trace_id}`. Defaults to Jaeger's own page or Tempo's "
        "JSON",
    )

    @model_validator(mode="after")
    def _validate_single_backend(self) -> Self:
        if self.jaeger_url and self.tempo_url:
            raise ValueError("set jaeger_url or tempo_url, not both")
        return self


def build_default_link(url: HttpUrl, path: str) -> str:
    """Return a trace link template on the backend's `url`, with any credentials removed."""
    address = re.sub(r"(?<=://)[^/]*@", "", str(url), count=1).rstrip("/")
    return f"{address}/{path}/{TRACE_ID_PLACEHOLDER}"
