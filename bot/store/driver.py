"""The interface that the SQLite and PostgreSQL drivers implement."""

from contextlib import AbstractAsyncContextManager, AbstractContextManager
from contextvars import ContextVar
from typing import Literal, Protocol

from sqlalchemy import Connection, Engine
lazy from langgraph.checkpoint.base import BaseCheckpointSaver

AccessMode = Literal["write", "read", "append"]
# The id of this task's job. Its row is the fencing token: a takeover deletes it, but only between transactions.
current_job_id: ContextVar[int | None] = ContextVar("current_job", default=None)


class DatabaseDriver(Protocol):
    """The operations that differ between SQLite and PostgreSQL."""

    name: str  # without a password
    engine: Engine

    def begin_transaction(self, mode: AccessMode) -> AbstractContextManager[Connection]: ...

    def begin_migration(self) -> AbstractContextManager[Connection]:
        """Open a connection for migrations, exclusive across processes."""

    def has_running_server(self, connection: Connection) -> bool:
        """Return whether a server that called `acquire_server_lock` is using the database."""

    def open_checkpointer(self) -> AbstractAsyncContextManager[BaseCheckpointSaver[str]]: ...

    def acquire_server_lock(self) -> AbstractContextManager[None]:
        """Register this server, or raise `UsageError` if it conflicts with a server that already uses the database."""
