"""Opens the server's database for a CLI command."""

from contextlib import closing

from bot.errors import UsageError
from bot.models.incident import Incident
from bot.settings import Settings
from bot.store import Store
from bot.store.database import require_database_url
from bot.store.incidents import load_incident


def open_existing_store(settings: Settings) -> closing[Store]:
    return closing(Store(require_database_url(settings)))


async def require_incident(store: Store, incident_id: int, load_all: bool = False) -> Incident:
    if not (incident := await store.read(load_incident, incident_id, load_all)):
        raise UsageError(f"There is no incident {incident_id}. `triaged incidents` lists them.")
    return incident
