"""Writes the missing fixtures of the current format version.

Pass this file's path to pytest, once with `--postgres` and once without.
"""

import json
import lzma
import sqlite3
import subprocess
from contextlib import closing

import pytest
from pydantic_core import to_json

from graphs.models.upgrade import FORMAT_VERSION
from tests.stored import DIRECTORY, get_dialect
from tests.stored.positions import POSITIONS, run_to_position
from tests.stored.shapes import SHAPE_FILE, describe_stored_fields

ARCHIVE_FILE = DIRECTORY / f"format-{FORMAT_VERSION}.json.xz"


def dump_database(url):
    if get_dialect(url) == "sqlite":
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            return "\n".join(connection.iterdump())
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True, timeout=60)
    return "\n".join(line for line in dump.splitlines() if not line.startswith(("--", "\\")))  # psql commands


def test_capture_stored_fields():
    if not SHAPE_FILE.exists():
        SHAPE_FILE.write_text("".join(f"{line}\n" for line in sorted(describe_stored_fields())))


@pytest.mark.parametrize("position", POSITIONS)
async def test_capture_position(harness, monkeypatch, database, position):
    await run_to_position(harness, position, monkeypatch)
    await harness.stop_bot()
    archive = json.loads(lzma.decompress(ARCHIVE_FILE.read_bytes())) if ARCHIVE_FILE.exists() else {}
    lock = harness.fleet.lock
    fixture = {"sql": dump_database(database), "holder": lock.holder, "lease_fixes": to_json(lock.fixes).decode()}
    archive.setdefault(f"{get_dialect(database)}.{position}", fixture)
    ARCHIVE_FILE.write_bytes(lzma.compress(json.dumps(archive).encode()))
