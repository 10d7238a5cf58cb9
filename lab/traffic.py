"""Generates the lab's traffic for three hours (started by recipe.sh). Standard library only.

    traffic.py DIRECTORY

Each file in DIRECTORY defines one request stream: "ADDRESS PORT REQUESTS_PER_SECOND".
"""

import asyncio
import contextlib
import sys
import time
from pathlib import Path

LIFETIME_SECONDS = 3 * 3600
TIMEOUT_SECONDS = 3


async def send_request(address: str, port: int) -> None:
    with contextlib.suppress(OSError):
        async with asyncio.timeout(TIMEOUT_SECONDS):
            reader, writer = await asyncio.open_connection(address, port)
            with contextlib.closing(writer):
                writer.write(b"GET /orders HTTP/1.0\r\n\r\n")
                await reader.read()


async def run_stream(file: Path) -> None:
    """Send requests at the rate in `file` until the file is deleted. Response latency does not reduce the rate."""
    next_send_at = time.monotonic()
    async with asyncio.TaskGroup() as requests:
        with contextlib.suppress(FileNotFoundError, ValueError):  # deleted, or partially written
            while True:
                address, port, rate = file.read_text().split()
                requests.create_task(send_request(address, int(port)))
                next_send_at = max(next_send_at + 1 / float(rate), time.monotonic() - 0.5)
                await asyncio.sleep(next_send_at - time.monotonic())


async def main(directory: Path) -> None:
    streams: dict[Path, asyncio.Task[None]] = {}
    deadline = time.monotonic() + LIFETIME_SECONDS
    while time.monotonic() < deadline:
        streams = {file: task for file, task in streams.items() if not task.done()}
        for file in set(directory.iterdir()) - streams.keys():
            streams[file] = asyncio.create_task(run_stream(file))
        await asyncio.sleep(0.5)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
