"""Times the read-only CLI commands, from process start to exit."""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.results import Measure, check_result
from benchmarks.speed.server import create_bot_process
from benchmarks.speed.service import FAULTY_POD_COUNT, BenchmarkService
from lab.bot import BotProcess


async def time_command(
    bot: BotProcess, arguments: Sequence[str], exit_codes: Sequence[int], is_correct: Callable[[str], object]
) -> float:
    started = time.perf_counter()
    result = await bot.run_cli(*arguments)
    seconds = time.perf_counter() - started
    problem = f"triaged {' '.join(arguments)} exited with {result.returncode}\n{result.stdout[:3000]}\n{result.stderr}"
    check_result(result.returncode in exit_codes and is_correct(result.stdout), f"wrong result: {problem}")
    return seconds


async def benchmark_commands(benchmark: BenchmarkContext, service: BenchmarkService) -> None:
    bot = create_bot_process(benchmark.create_directory())

    async def measure_command(
        measure: Measure, arguments: list[str], exit_codes: list[int], is_correct: Callable[[Any], bool]
    ) -> None:
        run_once = partial(
            time_command, bot, [*arguments, "--json"], exit_codes, lambda text: is_correct(json.loads(text))
        )
        await benchmark.measure_runs(measure, service.size, run_once, benchmark.slow_runs)

    def has_expected_suspects(verdict: Any) -> bool:
        return (set(verdict["suspects"]), verdict["action"]) == (service.faulty_pods, "restart")

    def has_expected_error_ratio(reply: Any) -> bool:
        (answer,) = reply["answers"]
        ratio = answer["figures"]["error_ratio"]
        return answer["target"]["name"] == service.name and 0 < ratio <= FAULTY_POD_COUNT / service.size

    def has_only_drift_concerns(inspection: Any) -> bool:  # drift appears after enough requests
        checks = {concern["check"] for concern in inspection["concerns"]}
        return inspection["workloads"] == 1 and not inspection["gaps"] and checks <= {"drift"}

    await measure_command(Measure.CHECK, ["check", service.path], [1], has_expected_suspects)
    await measure_command(Measure.ASK, ["ask", f"error rate of {service.path}"], [0], has_expected_error_ratio)
    await measure_command(Measure.INSPECT, ["inspect", service.path], [0, 1], has_only_drift_concerns)
    await time_command(bot, ["check", service.path, "--record", "recording.json"], [1], bool)
    await measure_command(Measure.REPLAY, ["replay", "recording.json"], [1], has_expected_suspects)
