"""The harness's read-only, lock-free queries of the bot's tables."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from typing import Any, NamedTuple

import psycopg

HAS_UNROUTED_SQL = "EXISTS (SELECT 1 FROM inbox) OR EXISTS (SELECT 1 FROM alerts WHERE incident_id IS NULL)"
IS_BUSY_SQL = f"""{HAS_UNROUTED_SQL}
    OR EXISTS (SELECT 1 FROM clicks WHERE due_at IS NOT NULL)
    OR EXISTS (SELECT 1 FROM incidents WHERE unsent_since IS NOT NULL)"""
NEXT_RUN_SQL = "SELECT min(scheduled_at) FROM incidents"
NEXT_RECONCILE_SQL = "SELECT min(reconcile_at) FROM chat_messages WHERE message_id IS NOT NULL"


class StoreUnreadableError(Exception):
    """The database is down, or has no tables yet."""


class StoredIncident(NamedTuple):
    id: int
    service: str | None
    closed: bool


class StoredAlert(NamedTuple):
    firing: bool
    incident_id: int


class StoreReader:
    def __init__(self, url: str) -> None:
        self._url = url
        self._postgres: psycopg.Connection[Any] | None = None

    def close(self) -> None:
        if self._postgres:
            self._postgres.close()

    def is_idle(self, now: datetime) -> bool:
        """Return whether no job is due at `now`."""
        [(is_busy, *due_times)] = self._fetch_rows(f"SELECT {IS_BUSY_SQL}, ({NEXT_RUN_SQL}), ({NEXT_RECONCILE_SQL})")
        return not is_busy and all(
            datetime.fromisoformat(str(due_at)).replace(tzinfo=UTC) > now for due_at in due_times if due_at
        )

    def has_unrouted_alerts(self) -> bool:
        return bool(self._fetch_rows(f"SELECT {HAS_UNROUTED_SQL}")[0][0])

    def have_all_checks_started(self) -> bool:
        return not self._fetch_rows("SELECT id FROM incidents WHERE rerun IS NOT NULL LIMIT 1")

    def load_incidents(self) -> list[StoredIncident]:
        return [
            StoredIncident(incident_id, (json.loads(subject)["target"] or {}).get("name"), closed_at is not None)
            for incident_id, subject, closed_at in self._fetch_rows("SELECT id, subject, closed_at FROM incidents")
        ]

    def load_alerts(self) -> dict[str, StoredAlert]:
        """Return the routed alerts by fingerprint."""
        rows = self._fetch_rows("SELECT fingerprint, firing, incident_id FROM alerts WHERE incident_id > 0 ORDER BY id")
        return {fingerprint: StoredAlert(bool(firing), incident_id) for fingerprint, firing, incident_id in rows}

    def load_decision_kinds(self) -> list[str]:
        return [
            json.loads(row[0])["kind"]
            for row in self._fetch_rows("SELECT decision FROM runs WHERE decision IS NOT NULL")
        ]

    def _fetch_rows(self, query: str) -> list[Any]:
        try:
            if self._url.startswith("sqlite"):
                # A persistent connection would let a restarted server skip WAL recovery.
                uri = f"file:{self._url.removeprefix('sqlite:///')}?mode=ro"
                with closing(sqlite3.connect(uri, uri=True, timeout=0.2)) as connection:
                    return connection.execute(query).fetchall()
            if not self._postgres or self._postgres.closed:
                self._postgres = psycopg.connect(self._url, autocommit=True, options="-c lock_timeout=200")
            return self._postgres.execute(query).fetchall()
        except (sqlite3.OperationalError, psycopg.OperationalError, psycopg.errors.UndefinedTable) as error:
            raise StoreUnreadableError(str(error)) from error
