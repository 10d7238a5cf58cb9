"""The `Source` type, its settings, and helpers for implementing a source."""

import hmac
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import Field

from graphs.models.policy import ServiceKey, SettingsSection
from integrations.http.settings import Secret

type Json = dict[str, Any]
type SignatureVerifier = Callable[[bytes, Mapping[str, str], bytes, datetime], bool]


class BadPayloadError(Exception):
    """The payload is invalid. The message is returned to the sender."""


class SourceSettings(SettingsSection):
    token: Secret = Field(None, description="A bearer token for this source, instead of `webhooks.token`")
    secret: Secret = Field(
        None, description="For `grafana` and `pagerduty`: the key that signs each body, instead of a token"
    )
    services: dict[str, ServiceKey] = Field(
        {}, description="For `pagerduty`: the workload of each of its services, by name or id"
    )


@dataclass(frozen=True)
class Source:
    translate: Callable[[Any, SourceSettings], Any]  # converts the sender's JSON to Alertmanager's format
    verify: SignatureVerifier | None = None  # called with the body, the headers, the secret and the current time
    retries: bool = True  # whether the sender retries after a 503


def is_signature_valid(message: bytes, secret: bytes, signature: str) -> bool:
    expected = hmac.digest(secret, message, "sha256").hex()
    return hmac.compare_digest(expected.encode(), signature.strip().lower().encode("utf-8", "replace"))


def require_object(value: Any, name: str) -> Json:
    if not isinstance(value, dict):
        raise BadPayloadError(f"{name}: Input should be an object")
    return value


def build_workload_labels(name: str) -> dict[str, str]:
    """Return the alert labels for `name`: NAME, NAMESPACE/NAME, NAMESPACE/KIND/NAME or node/NAME."""
    match [part.strip() for part in name.lower().split("/", 3)]:
        case ["node", node]:
            return {"node": node}
        case [namespace, service]:
            return {"namespace": namespace, "service": service}
        case [namespace, kind, workload]:
            return {"namespace": namespace, "workload_type": kind, "workload": workload}
    return {"service": name.strip().lower()}
