"""A clock shared by the harness and its servers: real time plus an offset that the harness advances to skip waits."""

import mmap
from datetime import UTC, datetime, timedelta
from pathlib import Path

from integrations.simulated.fleet import VirtualClock


class SharedClock(VirtualClock):
    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.write_bytes(bytes(8))
        with path.open("r+b") as file:
            self._offset = memoryview(mmap.mmap(file.fileno(), 8)).cast("d")

    def __call__(self) -> datetime:
        return datetime.now(UTC) + timedelta(seconds=self._offset[0])

    def advance_to(self, timestamp: datetime) -> None:
        self._offset[0] += max(0, (timestamp - self()).total_seconds())

    def advance(self, **duration: float) -> None:
        self._offset[0] += timedelta(**duration).total_seconds()
