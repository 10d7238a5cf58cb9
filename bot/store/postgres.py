"""PostgreSQL driver, for several replicas."""

import hashlib
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import psycopg
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from procrastinate.schema import SchemaManager
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.rows import DictRow, dict_row
from psycopg_pool import AsyncConnectionPool
from sqlalchemy import Connection, create_engine

from bot.errors import SupersededError, UsageError
from bot.store.driver import AccessMode, current_job_id
from graphs.incident.serializer import CheckpointSerializer

WRITE_LOCK_ID, MIGRATION_LOCK_ID = 0x7472696101, 0x7472696102  # advisory locks
CONNECT_TIMEOUT_SECONDS, STATEMENT_TIMEOUT_SECONDS, MIGRATION_TIMEOUT_SECONDS = 5, 10, 120
IDLE_TIMEOUT_SECONDS = 5  # a transaction idle for this long is terminated, which releases its locks
APPLICATION_NAME = "triaged"
DEFAULT_OPTIONS = {
    "connect_timeout": CONNECT_TIMEOUT_SECONDS,
    "tcp_user_timeout": STATEMENT_TIMEOUT_SECONDS * 1000,
    "keepalives_idle": 10,
}
TIMEOUT_OPTIONS = (
    f"-c statement_timeout={STATEMENT_TIMEOUT_SECONDS}s -c idle_in_transaction_session_timeout={IDLE_TIMEOUT_SECONDS}s"
)
FENCING_QUERY = "SELECT 1 FROM procrastinate_jobs WHERE id = %s FOR KEY SHARE"  # for `current_job_id`
ENCODING_HINT = "Percent-encode special characters in the password."


class PostgresDriver:
    def __init__(self, url: str, cluster: str) -> None:
        try:
            url_options = conninfo_to_dict(re.sub(r"^[^:]*", "postgresql", url))
        except psycopg.ProgrammingError:  # its message would contain the password
            raise UsageError(f"database.url is not a PostgreSQL URL. {ENCODING_HINT}") from None
        has_valid_port = re.fullmatch(r"[\d,]*", str(url_options.get("port", "")))
        if "@" in f"{url_options.get('host')}{url_options.get('dbname')}" or not has_valid_port:
            raise UsageError(f"database.url has no valid host and port. {ENCODING_HINT}")
        self.name = f"{url_options.get('dbname', '')} at {url_options.get('host', 'the local socket')}"
        self._server_name = f"{APPLICATION_NAME} serve {hashlib.sha256(cluster.encode()).hexdigest()[:16]}"
        self._options = {**DEFAULT_OPTIONS, **url_options, "application_name": APPLICATION_NAME}
        self.engine = create_engine(
            "postgresql+psycopg://",
            # No prepared statements: a plan cached while the tables were small would keep using sequential scans.
            creator=lambda: psycopg.connect(self.build_conninfo(), prepare_threshold=None),
            pool_pre_ping=True,
            hide_parameters=True,
        )

    def build_conninfo(self) -> str:
        options: dict[str, Any] = self._options | {"options": f"{TIMEOUT_OPTIONS} {self._options.get('options', '')}"}
        return make_conninfo(**options)

    @contextmanager
    def begin_transaction(self, mode: AccessMode) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            if mode == "read":
                connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            elif mode == "write":
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({WRITE_LOCK_ID})")
                job_id = current_job_id.get()
                if job_id and not connection.exec_driver_sql(FENCING_QUERY, (job_id,)).first():
                    raise SupersededError
            yield connection

    @contextmanager
    def begin_migration(self) -> Iterator[Connection]:
        try:
            with psycopg.connect(self.build_conninfo(), autocommit=True, row_factory=dict_row) as lock_connection:
                lock_connection.execute(
                    f"SET statement_timeout = '{MIGRATION_TIMEOUT_SECONDS}s'; SET application_name = 'migrating'"
                )
                lock_connection.execute("SET idle_in_transaction_session_timeout = 0")
                _acquire_migration_lock(lock_connection)
                PostgresSaver(lock_connection).setup()
                with self.engine.begin() as connection:
                    connection.exec_driver_sql(
                        "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL application_name = 'migrating'; "
                        f"SET LOCAL statement_timeout = '{MIGRATION_TIMEOUT_SECONDS}s'"
                    )
                    yield connection
                    # A migration drops Procrastinate's schema when a new release of that library changes it.
                    if not connection.exec_driver_sql("SELECT to_regclass('procrastinate_jobs')").scalar():
                        schema = SchemaManager.get_schema()
                        connection.exec_driver_sql(schema, execution_options={"no_parameters": True})
        except psycopg.Error as error:
            raise OSError(str(error)) from None

    def has_running_server(self, connection: Connection) -> bool:
        return bool(_list_server_names(connection))

    @asynccontextmanager
    async def open_checkpointer(self) -> AsyncIterator[BaseCheckpointSaver[str]]:
        pool = FencedPool(
            self.build_conninfo(),
            kwargs={"autocommit": True, "row_factory": dict_row},
            min_size=1,
            max_size=1,  # the saver runs one statement at a time anyway
            timeout=CONNECT_TIMEOUT_SECONDS,
            reconnect_timeout=CONNECT_TIMEOUT_SECONDS,  # otherwise the backoff grows to minutes and outlasts the outage
            check=AsyncConnectionPool.check_connection,
            open=False,
        )
        async with pool:
            yield AsyncPostgresSaver(pool, serde=CheckpointSerializer())

    @contextmanager
    def acquire_server_lock(self) -> Iterator[None]:
        """Register this server in `application_name`, and raise `UsageError` if a server of another cluster is found.

        Clusters cannot share a database, because any replica can run any job.
        """
        self._options["application_name"] = self._server_name
        self.engine.dispose()
        with self.engine.connect() as connection:
            other_servers = _list_server_names(connection) - {self._server_name}
        if other_servers:
            hint = "Give each cluster its own."
            raise UsageError(f"The database {self.name} is in use by a server with another `cluster`. {hint}")
        yield


def _list_server_names(connection: Connection) -> set[str]:
    query = "SELECT application_name FROM pg_stat_activity WHERE datname = current_database()"
    names = connection.exec_driver_sql(query).scalars()
    return {name for name in names if name and name.startswith(f"{APPLICATION_NAME} serve ")}


def _acquire_migration_lock(connection: psycopg.Connection[DictRow]) -> None:
    """Acquire the advisory migration lock on `connection`, or raise `OSError` after `MIGRATION_TIMEOUT_SECONDS`.

    The lock is polled, because a blocked statement would deadlock with the holder's CREATE INDEX CONCURRENTLY.
    """
    deadline = time.monotonic() + MIGRATION_TIMEOUT_SECONDS
    while not connection.execute(f"SELECT 1 WHERE pg_try_advisory_lock({MIGRATION_LOCK_ID})").fetchone():
        if time.monotonic() > deadline:
            raise OSError(f"another replica has been migrating it for {MIGRATION_TIMEOUT_SECONDS} s")
        time.sleep(0.1)


class FencedPool(AsyncConnectionPool[psycopg.AsyncConnection[DictRow]]):
    """A connection pool that rejects superseded jobs, so that a stale checkpoint cannot become a run's newest."""

    @asynccontextmanager
    async def connection(self, timeout: float | None = None) -> AsyncIterator[psycopg.AsyncConnection[DictRow]]:
        async with super().connection(timeout) as connection, connection.transaction():
            job_id = current_job_id.get()
            if job_id and not await (await connection.execute(FENCING_QUERY, (job_id,))).fetchone():
                raise SupersededError
            yield connection
