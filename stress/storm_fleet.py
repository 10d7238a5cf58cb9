"""The simulated cluster of the storm suite: 200 services, some unhealthy, and their alerts."""

import asyncio
import random
from collections.abc import Iterator
from functools import cache
from typing import Any

from graphs.models.kubernetes import KubernetesObject
from integrations.simulated.fleet import Fleet, VirtualClock, build_worker_node
from integrations.simulated.reader import FleetReader
from integrations.simulated.scenarios import simulate_stuck_pods
from lab.webhook import build_alertmanager_body

SERVICE_COUNT, PODS_PER_SERVICE, NODE_COUNT, UNHEALTHY_SERVICE_STRIDE = 200, 8, 40, 10
SEVERITY_BY_RULE = {
    "HighErrorRate": "critical",
    "HighLatency": "warning",
    "SlowQueries": "warning",
    "ErrorBudgetBurn": "critical",
}
LOOKUP_SECONDS = 0.002


class CachedFleetReader(FleetReader):
    """A reader with the latency of an API server. It caches objects, to leave the CPU to the server under test."""

    def __init__(self, fleet: Fleet) -> None:
        super().__init__(fleet)
        self._list_manifests = cache(lambda plural: list(self._build_manifests(plural)))
        self._objects: dict[tuple[object, ...], Any] = {}

    async def get_object[T: KubernetesObject](self, schema: type[T], namespace: str | None, name: str) -> T | None:
        await asyncio.sleep(LOOKUP_SECONDS)
        if (key := (schema, namespace, name)) not in self._objects:
            self._objects[key] = await super().get_object(*key)
        return self._objects[key]


def build_storm_fleet(clock: VirtualClock) -> Fleet:
    """Return a fleet of `SERVICE_COUNT` services, with stuck pods in the main service.

    The other services' names have equal length, so that no name is a substring of another.
    """
    fleet = Fleet(clock, nodes=[build_worker_node(number + 1) for number in range(NODE_COUNT)])
    for number in range(1, SERVICE_COUNT):
        service = fleet.add_workload(f"service-{number:03}", PODS_PER_SERVICE)
        for index, pod in enumerate(service.pods):
            pod.node = fleet.nodes[(number * PODS_PER_SERVICE + index) % NODE_COUNT].name
        if number % UNHEALTHY_SERVICE_STRIDE == 0:
            service.set_behaviour(
                service.pods[:2], service.build_behaviour(error_ratio=0.48, log_line="ERROR connection pool exhausted")
            )
    simulate_stuck_pods(fleet)
    return fleet


def build_alert_payload(service: Fleet, pod: str, rule: str, number: int) -> dict[str, Any]:
    labels = {
        "alertname": rule,
        "severity": SEVERITY_BY_RULE[rule],
        "namespace": service.target.namespace,
        "service": service.target.name,
        "pod": pod,
        "route": f"/api/v1/items/{number}",
    }
    return build_alertmanager_body(labels, {"summary": f"{rule} on {pod}"}, service.clock(), resolved=False)


def generate_storm_alerts(fleet: Fleet, count: int, seed: int) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield `count` (service name, alert payload) pairs for the services of `fleet`.

    The main service's alerts all use one rule and the same three pods, so that they do not invalidate its plan.
    """
    rng, services = random.Random(seed), [fleet, *fleet.other_fleets]
    for number in range(count):
        service = services[number % SERVICE_COUNT]
        pods, rules = (
            (service.pods[:3], ["HighErrorRate"]) if service is fleet else (service.pods, list(SEVERITY_BY_RULE))
        )
        yield service.target.name, build_alert_payload(service, rng.choice(pods).name, rng.choice(rules), number)
