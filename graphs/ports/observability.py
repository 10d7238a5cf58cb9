"""The ports for metrics, logs and traces."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Protocol

from graphs.models.calls import Call, SignalSet, TimeRange
from graphs.models.chart import ChartRequest, ChartSeries
from graphs.models.cluster import Log, Target
from graphs.models.metrics import (
    Gauge,
    Latency,
    Measurement,
    NodeSignal,
    QueryTable,
    QueueBacklog,
    RequestHistory,
    Traffic,
    Usage,
)
from graphs.models.traces import TraceSample
from graphs.models.trends import InspectionScope, RequestStats, TimeSeriesSet, Trend


class Metrics(Protocol):
    async def query_traffic(self, target: Target, windows: Sequence[int]) -> Traffic: ...

    async def query_latency(self, target: Target, seconds: int, quantile: float) -> Latency: ...

    async def query_service_latency(self, target: Target, seconds: int, quantile: float | None) -> Measurement | None:
        """Return the latency of `target` at `quantile`, or the mean if `quantile` is None. Return None without data."""

    async def list_metric_names(self, target: Target) -> dict[str, tuple[str, ...]]:
        """Return the label names of each metric that the pods of `target` currently export."""

    async def run_restricted_query(self, target: Target, query: str) -> QueryTable:
        """Return the rows of the untrusted PromQL `query`, restricted to `target`, or raise `RefusedQueryError`."""

    async def query_usage(self, target: Target) -> Usage: ...

    async def query_history(self, target: Target, until: datetime) -> RequestHistory: ...

    async def query_throttling(self, target: Target) -> Gauge:
        """Return, for each pod of `target`, the highest ratio of throttled CPU periods among its containers."""

    async def query_backlog(self, target: Target) -> QueueBacklog | None: ...

    async def query_calls(self) -> list[Call]:
        """Return the recent calls recorded by a service mesh, a service graph or client metrics."""

    async def query_signals(self, targets: Sequence[Target], time_range: TimeRange) -> SignalSet:
        """Return the series of at least `targets` and their calls, using a constant number of requests."""

    async def query_trend(self, trend: Trend, scope: InspectionScope, now: datetime) -> TimeSeriesSet:
        """Return `trend` for at least the containers or volume claims in `scope`, using one request."""

    async def query_request_stats(self, scope: InspectionScope, targets: Sequence[Target]) -> RequestStats:
        """Return request statistics for `targets`, the workloads in `scope`, using a constant number of requests."""

    async def query_node_signals(self, addresses: Mapping[str, str]) -> dict[NodeSignal, Gauge]:
        """Return node-exporter signals by node name. `addresses` maps each node name to its internal IP."""

    async def query_chart_series(self, chart: ChartRequest) -> ChartSeries: ...


class LogStore(Protocol):
    async def fetch_logs(self, namespace: str, pods: Sequence[str], until: datetime, line_count: int) -> list[Log]:
        """Return the last `line_count` lines of each container of `pods`, oldest first and masked."""


class Tracing(Protocol):
    async def fetch_failing_traces(self, service: str, until: datetime) -> TraceSample: ...

    async def fetch_calls(self, until: datetime) -> list[Call]: ...
