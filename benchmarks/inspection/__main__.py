"""Time an inspection, or count its false and missed concerns: python -m benchmarks.inspection"""

import argparse
import asyncio
import gc
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from graphs.inspection import run_inspection
from graphs.models.policy import Policy
from integrations.simulated.backends import connect_simulated_backends
from tests.support.inspection.environment import create_current_clock, open_environment
from tests.support.inspection.fleets import build_healthy_fleet, inject_faults, inject_leaks

RUNS = 3
POLL_SECONDS = 0.01


async def time_inspection(service_count: int, interval: int) -> None:
    fleet = build_healthy_fleet(service_count, clock=create_current_clock())
    injected = inject_faults(fleet)
    with TemporaryDirectory(prefix="triaged-benchmark-") as directory:
        async with open_environment(fleet, Path(directory), interval) as environment:
            seconds, max_stall = [], 0.0
            for _ in range(RUNS):
                started, task = time.perf_counter(), asyncio.create_task(run_inspection(environment.context))
                while not task.done():
                    poll_started = time.perf_counter()
                    await asyncio.wait([task], timeout=POLL_SECONDS)
                    max_stall = max(max_stall, time.perf_counter() - poll_started - POLL_SECONDS)
                seconds.append(time.perf_counter() - started)
            requests = {name: count // RUNS for name, count in environment.count_requests().items()}
    detected = {(concern.check, concern.target.name) for concern in task.result().concerns}
    print(
        f"{service_count:,} services, {sum(len(service.pods) for service in (fleet, *fleet.other_fleets)):,} pods, "
        f"{environment.sample_count:,} samples: {statistics.median(seconds):.2f} "
        f"s, event loop held for {max_stall:.2f} s at most, "
        f"requests {requests}, {len(detected & injected)} of "
        f"{len(injected)} found, false: {sorted(detected - injected)}, "
        f"gaps: {task.result().gaps}"
    )


async def score_inspection(seeds: range, service_count: int) -> None:
    false_count = detected_count = injected_count = 0
    for seed in seeds:
        fleet = build_healthy_fleet(service_count, seed)
        context = connect_simulated_backends(fleet, Policy())
        false_count += len((await run_inspection(context)).concerns)
        leaking = inject_leaks(fleet, seed)
        detected_count += len(
            leaking
            & {concern.target.name for concern in (await run_inspection(context)).concerns if concern.check == "memory"}
        )
        injected_count += len(leaking)
    print(
        f"{len(seeds)} fleets of {service_count}: {false_count} concerns "
        f"when healthy; {detected_count} of {injected_count} added leaks found"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.inspection", description=__doc__)
    parser.add_argument("services", type=int, nargs="*", default=[10, 200, 2000])
    parser.add_argument("--interval", type=int, default=300, help="seconds between samples (default: 300)")
    parser.add_argument("--seeds", type=int, nargs=2, metavar=("FIRST", "END"), help="score simulated fleets")
    options = parser.parse_args()
    gc.set_threshold(100_000)  # the same threshold as `triaged`
    for services in options.services:
        asyncio.run(
            score_inspection(range(*options.seeds), services)
            if options.seeds
            else time_inspection(services, options.interval)
        )


if __name__ == "__main__":
    main()
