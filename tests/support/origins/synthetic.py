"""Generates incidents: a random call graph with one fault, and noisy, incomplete metrics."""

import math
import random
from dataclasses import dataclass, field
from typing import NamedTuple

from graphs.models.origins import RankingInput, SignalSeries
from tests.support.origins.cases import OriginCase

FAULTS = ("cpu", "memory", "disk", "delay", "loss", "kill", "exception")
RESOURCES = ("cpu", "cpu_throttled", "memory", "network_in", "network_out")
RATE_WINDOW = 60.0  # seconds that each sample averages over


class MonitoringProfile(NamedTuple):
    step: float
    sample_count: int
    alert_delay: tuple[float, float]  # minimum and maximum seconds after the fault
    samples_after_alert: int
    signals: tuple[str, ...]
    call_signals: tuple[str, ...] = ()


MONITORING = {
    "mesh": MonitoringProfile(
        5, 40, (45, 75), 3, ("request_rate", "error_ratio", "latency_p50", "latency_p90", *RESOURCES)
    ),
    "traces": MonitoringProfile(
        60,
        32,
        (60, 120),
        1,
        ("request_rate", "error_log_rate", "latency_p90", "latency_p99", *RESOURCES),
        ("call_latency_p50", "served_latency_p50"),
    ),
    "requests": MonitoringProfile(
        300, 50, (300, 600), 1, ("request_rate", "error_ratio", "latency_mean", "latency_p99")
    ),
    "resources": MonitoringProfile(5, 40, (45, 75), 3, RESOURCES),
    "live": MonitoringProfile(
        30,
        120,
        (60, 900),
        0,
        ("request_rate", "error_ratio", "latency_mean", "restarts", "unready_ratio", "deploy", *RESOURCES),
        ("request_rate", "error_ratio", "latency_mean"),
    ),
}


@dataclass
class SyntheticService:
    name: str
    processing_seconds: float  # per request, excluding calls
    cpu: float
    memory: float
    error_ratio: float
    is_database: bool = False  # a database reports only resource metrics
    calls: dict[str, float] = field(default_factory=dict)  # per request, by callee


SignalLevels = dict[tuple[str, str, str], float]  # by service, callee and signal


def generate_case(seed: int, monitoring: str, fault: str | None, size: int = 40) -> OriginCase:
    """Generate one incident, or a healthy system if `fault` is None."""
    rng = random.Random(f"{seed} {monitoring} {fault}")
    profile = MONITORING[monitoring]
    services = _generate_services(rng, size)
    load = rng.choice((5, 30, 200))
    healthy = _compute_signal_levels(services, load, "", None, 0)
    # The origin must receive at least 5% of the load, and its fault must be observable in the monitored signals.
    targets = [
        service.name
        for service in services
        if healthy[service.name, "", "request_rate"] >= 0.05 * load
        and (not service.is_database or (fault in ("cpu", "memory", "kill") and "cpu" in profile.signals))
    ]
    origin = rng.choice(targets)
    faulty = _compute_signal_levels(services, load, origin, fault, rng.uniform(0.2, 1))

    times = [index * float(profile.step) for index in range(profile.sample_count)]
    alert_time = times[-1 - profile.samples_after_alert]
    onset = alert_time - rng.uniform(*profile.alert_delay)
    faulty_shares = [min(1, max(0, (time - onset) / max(RATE_WINDOW, profile.step))) for time in times]
    databases = {service.name for service in services if service.is_database}
    series = []
    for key, level in healthy.items():
        name, callee, signal = key
        monitored = profile.call_signals if callee else RESOURCES if name in databases else profile.signals
        unreported = signal == "served_latency_p50" and callee in databases
        if signal not in monitored or unreported:
            continue
        if rng.random() < 0.05:
            continue
        rate = healthy[name, callee, "request_rate"]
        noise = _generate_noise(rng, signal, rate * max(RATE_WINDOW, profile.step), profile)
        samples = [
            (time, (level + share * (faulty.get(key, 0) - level)) * factor)
            for time, share, factor in zip(times, faulty_shares, noise, strict=True)
            if (key in faulty or share < 0.5) and rng.random() > 0.02
        ]
        series.append(SignalSeries(name, signal, [t for t, _ in samples], [v for _, v in samples], callee=callee))
    calls = [(service.name, callee) for service in services for callee in service.calls]
    ranking_input = RankingInput(alert_time, services[0].name, profile.step, calls, series)
    return OriginCase(monitoring, f"{fault}-{seed}", ranking_input, origin if fault else None)


