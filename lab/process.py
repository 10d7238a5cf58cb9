"""Runs a subprocess to completion without blocking the event loop."""

import asyncio
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import PIPE, CompletedProcess, TimeoutExpired


async def run_command(
    command: Sequence[str],
    *,
    timeout: float,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> CompletedProcess[str]:
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, cwd=cwd)
    try:
        stdout, stderr = await asyncio.wait_for(process.communicate(stdin.encode()), timeout)
    except TimeoutError:
        raise TimeoutExpired(command, timeout) from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return CompletedProcess(command, await process.wait(), stdout.decode(), stderr.decode())
