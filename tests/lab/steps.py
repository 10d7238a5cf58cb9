from lab import cluster
from lab.waiting import wait_until


async def inject_errors(*pods):
    """Make `pods` return errors, and wait until Prometheus has scraped them."""
    await cluster.inject("errors", *pods)

    async def are_errors_scraped():
        failing = await cluster.query_pod_names('increase(http_requests_total{code="500"}[30s]) > 25')
        return failing >= {pod.name for pod in pods}

    await wait_until(are_errors_scraped, 90, "the errors to reach Prometheus")


async def fetch_removed_uids(pods, workload=cluster.SERVICE):
    """Return the UIDs of the `pods` that are deleted or terminating."""
    running_uids = {pod.uid for pod in await cluster.list_pods(workload) if not pod.terminating}
    return {pod.uid for pod in pods} - running_uids


def get_uids(pods):
    return {pod.uid for pod in pods}
