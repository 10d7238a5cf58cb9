"""Data and output that earlier versions wrote. Each archive is one JSON object.

`DIALECT.POSITION` is an SQL dump with one run paused at that position, and the Lease annotation at that moment. The
format 1 archives, named after their commits, also have:

- `DIALECT.filled`: a distinct value in every column and every field, including a checkpoint and its pending writes.
- `DIALECT.history`: several incidents, with the output of the commands and the webhooks that were sent.
- `recordings`: a recording of each scenario, and its replay by e8fa1d0.
- `live`: the output of the commands that read a cluster, and the schemas of the MCP tools."""

import json
import lzma
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

lazy import psycopg

DIRECTORY = Path(__file__).parent
RELEASE = "format-1-3c1383d"
FORMAT_1_ARCHIVES = (RELEASE, "format-1-e8fa1d0")
ARCHIVES = sorted(path.name.removesuffix(".json.xz") for path in DIRECTORY.glob("*.json.xz"))


@cache
def load_archive(name):
    return json.loads(lzma.decompress((DIRECTORY / f"{name}.json.xz").read_bytes()))


def get_dialect(url):
    return "sqlite" if url.startswith("sqlite") else "postgresql"


def restore_database(url, archive, name):
    """Replace the database at `url` with the dump `name` of `archive`, and return that fixture."""
    fixture = load_archive(archive)[f"{get_dialect(url)}.{name}"]
    if get_dialect(url) == "sqlite":
        path = Path(url.removeprefix("sqlite:///"))
        for file in path.parent.glob(f"{path.name}*"):
            file.unlink()
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(fixture["sql"])
    else:
        with psycopg.connect(url) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
            connection.execute(fixture["sql"])
    return fixture


def list_leaves(value, path=""):
    """Return a (path, value) pair for each scalar in the JSON data `value`."""
    if isinstance(value, dict):
        return [leaf for key, item in value.items() for leaf in list_leaves(item, f"{path}.{key}")]
    if isinstance(value, list):
        return [leaf for index, item in enumerate(value) for leaf in list_leaves(item, f"{path}[{index}]")]
    return [(path, value)]
