"""The pauses of all fixes, stored as key-value entries."""

from datetime import datetime

from pydantic import TypeAdapter
from sqlalchemy import Connection

from bot.models.records import FixPauseRecord
from bot.store import key_values
from bot.store.incidents import update_incident
from bot.store.key_values import CHORE_KEY_PREFIX
from bot.store.runs import list_runs_in_stage
from graphs.models.writes import ClusterFixPause

PAUSE_EXPIRY_KEY = f"{CHORE_KEY_PREFIX}pause"
PAUSES_KEY, PAUSES_ADAPTER = "holds", TypeAdapter(list[FixPauseRecord])
KNOWN_PAUSES_KEY, KNOWN_PAUSES_ADAPTER = "known pauses", TypeAdapter(list[ClusterFixPause])
MAX_KNOWN_PAUSES = 100


def load_pauses(db: Connection, now: datetime) -> list[FixPauseRecord]:
    pauses = PAUSES_ADAPTER.validate_json(key_values.read_value(db, PAUSES_KEY) or "[]")
    return [pause for pause in pauses if not pause.until or now < pause.until]


def find_active_pause(db: Connection, now: datetime) -> FixPauseRecord | None:
    """Return the active pause that ends last, or None."""
    return max(load_pauses(db, now), key=lambda pause: (not pause.until, pause.until or now), default=None)


def save_pauses(db: Connection, pauses: list[FixPauseRecord], now: datetime) -> None:
    key_values.upsert_entry(db, PAUSES_KEY, now, PAUSES_ADAPTER.dump_json(pauses).decode())
    if end_times := [pause.until for pause in pauses if pause.until]:
        key_values.upsert_entry(db, PAUSE_EXPIRY_KEY, min(end_times))
    else:
        key_values.delete_entry(db, PAUSE_EXPIRY_KEY)
    for incident_id in list_runs_in_stage(db, "waiting").values():
        update_incident(db, incident_id, now)  # the card of a waiting plan shows the pause


def load_known_pauses(db: Connection) -> list[ClusterFixPause]:
    """Return the contents of the pause Lease that this database has written or adopted."""
    return KNOWN_PAUSES_ADAPTER.validate_json(key_values.read_value(db, KNOWN_PAUSES_KEY) or "[]")


def save_known_pauses(db: Connection, pauses: list[ClusterFixPause], now: datetime) -> None:
    value = KNOWN_PAUSES_ADAPTER.dump_json(pauses[-MAX_KNOWN_PAUSES:]).decode()
    key_values.upsert_entry(db, KNOWN_PAUSES_KEY, now, value)
