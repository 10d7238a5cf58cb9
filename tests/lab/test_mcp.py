"""`triaged mcp` with the official MCP client, real pods and a real Prometheus."""

import os

import pytest
from mcp import Client, StdioServerParameters

from lab import cluster
from lab.bot import TRIAGED_EXECUTABLE
from lab.sandbox import Sandbox
from lab.waiting import wait_until
from lab.workload import Workload


@pytest.fixture
async def sandbox():
    sandbox = await Sandbox.create()
    yield sandbox
    await sandbox.delete()


async def test_mcp_tools_identify_failing_pod_without_changes(sandbox):
    workload = Workload("basket", replicas=3)
    await sandbox.deploy(workload)
    pods = await sandbox.wait_for_rollout(workload)
    await cluster.inject("errors", pods[0])
    service = {"service": f"{sandbox.namespace}/basket"}
    variables = {name: os.environ[name] for name in ("KUBECONFIG", "PYTHONPATH") if name in os.environ}
    variables |= {"TRIAGED_PROMETHEUS__URL": cluster.PROMETHEUS_URL}

    async with Client(StdioServerParameters(command=str(TRIAGED_EXECUTABLE), args=["mcp"], env=variables)) as client:

        async def call_tool(name, arguments=service):
            result = await client.call_tool(name, arguments)
            assert not result.is_error, result.content
            return result.structured_content

        async def is_pod_reported():
            report = (await client.call_tool("check", service)).structured_content
            return report and report["suspects"] == [pods[0].name]

        await wait_until(is_pod_reported, 90, "the suspect to be named", interval=3)
        assert 0 < (await call_tool("errors"))["figures"]["error_ratio"] < 1
        assert (await call_tool("pods"))["figures"]["ready"] == 3
        assert (await call_tool("inspect", {"namespace": sandbox.namespace}))["workloads"] == 1
        for name in ("latency", "traffic", "memory", "restarts", "events", "logs", "changes"):
            assert (await call_tool(name))["evidence"]
        answer = await call_tool("ask", {"question": "restart basket"})
        assert answer["findings"][0]["headline"].startswith("Nothing was changed or started")

    assert {pod.uid for pod in await sandbox.list_pods(workload)} == {pod.uid for pod in pods}
    assert (await sandbox.get_object("leases"))["items"] == []