def _generate_services(rng: random.Random, size: int) -> list[SyntheticService]:
    """Return `size` services in topological order, with the entry service first."""
    services: list[SyntheticService] = []
    for number in rng.sample(range(10 * size), size):
        service = SyntheticService(
            f"service-{number}",
            processing_seconds=rng.lognormvariate(math.log(0.008), 1),
            cpu=rng.lognormvariate(math.log(0.04), 1),
            memory=rng.lognormvariate(math.log(2e8), 1),
            error_ratio=rng.choice((0, 0, 0, 0.002)),
            is_database=len(services) > 3 and rng.random() < 0.25,
        )
        callers = [other for other in services if not other.is_database]
        for _ in range(rng.choice((1, 1, 2)) if callers else 0):
            caller = callers[int(len(callers) * rng.random() ** 2)]
            caller.calls[service.name] = rng.choice((0.1, 0.3, 0.5, 1, 1, 2))
        services.append(service)
    return services


def _compute_signal_levels(
    services: list[SyntheticService], load: float, origin: str, fault: str | None, severity: float
) -> SignalLevels:
    """Return the steady-state level of every signal with `fault` in `origin`."""
    levels: SignalLevels = {}
    latency: dict[str, float] = {}
    errors: dict[str, float] = {}
    network_delay = {"delay": 0.5 * severity, "loss": 0.4 * severity}.get(fault or "", 0)
    loss_ratio = {"loss": 0.05 * severity, "kill": 1}.get(fault or "", 0)
    for service in reversed(services):
        name = service.name
        local_fault = fault if name == origin else None
        latency[name] = service.processing_seconds * (
            1 + severity * {"cpu": 20, "memory": 3, "disk": 8}.get(local_fault or "", 0)
        )
        success_ratio = 1 - (0.8 * severity if local_fault == "exception" else service.error_ratio)
        for callee, count in service.calls.items():
            call_latency = latency[callee] + 0.001 + (network_delay if origin in (name, callee) else 0)
            failure_ratio = max(errors[callee], loss_ratio if callee == origin else 0)
            latency[name] += count * call_latency
            success_ratio *= (1 - min(1, count) * failure_ratio) ** max(1, count)
            levels[name, callee, "latency_mean"] = call_latency
            levels[name, callee, "call_latency_p50"] = 0.8 * call_latency
            levels[name, callee, "served_latency_p50"] = 0.8 * latency[callee]
            levels[name, callee, "error_ratio"] = failure_ratio
        errors[name] = 1 - success_ratio

    rates = dict.fromkeys(latency, 0.0) | {services[0].name: load}
    for service in services:
        name, rate = service.name, rates[service.name]
        local_fault = fault if name == origin else None
        for callee, count in service.calls.items():
            levels[name, callee, "request_rate"] = (
                rate * count * {"kill": 0, "exception": 1 - errors[name]}.get(local_fault or "", 1)
            )
            rates[callee] += levels[name, callee, "request_rate"]
        service_levels = {
            "request_rate": rate,
            "error_ratio": errors[name],
            "error_log_rate": errors[name] * rate,
            "latency_mean": latency[name],
            "latency_p50": 0.8 * latency[name],
            "latency_p90": 2 * latency[name],
            "latency_p99": 5 * latency[name],
            "cpu": service.cpu + severity * {"cpu": 1, "memory": 0.2, "disk": 0.1}.get(local_fault or "", 0),
            "cpu_throttled": 0.8 * severity if local_fault == "cpu" else 0,
            "memory": service.memory + (5e8 * severity if local_fault == "memory" else 0),
            "network_in": 1000 + 2000 * rate,
            "network_out": 1000 + 5000 * rate,
            "restarts": 0,
            "unready_ratio": 0,
            "deploy": 0,
        }
        levels |= {(name, "", signal): level for signal, level in service_levels.items()}
    if fault == "kill":
        return {key: level for key, level in levels.items() if key[0] != origin}
    return levels


def _generate_noise(rng: random.Random, signal: str, requests: float, profile: MonitoringProfile) -> list[float]:
    """Return autocorrelated noise factors with occasional bursts, larger for few `requests` or a p99 `signal`."""
    spread = 0.02 if signal == "memory" else rng.uniform(0.04, 0.2) + min(0.4, 1 / math.sqrt(requests))
    spread *= 2 if signal.endswith("p99") else 1
    correlation = math.exp(-profile.step / 30)
    drift, factors = rng.gauss(0, 1), []
    for _ in range(profile.sample_count):
        innovation = rng.gauss(0, 1) * (4 if rng.random() < 0.03 else 1)
        drift = correlation * drift + math.sqrt(1 - correlation**2) * innovation
        factors.append(math.exp(spread * drift))
    return factors
