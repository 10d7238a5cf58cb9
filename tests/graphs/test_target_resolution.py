import asyncio
import json
import re
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.models.cluster import Target
from graphs.models.kubernetes.network import ServiceObject
from graphs.models.run import Subject
from graphs.targets import Directory, compute_routing_key, resolve_target
from graphs.targets.alerts.routing_key import ROUTING_LABELS
from graphs.targets.matches import get_unique_targets
from graphs.targets.services import resolve_service_or_workload
from integrations.kubernetes.api import KubernetesApi, KubernetesResponse
from integrations.kubernetes.reader import ApiReader
from integrations.simulated.fleet import Fleet
from integrations.simulated.reader import FleetReader
from tests.support.alert_targets import build_reader, is_correct_answer, serialize_resolution

CASE_FILES = [
    json.loads(path.read_text()) for path in sorted(Path(__file__).parents[1].glob("cases/*alert_targets.json"))
]
CASES = [
    pytest.param(build_reader(file["inventory"]), file["inventory"]["cluster"], case, id=case["id"])
    for file in CASE_FILES
    for case in file["cases"]
]
READER = build_reader(CASE_FILES[-1]["inventory"])
WEB = Target(namespace="shop", kind="Deployment", name="web")
REPLICA_SET = "web-84f5c7b9d6"


def build_object(name, owner=None, **spec):
    owners = [{"kind": owner[0], "name": owner[1], "controller": True}] if owner else []
    return {"metadata": {"namespace": "shop", "name": name, "uid": name, "ownerReferences": owners}, "spec": spec}


class FakeApi(KubernetesApi):
    """Serves objects by resource name and ignores selectors. An integer in `resources` is an HTTP status."""

    namespace = "shop"

    def __init__(self, namespace_only=False, **resources):
        self.namespace_only, self.calls = namespace_only, []
        self.resources = {
            "rollouts": 404,
            "deployments": [build_object("web")],
            "services": [build_object("web", selector={"app": "web"})],
            "replicasets": [build_object(REPLICA_SET, ("Deployment", "web"), replicas=2)],
        } | resources

    async def send_request(self, method, path, query=(), body=None, accept=""):
        self.calls.append((path, dict(query)))
        await asyncio.sleep(0)
        scope, resource, name = re.fullmatch(r".*?/v\d\w*(/namespaces/[^/]+)?/(\w+)(?:/(.+))?", path).groups()
        items = 403 if self.namespace_only and not scope else self.resources.get(resource, [])
        if isinstance(items, int):
            return KubernetesResponse(items, b'{"message": "refused"}')
        if name is None:
            return KubernetesResponse(200, json.dumps({"metadata": {}, "items": items}).encode())
        matches = [item for item in items if item["metadata"]["name"] == name]
        return KubernetesResponse(200, json.dumps(matches[0]).encode()) if matches else KubernetesResponse(404, b"{}")


async def resolve_alert(reader, own_cluster="prod-eu-1", /, **labels):
    return await resolve_target(Subject(labels=labels), reader, own_cluster)


async def resolve_name(reader, name):
    return await resolve_target(Subject(name=name), reader, None)


@pytest.mark.parametrize(("reader", "cluster", "case"), CASES)
async def test_alert_case_resolves_to_expected_target(reader, cluster, case):
    resolution = await resolve_alert(reader, cluster, **case["labels"])
    assert is_correct_answer(serialize_resolution(resolution), case["expect"]), resolution
    assert resolution.target or resolution.problem
    for target in filter(None, (resolution.target, *resolution.choices)):
        assert (await resolve_name(reader, target.path)).target == target


@pytest.mark.parametrize(("reader", "cluster", "case"), CASES)
async def test_equal_routing_keys_resolve_to_same_target(reader, cluster, case):
    labels = case["labels"]
    target = (await resolve_alert(reader, cluster, **labels)).target
    for dropped_key in labels:
        remaining_labels = {key: value for key, value in labels.items() if key != dropped_key}
        if compute_routing_key(remaining_labels) == compute_routing_key(labels):
            assert (await resolve_alert(reader, cluster, **remaining_labels)).target == target, dropped_key


