"""Temporary SQLite and PostgreSQL databases."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lab.postgres import PostgresServer
from stress.measurements import DatabaseKind


@contextmanager
def open_database_server(kind: DatabaseKind) -> Iterator[PostgresServer | None]:
    if kind == "sqlite":
        yield None
    else:
        with PostgresServer() as postgres:
            yield postgres


@contextmanager
def create_temporary_database(postgres: PostgresServer | None, directory: Path) -> Iterator[str]:
    """Yield the URL of an empty database on `postgres`, or of an SQLite file in `directory` if `postgres` is None."""
    if not postgres:
        yield f"sqlite:///{directory}/triaged.db"
        return
    url = postgres.create_database()
    try:
        yield url
    finally:
        postgres.drop_database(url)
