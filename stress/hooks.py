"""Hooks that report an event before and after each database write of the server. Only library code is patched."""

import re
from collections.abc import Callable
from functools import wraps
from typing import Any

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from sqlalchemy import Connection, Engine, event
from sqlalchemy.engine.default import DefaultDialect

WRITTEN_TABLE_PATTERN = re.compile(r"\b(?:INSERT INTO|UPDATE|DELETE FROM) ([a-z_]+)")
EventReporter = Callable[[str], None]


def install_hooks(report_event: EventReporter) -> None:
    _instrument_commits(report_event)
    for saver in (AsyncSqliteSaver, AsyncPostgresSaver):
        for method in ("aput", "aput_writes", "adelete_thread"):
            setattr(saver, method, _instrument_method(getattr(saver, method), f"checkpoint {method}", report_event))


def _instrument_commits(report_event: EventReporter) -> None:
    """Report events around each commit, named after the tables that the transaction wrote."""
    commit = DefaultDialect.do_commit

    @event.listens_for(Engine, "begin")
    def reset_written_tables(connection: Connection) -> None:
        connection.info.pop("written", None)

    @event.listens_for(Engine, "after_cursor_execute")
    def record_written_tables(connection: Connection, cursor: Any, statement: str, *_: object) -> None:
        if cursor.rowcount or cursor.description:  # SQLite counts the rows of a RETURNING only as they are read
            connection.info.setdefault("written", set()).update(WRITTEN_TABLE_PATTERN.findall(statement))

    def commit_with_events(dialect: DefaultDialect, connection: Any) -> None:
        tables = "+".join(sorted(connection.info.pop("written", ())))
        if tables:
            report_event(f"before commit {tables}")
        commit(dialect, connection)
        if tables:
            report_event(f"after commit {tables}")

    DefaultDialect.do_commit = commit_with_events


def _instrument_method(method: Callable[..., Any], name: str, report_event: EventReporter) -> Callable[..., Any]:
    @wraps(method)
    async def call_with_events(*args: Any, **kwargs: Any) -> Any:
        report_event(f"before {name}")
        result = await method(*args, **kwargs)
        report_event(f"after {name}")
        return result

    return call_with_events
