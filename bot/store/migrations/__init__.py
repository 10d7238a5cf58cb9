"""Alembic migrations, and the checks that decide whether they may run."""

from functools import cache

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from bot.errors import UsageError
from bot.store.driver import DatabaseDriver


@cache
def list_revisions() -> tuple[str, ...]:
    """Return the revision ids, oldest first."""
    scripts = ScriptDirectory.from_config(_build_config()).walk_revisions()
    return tuple(script.revision for script in scripts)[::-1]


def read_revision(connection: Connection) -> str | None:
    """Return the revision of the database, or None if it has no tables."""
    return MigrationContext.configure(connection).get_current_revision()


def is_outdated(revision: str | None) -> bool:
    return revision in list_revisions()[:-1]


def require_current_schema(driver: DatabaseDriver) -> None:
    """Raise `UsageError` if a migration is pending."""
    with driver.begin_transaction("read") as connection:
        if is_outdated(read_revision(connection)):
            raise UsageError(
                f"{driver.name} has an earlier version's schema. `triaged serve` or `triaged incidents` migrates it."
            )


def migrate_database(driver: DatabaseDriver) -> None:
    """Apply all pending migrations in one transaction. Raise `UsageError` if a server still uses the old schema."""
    with driver.begin_migration() as connection:
        revision = read_revision(connection)
        if revision and revision not in list_revisions():
            raise UsageError(
                f"Another version of triaged wrote {driver.name} (revision {revision}). Upgrade, or use a new database."
            )
        if is_outdated(revision) and driver.has_running_server(connection):
            raise UsageError(
                f"An earlier version of `triaged serve` is using {driver.name}, so this version cannot migrate it. "
                "Stop all of its replicas first, or run this command with that version."
            )
        if revision != list_revisions()[-1]:
            command.upgrade(_build_config(connection), "head")


def _build_config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "bot.store:migrations")
    return config
