"""Fills a database with copies of its only incident. Foreign keys determine which rows belong to the incident."""

import sqlite3
from contextlib import closing
from pathlib import Path

IMPLICIT_FOREIGN_KEYS = {"audit": {"incident": "incidents"}}


def copy_incident(file: Path, count: int) -> None:
    """Copy the incident in `file` until there are `count` closed incidents, numbered from 1."""
    with closing(sqlite3.connect(file)) as db:
        db.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-200000")
        db.execute("UPDATE incidents SET closed_at = last_activity_at, scheduled_at = NULL")
        db.execute("CREATE TEMP TABLE copies (n INTEGER)")
        db.executemany("INSERT INTO copies VALUES (?)", ((n,) for n in range(1, count)))
        for statement in [
            _prepare_copy_statement(db, table, owners) for table, owners in _find_incident_tables(db).items()
        ]:
            db.execute(statement)
        db.commit()
        db.execute("PRAGMA journal_mode=WAL")


def _find_incident_tables(db: sqlite3.Connection) -> dict[str, dict[str, str]]:
    """Return {table: {column: referenced table}} for `incidents` and the tables that reference it transitively."""
    references = {
        table: dict(db.execute('SELECT "from", "table" FROM pragma_foreign_key_list(?)', [table]))
        | IMPLICIT_FOREIGN_KEYS.get(table, {})
        for (table,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
    }
    owned = {"incidents"}
    while new_tables := {table for table, owners in references.items() if owned & set(owners.values())} - owned:
        owned |= new_tables
    return {table: {key: owner for key, owner in references[table].items() if owner in owned} for table in owned}


def _prepare_copy_statement(db: sqlite3.Connection, table: str, owners: dict[str, str]) -> str:
    columns = db.execute("SELECT name, type, pk FROM pragma_table_info(?)", [table]).fetchall()
    keys = [name for name, _, in_key in columns if in_key]
    has_text_id = any(name == "id" and "INT" not in column_type for name, column_type, _ in columns)

    def build_expression(name: str, column_type: str) -> str:
        if name in owners or keys == [name]:
            if "INT" not in column_type:
                return f""""{name}" || '-' || n"""
            (step,) = db.execute(f"SELECT coalesce(max(id), 0) FROM {owners.get(name, table)}").fetchone()
            return f'"{name}" + n * {step}'
        # A run's report contains the run's id.
        return f"""replace("{name}", id, id || '-' || n)""" if has_text_id and column_type == "TEXT" else f'"{name}"'

    values = ", ".join(build_expression(name, column_type) for name, column_type, _ in columns)
    db.execute(f"CREATE TEMP TABLE original_{table} AS SELECT * FROM {table}")
    return f"INSERT INTO {table} SELECT {values} FROM copies CROSS JOIN original_{table}"
