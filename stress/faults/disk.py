"""A small tmpfs for the database, which a trial can fill."""

import errno
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from typing import Self

DISK_SIZE = "16m"


class TmpfsDisk:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._filler_path = directory / "ballast"

    def __enter__(self) -> Self:
        self.directory.mkdir(parents=True)
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_SIZE}", "tmpfs", self.directory], check=True)
        return self

    def __exit__(self, *_: object) -> None:
        subprocess.run(["umount", self.directory], check=True)

    def fill_free_space(self) -> None:
        # Truncate the WAL, or SQLite would keep writing in the space already allocated to it.
        with closing(sqlite3.connect(self.directory / "triaged.db", timeout=10)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        with self._filler_path.open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(2**16))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def release_space(self) -> None:
        self._filler_path.unlink()
