"""Registers every configured credential for masking by value."""

from collections.abc import Iterator

from pydantic import AnyUrl, SecretStr

from bot.settings import Settings, SlackCredentials
from integrations.http.credentials import extract_header_secrets, extract_url_secrets, extract_url_tokens


def list_configured_secrets(settings: Settings, credentials: SlackCredentials) -> list[str]:
    # These two settings are only partly secret: a database name and a tenant header also occur as label values.
    fields = settings.model_dump(exclude={"prometheus": {"headers"}, "database": {"url"}})
    headers = {name: value.get_secret_value() for name, value in settings.prometheus.headers.items() if value}
    url_secrets = extract_url_secrets(settings.database.url.get_secret_value())
    return [*_extract_secrets([fields, credentials.model_dump()]), *extract_header_secrets(headers), *url_secrets]


def _extract_secrets(value: object) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _extract_secrets(item)
    elif isinstance(value, AnyUrl):
        yield from extract_url_secrets(str(value))
    elif isinstance(value, SecretStr):
        yield (secret := value.get_secret_value())
        if "://" in secret:
            yield from (*extract_url_secrets(secret), *extract_url_tokens(secret))
