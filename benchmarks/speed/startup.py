"""Measures startup times and the resource usage of an idle server."""

import asyncio
import sys
import time

import psutil

from benchmarks.speed.commands import time_command
from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.results import Measure, check_result
from benchmarks.speed.server import create_bot_process, read_memory_mib, run_server
from lab.process import run_command
from lab.slack import SlackStandIn

WARM_UP_SECONDS, IDLE_SECONDS = 3, 20


async def benchmark_startup(benchmark: BenchmarkContext) -> None:
    bot = create_bot_process(benchmark.create_directory())

    async def time_help() -> float:
        return await time_command(bot, ["--help"], [0], lambda text: "check" in text and "serve" in text)

    async def time_import() -> float:
        started = time.perf_counter()
        result = await run_command(
            [sys.executable, "-c", "import langgraph.graph"], timeout=60, env=bot.env, cwd=bot.directory
        )
        check_result(result.returncode == 0, result.stderr)
        return time.perf_counter() - started

    async def time_serve() -> float:
        """Return the seconds until the server is ready. The first call also creates the database."""
        async with SlackStandIn() as slack:
            started = time.perf_counter()
            async with create_bot_process(bot.directory, settings=slack.env):
                seconds = time.perf_counter() - started
                await slack.wait_for_connection()
                return seconds

    await benchmark.measure_runs(Measure.HELP, None, time_help, benchmark.runs)
    await benchmark.measure_runs(Measure.IMPORT, None, time_import, benchmark.slow_runs)
    await benchmark.measure_runs(Measure.READY, None, time_serve, benchmark.slow_runs)


async def benchmark_idle(benchmark: BenchmarkContext) -> None:
    async with run_server(benchmark.create_directory()) as server:
        process = psutil.Process(server.process.pid)
        await asyncio.sleep(WARM_UP_SECONDS)
        process.cpu_percent()  # starts the interval that the next call measures
        await asyncio.sleep(IDLE_SECONDS)
        benchmark.results.add_measurement(Measure.IDLE_CPU, None, [process.cpu_percent()], unit="%")
        benchmark.results.add_measurement(Measure.IDLE_MEMORY, None, [read_memory_mib(server.process)], unit="MiB")
