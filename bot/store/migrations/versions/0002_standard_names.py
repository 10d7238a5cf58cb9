"""Rename tables, columns and stored JSON fields to the standard terms, and convert the checkpoints.

Audit rows are immutable and keep their keys. Recordings are upgraded when they are read."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from alembic import op
from pydantic_core import from_json, to_json, to_jsonable_python
from sqlalchemy import Boolean, Column, MetaData, String, Table, bindparam, inspect, select, text, true, tuple_
lazy import ormsgpack
lazy from langgraph.checkpoint.serde.jsonplus import EXT_PYDANTIC_V2, JsonPlusSerializer

from graphs.models.upgrade import STEPS, apply_step

revision = "0002"
down_revision = "tables"

TABLES = {
    "posts": "chat_messages",
    "notes": "thread_replies",
    "digested": "digest_entries",
    "bulletins": "inspection_digests",
    "tokens": "token_usage",
}
COLUMNS = {
    "chat_messages": {
        "marker": "idempotency_key",
        "ts": "message_id",
        "shown": "content_hash",
        "tries": "post_count",
        "tidy_at": "reconcile_at",
    },
    "destinations": {"seen": "last_event_id"},
    "digest_entries": {"news": "pending_update"},
    "digests": {"calls": "reply_count", "called_at": "replied_at", "call": "pending_reply"},
    "explanations": {"gist": "verdict_hash", "tries": "attempts"},
    "inbox": {"mail": "payload"},
    "incidents": {
        "heard_at": "last_activity_at",
        "wake_at": "scheduled_at",
        "rank": "priority",
        "joined": "merged_into_id",
        "under": "parent_id",
        "victim": "affected_service",
    },
    "runs": {"stop": "stop_reason"},
    "silences": {"marker": "idempotency_key"},
    "thread_replies": {"note": "reply"},
    "token_usage": {"spent": "token_count"},
    "verdicts": {"folded": "is_grouped"},
}
# The old table and column of each index whose name contains a renamed one.
INDEXES = (
    ("digested", "digest_id"),
    ("incidents", "under"),
    ("incidents", "wake_at"),
    ("posts", "channel"),
    ("posts", "tidy_at"),
    ("tokens", "incident"),
)
# The type in each JSON column that has a renamed field.
JSON_COLUMNS = {
    "clicks": {"click": "Click", "answer": "Card"},
    "digests": {"pending_reply": "Card"},
    "inspection_digests": {"card": "Card"},
    "questions": {"mention": "Mention", "answer": "Card"},
    "runs": {"report": "Report", "first_approval": "Decision", "decision": "Decision"},
    "silences": {"silence": "Silence"},
    "thread_replies": {"reply": "ThreadReply"},
}
# LangGraph's tables, and the msgpack column of each.
CHECKPOINT_COLUMNS = {
    "sqlite": {"checkpoints": "checkpoint", "writes": "value"},
    "postgresql": {"checkpoint_blobs": "blob", "checkpoint_writes": "blob"},
}
CHECKPOINT_TYPE_NAMES = {
    "Change": "ClusterChange",
    "Location": "TargetResolution",
    "Moment": "TimelineEntry",
    "Pause": "InterruptPayload",
    "Readings": "Observations",
    "Recovery": "VerificationResult",
    "Request": "RunRequest",
}
# Procrastinate 3.12 cannot use the schema of 3.10. The driver creates the new one, and the dispatcher derives the jobs
# from the tables again.
SELECT_PROCRASTINATE_DROPS = """
    SELECT format('DROP %s IF EXISTS %s CASCADE', kind, name) FROM (
        SELECT 'FUNCTION', oid::regprocedure::text, proname, pronamespace FROM pg_proc
        UNION ALL SELECT 'TABLE', oid::regclass::text, relname, relnamespace FROM pg_class WHERE relkind = 'r'
        UNION ALL SELECT 'TYPE', oid::regtype::text, typname, typnamespace FROM pg_type
    ) AS objects (kind, name, bare_name, namespace)
    WHERE starts_with(bare_name, 'procrastinate_') AND namespace = quote_ident(current_schema())::regnamespace
    ORDER BY kind
