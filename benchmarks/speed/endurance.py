"""Measures one server's memory over thousands of incidents.

Each incident is a `/triage` of a small healthy service, which reads the real backends, posts a card and closes.
Periodic triages of the failing service exercise the rest of the graph, up to the pending approval.
"""

import asyncio
import itertools
import json
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.results import Measure, check_result
from benchmarks.speed.server import BenchmarkServer, read_memory_mib, run_server
from benchmarks.speed.service import BenchmarkService
from lab.sandbox import Sandbox
from lab.slack import Message
from lab.workload import Workload

HEALTHY_WORKLOADS = [Workload(f"calm-{letter}", replicas=1, rate=3) for letter in "abcdefgh"]
CONCURRENCY = 4
SAMPLE_COUNT = 5
FAILING_TRIAGE_INTERVAL = 50


async def benchmark_endurance(benchmark: BenchmarkContext, service: BenchmarkService) -> None:
    cards: set[str] = set()
    attempts, lock = itertools.count(), asyncio.Lock()
    async with _deploy_healthy_services() as paths, run_server(benchmark.create_directory()) as server:

        async def triage_services(card_count: int, worker_paths: list[str]) -> None:
            """Triage the services in `worker_paths` round-robin until there are `card_count` cards.

            A service that still has an open incident gets no new card.
            """
            for path in itertools.cycle(worker_paths):
                if len(cards) >= card_count:
                    return
                check_result((attempt := next(attempts)) < 2 * card_count + CONCURRENCY, "the incidents do not close")
                cards.add((await _triage_service(server, path, "healthy")).ts)
                if attempt % FAILING_TRIAGE_INTERVAL == 0:
                    async with lock:
                        await _triage_service(
                            server, service.path, f"{len(service.faulty_pods)} of {service.size} pods failing"
                        )

        for sample_number in range(1, SAMPLE_COUNT + 1):
            card_count = math.ceil(benchmark.incident_count * sample_number / SAMPLE_COUNT)
            async with asyncio.TaskGroup() as group:
                for offset in range(CONCURRENCY):
                    group.create_task(triage_services(card_count, paths[offset::CONCURRENCY]))
            await server.wait_until_idle()
            (latest,) = json.loads((await server.process.run_cli("incidents", "--json", "--limit=1")).stdout)
            check_result(latest["id"] >= card_count, f"{latest['id']} incidents are stored, not {card_count}")
            benchmark.results.add_measurement(
                Measure.LATER_MEMORY, card_count, [read_memory_mib(server.process)], unit="MiB", size_label="incidents"
            )


async def _triage_service(server: BenchmarkServer, path: str, verdict: str) -> Message:
    history_length, headline = len(server.slack.history), f"{path}: {verdict}"
    await server.slack.send_command(path)
    return await server.wait_for_card(
        f"card {headline!r}", lambda card: card.text.endswith(headline), skip=history_length
    )


@asynccontextmanager
async def _deploy_healthy_services() -> AsyncIterator[list[str]]:
    sandbox = await Sandbox.create()
    try:
        await asyncio.gather(*map(sandbox.deploy, HEALTHY_WORKLOADS))
        pods = [pod for workload in HEALTHY_WORKLOADS for pod in await sandbox.wait_for_rollout(workload)]
        await sandbox.wait_for_series(pods, "increase(http_requests_total{$here}[1m]) > 40")
        yield [f"{sandbox.namespace}/{workload.name}" for workload in HEALTHY_WORKLOADS]
    finally:
        await sandbox.delete()
