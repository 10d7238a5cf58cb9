"""Read-only adapter from the incident history port to the database. It never creates or migrates a database."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from bot.errors import StoreError, UsageError
from bot.settings import Settings
from graphs.errors import BackendError
from graphs.models.cluster import Target
from graphs.models.history import PastVerdict
lazy from bot.store.database import Database, create_driver, require_database_url
lazy from bot.store.history import HistoryRepository


class StoredIncidentHistory:
    def __init__(self, open_database: Callable[[], AbstractContextManager[Database]]) -> None:
        self._open_database = open_database

    async def load_verdicts(self, scope: Target | str | None, max_count: int) -> list[PastVerdict]:
        with self._open_history() as history:
            return await history.load_severe_verdicts(scope, max_count)

    async def load_alert_names(self, incident: int) -> list[str]:
        with self._open_history() as history:
            return await history.load_alert_names(incident)

    @contextmanager
    def _open_history(self) -> Iterator[HistoryRepository]:
        try:
            with self._open_database() as database:
                yield HistoryRepository(database)
        except (StoreError, UsageError) as error:
            raise BackendError(str(error)) from None


def build_incident_history(settings: Settings) -> StoredIncidentHistory:
    """Return an incident history for CLI commands.

    The database is opened per query, because most questions need no history.
    """
    return StoredIncidentHistory(
        lambda: closing(Database(create_driver(require_database_url(settings), ""), migrate=False))
    )
