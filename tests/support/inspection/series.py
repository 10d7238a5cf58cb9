"""Writes a simulated fleet's history as cAdvisor, kubelet and application series, without kube-state-metrics."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from graphs.models.trends import EARLIER_MEMORY_RANGE, MEMORY_RANGE, RATE_RANGE, RESTART_RANGE, VOLUME_RANGE
from integrations.simulated.cluster import CPU_LIMIT, MEMORY_LIMIT
from integrations.simulated.fleet import Behaviour, Fleet, SimulatedPod
from integrations.simulated.trends import CPU_PERIODS_PER_SECOND, VOLUME_BYTES, get_memory_ratio, get_throttled_ratio
from tests.support.prometheus.remote_write import write_series

BATCH_SECONDS = 3600  # Prometheus rejects samples that are more than this much older than its newest sample


class GeneratedSeries(NamedTuple):
    labels: dict[str, str]
    start: datetime
    end: datetime
    value: Callable[[datetime], float]


def backfill_series(url: str, main_fleet: Fleet, interval: int) -> int:
    """Write the series of `main_fleet` to `url` for the range that an inspection queries. Return the sample count."""
    all_series = [
        series for fleet in (main_fleet, *main_fleet.other_fleets) for series in _generate_fleet_series(fleet)
    ]
    now, sample_count = int(main_fleet.clock().timestamp()), 0
    for start in range(now - int(VOLUME_RANGE.total_seconds()), now + 1, BATCH_SECONDS):
        times = {
            at: datetime.fromtimestamp(at, UTC) for at in range(start, min(start + BATCH_SECONDS, now + 1), interval)
        }
        first, last = times[start], max(times.values())
        batch = [
            (series.labels, points)
            for series in all_series
            if series.start <= last and first <= series.end
            if (
                points := [(at, series.value(time)) for at, time in times.items() if series.start <= time <= series.end]
            )
        ]
        if batch:
            write_series(url, batch)
            sample_count += sum(len(points) for _, points in batch)
    return sample_count


def _generate_fleet_series(fleet: Fleet) -> Iterator[GeneratedSeries]:
    now, namespace = fleet.clock(), {"namespace": fleet.target.namespace}
    for claim, used_ratio in fleet.trends.volumes.items():
        for part, value in (("used", used_ratio), ("available", lambda at, used_ratio=used_ratio: 1 - used_ratio(at))):
            labels = {"__name__": f"kubelet_volume_stats_{part}_bytes", "persistentvolumeclaim": claim} | namespace
            yield GeneratedSeries(labels, now - VOLUME_RANGE, now, lambda at, value=value: value(at) * VOLUME_BYTES)
    for pod in fleet.pods:
        if pod.get_behaviour(now).scraped:
            boundaries = [pod.created_at, *fleet.trends.termination_times.get(pod.name, ()), now + timedelta(seconds=1)]
            for run_index in range(len(boundaries) - 1):
                yield from _generate_container_series(
                    fleet, pod, run_index, boundaries[run_index], boundaries[run_index + 1] - timedelta(seconds=1)
                )


def _generate_container_series(
    fleet: Fleet, pod: SimulatedPod, run_index: int, start: datetime, end: datetime
) -> Iterator[GeneratedSeries]:
    now, pod_labels = fleet.clock(), {"namespace": fleet.target.namespace, "pod": pod.name}
    container = pod_labels | {"container": "app", "id": f"/kubepods/{pod.uid}/{run_index}"}

    def build_counter(
        name: str, labels: dict[str, str], span: timedelta, rate: Callable[[Behaviour], float]
    ) -> GeneratedSeries:
        phase_starts = [start, *(at for at, _ in pod.phases if at > start)]
        rates, totals = [rate(pod.get_behaviour(at)) for at in phase_starts], [0.0]
        for index in range(1, len(phase_starts)):
            totals.append(
                totals[-1] + rates[index - 1] * (phase_starts[index] - phase_starts[index - 1]).total_seconds()
            )

        def compute_value(at: datetime) -> float:
            phase = bisect_right(phase_starts, at) - 1
            return totals[phase] + rates[phase] * (at - phase_starts[phase]).total_seconds()

        return GeneratedSeries({"__name__": name} | labels, max(start, now - span), end, compute_value)

    yield GeneratedSeries(
        {"__name__": "container_memory_working_set_bytes"} | container,
        max(start, now - MEMORY_RANGE - EARLIER_MEMORY_RANGE),
        end,
        lambda at: round(get_memory_ratio(fleet, pod, at) * MEMORY_LIMIT),
    )
    yield build_counter(
        "container_cpu_usage_seconds_total", container, RESTART_RANGE, lambda behaviour: behaviour.cpu_share * CPU_LIMIT
    )
    yield build_counter(
        "container_cpu_cfs_periods_total", container, RATE_RANGE, lambda behaviour: CPU_PERIODS_PER_SECOND
    )
    yield build_counter(
        "container_cpu_cfs_throttled_periods_total",
        container,
        RATE_RANGE,
        lambda behaviour: get_throttled_ratio(behaviour) * CPU_PERIODS_PER_SECOND,
    )
    if end >= now:
        yield build_counter(
            "http_requests_total",
            pod_labels | {"code": "200"},
            RATE_RANGE,
            lambda behaviour: behaviour.rate * (1 - behaviour.error_ratio),
        )
        yield build_counter(
            "http_requests_total",
            pod_labels | {"code": "500"},
            RATE_RANGE,
            lambda behaviour: behaviour.rate * behaviour.error_ratio,
        )
        yield build_counter(
            "http_request_duration_seconds_count", pod_labels, RATE_RANGE, lambda behaviour: behaviour.rate
        )
        yield build_counter(
            "http_request_duration_seconds_sum",
            pod_labels,
            RATE_RANGE,
            lambda behaviour: behaviour.rate * behaviour.latency,
        )
