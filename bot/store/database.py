"""Runs transactions off the event loop, with the same guarantees on SQLite and on PostgreSQL."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import Any, Concatenate, NewType, get_args

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from bot.errors import StoreError, UsageError
from bot.settings import Settings
from bot.store.driver import AccessMode, DatabaseDriver
from bot.store.migrations import migrate_database, require_current_schema
from bot.store.sqlite import SqliteDriver, get_database_path
lazy from bot.store.postgres import PostgresDriver

TRANSACTION_TIMEOUT_SECONDS = 15
# Each of these queues has its own thread, so that it neither waits for check and card jobs nor delays them.
DEDICATED_THREAD_QUEUES = ("fixes", "clicks", "intake", "pages")
current_queue = ContextVar("current_queue", default="")
# The connection of a write transaction. `Database.read` rejects a function that requires it, in type checking.
WriteConnection = NewType("WriteConnection", Connection)


def create_driver(url: str, cluster: str) -> DatabaseDriver:
    if url.startswith("sqlite"):
        return SqliteDriver(url)
    try:
        return PostgresDriver(url, cluster)
    except ModuleNotFoundError as error:
        raise UsageError(f"PostgreSQL needs {error.name}. In the checkout: pip install '.[postgres]'") from None


def require_database_url(settings: Settings) -> str:
    """Return `database.url`. Raise `UsageError` if it names a SQLite file that does not exist."""
    url = settings.database.url.get_secret_value()
    if not settings.database.is_shared and not (path := get_database_path(url)).exists():
        hint = "Run this where the server runs, or set database.url."
        raise UsageError(f"There is no database at {path.absolute()}. {hint}")
    return url


class Database:
    def __init__(self, driver: DatabaseDriver, migrate: bool = True) -> None:
        self.driver = driver
        thread_names = (*get_args(AccessMode), *DEDICATED_THREAD_QUEUES)
        self._executors = {name: ThreadPoolExecutor(1, f"database-{name}") for name in thread_names}
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            try:
                (migrate_database if migrate else require_current_schema)(driver)
            except (OSError, DBAPIError) as error:
                raise UsageError(f"Cannot open the database {driver.name}: {_format_error(error)}") from None
            on_failure.pop_all()

    async def read[**P, T](
        self, function: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Return the result of `function`, called with a connection and `args` in one read transaction."""
        return await self.run_transaction("read", lambda db: function(db, *args, **kwargs))

    async def write[**P, T](
        self, function: Callable[Concatenate[WriteConnection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Return the result of `function`, called with a connection and `args` in one write transaction."""
        return await self.run_transaction("write", lambda db: function(WriteConnection(db), *args, **kwargs))

    async def run_transaction[T](self, mode: AccessMode, operation: Callable[[Connection], T]) -> T:
        def execute_operation() -> T:
            with self.driver.begin_transaction(mode) as connection:
                return operation(connection)

        executor = self._executors.get(current_queue.get()) or self._executors[mode]
        try:
            async with asyncio.timeout(TRANSACTION_TIMEOUT_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(executor, copy_context().run, execute_operation)
        except DBAPIError as error:
            raise StoreError(f"The database is not usable: {_format_error(error)}") from None
        except TimeoutError:
            raise StoreError(f"The database did not answer within {TRANSACTION_TIMEOUT_SECONDS} s") from None

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown()
        self.driver.engine.dispose()


def _format_error(error: Exception) -> str:
    """Return the first line of the message of `error`. Later lines may contain row data."""
    return str(getattr(error, "orig", error)).partition("\n")[0]


class Repository:
    """A group of methods that each run one transaction. Module functions that take `db` run in the caller's."""

    def __init__(self, database: Database) -> None:
        self.database = database


class TransactionDecorator:
    """Decorator that runs a repository method in one transaction, committed before the method returns."""

    def __init__(self, mode: AccessMode) -> None:
        self._mode: AccessMode = mode

    def __call__[S: Repository, **P, T](
        self, method: Callable[Concatenate[S, Connection, P], T]
    ) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
        @wraps(method)
        async def run_in_transaction(repository: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
            database = repository.database
            return await database.run_transaction(self._mode, lambda db: method(repository, db, *args, **kwargs))

        return run_in_transaction


# Serialized across all replicas. Fails for a job that another replica has taken over.
write_transaction = TransactionDecorator("write")
# Reads one snapshot and blocks no writer.
read_transaction = TransactionDecorator("read")
# Records an external event that has already happened. It skips the write lock, so it must not read and then write.
append_transaction = TransactionDecorator("append")
