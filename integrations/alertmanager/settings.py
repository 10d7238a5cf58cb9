from datetime import timedelta
from typing import Annotated

from pydantic import Field, HttpUrl

from graphs.models.policy import Duration, require_min_duration
from integrations.http.settings import BackendSettings


class AlertmanagerSettings(BackendSettings):
    url: HttpUrl | None = Field(None, description="Alertmanager's URL. If set, cards have a Silence button")
    silence_for: Annotated[Duration, require_min_duration(timedelta(minutes=1))] = Field(
        timedelta(hours=2), description="How long a silence lasts, from a minute to a day."
    )
