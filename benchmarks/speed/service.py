"""The benchmark's target: a service with three failing pods."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from lab import cluster
from lab.waiting import wait_until

SMALL_SIZE, LARGE_SIZE, HUGE_SIZE = cluster.REPLICAS, 1_000, 10_000
FAULTY_POD_COUNT = 3
MIN_FAILURES = 40  # about 30 s of traffic


@dataclass
class BenchmarkService:
    namespace: str
    name: str
    pods: list[cluster.Pod]
    inject_fault: Callable[[cluster.Pod], Awaitable[None]]
    faulty_pods: set[str] = field(default_factory=set)

    @property
    def size(self) -> int:
        return len(self.pods)

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}"

    async def inject_faults(self, min_failures: int = MIN_FAILURES) -> None:
        """Inject faults until three pods fail.

        Then wait until Prometheus shows `min_failures` failed requests on each faulty pod, and traffic on all pods.
        """
        names = {pod.name for pod in self.pods}
        self.faulty_pods &= names
        while len(self.faulty_pods) < FAULTY_POD_COUNT:
            nodes = [
                pod.node for pod in self.pods if pod.name in self.faulty_pods
            ]  # spread the faults so that no node is suspected
            pod = min(
                (pod for pod in self.pods if pod.name not in self.faulty_pods), key=lambda pod: nodes.count(pod.node)
            )
            await self.inject_fault(pod)
            self.faulty_pods.add(pod.name)
        requests = f'increase(http_requests_total{{namespace="{self.namespace}",code="%d"}}[2m])'

        async def has_evidence() -> bool:
            failing = await cluster.query_pod_names(f"{requests % 500} >= {min_failures}")
            return failing >= self.faulty_pods and await cluster.query_pod_names(f"{requests % 200} > 0") >= names

        await wait_until(has_evidence, 180, "the faulty pods to show in Prometheus", interval=1)


@asynccontextmanager
async def prepare_lab_service() -> AsyncIterator[BenchmarkService]:
    """Yield the lab's order-service with three failing pods, and reset it afterwards."""
    service = BenchmarkService(
        cluster.NAMESPACE, cluster.SERVICE, await cluster.reset(), partial(cluster.inject, "errors")
    )
    try:
        await service.inject_faults()
        yield service
    finally:
        await cluster.reset()
