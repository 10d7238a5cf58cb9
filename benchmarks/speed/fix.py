"""Times a fix from the click to the first eviction, the next wave and "fixed", with an API server watch."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

from benchmarks.speed.api import Json, call_api, create_api_client, watch_pods
from benchmarks.speed.context import BenchmarkContext
from benchmarks.speed.profiling import profile_process
from benchmarks.speed.results import Measure, check_result
from benchmarks.speed.server import RESTART_LABEL, BenchmarkServer, run_server
from benchmarks.speed.service import FAULTY_POD_COUNT, SMALL_SIZE, BenchmarkService
from lab import cluster
from lab.waiting import wait_until

MIN_REPEAT_FAILURES = 12  # about 10 s of traffic


class VerificationWindows(NamedTuple):
    wave_time: int
    wave_requests: int
    steady_time: int


DEFAULT_WINDOWS, SHORT_WINDOWS = VerificationWindows(30, 30, 120), VerificationWindows(20, 20, 20)


@dataclass
class PodEvents:
    """The eviction time of each old pod and the Ready time of each new pod, in order of occurrence."""

    eviction_times: dict[str, float] = field(default_factory=dict)
    ready_times: dict[str, float] = field(default_factory=dict)
    new_pods: dict[str, cluster.Pod] = field(default_factory=dict)

    async def wait_for_replacement(self) -> None:
        async def has_replacement() -> bool:
            return bool(self.eviction_times and self.ready_times)

        await wait_until(has_replacement, 60, "an eviction and its replacement", interval=0.1)


async def benchmark_fix(benchmark: BenchmarkContext, service: BenchmarkService) -> None:
    """Time approved fixes of `service`.

    Every fix except the last is stopped after one eviction, and a fault is then injected into another pod.
    """
    windows = DEFAULT_WINDOWS if service.size == SMALL_SIZE else SHORT_WINDOWS
    settings = {f"TRIAGED_FIX__{key.upper()}": str(value) for key, value in windows._asdict().items()}
    click_latencies = []
    async with run_server(benchmark.create_directory(), settings | {"TRIAGED_FIX__REPEATS_PER_DAY": "1000"}) as server:
        for remaining_runs in range(benchmark.very_slow_runs, -1, -1):
            async with _record_pod_events(service) as events:
                clicked_at = await _approve_fix(benchmark, server, service, events)
                await events.wait_for_replacement()
                check_result(
                    len(events.eviction_times) == 1 and set(events.eviction_times) < service.faulty_pods,
                    f"evicted {set(events.eviction_times)}",
                )
                click_latencies.append(min(events.eviction_times.values()) - clicked_at)
                if remaining_runs:
                    await _stop_fix(server)
                else:
                    benchmark.results.add_measurement(
                        Measure.CLICK, service.size, click_latencies[1:], click_latencies[:1]
                    )
                    return await _measure_complete_fix(benchmark, server, service, windows, events, clicked_at)
            service.pods = [
                *(pod for pod in service.pods if pod.name not in events.eviction_times),
                *events.new_pods.values(),
            ]
            await service.inject_faults(MIN_REPEAT_FAILURES)
    return None


async def _approve_fix(
    benchmark: BenchmarkContext, server: BenchmarkServer, service: BenchmarkService, events: PodEvents
) -> float:
    async def has_eviction() -> bool:
        return bool(events.eviction_times)

    await server.time_slash_command(service)
    await server.wait_until_idle()
    async with profile_process(benchmark, server.process.pid, f"click-{service.size}", runs=1):
        clicked_at = time.perf_counter()
        await server.slack.click(server.slack.cards[-1], RESTART_LABEL)
        await wait_until(has_eviction, 60, "an eviction", interval=0.01)
    return clicked_at


async def _stop_fix(server: BenchmarkServer) -> None:
    history_length = len(server.slack.history)
    await server.slack.click(await server.slack.card_with("Stop", timeout=30), "Stop")
    await server.wait_for_card("stopped card", lambda card: "stopped" in card.text, skip=history_length)


async def _measure_complete_fix(
    benchmark: BenchmarkContext,
    server: BenchmarkServer,
    service: BenchmarkService,
    windows: VerificationWindows,
    events: PodEvents,
    clicked_at: float,
) -> None:
    expected_text = f"fixed, {FAULTY_POD_COUNT} pods restarted"
    card = await server.wait_for_card(
        repr(expected_text), lambda card: expected_text in card.text, timeout=2 * sum(windows) + 60
    )
    check_result(
        set(events.eviction_times) == service.faulty_pods,
        f"evicted {set(events.eviction_times)}, not {service.faulty_pods}",
    )
    evicted, ready = list(events.eviction_times.values()), list(events.ready_times.values())
    check_result(
        len(ready) == FAULTY_POD_COUNT and evicted[2] - evicted[1] < windows.wave_time / 2, f"not two waves: {events}"
    )
    ready = list(map(max, ready, evicted, strict=False))  # Kubernetes rounds the time of readiness down to a second
    start_up = ready[0] - evicted[0] + ready[-1] - evicted[-1]
    next_wave = evicted[1] - (ready[0] + windows.wave_time)
    steady = card.at - ready[-1] - windows.steady_time
    check_result(min(next_wave, steady) > -1, f"a window was cut short: by {-next_wave:.1f} s and {-steady:.1f} s")
    benchmark.results.add_measurement(Measure.NEXT_WAVE, service.size, [next_wave])
    benchmark.results.add_measurement(Measure.FIXED, service.size, [card.at - clicked_at])
    benchmark.results.add_measurement(
        Measure.UNAVOIDABLE, service.size, [start_up + windows.wave_time + windows.steady_time]
    )


def _compute_ready_seconds(pod: Json) -> float:
    """Return the seconds since the Ready transition of `pod`.

    The observation window starts at that transition, which a kubelet may report a second later.
    """
    (since,) = (
        condition["lastTransitionTime"] for condition in pod["status"]["conditions"] if condition["type"] == "Ready"
    )
    return (datetime.now(UTC) - datetime.fromisoformat(since)).total_seconds()


@asynccontextmanager
async def _record_pod_events(service: BenchmarkService) -> AsyncIterator[PodEvents]:
    events, original_names = PodEvents(), {pod.name for pod in service.pods}

    async def record_changes(version: str) -> None:
        async for change, body in watch_pods(api, service.namespace, version):
            pod, now = cluster.Pod.from_json(body), time.perf_counter()
            if pod.name in original_names and (pod.terminating or change == "DELETED"):
                events.eviction_times.setdefault(pod.name, now)
            elif pod.name not in original_names and pod.ready and not pod.terminating:
                events.ready_times.setdefault(pod.name, now - _compute_ready_seconds(body))
                events.new_pods[pod.name] = pod

    async with create_api_client() as api:
        listing = await call_api(api, "GET", f"/api/v1/namespaces/{service.namespace}/pods?limit=1")
        watch_task = asyncio.create_task(record_changes(listing["metadata"]["resourceVersion"]))
        try:
            yield events
        finally:
            if not watch_task.cancel():
                watch_task.result()  # re-raises the exception that ended the task
