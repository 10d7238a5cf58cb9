"""Times `triaged incidents` and the web pages on a small and a large database."""

import asyncio
import re
import shutil
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from benchmarks.speed.commands import time_command
from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.copies import copy_incident
from benchmarks.speed.results import Measure, check_result
from benchmarks.speed.server import run_server
from benchmarks.speed.service import BenchmarkService

INCIDENT_COUNTS = (100, 100_000)
TOKEN = "not-a-secret-only-for-the-benchmark"
MIN_LISTED_INCIDENTS = 30


async def benchmark_history(benchmark: BenchmarkContext, service: BenchmarkService) -> None:
    original = benchmark.create_directory()
    async with run_server(original) as server:
        await server.time_webhook(service)
        await server.wait_until_idle()
        await server.slack.click(server.slack.cards[0], "Deny")
        await server.wait_for_card("denied card", lambda card: "denied" in card.text)
        await server.wait_until_idle()
    for count in INCIDENT_COUNTS:
        directory = shutil.copytree(original, benchmark.create_directory(), dirs_exist_ok=True)
        await asyncio.to_thread(copy_incident, directory / "triaged.db", count)
        await _time_history_reads(benchmark, service, directory, count)
        shutil.rmtree(directory)


async def _time_history_reads(
    benchmark: BenchmarkContext, service: BenchmarkService, directory: Path, count: int
) -> None:
    middle_id = count // 2

    def lists_latest_incidents(pattern: str, text: str) -> bool:
        return list(map(int, re.findall(pattern, text)))[:MIN_LISTED_INCIDENTS] == list(
            range(count, count - MIN_LISTED_INCIDENTS, -1)
        )

    def describes_incident(text: str) -> bool:
        return f"incident {middle_id}" in text.lower() and all(pod in text for pod in service.faulty_pods)

    async with run_server(directory, {"TRIAGED_WEB__TOKEN": TOKEN}) as server:

        async def time_page(path: str, is_correct: Callable[[str], bool]) -> float:
            started = time.perf_counter()
            async with server.http.get(path, headers={"Authorization": f"Bearer {TOKEN}"}) as response:
                text = await response.text()
            seconds = time.perf_counter() - started
            check_result(
                response.status == 200 and is_correct(text), f"wrong page {path}: {response.status}\n{text[-3000:]}"
            )
            return seconds

        def build_command_timer(*arguments: str, is_correct: Callable[[str], bool]) -> Callable[[], Awaitable[float]]:
            return partial(time_command, server.process, arguments, [0], is_correct)

        repeat = partial(benchmark.measure_runs, size=count, size_label="incidents")
        listing = build_command_timer("incidents", is_correct=partial(lists_latest_incidents, r"(?m)^ *(\d+) "))
        await repeat(Measure.LIST, run_once=listing, runs=benchmark.slow_runs)
        await repeat(
            Measure.REPORT,
            run_once=build_command_timer("incidents", str(middle_id), is_correct=describes_incident),
            runs=benchmark.slow_runs,
        )
        list_page = partial(time_page, "/incidents", partial(lists_latest_incidents, r'href="[^"]*incidents/(\d+)'))
        await repeat(Measure.LIST_PAGE, run_once=list_page, runs=benchmark.runs)
        incident_page = partial(time_page, f"/incidents/{middle_id}", describes_incident)
        await repeat(Measure.INCIDENT_PAGE, run_once=incident_page, runs=benchmark.runs)
