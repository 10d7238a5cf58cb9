"""Queries node-exporter metrics."""

from collections.abc import Mapping
from functools import partial

from graphs.models.metrics import Gauge, NodeSignal
from integrations.prometheus.client import PrometheusClient
from integrations.prometheus.family import Labels
from integrations.prometheus.queries import MAX_NAMES, PART_LABEL, MatcherScope, build_name_regex, combine_queries
from integrations.prometheus.sampling import SamplingCache

NODE_NAME_LABELS = ("node", "kubernetes_node", "nodename")
NON_DISK_FSTYPES = "tmpfs|ramfs|squashfs|erofs|iso9660|nfs.*|cifs|fuse.*"


async def query_node_signals(
    client: PrometheusClient, sampling_cache: SamplingCache, cluster: MatcherScope, addresses: Mapping[str, str]
) -> dict[NodeSignal, Gauge]:
    nodes = await _map_instances_to_nodes(client, cluster, addresses) if addresses else {}
    if not nodes:
        return {}
    # Filtering by instance avoids scanning the series of every core in the cluster.
    scope = cluster.add_matcher("instance", "=~", build_name_regex(nodes)) if len(nodes) <= MAX_NAMES else cluster
    counter = scope.add_matchers('mode="idle"', 'cpu="0"').build_selector("node_cpu_seconds_total")
    return await sampling_cache.run_query(counter, partial(_read_signals, client, scope, nodes))


async def _read_signals(
    client: PrometheusClient, scope: MatcherScope, nodes: Mapping[str, str], seconds: int
) -> dict[NodeSignal, Gauge]:
    queries = _build_signal_queries(scope, seconds)
    values: dict[str, dict[str, float]] = {}
    for labels, _, value in await client.query_instant(combine_queries(queries)):
        if node := nodes.get(labels.get("instance", "")):
            values.setdefault(labels.get(PART_LABEL, ""), {})[node] = min(max(value, 0.0), 1.0)
    return {signal: Gauge(values=values[signal], query=query) for signal, query in queries.items() if signal in values}


async def _map_instances_to_nodes(
    client: PrometheusClient, cluster: MatcherScope, addresses: Mapping[str, str]
) -> dict[str, str]:
    exporters = cluster.add_matchers('__name__=~"node_uname_info|node_memory_MemTotal_bytes"').build_selector()
    samples = await client.query_instant(f"count by (instance, {', '.join(NODE_NAME_LABELS)}) ({exporters})")
    node_by_alias = {address: node for node, address in addresses.items() if address}
    node_by_alias |= {node: node for node in addresses}
    return {labels["instance"]: node for labels, _, _ in samples if (node := _find_node_name(labels, node_by_alias))}


def _find_node_name(labels: Labels, node_by_alias: Mapping[str, str]) -> str | None:
    if not (instance := labels.get("instance")):
        return None
    host = instance.rpartition(":")[0].strip("[]")
    names = [*(labels.get(label, "") for label in NODE_NAME_LABELS), instance, host]
    return next((node_by_alias[name] for name in names if name in node_by_alias), None)


def _build_signal_queries(scope: MatcherScope, seconds: int) -> dict[NodeSignal, str]:
    def build_rate(series: str) -> str:
        return f"rate({series}[{seconds}s])"

    idle = build_rate(scope.add_matchers('mode="idle"').build_selector("node_cpu_seconds_total"))
    free, total = (scope.build_selector(f"node_memory_Mem{part}_bytes") for part in ("Available", "Total"))
    disks = scope.add_matcher("fstype", "!~", NON_DISK_FSTYPES)
    available, size, read_only = (
        disks.build_selector(f"node_filesystem_{part}") for part in ("avail_bytes", "size_bytes", "readonly")
    )
    resent, sent = (build_rate(scope.build_selector(f"node_netstat_Tcp_{part}Segs")) for part in ("Retrans", "Out"))
    return {
        "cpu": f"1 - avg by (instance) ({idle})",
        "memory": f"max by (instance) (1 - {free} / {total})",
        "disk": f"max by (instance) (1 - {available} / {size} unless {read_only} == 1)",
        "retransmits": f"max by (instance) ({resent} / {sent})",
    }
