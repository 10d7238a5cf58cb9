"""The ports for runbooks and incident history."""

from typing import Protocol

from graphs.models.cluster import Target
from graphs.models.history import PastVerdict
from graphs.models.knowledge import RunbookSearchResult


class RunbookSearcher(Protocol):
    async def search_passages(self, text: str, required_name: str = "") -> RunbookSearchResult:
        """Return the passages that contain `required_name` and most words of `text`. May raise `BackendError`."""


class IncidentHistoryReader(Protocol):
    """Reads earlier incidents. Both methods raise `BackendError` on failure, or if there is no database."""

    async def load_verdicts(self, scope: Target | str | None, max_count: int) -> list[PastVerdict]:
        """Return the latest severe verdicts in `scope` (a workload, a namespace, or None for all), newest first."""

    async def load_alert_names(self, incident: int) -> list[str]: ...
