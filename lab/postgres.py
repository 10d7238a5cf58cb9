"""Runs a private PostgreSQL server from Debian's package in a temporary directory."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Self

import psycopg

from lab.ports import ReservedPort

IS_ROOT = os.geteuid() == 0  # PostgreSQL refuses to run as root


class PostgresServer:
    def __init__(self, host: str = "127.0.0.1") -> None:
        """Prepare a server on `host`. It trusts every client on that subnet, so pass only an address inside the lab."""
        self.host = host

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="triaged-postgres-"))
        if IS_ROOT:
            shutil.chown(self.directory, "postgres")
        self._reservation = ReservedPort()
        self.port = self._reservation.number
        self._run_program("initdb", "--username=triaged", "--auth=trust", "--encoding=UTF8", "--no-sync")
        (self.directory / "data/pg_hba.conf").write_text("local all all trust\nhost all all samenet trust\n")
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        if (self.directory / "data/postmaster.pid").exists():
            self.stop()
        self._reservation.close()
        shutil.rmtree(self.directory)

    def start(self) -> None:
        options = f"-p {self.port} -k {self.directory} -c listen_addresses={self.host} -c max_connections=400"
        self._run_program("pg_ctl", "start", "--wait", "--log", str(self.directory / "log"), "--options", options)

    def stop(self) -> None:
        """Stop the server without a checkpoint, as in a crash. The next start recovers from the write-ahead log."""
        self._run_program("pg_ctl", "stop", "--wait", "--mode=immediate")

    def create_database(self) -> str:
        """Create a database and return its `database.url`."""
        name = f"test_{uuid.uuid4().hex}"
        self._execute_sql(f"CREATE DATABASE {name}")
        return self._build_url(name)

    def drop_database(self, url: str) -> None:
        self._execute_sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def _build_url(self, database: str) -> str:
        return f"postgresql://triaged@{self.host}:{self.port}/{database}"

    def _execute_sql(self, statement: str) -> None:
        with psycopg.connect(self._build_url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def _run_program(self, program: str, *arguments: str) -> None:
        installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"))
        subprocess.run(
            [installed[-1] if installed else program, *arguments, "--pgdata", self.directory / "data"],
            user="postgres" if IS_ROOT else None,
            cwd=self.directory,
            stdout=subprocess.DEVNULL,
            timeout=60,
            check=True,
        )
