"""PromQL builders for cAdvisor metrics. A terminated container's series overlap with its replacement's, so the queries
aggregate with `max`, not `sum`."""

from copy import copy

from graphs.models.citations import TotalQuery
from integrations.prometheus.queries import Grouping, MatcherScope, WorkloadSelection

BY_POD = Grouping("pod")
CPU_COUNTER = "container_cpu_usage_seconds_total"


class ContainerQueries:
    def __init__(self, cluster: MatcherScope, selection: WorkloadSelection, pod_pattern: str) -> None:
        self.scope = selection.select_pods(cluster, pod_pattern).add_matchers('container!=""', 'container!="POD"')

    @property
    def counter(self) -> str:
        """The selector used to measure the scrape interval of all cAdvisor series."""
        return self.scope.build_selector(CPU_COUNTER)

    def _build_rate_query(self, metric: str, seconds: int) -> str:
        return f"rate({self.scope.build_selector(metric)}[{seconds}s])"

    def build_totals(self, seconds: int) -> list[TotalQuery]:
        """Return the memory and CPU queries, summed over pods and containers."""
        filtered = copy(self)
        filtered.scope = self.scope.add_pods_placeholder()
        queries = filtered.build_memory_query(), filtered.build_cpu_query(seconds)
        return [TotalQuery(template=f"sum({query})", pod_label="pod") for query in queries]

    def build_memory_query(self, grouping: Grouping = BY_POD) -> str:
        memory = self.scope.build_selector("container_memory_working_set_bytes")
        return grouping.build_aggregation("max", memory, "container")

    def build_cpu_query(self, seconds: int, grouping: Grouping = BY_POD) -> str:
        return grouping.build_aggregation("max", self._build_rate_query(CPU_COUNTER, seconds), "container")

    def build_throttling_query(self, seconds: int, grouping: Grouping = BY_POD) -> str:
        throttled = self._build_rate_query("container_cpu_cfs_throttled_periods_total", seconds)
        periods = self._build_rate_query("container_cpu_cfs_periods_total", seconds)
        return grouping.build_aggregation("max", f"{throttled} / {periods}")
