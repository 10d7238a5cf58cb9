from datetime import datetime
from typing import Any, Literal

from pydantic import model_validator

from graphs.models.base import Model
from graphs.models.cluster import Log, Workload
from graphs.models.diagnosis import Observations
from graphs.models.policy import FixRules, Thresholds
from graphs.models.run import RunRequest
from graphs.models.upgrade import FORMAT_VERSION, STEPS, upgrade_fields


class Recording(Model):
    """The masked inputs of a verdict. Users store these files, so a schema change requires a new `version`."""

    format: Literal["triaged-recording"] = "triaged-recording"
    version: Literal[2] = 2
    cluster: str
    at: datetime
    headline: str  # of the original verdict
    request: RunRequest
    limits: Thresholds
    rules: FixRules
    workload: Workload
    observations: Observations
    logs: tuple[Log, ...] = ()
    log_gaps: dict[str, str] = {}

    @model_validator(mode="before")
    @classmethod
    def _upgrade_format(cls, fields: Any) -> Any:
        version = fields.get("version") if isinstance(fields, dict) else None
        if not isinstance(version, int) or version not in STEPS:
            return fields
        try:
            return upgrade_fields("Recording", fields, version) | {"version": FORMAT_VERSION}
        except (KeyError, TypeError) as error:
            raise ValueError(f"invalid data for format version {version}: {error!r}") from None
