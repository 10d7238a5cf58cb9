"""Queries the time series for a chart."""

import math
from datetime import UTC, datetime

from graphs.models.chart import ChartPoints, ChartRequest, ChartSeries
from integrations.prometheus.client import PrometheusClient, Sample
from integrations.prometheus.containers import ContainerQueries
from integrations.prometheus.queries import SUSPECT_LABEL, Grouping, MatcherScope, WorkloadSelection
from integrations.prometheus.request_sources import RequestSource, sum_requests

MAX_POINTS = 120
MIN_STEP_SECONDS = 5

type PointKey = tuple[bool, float]  # (is_suspect, timestamp)


async def query_memory_series(client: PrometheusClient, cluster: MatcherScope, chart: ChartRequest) -> ChartSeries:
    containers = ContainerQueries(cluster, WorkloadSelection.from_target(chart.target), chart.target.pod_pattern)
    query = _build_grouping("pod", chart).build_aggregation("avg", f"sum by (pod) ({containers.build_memory_query()})")
    return await _query_series(client, query, chart)


async def query_request_series(
    client: PrometheusClient, source: RequestSource, chart: ChartRequest, seconds: int
) -> ChartSeries:
    grouping = _build_grouping(source.pod_label, chart)
    if chart.signal == "errors":
        rates_query = source.build_rates_query(grouping, seconds)
        rates = sum_requests(source, await _fetch_samples(client, rates_query, chart), _get_point_key)
        ratios = {key: min(errors / requests, 1.0) for key, (requests, errors) in rates.items() if requests}
        return _build_chart_series(ratios, rates_query)
    if chart.signal == "requests":
        query: str | None = grouping.build_aggregation("avg", source.build_pod_rates_query(seconds))
    else:
        query = source.build_mean_query(seconds, grouping)
    return await _query_series(client, query, chart) if query else ChartSeries()


async def _query_series(client: PrometheusClient, query: str, chart: ChartRequest) -> ChartSeries:
    samples = await _fetch_samples(client, query, chart)
    return _build_chart_series({_get_point_key(sample): sample.value for sample in samples}, query)


def _build_grouping(pod_label: str | None, chart: ChartRequest) -> Grouping:
    return Grouping(pod_label, chart.suspects) if chart.suspects else Grouping()


async def _fetch_samples(client: PrometheusClient, query: str, chart: ChartRequest) -> list[Sample]:
    step = max(MIN_STEP_SECONDS, math.ceil((chart.end - chart.start).total_seconds() / MAX_POINTS))
    return await client.query_range(query, chart.start, chart.end, step)


def _get_point_key(sample: Sample) -> PointKey:
    return SUSPECT_LABEL in sample.labels, sample.timestamp


def _build_chart_series(values: dict[PointKey, float], query: str) -> ChartSeries:
    def build_series(for_suspects: bool) -> ChartPoints:
        points = sorted((time, value) for (suspect, time), value in values.items() if suspect == for_suspects)
        return tuple((datetime.fromtimestamp(time, UTC), value) for time, value in points)

    return ChartSeries(suspects=build_series(True), others=build_series(False), query=query)
