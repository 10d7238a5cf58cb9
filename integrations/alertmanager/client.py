"""Client for the Alertmanager API v2."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated

from aiohttp import ClientSession
from pydantic import AliasPath, AwareDatetime, BaseModel, Field, TypeAdapter

from integrations.alertmanager.matchers import Labels, Matcher
from integrations.alertmanager.settings import AlertmanagerSettings
from integrations.http.client import JsonClient, Query

SilenceId = Annotated[str, Field(pattern=r"^[\w-]+$")]  # a UUID, which becomes part of a path
MAX_RESPONSE_BYTES = 32 * 2**20


class AlertmanagerAlert(BaseModel):
    """An alert from the API. Its labels are untruncated and unmasked, so send them only to Alertmanager."""

    fingerprint: str
    labels: dict[str, str]
    starts_at: AwareDatetime = Field(alias="startsAt")
    state: str = Field(validation_alias=AliasPath("status", "state"))


class AlertmanagerSilence(BaseModel):
    id: SilenceId
    comment: str
    matchers: list[Matcher]
    ends_at: AwareDatetime = Field(alias="endsAt")
    state: str = Field(validation_alias=AliasPath("status", "state"))


class CreateSilenceResponse(BaseModel):
    id: SilenceId = Field(alias="silenceID")


_ALERTS, _SILENCES = TypeAdapter(list[AlertmanagerAlert]), TypeAdapter(list[AlertmanagerSilence])


class AlertmanagerClient:
    def __init__(self, settings: AlertmanagerSettings, session: ClientSession) -> None:
        self._api = JsonClient(session, "Alertmanager", settings, "alertmanager.url", MAX_RESPONSE_BYTES)

    async def list_alerts(self, filter_labels: Labels) -> list[AlertmanagerAlert]:
        """Return the firing alerts that match `filter_labels`, including silenced ones."""
        return await self._api.get("/api/v2/alerts", _build_filter_query(filter_labels), _ALERTS.validate_json)

    async def list_silences(self, filter_labels: Labels, marker: str) -> list[AlertmanagerSilence]:
        """Return the silences that match `filter_labels` and have `marker` in their comment, including expired ones."""
        silences = await self._api.get("/api/v2/silences", _build_filter_query(filter_labels), _SILENCES.validate_json)
        return [silence for silence in silences if marker in silence.comment]

    async def create_silence(
        self, matchers: Sequence[Matcher], start: datetime, end: datetime, created_by: str, comment: str
    ) -> str:
        """Create a silence and return its id."""
        body = {
            "matchers": [matcher.model_dump(by_alias=True) for matcher in matchers],
            "startsAt": start.isoformat(),
            "endsAt": end.isoformat(),
            "createdBy": created_by,
            "comment": comment,
        }
        return (await self._api.send("POST", "/api/v2/silences", body, CreateSilenceResponse.model_validate_json)).id

    async def expire_silence(self, silence_id: str) -> None:
        await self._api.send("DELETE", f"/api/v2/silence/{silence_id}", None, lambda body: json.loads(body or "null"))


def _build_filter_query(labels: Labels) -> Query:
    return {"filter": [f'{name}="{value}"' for name, value in labels.items()]}
