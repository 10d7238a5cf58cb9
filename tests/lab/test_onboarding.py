"""`init`, `doctor` and `check` from outside the cluster, where cluster addresses are unreachable."""

import json
import os
import re

import pytest

from lab import cluster
from lab.bot import TRIAGED_EXECUTABLE
from lab.process import run_command
from lab.sandbox import Sandbox
from lab.workload import Workload

# The lab's Prometheus and Alertmanager run on the host, so a pod relays connections to them.
RELAY_SCRIPT = """
import asyncio
async def pipe(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()
async def relay(reader, writer):
    theirs = await asyncio.open_connection("10.244.0.1", writer.get_extra_info("sockname")[1])
    await asyncio.gather(pipe(reader, theirs[1]), pipe(theirs[0], writer))
async def main():
    servers = [await asyncio.start_server(relay, port=port) for port in (9090, 9093)]
    await servers[0].serve_forever()
asyncio.run(main())
"""


@pytest.fixture
async def monitoring():
    sandbox = await Sandbox.create()
    container = {
        "command": ["python3", "-c", RELAY_SCRIPT],
        "readinessProbe": {"tcpSocket": {"port": 9093}, "periodSeconds": 1},
    }
    relay = Workload("prometheus", replicas=1, container=container)
    try:
        await sandbox.apply_manifest(relay.build_deployment({}))
        for name, port, target in (("prometheus-server", 80, 9090), ("prometheus-alertmanager", 9093, 9093)):
            spec = {"selector": relay.labels, "ports": [{"port": port, "targetPort": target}]}
            await sandbox.apply_manifest(relay.build_service() | {"metadata": {"name": name}, "spec": spec})
        await sandbox.wait_for_rollout(relay)
        yield sandbox
    finally:
        await sandbox.delete()


@pytest.mark.core
async def test_doctor_and_check_succeed_after_init(monitoring, slack, tmp_path):
    env = {name: os.environ[name] for name in ("KUBECONFIG", "PATH", "PYTHONPATH") if name in os.environ} | slack.env

    async def run_cli(*args):
        return await run_command([str(TRIAGED_EXECUTABLE), *args], timeout=60, env=env, cwd=tmp_path)

    assert (
        f"http://prometheus-server.{monitoring.namespace}.svc:80"
        in (await run_cli("init", "-n", monitoring.namespace)).stdout
    )

    doctor = await run_cli("doctor")
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr
    assert re.findall(r"ok +(\w+) .*through kubectl port-forward", doctor.stdout) == ["Prometheus", "Alertmanager"]
    assert "may restart in all namespaces" in doctor.stdout
    assert "default/order-service: requests and errors by pod (http), latency, memory, CPU" in doctor.stdout

    report = json.loads((await run_cli("check", cluster.SERVICE, "-n", cluster.NAMESPACE, "--json")).stdout)
    assert report["target"]["name"] == cluster.SERVICE
    assert report["gaps"] == []

    token = await monitoring.run_kubectl("create", "token", "default")
    config = json.loads(await cluster.run_kubectl("config", "view", "--flatten", "--minify", "--output=json"))
    config["users"][0]["user"] = {"token": token.strip()}
    (tmp_path / "nobody").write_text(json.dumps(config))
    env |= {"KUBECONFIG": str(tmp_path / "nobody"), "TRIAGED_PROMETHEUS__URL": cluster.PROMETHEUS_URL}
    env |= {"TRIAGED_ALERTMANAGER__URL": cluster.ALERTMANAGER_URL}
    doctor = await run_cli("doctor")
    assert doctor.returncode == 1
    assert re.findall(r"^fail +(\w+)", doctor.stdout, re.M) == ["Reading", "Workloads"]
    assert "restart is off" in doctor.stdout