RENAMED_READER = build_reader(
    json.loads((Path(__file__).parents[1] / "cases/blind_alert_targets.json").read_text())["inventory"]
)
PROBER = {"namespace": "observe", "pod": "prober-67c9d8b5f4-q7x2m", "container": "blackbox-exporter"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("BlackboxProbeFailed", None),
        ("BlackboxConfigurationReloadFailure", "prober"),
        ("TargetDown", "prober"),
        ("KubePodCrashLooping", "prober"),
    ],
)
async def test_alert_resolves_to_renamed_prober_only_if_about_prober_itself(name, expected):
    target = (await resolve_alert(RENAMED_READER, alertname=name, instance="prober.observe:9115", **PROBER)).target
    assert (target and target.name) == expected


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"alertname": "SiteDown", "pod": PROBER["pod"], "instance": "10.8.2.10:9115"}, []),
        ({"alertname": "SiteDown", "service": "prober"}, []),
        ({"alertname": "SiteDown", "pod": PROBER["pod"], "instance": "https://status.vendor.example/"}, []),
        ({"alertname": "ProbeFailed", "pod": PROBER["pod"], "target": "thumbs.media.svc:80"}, ["thumbnailer"]),
        ({"alertname": "SiteDown", "pod": PROBER["pod"], "instance": "thumbs.media:80"}, ["thumbnailer", "prober"]),
        ({"alertname": "KubePodCrashLooping", "pod": PROBER["pod"]}, ["prober"]),
    ],
)
async def test_unlabeled_prober_is_not_resolved_as_affected_workload(labels, expected):
    resolution = await resolve_alert(RENAMED_READER, namespace="observe", **labels)
    assert [candidate.name for candidate in filter(None, [resolution.target, *resolution.choices])] == expected


@pytest.mark.parametrize("name", ["NodeClockNotSynchronising", "DiskAlmostFull"])
async def test_renamed_node_exporter_alert_resolves_to_node(name):
    labels = {"pod": "hosts-b4k9z", "container": "node-exporter", "instance": "172.20.0.1:9100"}
    assert (await resolve_alert(RENAMED_READER, alertname=name, **labels)).target.name == "gke-pool-a-1"


async def test_plain_nginx_alert_is_not_resolved_as_proxy_alert():
    labels = {"namespace": "media", "service": "thumbs", "host": "tv.example.org"}
    assert (await resolve_alert(RENAMED_READER, alertname="NginxLatencyHigh", **labels)).target.name == "thumbnailer"


def test_routing_key_is_equal_for_sibling_pods():
    def compute_pod_key(pod, instance):
        return compute_routing_key({"namespace": "shop", "pod": pod, "instance": instance})

    assert compute_pod_key(f"{REPLICA_SET}-b7c2d", "10.0.0.1") == compute_pod_key(f"{REPLICA_SET}-k5l8m", "10.0.0.2")
    assert compute_pod_key("debug-shell", "") != compute_pod_key("debug-proxy", "")


@pytest.mark.parametrize(
    ("name", "target", "choices"),
    [
        ("WEB", "shop/deployment/web", []),
        ("Staging/Checkout", "staging/deployment/checkout", []),
        ("data/sts/postgres", "data/statefulset/postgres", []),
        ("payments", "shop/rollout/payments", []),
        ("nightly-report-29980920", "batch/cronjob/nightly-report", []),
        ("migrate", "batch/job/migrate", []),
        ("storefront", "shop/deployment/web", []),
        (f"{REPLICA_SET}-b7c2d", "shop/deployment/web", []),
        ("debug-shell", "shop/pod/debug-shell", []),
        ("worker-1", "node/worker-1", []),
        ("node/web", None, []),
        ("checkout", None, ["shop/checkout", "staging/checkout"]),
        ("pyaments", None, ["shop/payments"]),
        ("data/web", None, []),
    ],
)
async def test_user_supplied_name_resolves_to_target_or_choices(name, target, choices):
    resolution = await resolve_name(READER, name)
    assert (resolution.target and resolution.target.path) == target
    assert list(map(str, resolution.choices)) == choices


async def list_service_targets(directory, namespace, name):
    return get_unique_targets(await resolve_service_or_workload(directory, namespace, name))


async def test_service_resolves_to_selected_workloads():
    assert [target.name for target in await list_service_targets(Directory(READER), "shop", "search")] == [
        "search-v1",
        "search-v2",
    ]
    assert await list_service_targets(Directory(READER), None, "web") == [WEB]
    assert await list_service_targets(Directory(FleetReader(Fleet(target=WEB))), "shop", "web") == [WEB]


