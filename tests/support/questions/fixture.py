"""A simulated shop with four faults, and its ground truth. The ground truth is computed per second from the pods'
scripted behaviour, without any port or expert."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from math import log

from graphs.models.cluster import KubernetesEvent
from integrations.simulated.cluster import CPU_LIMIT, MEMORY_LIMIT
from integrations.simulated.fleet import Behaviour, Fleet, VirtualClock

POOL_ERROR, REFUSED_ERROR = "ERROR connection pool exhausted", "ERROR card processor refused the connection"
CRASH_LOOP_RESTARTS = 6  # what the simulated kubelet reports
FAILING_SERVICES = ("checkout", "inventory", "order-service", "payments", "search")


class ShopFixture:
    def __init__(self) -> None:
        self.clock = VirtualClock()
        self.main_fleet = orders = Fleet(self.clock)
        sizes = {"checkout": 6, "payments": 4, "inventory": 5, "search": 3, "cart": 3, "events": 2, "web": 2}
        shop = {name: orders.add_workload(name, size) for name, size in (sizes | {"order-service-worker": 2}).items()}
        self.services = {"order-service": orders, **shop}
        self.services["admin/web"] = orders.add_workload("web", 1, namespace="admin")
        self.services["ledger"] = orders.add_workload("ledger", 3, "StatefulSet", "bank")
        self.onset_times: dict[str, datetime] = {}
        payments, inventory, search, cart = (shop[name] for name in ("payments", "inventory", "search", "cart"))
        shop["checkout"].add_dependency(payments)
        worker = shop["order-service-worker"]  # its pod names share the prefix "order-service"
        worker.set_behaviour(worker.pods, Behaviour(rate=900, error_ratio=0.01, latency=0.01))

        self.clock.advance(minutes=80)
        self.onset_times["search"] = self.clock()
        search.roll_out_revision(Behaviour(rate=20, latency=0.9))
        cart.set_behaviour(cart.pods, Behaviour(rate=35, latency=0.02, memory_share=0.5, cpu_share=0.2))
        cart.set_behaviour(cart.pods[1:2], Behaviour(rate=35, latency=0.02, memory_share=0.62, cpu_share=0.3))
        self.clock.advance(minutes=18)
        self.onset_times["order-service"] = self.clock()
        orders.set_behaviour(orders.pods[:3], Behaviour(error_ratio=0.48, latency=2.5, log_line=POOL_ERROR))
        self.clock.advance(minutes=10)
        self.onset_times["payments"] = self.onset_times["checkout"] = self.clock()
        payments.set_behaviour(payments.pods, payments.build_behaviour(error_ratio=0.3, log_line=REFUSED_ERROR))
        self.clock.advance(minutes=4)
        self.onset_times["inventory"] = self.clock()
        inventory.set_behaviour(
            inventory.pods[:2], Behaviour(waiting="CrashLoopBackOff", log_line="FATAL journal is corrupt")
        )
        orders.events += [
            KubernetesEvent(
                object_name=pod.name, reason="BackOff", message="Back-off restarting container", at=self.clock()
            )
            for pod in inventory.pods[:2]
        ]
        self.clock.advance(minutes=8)

    def _sample_behaviours(self, name: str, minutes: float) -> Iterator[Behaviour]:
        """Yield the behaviour of each serving pod of `name` for each second of the last `minutes`."""
        for second in range(round(minutes * 60)):
            at = self.clock() - timedelta(seconds=second + 0.5)
            for pod in self.services[name].all_pods:
                behaviour = [phase for since, phase in pod.phases if since <= at][-1:]
                if (
                    pod.ready_at <= at < (pod.deleted_at or self.clock())
                    and behaviour[0].ready
                    and not behaviour[0].waiting
                ):
                    yield behaviour[0]

    def count_requests(self, name: str, minutes: float) -> float:
        return sum(behaviour.rate for behaviour in self._sample_behaviours(name, minutes))

    def compute_error_ratio(self, name: str, minutes: float) -> float:
        return sum(
            behaviour.rate * behaviour.error_ratio for behaviour in self._sample_behaviours(name, minutes)
        ) / self.count_requests(name, minutes)

    def compute_mean_latency(self, name: str, minutes: float) -> float:
        return sum(
            behaviour.rate * behaviour.latency for behaviour in self._sample_behaviours(name, minutes)
        ) / self.count_requests(name, minutes)

    def compute_percentile(self, name: str, minutes: float, quantile: float) -> float:
        """Return the latency `quantile`, from evenly spaced samples of each behaviour's exponential distribution."""
        sample_count, cumulative = 20_000, 0.0
        weights = {
            behaviour: behaviour.rate * seconds
            for behaviour, seconds in Counter(self._sample_behaviours(name, minutes)).items()
        }
        times = sorted(
            (-behaviour.latency * log((n + 0.5) / sample_count), w)
            for behaviour, w in weights.items()
            for n in range(sample_count)
        )
        threshold = quantile * sample_count * sum(weights.values())
        return next(time for time, weight in times if (cumulative := cumulative + weight) >= threshold)

    def list_current_behaviours(self, name: str) -> list[Behaviour]:
        return [pod.phases[-1][1] for pod in self.services[name].all_pods if not pod.deleted_at]

    def list_memory_usage(self, name: str) -> list[float]:
        return [
            behaviour.memory_share * MEMORY_LIMIT
            for behaviour in self.list_current_behaviours(name)
            if not behaviour.waiting
        ]

    def list_cpu_usage(self, name: str) -> list[float]:
        return [
            behaviour.cpu_share * CPU_LIMIT for behaviour in self.list_current_behaviours(name) if not behaviour.waiting
        ]
