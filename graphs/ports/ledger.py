"""The port that stores a run's changes."""

from collections.abc import Sequence
from typing import Protocol

from graphs.models.cluster import Log
from graphs.models.fix import ClusterChange


class Ledger(Protocol):
    """The durable record of a run's changes to the cluster."""

    async def load_changes(self, run_id: str) -> list[ClusterChange]: ...

    async def record_change(self, run_id: str, change: ClusterChange) -> None:
        """Store `change`, replacing any entry for the same wave and object."""

    async def save_logs(self, run_id: str, pod_logs: Sequence[Log]) -> None: ...

    async def load_stop_reason(self, run_id: str) -> str | None:
        """Return the reason if a user has asked to stop run `run_id`, else None."""