@pytest.mark.parametrize(
    ("labels", "expected_count"),
    [({"service": "web", "job": "web"}, 3), ({"pod": f"{REPLICA_SET}-b7c2d"}, 2), ({"deployment": "web"}, 1)],
)
async def test_common_alert_resolves_with_expected_request_count_and_no_pod_list(labels, expected_count):
    api = FakeApi(pods=[build_object(f"{REPLICA_SET}-b7c2d", ("ReplicaSet", REPLICA_SET))])
    api.resources["replicasets"].append(build_object("old-5c6b7f9d48", ("Deployment", "old"), replicas=0))
    assert (await resolve_alert(ApiReader(api), namespace="shop", **labels)).target == WEB
    assert len(api.calls) == expected_count
    assert not any(path.endswith("/pods") for path, _ in api.calls)


@pytest.mark.parametrize("pods_exist", [True, False])
async def test_concurrent_pod_alerts_share_api_requests(pods_exist):
    names = [f"{REPLICA_SET}-{''.join(suffix)}" for suffix in product("bcdfg", repeat=5)][:2000]
    api = FakeApi(pods=[build_object(name, ("ReplicaSet", REPLICA_SET)) for name in names if pods_exist])
    lookups = Directory(ApiReader(api))
    resolutions = await asyncio.gather(*(resolve_alert(lookups, namespace="shop", pod=name) for name in names))
    assert {resolution.target for resolution in resolutions} == {WEB}
    assert len(api.calls) == 4


async def test_cancelled_lookup_does_not_cancel_shared_request():
    lookups = Directory(ApiReader(FakeApi()))
    cancelled_task, waiting_task = (
        asyncio.create_task(lookups.find_objects(ServiceObject, "shop", "web")) for _ in range(2)
    )
    await asyncio.sleep(0)
    cancelled_task.cancel()
    assert await waiting_task


@pytest.mark.parametrize(
    "api_options", [{}, {"rollouts": 403}, {"jobs": 403, "cronjobs": 403}, {"namespace_only": True}]
)
@pytest.mark.parametrize("name", ["web", "shop/web"])
async def test_name_resolution_with_missing_permissions_finds_readable_target(api_options, name):
    assert (await resolve_name(ApiReader(FakeApi(**api_options)), name)).target == WEB


async def test_rollout_without_read_permission_is_resolved_from_replica_set():
    api = FakeApi(rollouts=403, replicasets=[build_object(REPLICA_SET, ("Rollout", "web"))])
    assert len((await resolve_name(ApiReader(api), "shop/web")).choices) == 2


@pytest.mark.parametrize(
    ("api_options", "labels"),
    [
        ({"services": 403}, {"namespace": "shop", "service": "web"}),
        ({"controllerrevisions": 403}, {"namespace": "shop", "service": "web"}),
        ({"namespace_only": True}, {"service": "web"}),
        ({"rollouts": 500}, {"service": "web"}),
        ({"jobs": 403}, {"namespace": "shop", "service": "migrate"}),
    ],
)
async def test_resolution_with_unreadable_list_reports_lookup_failure(api_options, labels):
    resolution = await resolve_alert(ApiReader(FakeApi(**api_options)), **labels)
    assert resolution.lookup_failed
    assert resolution.target is None


@given(st.integers(1, 70))
def test_pod_pattern_matches_truncated_pod_name(length):
    name = "a" * length
    for kind, prefix in [("Deployment", f"{name}-7d9f8b6c5d-"), ("DaemonSet", f"{name}-")]:
        assert re.fullmatch(Target(namespace="shop", kind=kind, name=name).pod_pattern, prefix[:58] + "x2k4p")


TEXT = st.text() | st.sampled_from(["shop", "../x", "a,b=c", "web?watch=1", "fe80::1%a,b", "http://[", "outbound|"])


@given(st.dictionaries(st.sampled_from(sorted(ROUTING_LABELS)), TEXT, max_size=4), TEXT)
def test_resolution_of_arbitrary_text_sends_only_valid_paths_and_selectors(labels, name):
    api = FakeApi()
    for subject in (Subject(name=name), Subject(labels=labels), Subject(labels={"app": name, "instance": name})):
        resolution = asyncio.run(resolve_target(subject, ApiReader(api), None))
        assert resolution.target or resolution.problem
    for path, query in api.calls:
        assert re.fullmatch(r"(/[a-z0-9][a-z0-9.-]*)+", path)
        assert re.fullmatch(r"([\w./-]+ in \([\w.-]*\))?(,![a-z-]+)*", query.get("labelSelector", ""))
        assert re.fullmatch(r"([\w.]+=[\w.:-]+)?(,?status\.phase!=\w+)*", query.get("fieldSelector", ""))
