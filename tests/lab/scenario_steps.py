"""Fault injection and wait helpers for the scenario tests."""

import json

from lab import cluster
from lab.waiting import wait_until
from lab.workload import BAD_IMAGE

REQUESTS_QUERY = "sum by (pod) (increase(http_requests_total{$here}[30s]))"
ERRORS_QUERY = 'sum by (pod) (increase(http_requests_total{$here,code="500"}[30s]))'
MEAN_LATENCY_QUERY = " / ".join(f"rate(http_request_duration_seconds_{part}{{$here}}[1m])" for part in ("sum", "count"))
THROTTLING_QUERY = " / ".join(
    f'rate(container_cpu_cfs_{part}_total{{$here,container="app"}}[2m])' for part in ("throttled_periods", "periods")
)


async def wait_until_failing(sandbox, pods):
    await sandbox.wait_for_series(pods, f"{ERRORS_QUERY} > 15 and {REQUESTS_QUERY} > 30")


async def wait_until_overloaded(sandbox, pods):
    await sandbox.wait_for_series(
        pods, f"{MEAN_LATENCY_QUERY} > 0.7 and on (pod) {THROTTLING_QUERY} > 0.4", timeout=120
    )


async def wait_for_pod_status(sandbox, workload, count, status_text):
    """Wait until `count` or more pods of `workload` have `status_text` in their status, and return their names."""

    async def find_matching_pods():
        pod_list = json.loads(
            await sandbox.run_kubectl("get", "pods", f"--selector=app={workload.name}", "--output=json")
        )
        pod_names = {pod["metadata"]["name"] for pod in pod_list["items"] if status_text in json.dumps(pod["status"])}
        return pod_names if len(pod_names) >= count else None

    return await wait_until(find_matching_pods, 90, f"{status_text} on {count} pods", interval=1)


async def inject_errors(sandbox, workload, count):
    failing_pods = cluster.across_nodes(await sandbox.list_pods(workload), count)
    await cluster.inject("errors", *failing_pods)
    await wait_until_failing(sandbox, failing_pods)
    return failing_pods


async def deploy_bad_image(sandbox, workload):
    await sandbox.run_kubectl("set", "image", f"deployment/{workload.name}", f"app={BAD_IMAGE}")
    await wait_until_failing(sandbox, await sandbox.wait_for_rollout(workload))


async def scale_workload(sandbox, workload, replicas):
    await sandbox.run_kubectl("scale", f"deployment/{workload.name}", f"--replicas={replicas}")


async def fetch_image(sandbox, workload):
    return (await sandbox.get_object(f"deployment/{workload.name}"))["spec"]["template"]["spec"]["containers"][0][
        "image"
    ]


async def snapshot_specs(sandbox):
    """Return the spec of every object that a fix could change, by UID."""
    items = (await sandbox.get_object("deployments,horizontalpodautoscalers,nodes,pods"))["items"]
    live_items = (item for item in items if "deletionTimestamp" not in item["metadata"])
    return {item["metadata"]["uid"]: item["spec"] for item in live_items}


def get_names(pods):
    return {pod.name for pod in pods}
