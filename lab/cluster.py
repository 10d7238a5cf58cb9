"""Inspects the lab cluster, injects faults and resets it. For code that runs under `lab/recipe.sh run`."""

import asyncio
import contextlib
import itertools
import json
import os
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import httpx

from lab.process import run_command
from lab.waiting import wait_until

API_SERVER_URL = "https://10.244.0.1:6443"
PROMETHEUS_URL = "http://127.0.0.1:9090"
ALERTMANAGER_URL = "http://127.0.0.1:9093"
NAMESPACE = "default"
SERVICE = "order-service"
REPLICAS = 12

Fault = Literal["none", "errors", "slow", "unready", "leak", "crash", "oom", "crashloop"]


class NotInLab(RuntimeError):
    """The process was not started by `lab/recipe.sh run`."""


class KubectlFailed(RuntimeError):
    """kubectl exited with an error."""


@dataclass(frozen=True)
class Pod:
    name: str
    uid: str
    ip: str | None
    node: str | None
    ready: bool
    restarts: int
    terminating: bool

    @classmethod
    def from_json(cls, pod: dict[str, Any]) -> Self:
        metadata, status = pod["metadata"], pod["status"]
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            ip=status.get("podIP"),
            node=pod["spec"].get("nodeName"),
            ready=any(
                condition["type"] == "Ready" and condition["status"] == "True"
                for condition in status.get("conditions", [])
            ),
            restarts=sum(container["restartCount"] for container in status.get("containerStatuses", [])),
            terminating="deletionTimestamp" in metadata,
        )


@dataclass(frozen=True)
class Sample:
    labels: dict[str, str]
    value: float


def get_state_directory() -> Path:
    """Return the running lab's state directory. Raise `NotInLab` if KUBECONFIG is not the lab's, because this module
    deletes objects."""
    directory = Path(os.environ.get("LAB_HOME", "")) / "state"
    if "LAB_HOME" not in os.environ or Path(os.environ.get("KUBECONFIG", "")) != directory / "kubeconfig":
        raise NotInLab("run this under `lab/recipe.sh run`")
    return directory


def build_admin_tls_context() -> ssl.SSLContext:
    """Return a TLS context that trusts the lab's API server and authenticates as cluster admin."""
    directory = get_state_directory()
    context = ssl.create_default_context(cafile=directory / "ca.crt")
    context.load_cert_chain(directory / "lab.crt", directory / "lab.key")
    return context


async def run_kubectl(*args: str, stdin: str = "", timeout: float = 60) -> str:
    kubeconfig = get_state_directory() / "kubeconfig"
    result = await run_command(["kubectl", f"--kubeconfig={kubeconfig}", *args], stdin=stdin, timeout=timeout)
    if result.returncode:
        raise KubectlFailed(f"kubectl {' '.join(args)}: {result.stderr.strip()}")
    return result.stdout


async def apply_manifest(manifest: str) -> None:
    await run_kubectl("apply", "--filename=-", stdin=manifest)


async def list_pods(workload: str = SERVICE, namespace: str = NAMESPACE) -> list[Pod]:
    """Return the pods whose `app` label is `workload`, sorted by name, including terminating ones."""
    listing = await run_kubectl("get", "pods", "-n", namespace, f"--selector=app={workload}", "--output=json")
    return [Pod.from_json(pod) for pod in json.loads(listing)["items"]]


def across_nodes(candidates: Iterable[Pod], count: int) -> list[Pod]:
    """Select `count` of `candidates` round-robin across nodes, so that no node appears to be the common cause."""
    by_node: dict[str | None, list[Pod]] = {}
    for pod in candidates:
        by_node.setdefault(pod.node, []).append(pod)
    return [pod for row in itertools.zip_longest(*by_node.values()) for pod in row if pod][:count]


async def inject(fault: Fault, *target_pods: Pod) -> None:
    await asyncio.gather(*(_send_request("POST", f"http://{pod.ip}:8000/fault/{fault}") for pod in target_pods))


def start_new_pods_with(fault: Fault) -> None:
    """Inject `fault` into every container started from now on, without a new revision. "none" stops the injection."""
    flag_file = get_state_directory() / "flags/start-fault"
    if fault == "none":
        flag_file.unlink(missing_ok=True)
    else:
        flag_file.write_text(fault)
        flag_file.chmod(0o644)


async def query_prometheus(promql: str) -> list[Sample]:
    response = await _send_request("GET", f"{PROMETHEUS_URL}/api/v1/query", {"query": promql})
    return [Sample(row["metric"], float(row["value"][1])) for row in response.json()["data"]["result"]]


async def query_pod_names(promql: str) -> set[str]:
    return {sample.labels["pod"] for sample in await query_prometheus(promql)}


async def delete_series(*selectors: str) -> None:
    """Delete the series that match `selectors` from Prometheus."""
    await _send_request("POST", f"{PROMETHEUS_URL}/api/v1/admin/tsdb/delete_series", {"match[]": selectors})


