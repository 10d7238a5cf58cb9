"""Checks the database without creating or migrating it."""

import os
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from bot.cli.doctor.result import DoctorResult
from bot.errors import UsageError
from bot.settings import DatabaseSettings
from bot.store.chat_messages import ChannelRejection, find_rejection
from bot.store.database import create_driver
from bot.store.migrations import is_outdated, list_revisions, read_revision
from bot.store.sqlite import get_database_path
from graphs.masking import build_excerpt

CREATE_PRIVILEGE_QUERY = "SELECT has_schema_privilege(current_schema(), 'CREATE')"


def check_database(settings: DatabaseSettings) -> list[DoctorResult]:
    url = settings.url.get_secret_value()
    if not settings.is_shared and (result := _check_sqlite_file(get_database_path(url).absolute())):
        return [result]
    try:
        driver = create_driver(url, "")
    except UsageError as error:
        return [DoctorResult("fail", "Database", "database.url cannot be used", str(error))]
    try:
        with driver.begin_transaction("read") as connection:
            revision = read_revision(connection)
            can_create_tables = not settings.is_shared or connection.exec_driver_sql(CREATE_PRIVILEGE_QUERY).scalar()
    except DBAPIError as error:
        remedy = "Restore a backup as docs/operations.md shows, or name another file in database.url."
        if settings.is_shared:
            remedy = "Check the host, user, password and name in database.url. The database must exist."
        excerpt = build_excerpt(str(error.orig).splitlines()[0], 200)
        return [DoctorResult("fail", "Database", f"{driver.name}: {excerpt}", remedy)]
    finally:
        driver.engine.dispose()
    if not can_create_tables:
        remedy = "Make that user its owner."
        return [DoctorResult("fail", "Database", f"{driver.name}: no right to create tables", remedy)]
    if revision and revision not in list_revisions():
        remedy = "Upgrade triaged, or restore the backup from before the upgrade."
        return [DoctorResult("fail", "Database", f"a later version of triaged wrote {driver.name}", remedy)]
    if is_outdated(revision):
        return [DoctorResult("ok", "Database", f"{driver.name}; the server will migrate it, so take a backup")]
    return [DoctorResult("ok", "Database", driver.name + ("" if revision else "; the server will create its tables"))]


def load_rejections(settings: DatabaseSettings, keys: Iterable[str]) -> dict[str, ChannelRejection]:
    """Return the Slack errors stored under `keys`, or an empty dict if the database is missing or unreadable."""
    url = settings.url.get_secret_value()
    if not settings.is_shared and not os.access(get_database_path(url), os.F_OK):
        return {}
    try:
        driver = create_driver(url, "")
    except UsageError:
        return {}
    try:
        with driver.begin_transaction("read") as connection:
            return {key: rejection for key in keys if (rejection := find_rejection(connection, key))}
    except DBAPIError:
        return {}
    finally:
        driver.engine.dispose()


def _check_sqlite_file(path: Path) -> DoctorResult | None:
    """Return the check result if `path` is missing or not writable, or None if it exists and is writable."""
    exists = os.access(path, os.F_OK)
    # SQLite writes its write-ahead log in the same directory.
    directory = next(parent for parent in path.parents if os.access(parent, os.F_OK))
    if not directory.is_dir() or not os.access(directory, os.W_OK) or (exists and not os.access(path, os.W_OK)):
        remedy = "Give this user the file and its directory, or name another in database.url."
        return DoctorResult("fail", "Database", f"{path} cannot be written", remedy)
    return None if exists else DoctorResult("ok", "Database", f"the server will create {path}")
