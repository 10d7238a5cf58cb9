"""Authorization for the web pages: `web.token` opens all pages, and a card's signed link opens one incident."""

import hmac
from base64 import b64decode
from contextlib import suppress
from datetime import datetime

from bot.models.incident import Incident
from bot.settings import WebSettings


class PageAccess:
    def __init__(self, settings: WebSettings, signing_key: str) -> None:
        self._settings, self._signing_key = settings, signing_key.encode()

    def build_link(self, incident: Incident) -> str | None:
        """Return the signed URL of `incident`, or None if `web.url` is not set.

        The URL changes only with a new run, so it causes no extra card update.
        """
        return self.build_link_by_id(incident.id, incident.run.started_at if incident.run else incident.opened_at)

    def build_link_by_id(self, incident_id: int, valid_from: datetime) -> str | None:
        key = self._sign_key(incident_id, f"{(valid_from + self._settings.link_ttl).timestamp():.0f}")
        return self.list_url and f"{self.list_url}/{incident_id}?key={key}"

    @property
    def list_url(self) -> str | None:
        return f"{str(self._settings.url).rstrip('/')}/incidents" if self._settings.url else None

    def is_key_valid(self, key: str, incident_id: int, now: datetime) -> bool:
        expiry = key.partition(".")[0]
        return _compare_secrets(key, self._sign_key(incident_id, expiry)) and now.timestamp() < int(expiry)

    def has_token(self, authorization: str) -> bool:
        """Return whether `authorization` has `web.token`, as a bearer token or as the Basic password."""
        scheme, _, credential = authorization.partition(" ")
        if scheme.lower() == "basic":
            encoded, credential = credential, ""
            with suppress(ValueError):
                credential = b64decode(encoded).decode().partition(":")[2]
        token = self._settings.token
        return bool(token and _compare_secrets(credential.strip(), token.get_secret_value()))

    def _sign_key(self, incident_id: int, expiry: str) -> str:
        signature = hmac.digest(self._signing_key, f"{incident_id}.{expiry}".encode(errors="replace"), "sha256")
        return f"{expiry}.{signature.hex()[:32]}"


def _compare_secrets(actual: str, expected: str) -> bool:
    return hmac.compare_digest(actual.encode(errors="replace"), expected.encode(errors="replace"))
