import base64
import re
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, HttpUrl, SecretStr, ValidationError, model_validator

from graphs.models.policy import Duration, SettingsSection
from integrations.http.settings import Secret

MAX_DESTINATIONS = 16
MIN_KEY_BYTES = 24  # the minimum in the Standard Webhooks specification


def decode_signing_key(secret: SecretStr) -> bytes:
    with suppress(ValueError):
        key = base64.b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)
        if len(key) >= MIN_KEY_BYTES:
            return key
    raise ValueError(f"write at least {MIN_KEY_BYTES} bytes in base64, as from: echo whsec_$(openssl rand -base64 32)")


def _validate_signing_key(secret: SecretStr | None) -> SecretStr | None:
    if secret:
        decode_signing_key(secret)
    return secret


def _validate_url(url: SecretStr | None) -> SecretStr | None:
    try:
        return url and SecretStr(str(HttpUrl(url.get_secret_value())))
    except ValidationError:
        raise ValueError("write an http:// or https:// address") from None


def _validate_destination_names(urls: object) -> object:
    """Validate the keys of `urls` before pydantic does: its error would quote the key, which may be a secret URL."""
    if not isinstance(urls, dict) or not all(re.fullmatch("[a-z0-9_-]{1,40}", str(name)) for name in urls):
        raise ValueError("write `name: URL` for each, with a short name of small letters, digits, - and _")
    return urls


class OutboundWebhookSettings(SettingsSection):
    url: Annotated[Secret, AfterValidator(_validate_url)] = Field(
        None, description="The URL that receives each report as signed JSON"
    )
    secret: Annotated[Secret, AfterValidator(_validate_signing_key)] = Field(
        None, description="The signing key: `whsec_` and at least 24 bytes in base64."
    )

    @model_validator(mode="after")
    def _require_secret(self) -> Self:
        if self.url and not self.secret:
            raise ValueError("it needs a secret to sign with, as from: echo whsec_$(openssl rand -base64 32)")
        return self


class ReportSettings(SettingsSection):
    apprise: Annotated[dict[str, Secret], BeforeValidator(_validate_destination_names)] = Field(
        {}, max_length=MAX_DESTINATIONS, description="Apprise URLs, each under a name of your choice."
    )
    webhook: OutboundWebhookSettings = Field(OutboundWebhookSettings(), description="A signed outgoing webhook.")
    timeout: Duration = Field(timedelta(seconds=10), description="The timeout of one delivery attempt")
