"""A sandbox service that contains fake secrets and has some failing pods."""

from lab import cluster
from lab.sandbox import Sandbox
from lab.workload import Workload
from stress.faults import secrets

HEALTHY_POD_COUNT = 3
REQUEST_RATE_PER_POD = 4
# The lab's app, with the secrets added to each error that it logs.
PROGRAM = f"""
import sys
sys.path.append("/")
import app
process_order = app.process_order
app.process_order = lambda: (error := process_order()) and error + " " + {secrets.LOG_TEXT!r}
app.run_server()
"""


class FaultyService:
    def __init__(self, sandbox: Sandbox, name: str, failing_count: int) -> None:
        self._sandbox, self.failing_count = sandbox, failing_count
        replicas = HEALTHY_POD_COUNT + failing_count
        command = {"command": ["python3", "-u", "-c", PROGRAM]}
        self._workload = Workload(
            name,
            replicas,
            REQUEST_RATE_PER_POD * replicas,
            env=secrets.ENVIRONMENT,
            container=command,
            pod_labels=secrets.LABELS,
            annotations=secrets.ANNOTATIONS,
        )
        self.labels = {"namespace": sandbox.namespace, "service": name}
        self.failing_pods: set[str] = set()
        self._initial_pods: set[str] = set()

    async def deploy_workload(self) -> None:
        await self._sandbox.deploy(self._workload)
        await self._sandbox.wait_for_rollout(self._workload)

    async def inject_errors(self) -> None:
        pods = await self._sandbox.list_pods(self._workload)
        failing_pods = cluster.across_nodes(pods, self.failing_count)
        self._initial_pods, self.failing_pods = {pod.name for pod in pods}, {pod.name for pod in failing_pods}
        await cluster.inject("errors", *failing_pods)
        await self._sandbox.wait_for_series(failing_pods, 'increase(http_requests_total{$here,code="500"}[30s]) > 25')
        await self._sandbox.wait_for_series(pods, "sum by (pod) (increase(http_requests_total{$here}[30s])) > 30")

    async def list_evicted_pods(self) -> set[str]:
        return self._initial_pods - {pod.name for pod in await self._sandbox.list_pods(self._workload)}

    async def wait_for_replacement_traffic(self) -> None:
        """Wait until the replacement pods have served requests, so that only an injected fault can fail the wave."""
        pods = await self._sandbox.wait_for_rollout(self._workload)
        new_pods = [pod for pod in pods if pod.name not in self._initial_pods]
        await self._sandbox.wait_for_series(new_pods, 'increase(http_requests_total{$here,code="200"}[30s]) > 20')