async def list_firing_alerts() -> list[dict[str, str]]:
    """Return the labels of each alert that is firing in Alertmanager."""
    response = await _send_request("GET", f"{ALERTMANAGER_URL}/api/v2/alerts")
    return [alert["labels"] for alert in response.json()]


async def reset() -> list[Pod]:
    """Restore order-service to a healthy state, delete the history of earlier faults, and return its pods."""
    start_new_pods_with("none")
    await _restore_objects()
    healthy_pods = await wait_until(_restore_pods, 120, f"{REPLICAS} Ready pods with no restarts")
    await _delete_stale_objects()
    await wait_until(
        lambda: _clean_metrics(healthy_pods),
        90,
        "clean requests on every pod (`lab/recipe.sh up` restarts traffic)",
    )
    await wait_until(_has_no_alerts, 90, "every alert to resolve")
    return healthy_pods


async def _send_request(method: str, url: str, params: dict[str, Any] | None = None) -> httpx.Response:
    get_state_directory()
    # Plain HTTP only: loading the certificate store would cost more than the request.
    async with httpx.AsyncClient(timeout=10, trust_env=False, verify=False) as client:
        return (await client.request(method, url, params=params)).raise_for_status()


async def _restore_objects() -> None:
    manifest = (get_state_directory() / "order-service.yaml").read_text()
    await asyncio.gather(
        run_kubectl("uncordon", "--selector=kubernetes.io/hostname"),
        # Recreating the budget resets its count of disruptions.
        run_kubectl("delete", "leases,poddisruptionbudgets", "--all"),
    )
    await apply_manifest(manifest)
    # Unlike apply, this also drops fields that a patch added.
    await run_kubectl("replace", "--save-config", "--filename=-", stdin=manifest)


async def _restore_pods() -> list[Pod]:
    """Clear each pod's fault, and delete each pod that has restarted. Return the pods if all are healthy and the
    rollout is complete, or else an empty list."""
    rollout = await run_kubectl("rollout", "status", f"deployment/{SERVICE}", "--watch=false")
    current_pods = await list_pods()
    cleared = await asyncio.gather(*(_clear_fault(pod) for pod in current_pods))
    if restarted := [pod.name for pod in current_pods if pod.restarts and not pod.terminating]:
        await run_kubectl("delete", "pods", "--wait=false", "--ignore-not-found", *restarted)
    all_healthy = all(cleared) and all(pod.ready and not pod.restarts and not pod.terminating for pod in current_pods)
    return (
        current_pods if all_healthy and len(current_pods) == REPLICAS and "successfully rolled out" in rollout else []
    )


async def _clear_fault(pod: Pod) -> bool:
    if pod.ip and not pod.terminating:
        with contextlib.suppress(httpx.TransportError, TimeoutError):  # starting, or crashed
            await asyncio.wait_for(inject("none", pod), 1)
            return True
    return False


async def _delete_stale_objects() -> None:
    scaled_to_zero = "--output=jsonpath={.items[?(@.spec.replicas==0)].metadata.name}"
    if old_replica_sets := await run_kubectl("get", "replicasets", f"--selector=app={SERVICE}", scaled_to_zero):
        await run_kubectl("delete", "replicasets", *old_replica_sets.split())
    await run_kubectl("delete", f"--raw=/api/v1/namespaces/{NAMESPACE}/events")


async def _clean_metrics(healthy_pods: list[Pod]) -> bool:
    """Delete fault history from Prometheus. Return True once none remains and all `healthy_pods` are serving. Waiting
    for a fault to age out of every query window would take minutes."""
    names = {pod.name for pod in healthy_pods}
    matchers = f'namespace="{NAMESPACE}",pod=~"{SERVICE}-.*"'
    duration = "http_request_duration_seconds"
    deleted = await query_pod_names(f"count_over_time(up{{{matchers}}}[1h])") - names
    failed = await query_pod_names(f'increase(http_requests_total{{{matchers},code="500"}}[1h]) > 0')
    slow = await query_pod_names(
        f'increase({duration}_bucket{{{matchers},le="+Inf"}}[1h])'
        f' > ignoring (le) increase({duration}_bucket{{{matchers},le="0.5"}}[1h])'
    )
    selectors = [
        *(f'{{pod="{pod}"}}' for pod in deleted),
        *(f'http_requests_total{{pod="{pod}",code="500"}}' for pod in failed),
        *(f'{{pod="{pod}",__name__=~"{duration}.*"}}' for pod in slow),
    ]
    if selectors:
        await delete_series(*selectors)
        return False
    # A deleted series needs two new samples before it has a rate, so require all three series.
    serving = await query_pod_names(
        f'increase(http_requests_total{{{matchers},code="200"}}[30s]) > 0'
        f' and on (pod) increase(http_requests_total{{{matchers},code="500"}}[30s]) == 0'
        f" and on (pod) increase({duration}_count{{{matchers}}}[30s]) > 0"
    )
    return serving == names


async def _has_no_alerts() -> bool:
    return not await list_firing_alerts() and not await query_prometheus("ALERTS")  # ALERTS includes pending alerts
