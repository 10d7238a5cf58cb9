"""Generates a healthy, noisy fleet of any size, and injects faults into it."""

import math
import random
from collections.abc import Callable
from datetime import datetime, timedelta

from graphs.models.controllers import Autoscaler
from integrations.simulated.fleet import Fleet, SimulatedPod, VirtualClock

HOUR = timedelta(hours=1)
MemoryFunction = Callable[[SimulatedPod, datetime], float]
MemoryCurve = Callable[[float, float], float]  # arguments: the pod's age, and the offset from now, in hours


def build_healthy_fleet(service_count: int, seed: int = 0, clock: VirtualClock | None = None) -> Fleet:
    """Return a fleet of `service_count` services, plus one Job for every ten services."""
    rng = random.Random(seed)
    fleet = Fleet(clock or VirtualClock(), size=3, age=timedelta(days=9), min_available=2, noise=0.1, seed=seed)
    for number in range(1, service_count):
        kind = rng.choices(["Deployment", "StatefulSet", "DaemonSet"], [8, 1, 1])[0]
        service = _add_service(fleet, f"service-{number}", rng.choice([1, 1, 2, 3, 4, 6]), kind, f"team-{number % 8}")
        _add_normal_variation(service, rng)
    for number in range(service_count // 10):
        job = _add_service(fleet, f"batch-{number}", 1, "Job", f"team-{number % 8}")
        job.trends.memory = build_leak_function(job, 0.5, 0.05)
        job.trends.termination_times[job.pods[0].name] = [fleet.clock() - HOUR * hours for hours in (4, 3, 2, 1)]
    return fleet


def inject_faults(fleet: Fleet) -> set[tuple[str, str]]:
    """Add one faulty service per check to `fleet`, and return the expected (check, service name) pairs."""
    now = fleet.clock()
    names = ("leaking", "filling", "crashing", "throttled", "lopsided", "maxed", "pinned", "dark")
    leaking, filling, crashing, throttled, drifting, at_maximum, budget_blocked, unscraped = (
        _add_service(fleet, name, 4) for name in names
    )
    leaking.trends.memory = build_leak_function(leaking, 0.7, 0.02)
    filling.trends.volumes["filling-data"] = lambda at: 0.8 + 0.004 * (at - now) / HOUR
    crashing.trends.termination_times[crashing.pods[0].name] = [now - HOUR * hours for hours in (100, 9, 5, 3, 2)]
    for pod in throttled.pods:
        pod.phases.append((now - 3 * HOUR, throttled.build_behaviour(cpu_share=1)))
    drifting.pods[0].phases.append((now - 3 * HOUR, drifting.build_behaviour(latency=0.3)))
    at_maximum.autoscaler = Autoscaler(
        name="maxed", uid="1", minimum=2, maximum=4, current=4, desired=4, is_limited_by_maximum=True
    )
    budget_blocked.min_available = 4
    for pod in unscraped.pods:
        pod.phases = [(pod.created_at, unscraped.build_behaviour(scraped=False))]
    checks = ("memory", "volume", "restarts", "throttling", "drift", "autoscaler", "budget", "unseen")
    return set(zip(checks, names, strict=True))


def inject_leaks(fleet: Fleet, seed: int) -> set[str]:
    """Add a memory leak to each eligible service of `fleet`, and return the names of those services.

    The leak began 6 hours ago and grows by 1% to 4% of the limit per hour. A service is eligible if it is not a Job,
    is over 7 hours old and uses 30% to 70% of its memory limit.
    """
    rng, now, names = random.Random(seed), fleet.clock(), set()
    for service in fleet.other_fleets:
        baseline, first_pod, growth_rate = service.trends.memory, service.pods[0], rng.uniform(0.01, 0.04)
        if (
            baseline
            and service.target.kind != "Job"
            and now - first_pod.created_at > 7 * HOUR
            and 0.3 < baseline(first_pod, now) < 0.7
        ):
            service.trends.memory = lambda pod, at, baseline=baseline, growth_rate=growth_rate: (
                baseline(pod, at) + growth_rate * max((at - now) / HOUR + 6, 0)
            )
            names.add(service.target.name)
    return names


def build_leak_function(service: Fleet, current_ratio: float, hourly_growth: float) -> MemoryFunction:
    now = service.clock()
    return lambda pod, at: max(0.2, current_ratio + hourly_growth * (at - now) / HOUR)


def _add_service(fleet: Fleet, name: str, size: int, kind: str = "Deployment", namespace: str = "shop") -> Fleet:
    service = fleet.add_workload(name, size, kind, namespace)
    service.age = fleet.age
    _set_creation_time(service, fleet.clock() - fleet.age)
    return service


def _set_creation_time(service: Fleet, at: datetime) -> None:
    for pod in service.pods:
        pod.created_at, pod.ready_at, pod.phases = at, at + service.start_up, [(at, service.normal)]


def _add_normal_variation(service: Fleet, rng: random.Random) -> None:
    now, first_pod = service.clock(), service.pods[0]
    build_curve = rng.choice(
        [
            _build_flat_curve,
            _build_sawtooth_curve,
            _build_sawtooth_curve,
            _build_warm_up_curve,
            _build_plateau_curve,
            _build_step_curve,
            _build_daily_curve,
        ]
    )
    if build_curve is not _build_daily_curve and rng.random() < 0.3:  # a fresh rollout
        _set_creation_time(service, now - HOUR * rng.uniform(0.02, 8))
    curve, spread = build_curve(rng), rng.choice([0.002, 0.01, 0.02])
    offsets = {pod.name: rng.uniform(-0.03, 0.03) for pod in service.pods}
    salt = rng.random()

    def compute_memory(pod: SimulatedPod, at: datetime) -> float:
        hour, offset = (at - now) / HOUR, offsets.get(pod.name, 0)
        noise = math.sin((hour % 1000 + salt + offset) * 12_345.678) * 43_758.5453 % 2 - 1  # deterministic
        return curve((at - pod.created_at) / HOUR + offset, hour) + offset + spread * noise

    service.trends.memory = compute_memory
    if service.size > 1 and rng.random() < 0.5:
        service.min_available = service.size - 1
    if service.target.kind == "Deployment" and rng.random() < 0.3:
        size = service.size
        service.autoscaler = Autoscaler(
            name=service.target.name, uid="1", minimum=1, maximum=size + 1, current=size, desired=size
        )
    if service.target.kind == "StatefulSet":  # daily compaction, with negligible long-term growth
        amplitude, growth = rng.uniform(0, 0.3), rng.uniform(0, 0.0002)
        service.trends.volumes[f"{service.target.name}-data"] = lambda at: (
            0.4 + amplitude * (((at - now) / HOUR / 24 + salt) % 1) + growth * (at - now) / HOUR
        )
    if (sample := rng.random()) < 0.1:  # crashes at startup, until a dependency is ready
        crash_times = [first_pod.created_at + timedelta(seconds=seconds) for seconds in (5, 15, 30, 50)]
        service.trends.termination_times[first_pod.name] = crash_times
    elif sample < 0.2 and now - first_pod.created_at > 24 * HOUR:  # node reboots
        service.trends.termination_times = {pod.name: [now - 40 * HOUR, now - 7 * HOUR] for pod in service.pods}
        service.trends.memory = None
    elif sample < 0.3 and now - first_pod.created_at > HOUR:  # a short CPU burst
        first_pod.phases += [(now - HOUR / 4, service.build_behaviour(cpu_share=1)), (now - HOUR / 8, service.normal)]


def _build_flat_curve(rng: random.Random) -> MemoryCurve:
    level = rng.uniform(0.1, 0.85)
    return lambda age, hour: level


def _build_sawtooth_curve(rng: random.Random) -> MemoryCurve:
    low, amplitude, period = rng.uniform(0.2, 0.4), rng.uniform(0.1, 0.45), rng.choice([0.05, 0.17, 0.5, 1, 2])
    return lambda age, hour: low + amplitude * (age / period % 1)


def _build_warm_up_curve(rng: random.Random) -> MemoryCurve:
    gain, hours = rng.uniform(0.2, 0.7), rng.uniform(0.1, 1)
    return lambda age, hour: 0.15 + gain * (1 - math.exp(-max(age, 0) / hours))


def _build_plateau_curve(rng: random.Random) -> MemoryCurve:
    """Return the curve of a cache that grew linearly until it was full."""
    maximum, growth_rate, full_at = rng.uniform(0.6, 0.85), rng.uniform(0.02, 0.1), -rng.uniform(1.5, 5)
    return lambda age, hour: max(0.15, maximum - growth_rate * max(full_at - hour, 0))


def _build_step_curve(rng: random.Random) -> MemoryCurve:
    at, height = -rng.uniform(0, 6), rng.uniform(0.1, 0.4)
    return lambda age, hour: 0.3 + height * (hour > at)


def _build_daily_curve(rng: random.Random) -> MemoryCurve:
    amplitude, phase = rng.uniform(0.05, 0.25), rng.uniform(0, 24)
    return lambda age, hour: 0.5 + amplitude * math.sin((hour + phase) / 24 * math.tau)
