"""Times an alert or `/triage` to the card, and compares it with the request replay and the plain graph."""

import sys
from collections.abc import Awaitable, Callable
from functools import partial

from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.profiling import profile_process
from benchmarks.speed.replay import record_requests
from benchmarks.speed.results import Measure
from benchmarks.speed.server import CHECKOUT_ENV, PORT, read_memory_mib, run_process, run_server
from benchmarks.speed.service import SMALL_SIZE, BenchmarkService
from lab.bot import BotProcess
from lab.slack import SlackStandIn

WARM_RUNS_PER_SERVER = 3  # an incident's fifth diagnosis is throttled, as in an alert storm


class PlainProcess(BotProcess):
    command = (sys.executable, "-m", "benchmarks.speed.plain_graph")


async def benchmark_triage(benchmark: BenchmarkContext, service: BenchmarkService) -> None:
    await _compare_with_replay(benchmark, service, benchmark.runs)
    async with run_server(benchmark.create_directory()) as server:
        await benchmark.measure_runs(
            Measure.SLASH, service.size, partial(server.time_slash_command, service), benchmark.runs
        )


async def benchmark_scale(benchmark: BenchmarkContext, service: BenchmarkService) -> None:
    await _compare_with_replay(benchmark, service, benchmark.very_slow_runs)


async def _compare_with_replay(benchmark: BenchmarkContext, service: BenchmarkService, runs: int) -> None:
    ordered_times, concurrent_times = [], []
    async with record_requests(service, benchmark.create_directory()) as replay:

        async def time_replays() -> None:
            ordered_times.append(await replay.time_replay(in_rounds=True))
            concurrent_times.append(await replay.time_replay(in_rounds=False))

        await _time_webhooks(benchmark, service, runs, time_replays)
    benchmark.results.add_measurement(Measure.FLOOR, service.size, ordered_times)
    benchmark.results.add_measurement(Measure.FLOOR_AT_ONCE, service.size, concurrent_times)
    benchmark.results.add_measurement(Measure.REQUESTS, service.size, [len(replay.requests)], unit="")
    benchmark.results.add_measurement(Measure.ROUNDS, service.size, [replay.round_count], unit="")


async def benchmark_plain(benchmark: BenchmarkContext, service: BenchmarkService) -> None:
    runs = benchmark.runs if service.size == SMALL_SIZE else benchmark.very_slow_runs
    async with SlackStandIn(rate_limits=False) as slack:
        process = PlainProcess(None, benchmark.create_directory(), CHECKOUT_ENV | slack.env, PORT)
        async with run_process(process, slack) as server:
            await benchmark.measure_runs(Measure.PLAIN, service.size, partial(server.time_webhook, service), runs)


async def _time_webhooks(
    benchmark: BenchmarkContext, service: BenchmarkService, runs: int, after_run: Callable[[], Awaitable[None]]
) -> None:
    """Time `runs` warm webhooks for `service`, and call `after_run` after each webhook.

    Interleaving gives the webhooks and the measurements in `after_run` the same load and history.
    """
    cold, warm, peaks = [], [], []
    while len(warm) < runs:
        async with run_server(benchmark.create_directory()) as server:
            cold.append(await server.time_webhook(service))
            await server.wait_until_idle()
            server_runs = min(WARM_RUNS_PER_SERVER, runs - len(warm))
            async with profile_process(benchmark, server.process.pid, f"webhook-{service.size}", server_runs):
                for _ in range(server_runs):
                    warm.append(await server.time_webhook(service))
                    await server.wait_until_idle()
                    await after_run()
            peaks.append(read_memory_mib(server.process, "VmHWM"))
    benchmark.results.add_measurement(Measure.WEBHOOK, service.size, warm, cold)
    benchmark.results.add_measurement(Measure.PEAK_MEMORY, service.size, [max(peaks)], unit="MiB")
