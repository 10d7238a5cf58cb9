"""SQLite driver, for a single server."""

import fcntl
import sqlite3
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
lazy import aiosqlite
lazy from langgraph.checkpoint.base import BaseCheckpointSaver
lazy from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from bot.errors import UsageError
from bot.store.driver import AccessMode
lazy from graphs.incident.serializer import CheckpointSerializer

BUSY_TIMEOUT_SECONDS = 10


def get_database_path(url: str) -> Path:
    return Path(url.removeprefix("sqlite:///")).expanduser()


class SqliteDriver:
    def __init__(self, url: str) -> None:
        self._path = get_database_path(url)
        self.name = str(self._path)
        file_url = URL.create("sqlite", database=self.name)
        self.engine = create_engine(file_url, connect_args={"timeout": BUSY_TIMEOUT_SECONDS}, hide_parameters=True)
        event.listen(self.engine, "connect", _configure_connection)
        self._write_lock = threading.Lock()  # SQLite's busy handler sleeps and retries, which can starve a writer

    @contextmanager
    def begin_transaction(self, mode: AccessMode) -> Iterator[Connection]:
        with nullcontext() if mode == "read" else self._write_lock, self.engine.begin() as connection:
            # The write lock is taken up front, so nothing can change between a transaction's read and its write.
            connection.exec_driver_sql("BEGIN" if mode == "read" else "BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def begin_migration(self) -> Iterator[Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        if not self._path.exists():
            self._path.touch(mode=0o600)  # the file will contain pod logs
        with self.begin_transaction("write") as connection:
            yield connection

    def has_running_server(self, connection: Connection) -> bool:
        try:
            with self.acquire_server_lock():
                return False
        except UsageError:
            return True

    @asynccontextmanager
    async def open_checkpointer(self) -> AsyncIterator[BaseCheckpointSaver[str]]:
        async with aiosqlite.connect(self._path, timeout=BUSY_TIMEOUT_SECONDS) as connection:
            saver = AsyncSqliteSaver(connection, serde=CheckpointSerializer())
            await saver.setup()
            yield saver

    @contextmanager
    def acquire_server_lock(self) -> Iterator[None]:
        with Path(f"{self._path.resolve()}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                hint = "Several replicas need PostgreSQL: see database.url."
                raise UsageError(f"Another `triaged serve` is using {self.name}. {hint}") from None
            yield


def _configure_connection(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
