"""Alerts whose most obvious label is not their subject: unmanaged pods, database clusters and custom probers."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.models.cluster import Target
from graphs.models.run import Subject
from graphs.targets import compute_routing_key, list_alert_pods, resolve_target, specialize_target
from graphs.targets.alerts.label_names import CLUSTER
from integrations.simulated.fleet import Fleet
from integrations.simulated.reader import FleetReader, build_manifest
from tests.support.messages import Message


def build_pod(name, owner_kind, owner_name, ip="", labels=None):
    return build_manifest("shop", name, {"kind": owner_kind, "name": owner_name}, labels, status={"podIP": ip})


def build_reader():
    fleet = Fleet(target=Target(namespace="default", kind="Deployment", name="order-service"), size=0)
    for name in ("stream", "payments", "synthetics"):
        fleet.add_workload(name, 0, namespace="shop").releases[-1].hash = "7d9f8b6c5d"
    for name in ("orders-db", "logs-es-data"):
        fleet.add_workload(name, 0, "StatefulSet", "shop")
    fleet.objects["pods"] = [
        build_pod("worker-1-1", "Deployment", "stream", ip="10.0.0.1"),
        build_pod("report-worker", "CronJob", "report", ip="10.0.0.2"),
        build_pod("ledger-1", "Cluster", "ledger", ip="10.0.0.3"),
        build_pod("orders-db-0", "StatefulSet", "orders-db"),
        build_pod("logs-es-data-0", "StatefulSet", "logs-es-data", labels={"es.example/cluster-name": "logs"}),
        build_pod(STREAM_POD, "ReplicaSet", "stream-7d9f8b6c5d"),
        build_pod(PROBER_POD, "ReplicaSet", "synthetics-7d9f8b6c5d", ip="10.0.0.9"),
    ]
    return FleetReader(fleet)


STREAM_POD, PROBER_POD = "stream-7d9f8b6c5d-x2k4p", "synthetics-7d9f8b6c5d-x2k4p"
READER = build_reader()


async def resolve_alert(**labels):
    return await resolve_target(Subject(labels={"namespace": "shop"} | labels), READER, "lab")


@pytest.mark.parametrize(
    ("name", "ip"), [("worker-1-1", "10.0.0.1"), ("report-worker", "10.0.0.2"), ("ledger-1", "10.0.0.3")]
)
async def test_alert_on_unmanaged_pod_resolves_to_pod(name, ip):
    resolutions = [
        await resolve_alert(alertname="KubePodCrashLooping", pod=name),
        await resolve_alert(alertname="HighErrorRate", instance=f"{ip}:8000"),
        await resolve_target(Subject(name=f"shop/{name}"), READER, None),
    ]
    assert {resolution.target for resolution in resolutions} == {Target(namespace="shop", kind="Pod", name=name)}


def test_specialize_target_separates_unmanaged_sibling_pods():
    first, second = ({"namespace": "shop", "pod": name} for name in ("runner-bcdfg", "runner-x2k4p"))
    pod, workload = (Target(namespace="shop", kind=kind, name="runner-bcdfg") for kind in ("Pod", "Job"))
    assert compute_routing_key(first) == compute_routing_key(second)
    assert specialize_target(pod, second).name == "runner-x2k4p"
    assert specialize_target(workload, second) == workload


def test_list_alert_pods_excludes_exporter_pod():
    exporter = {"alertname": "KubeJobFailed", "job": "kube-state-metrics", "pod": "kube-state-metrics-7d9c8b6f5-x2x4z"}
    assert list_alert_pods([exporter, exporter | {"exported_pod": "a"}, {"pod": "b"}, {"pod": "b"}, {}]) == ("a", "b")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"pod": "orders-db-0", "cluster": "lab", "exported_cluster": "orders-db"}, "orders-db"),
        ({"pod": "orders-db-0", "k8s_cluster_name": "lab", "cluster": "orders"}, "orders-db"),
        ({"pod": "orders-db-0", "cluster": "orders-db"}, "orders-db"),
        ({"pod": "logs-es-data-0", "cluster": "logs"}, "logs-es-data"),
        ({"pod": "ledger-1", "cluster": "ledger"}, "ledger-1"),
    ],
)
async def test_alert_with_database_cluster_label_resolves_to_workload(labels, expected):
    assert (await resolve_alert(alertname="ReplicationLag", **labels)).target.name == expected


@pytest.mark.parametrize(
    "labels",
    [
        {"pod": "orders-db-0", "cluster": "prod"},
        {"pod": "orders-db-0", "cluster": "orders"},
        {"pod": "orders-db-0", "cluster": "prod", "exported_cluster": "orders-db"},
        {"pod": "orders-db-0", "cluster": "prod", "exported_cluster": "lab"},
        {"pod": "orders-db-0", "cluster": "lab", "exported_cluster": "prod"},
        {"pod": "orders-db-0", "cluster": "lab", "k8s_cluster_name": "orders-db"},
        {"deployment": "payments", "cluster": "payments"},
    ],
)
async def test_alert_for_other_cluster_resolves_to_no_target(labels):
    resolution = await resolve_alert(alertname="ReplicationLag", **labels)
    assert resolution.target is None
    assert Message.OTHER_CLUSTER.is_in(resolution.problem)
    assert "lab" in resolution.problem


@given(st.dictionaries(st.sampled_from(CLUSTER), st.sampled_from(["lab", "orders-db"])), st.sampled_from(CLUSTER))
def test_alert_with_other_cluster_in_any_label_resolves_to_no_target(cluster_labels, key):
    assert asyncio.run(resolve_alert(pod="orders-db-0", **cluster_labels | {key: "prod"})).target is None


PROBER_SCRAPE = {"pod": PROBER_POD, "job": "synthetics", "instance": "10.0.0.9:8000"}


@pytest.mark.parametrize(
    ("labels", "expected_target", "expected_choices"),
    [
        (PROBER_SCRAPE | {"alertname": "ProbeFailed", "check": "order-service"}, "order-service", []),
        (PROBER_SCRAPE | {"alertname": "ProbeFailed", "target": "payments"}, "payments", []),
        (PROBER_SCRAPE | {"alertname": "SyntheticCheckSlow", "service": "payments"}, "payments", []),
        (PROBER_SCRAPE | {"alertname": "JourneyBroken", "test": "payments"}, "payments", []),
        ({"alertname": "ProbeFailed", "job": "synthetics", "check": "payments"}, "payments", []),
        (PROBER_SCRAPE | {"alertname": "ProbeFailed", "check": "login flow"}, None, ["synthetics"]),
        (PROBER_SCRAPE | {"alertname": "ProbeFailed", "service": "synthetics"}, None, ["synthetics"]),
        (PROBER_SCRAPE | {"alertname": "KubePodCrashLooping", "check": "payments"}, "synthetics", []),
        (PROBER_SCRAPE | {"alertname": "HighErrorRate"}, "synthetics", []),
        ({"alertname": "ReadinessProbeFailing", "pod": STREAM_POD}, "stream", []),
        ({"alertname": "ProbeFailing", "pod": STREAM_POD, "job": "kubelet"}, "stream", []),
        ({"alertname": "HealthCheckFailed", "pod": STREAM_POD, "check": "disk"}, "stream", []),
        ({"alertname": "HealthCheckFailed", "pod": STREAM_POD, "check": "payments"}, None, ["payments", "stream"]),
    ],
)
async def test_alert_resolves_to_custom_prober_only_if_about_prober_itself(labels, expected_target, expected_choices):
    resolution = await resolve_alert(**labels)
    assert (resolution.target and resolution.target.name) == expected_target
    assert [choice.name for choice in resolution.choices] == expected_choices