"""
BATCH_SIZE = 200


def upgrade() -> None:
    _rename_schema_objects()
    op.add_column("chat_messages", Column("provider", String, nullable=False, server_default="slack"))
    op.add_column("incidents", Column("has_target", Boolean, nullable=False, server_default=true()))
    op.execute(r"""UPDATE incidents SET has_target = false WHERE subject LIKE '{"target"\:null%'""")
    op.execute(
        "UPDATE digest_entries SET pending_update = CASE pending_update WHEN 'loud' THEN 'mention' ELSE 'plain' END "
        "WHERE pending_update IS NOT NULL"
    )
    for table_name, type_names in JSON_COLUMNS.items():
        _convert_rows(table_name, {column: partial(_upgrade_json, name) for column, name in type_names.items()})
    connection = op.get_bind()
    for table_name, column in CHECKPOINT_COLUMNS[connection.dialect.name].items():
        if inspect(connection).has_table(table_name):  # on SQLite, the first graph run creates them
            _convert_rows(table_name, {column: _upgrade_msgpack})
    if connection.dialect.name == "postgresql":
        for statement in connection.scalars(text(SELECT_PROCRASTINATE_DROPS)).all():
            op.execute(statement)


def _rename_schema_objects() -> None:
    for old_table, new_table in TABLES.items():
        op.rename_table(old_table, new_table)
    for table_name, columns in COLUMNS.items():
        for old_column, new_column in columns.items():
            op.alter_column(table_name, old_column, new_column_name=new_column)
    for old_table, old_column in INDEXES:
        new_table = TABLES.get(old_table, old_table)
        new_column = COLUMNS[new_table].get(old_column, old_column)
        op.drop_index(f"ix_{old_table}_{old_column}")
        op.create_index(f"ix_{new_table}_{new_column}", new_table, [new_column])


def _convert_rows(table_name: str, converters: Mapping[str, Callable[[Any], Any]]) -> None:
    """Apply `converters`, by column name, to every row of `table_name`, in batches of `BATCH_SIZE` rows."""
    connection = op.get_bind()
    table = Table(table_name, MetaData(), autoload_with=connection, resolve_fks=False)
    key_columns = list(table.primary_key)
    query = select(*key_columns, *(table.c[name] for name in converters)).order_by(*key_columns).limit(BATCH_SIZE)
    statement = table.update().where(*(column == bindparam(f"key_{column.name}") for column in key_columns))
    rows = connection.execute(query).mappings().all()
    while rows:
        parameters = [
            {f"key_{column.name}": row[column] for column in key_columns}
            | {name: _convert_value(converter, row[name], table_name) for name, converter in converters.items()}
            for row in rows
        ]
        connection.execute(statement, parameters)
        is_unprocessed = tuple_(*key_columns) > tuple(rows[-1][column] for column in key_columns)
        rows = connection.execute(query.where(is_unprocessed)).mappings().all()


def _convert_value[T](converter: Callable[[T], T], value: T, table_name: str) -> T:
    try:
        return value and converter(value)
    except ValueError:  # a value that was already undecodable must not keep the server from starting
        logging.getLogger(__name__).warning("left an undecodable value in the table %s unchanged", table_name)
        return value


def _upgrade_json(type_name: str, value: str) -> str:
    return to_json(apply_step(STEPS[1], type_name, from_json(value))).decode()


def _upgrade_msgpack(data: bytes) -> bytes:
    value = ormsgpack.unpackb(data, ext_hook=_upgrade_extension, option=ormsgpack.OPT_NON_STR_KEYS)
    return ormsgpack.packb(value, option=ormsgpack.OPT_NON_STR_KEYS)


def _upgrade_extension(code: int, data: bytes) -> object:
    """Convert the msgpack extension `code` with payload `data` to the current checkpoint format.

    A pydantic model becomes the tagged dict that `CheckpointSerializer` reads. Other extension types are converted
    recursively, because they may contain models.
    """
    if code != EXT_PYDANTIC_V2:
        return ormsgpack.Ext(code, _upgrade_msgpack(data))
    _, class_name, fields, _ = JsonPlusSerializer(allowed_msgpack_modules=None).loads_typed(("msgpack", data))
    type_name = CHECKPOINT_TYPE_NAMES.get(class_name, class_name)
    return {"$type": type_name, "version": 2, "fields": apply_step(STEPS[1], type_name, to_jsonable_python(fields))}
