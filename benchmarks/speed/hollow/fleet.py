"""Creates and deletes the hollow fleet."""

import asyncio
import json
import math
import sys
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from string import Template

import aiohttp

from benchmarks.speed.api import Json, call_api, create_api_client
from benchmarks.speed.hollow import kubelet, objects
from benchmarks.speed.hollow.objects import HOLLOW_KEY
from benchmarks.speed.service import FAULTY_POD_COUNT, BenchmarkService
from lab import cluster
from lab.waiting import wait_until

NAMESPACE_PREFIX = "sandbox-hollow"  # a sandbox raises no alerts
SERVICE = "checkout"
PODS_PER_NODE = 25
CREATE_CONCURRENCY = 8
TIMEOUT_SECONDS = 900


@asynccontextmanager
async def deploy_hollow_service(count: int) -> AsyncIterator[BenchmarkService]:
    """Yield a Deployment of `count` Ready pods. The real controller and scheduler replace an evicted pod."""
    await delete_fleet()  # leftovers of a killed run
    namespace = f"{NAMESPACE_PREFIX}-{uuid.uuid4().hex[:4]}"  # deleted series stay indexed and slow a reused name
    nodes = [f"hollow-{number:03}" for number in range(max(FAULTY_POD_COUNT, math.ceil(count / PODS_PER_NODE)))]
    try:
        async with create_api_client() as api:
            await asyncio.gather(*(call_api(api, "POST", "/api/v1/nodes", objects.build_node(name)) for name in nodes))
            async with _run_kubelet(namespace, nodes):
                pods = await _create_pods(api, namespace, nodes, count)
                _get_targets_path().write_text(json.dumps([{"targets": [f"127.0.0.1:{kubelet.METRICS_PORT}"]}]))
                await _add_related_objects(api, namespace, count)
                service = BenchmarkService(namespace, SERVICE, pods, _inject_fault)
                await service.inject_faults()
                yield service
    finally:
        await delete_fleet()


async def delete_fleet() -> None:
    _get_targets_path().unlink(missing_ok=True)
    namespaces = await cluster.run_kubectl(
        "get", "namespaces", f"--selector={HOLLOW_KEY}", "-o=jsonpath={.items[*].metadata.name}"
    )
    for namespace in namespaces.split():
        # Delete these first. Otherwise their controllers reconcile all pods after each pod deletion.
        await cluster.run_kubectl("delete", "poddisruptionbudgets,services,deployments", "--all", "-n", namespace)
        await cluster.run_kubectl("delete", "namespace", namespace, "--ignore-not-found", timeout=TIMEOUT_SECONDS)
    await cluster.run_kubectl("delete", f"--raw=/api/v1/nodes?labelSelector={HOLLOW_KEY}")
    await cluster.delete_series(f'{{namespace=~"{NAMESPACE_PREFIX}-.*"}}')


def _get_targets_path() -> Path:
    return cluster.get_state_directory() / "targets/hollow.json"


async def _apply_manifest(file: str, namespace: str, count: int) -> None:
    manifest = Template(Path(__file__).with_name(file).read_text())
    await cluster.apply_manifest(manifest.substitute(namespace=namespace, service=SERVICE, replicas=count))


async def _create_pods(api: aiohttp.ClientSession, namespace: str, nodes: list[str], count: int) -> list[cluster.Pod]:
    """Create and return `count` pods that are already bound to `nodes`.

    The controller and the scheduler are bypassed, because they would take several times as long.
    """
    await _apply_manifest("workload.yaml", namespace, count)

    async def list_replica_sets() -> list[Json]:
        return (await call_api(api, "GET", f"/apis/apps/v1/namespaces/{namespace}/replicasets"))["items"]

    (owner,) = await wait_until(list_replica_sets, 60, "the ReplicaSet")
    pods, indexes = [], iter(range(count))

    async def create_remaining_pods() -> None:
        for index in indexes:
            pod = objects.build_bound_pod(owner, nodes[index % len(nodes)])
            pods.append(cluster.Pod.from_json(await call_api(api, "POST", f"/api/v1/namespaces/{namespace}/pods", pod)))

    async def are_all_replicas_available() -> bool:
        return (await list_replica_sets())[0]["status"].get("availableReplicas") == count

    async with asyncio.TaskGroup() as group:
        for _ in range(CREATE_CONCURRENCY):
            group.create_task(create_remaining_pods())
    await wait_until(are_all_replicas_available, TIMEOUT_SECONDS, f"{count} pods to be Ready", interval=1)
    return pods


async def _add_related_objects(api: aiohttp.ClientSession, namespace: str, count: int) -> None:
    async def is_budget_current() -> bool:
        budget = await call_api(api, "GET", f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets/{SERVICE}")
        return budget["status"]["currentHealthy"] == count

    await _apply_manifest("companions.yaml", namespace, count)
    await wait_until(is_budget_current, 120, "the budget to count every pod")
    await call_api(
        api, "DELETE", f"/api/v1/namespaces/{namespace}/events"
    )  # events from the controller's rejected pods


async def _inject_fault(pod: cluster.Pod) -> None:
    url = f"http://127.0.0.1:{kubelet.METRICS_PORT}/fault/{pod.name}"
    async with aiohttp.request("POST", url, raise_for_status=True, timeout=aiohttp.ClientTimeout(total=30)):
        pass


@asynccontextmanager
async def _run_kubelet(namespace: str, nodes: list[str]) -> AsyncIterator[None]:
    command = (sys.executable, "-m", kubelet.__name__, namespace, *nodes)
    process = await asyncio.create_subprocess_exec(
        *command, stdin=asyncio.subprocess.PIPE, cwd=Path(__file__).parents[3]
    )
    assert process.stdin
    try:
        yield
    finally:
        process.stdin.close()
        await asyncio.wait_for(process.wait(), 30)
