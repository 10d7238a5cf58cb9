"""Named times and values that all replicas share: pauses, rate limits, schedules and cached user groups."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import Connection, bindparam, select

from bot.store.database import Repository, append_transaction, read_transaction, write_transaction
from bot.store.schema import marks

INSTALLATION_KEY, LINK_KEY = "installation", "link key"
CHORE_KEY_PREFIX = "chore "  # the entry holds the next run time of a maintenance job
INSPECTION_KEY = "inspection"  # the entry holds the next inspection time and the schedule
LEASE_SYNC_KEY = "lease sync"  # the entry holds the time of the next synchronization
SELECT_TIME, SELECT_VALUE = (select(column).filter_by(name=bindparam("name")) for column in marks.c["at", "value"])
GROUP_KEY_PREFIX = "user group "


class KeyValueStore(Repository):
    @write_transaction
    def get_or_create_token(self, db: Connection, name: str, byte_count: int, now: datetime) -> str:
        """Return the random hex token stored under `name`, generating it on first use."""
        if not (token := read_value(db, name)):
            upsert_entry(db, name, now, token := secrets.token_hex(byte_count))
        return token

    @append_transaction
    def probe_write(self, db: Connection, now: datetime) -> None:
        """Update one row to test that the database is writable, because reads still succeed on a full disk."""
        db.execute(marks.update().filter_by(name=INSTALLATION_KEY).values(at=now))

    @write_transaction
    def save_time_if_absent(self, db: Connection, name: str, at: datetime) -> None:
        if not read_time(db, name):
            upsert_entry(db, name, at)


def read_time(db: Connection, name: str) -> datetime | None:
    stored_time: datetime | None = db.scalar(SELECT_TIME, {"name": name})
    return stored_time


def read_value(db: Connection, name: str) -> str | None:
    stored_value: str | None = db.scalar(SELECT_VALUE, {"name": name})
    return stored_value


def upsert_entry(db: Connection, name: str, at: datetime, text: str | None = None) -> None:
    if not db.execute(marks.update().filter_by(name=name).values(at=at, value=text)).rowcount:
        db.execute(marks.insert().values(name=name, at=at, value=text))


def delete_entry(db: Connection, name: str) -> None:
    db.execute(marks.delete().filter_by(name=name))


def delete_entries_before(db: Connection, name_prefix: str, cutoff: datetime) -> None:
    db.execute(marks.delete().where(marks.c.name.startswith(name_prefix), marks.c.at < cutoff))


@dataclass(frozen=True)
class RateLimiter:
    """A token bucket that allows `burst` operations at once, then one per `interval`.

    The stored value is the time at which the bucket is full again.
    """

    name: str
    burst: int
    interval: timedelta

    def get_next_allowed_time(self, db: Connection, now: datetime) -> datetime:
        return (read_time(db, self.name) or now) - (self.burst - 1) * self.interval

    def consume_token(self, db: Connection, now: datetime) -> None:
        """Consume one token. Operations that cannot wait may overdraw the bucket by at most `burst`."""
        full_at = max(read_time(db, self.name) or now, now) + self.interval
        upsert_entry(db, self.name, min(full_at, now + 2 * self.burst * self.interval))


class UserGroupCache(Repository):
    """The members of Slack user groups, shared by the replicas and by `triaged approve`."""

    @read_transaction
    def get_members(self, db: Connection, group_id: str, fetched_since: datetime) -> list[str] | None:
        """Return the cached user ids of `group_id`, or None if the entry is missing or older than `fetched_since`."""
        fetched_at = read_time(db, GROUP_KEY_PREFIX + group_id)
        if not fetched_at or fetched_at < fetched_since:
            return None
        return (read_value(db, GROUP_KEY_PREFIX + group_id) or "").split()

    @write_transaction
    def save_members(self, db: Connection, group_id: str, user_ids: Sequence[str], now: datetime) -> None:
        upsert_entry(db, GROUP_KEY_PREFIX + group_id, now, " ".join(user_ids))
