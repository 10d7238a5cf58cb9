"""Scrapes a simulated fleet into a real Prometheus on the fleet's virtual clock, through remote write."""

import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from integrations.prometheus.metrics import PrometheusMetrics
from integrations.prometheus.settings import PrometheusSettings
from integrations.simulated.cluster import CPU_LIMIT, MEMORY_LIMIT
from integrations.simulated.fleet import Fleet
from integrations.simulated.trends import CPU_PERIODS_PER_SECOND, get_throttled_ratio
from tests.simulation import build_context
from tests.support.prometheus.remote_write import write_series

BUCKET_BOUNDS = (0.05, 0.1, 0.25, 1, 2.5, 10, math.inf)


@dataclass
class Scraper:
    """Writes the samples of `fleet` to the Prometheus at `url`.

    Each pod has its own scrape phase and oscillating values, so that figures differ between windows and pods.
    """

    url: str
    fleet: Fleet
    interval: int = 10
    delay: int = 0  # seconds from a sample's timestamp to its ingestion
    container_delay: int = 0  # added for cAdvisor, whose timestamps precede the scrape
    cpu_scale: float = 1  # below 1, a throttled pod's mean CPU usage stays under its limit
    history_seconds: int = 1800
    counters: dict = field(default_factory=lambda: defaultdict(Counter))
    scraped_at: dict = field(default_factory=dict)

    def build_context(self, service=None):
        """Return a context with the simulated cluster and a real metrics adapter that queries at the virtual time."""
        metrics = PrometheusMetrics(PrometheusSettings(url=self.url), lambda _: service, self.fleet.clock)
        client, run_query = metrics._client, metrics._client._run_query

        async def ingest_and_run_query(fetch_result):
            self.ingest_samples()
            return await run_query(fetch_result)

        client._run_query = ingest_and_run_query
        client.query_instant = lambda query: client.query_at_time(query, self.fleet.clock())
        return replace(build_context(self.fleet), metrics=metrics)

    def ingest_samples(self):
        points = defaultdict(list)
        for fleet in (self.fleet, *self.fleet.other_fleets):
            for pod in fleet.all_pods:
                labels = (("namespace", fleet.target.namespace), ("pod", pod.name))
                for scrape, delay in ((self._scrape_application, 0), (self._scrape_container, self.container_delay)):
                    for timestamp in self._list_due_scrapes((pod.uid, scrape.__name__), delay):
                        at = datetime.fromtimestamp(timestamp, UTC)
                        if pod.ready_at <= at < (pod.deleted_at or datetime.max.replace(tzinfo=UTC)):
                            for key, value in scrape(fleet, pod, at).items():
                                points[*labels, *key].append((timestamp, value))
        for node in self.fleet.nodes:
            for timestamp in self._list_due_scrapes((node.name, "node"), 0):
                for key, value in self._scrape_node(node.name, timestamp).items():
                    points[("instance", node.name), *key].append((timestamp, value))
        if points:
            write_series(self.url, [(dict(labels), sorted(samples)) for labels, samples in points.items()])

    def _list_due_scrapes(self, key, extra_delay):
        now = round(self.fleet.clock().timestamp())
        if key not in self.scraped_at:
            self.scraped_at[key] = now - self.history_seconds - random.Random(key[0]).randrange(self.interval)
        due = range(self.scraped_at[key] + self.interval, now - self.delay - extra_delay + 1, self.interval)
        self.scraped_at[key] = max(due, default=self.scraped_at[key])
        return due

    def _scrape_application(self, fleet, pod, at):
        behaviour, counters = pod.get_behaviour(at), self.counters[pod.uid]
        if not behaviour.scraped or behaviour.waiting:
            return {}
        for code in ("200", "500"):
            counters[_build_series_key("http_requests_total", code=code)] += 0
        for count, phase in pod.count_requests(datetime.fromtimestamp(at.timestamp() - self.interval, UTC), at):
            requests = count * _compute_oscillation(pod.uid, at.timestamp(), 170)
            errors = requests * min(phase.error_ratio * _compute_oscillation(pod.uid, at.timestamp(), 230), 1)
            latency = phase.latency * _compute_oscillation(pod.uid, at.timestamp(), 310)
            counters[_build_series_key("http_requests_total", code="200")] += requests - errors
            counters[_build_series_key("http_requests_total", code="500")] += errors
            counters[_build_series_key("http_request_duration_seconds_count")] += requests
            counters[_build_series_key("http_request_duration_seconds_sum")] += requests * latency
            for bound in BUCKET_BOUNDS:
                bucket = _build_series_key("http_request_duration_seconds_bucket", le=str(bound).replace("inf", "+Inf"))
                counters[bucket] += requests * (1 - math.exp(-bound / latency))
        if fleet.backlog is None:
            return dict(counters)
        backlog = fleet.backlog / (1 + (fleet.clock() - at).total_seconds() / 300)
        return {**counters, _build_series_key("http_requests_in_flight"): round(backlog)}

    def _scrape_container(self, fleet, pod, at):
        behaviour, counters = pod.get_behaviour(at), self.counters[pod.uid, "container"]
        factor = _compute_oscillation(pod.uid, at.timestamp(), 190, amplitude=0.02)
        rates = {
            "container_cpu_usage_seconds_total": behaviour.cpu_share * CPU_LIMIT * self.cpu_scale * factor,
            "container_cpu_cfs_periods_total": CPU_PERIODS_PER_SECOND,
            "container_cpu_cfs_throttled_periods_total": get_throttled_ratio(behaviour)
            * CPU_PERIODS_PER_SECOND
            * factor,
        }
        counters.update(
            {_build_series_key(name, container="app"): rate * self.interval for name, rate in rates.items()}
        )
        memory = behaviour.memory_share * MEMORY_LIMIT * factor
        return {**counters, _build_series_key("container_memory_working_set_bytes", container="app"): memory}

    def _scrape_node(self, name, timestamp):
        counters = self.counters[name]
        retransmit_ratio = (0.12 if name in self.fleet.node_faults else 0.005) * _compute_oscillation(
            name, timestamp, 170
        )
        counters[_build_series_key("node_netstat_Tcp_OutSegs")] += 1000
        counters[_build_series_key("node_netstat_Tcp_RetransSegs")] += 1000 * retransmit_ratio
        counters[_build_series_key("node_cpu_seconds_total", cpu="0", mode="idle")] += self.interval / 2
        return {**counters, _build_series_key("node_uname_info"): 1}


def _build_series_key(metric, **labels):
    return (("__name__", metric), *labels.items())


def _compute_oscillation(seed, timestamp, period, amplitude=0.15):
    return 1 + amplitude * math.sin(2 * math.pi * timestamp / period + sum(seed.encode()))
