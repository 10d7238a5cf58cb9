"""A temporary namespace with a unique name, so that no earlier metrics, events or fixes affect it."""

import json
import secrets
from pathlib import Path
from typing import Self

from lab import cluster
from lab.waiting import wait_until
from lab.workload import Json, Workload

PREFIX = "sandbox-"  # as in config/rules.yml


class Sandbox:
    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self._addresses: dict[str, str] = {}

    @classmethod
    async def create(cls) -> Self:
        sandbox = cls(PREFIX + secrets.token_hex(3))
        await cluster.run_kubectl("create", "namespace", sandbox.namespace)
        return sandbox

    @classmethod
    async def delete_all(cls) -> None:
        """Delete every sandbox namespace, including those left by a killed run."""
        names = await cluster.run_kubectl("get", "namespaces", "--output=jsonpath={.items[*].metadata.name}")
        for name in names.split():
            if name.startswith(PREFIX):
                await cls(name).delete()

    async def delete(self) -> None:
        for stream in _get_traffic_directory().glob(f"{self.namespace}.*"):
            stream.unlink()
        # Delete the Deployments first: the namespace controller takes several seconds to delete the pods.
        await self.run_kubectl("delete", "deployments", "--all", "--wait=false")
        await cluster.run_kubectl("delete", "namespace", self.namespace, "--wait=false", "--ignore-not-found")

    async def run_kubectl(self, *args: str, stdin: str = "", timeout: float = 60) -> str:
        return await cluster.run_kubectl(f"--namespace={self.namespace}", *args, stdin=stdin, timeout=timeout)

    async def apply_manifest(self, manifest: Json) -> Json:
        return json.loads(await self.run_kubectl("apply", "--filename=-", "--output=json", stdin=json.dumps(manifest)))

    async def get_object(self, reference: str) -> Json:
        return json.loads(await self.run_kubectl("get", reference, "--output=json"))

    async def list_pods(self, workload: Workload) -> list[cluster.Pod]:
        return [pod for pod in await cluster.list_pods(workload.name, self.namespace) if not pod.terminating]

    async def deploy(self, workload: Workload) -> None:
        """Create or update `workload` and start its traffic, without waiting for its pods."""
        self._addresses[workload.name] = (await self.apply_manifest(workload.build_service()))["spec"]["clusterIP"]
        await self.apply_manifest(workload.build_deployment(self._addresses))
        if workload.rate:
            self.set_traffic(workload, workload.rate)

    async def wait_for_rollout(self, workload: Workload) -> list[cluster.Pod]:
        await self.run_kubectl("rollout", "status", f"deployment/{workload.name}", timeout=120)
        return await self.list_pods(workload)

    def set_traffic(self, workload: Workload, rate: float) -> None:
        (_get_traffic_directory() / f"{self.namespace}.{workload.name}").write_text(
            f"{self._addresses[workload.name]} 80 {rate}"
        )

    async def wait_for_series(self, pods: list[cluster.Pod], promql: str, timeout: float = 90) -> None:
        """Wait until `promql` has a result for each of `pods`. `$here` expands to a matcher for this namespace."""
        query = promql.replace("$here", f'namespace="{self.namespace}"')

        async def has_all_series() -> bool:
            return await cluster.query_pod_names(query) >= {pod.name for pod in pods}

        await wait_until(has_all_series, timeout, query, interval=1)


def _get_traffic_directory() -> Path:
    """Return the directory that traffic.py watches."""
    return cluster.get_state_directory() / "traffic"
