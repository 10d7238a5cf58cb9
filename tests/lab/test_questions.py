"""`triaged ask` on real pods. Expected values come from kubectl and the pods' own counters, not from Prometheus."""

import asyncio
import json
import re
from datetime import UTC, datetime

import httpx
import pytest
from pytest import approx

from lab import cluster
from lab.bot import BotProcess
from lab.sandbox import Sandbox
from lab.workload import Workload

TILL = Workload("till", replicas=3, rate=18)


@pytest.fixture
async def shop():
    sandbox = await Sandbox.create()
    try:
        await sandbox.deploy(TILL)
        yield sandbox
    finally:
        await sandbox.delete()


async def fetch_counters(pods):
    """Return the total requests, errors and request seconds of `pods` since they started."""
    async with httpx.AsyncClient(trust_env=False, timeout=10) as http:
        text = "".join([(await http.get(f"http://{pod.ip}:8000/metrics")).text + "\n" for pod in pods])
    series = ("http_requests_total{.*}", 'http_requests_total{code="5.."}', "http_request_duration_seconds_sum")
    return [sum(map(float, re.findall(rf"(?m)^{pattern} (\S+)$", text))) for pattern in series]


async def test_answers_match_pod_counters_and_status(shop, slack, tmp_path):
    bot, name = BotProcess(slack, tmp_path, port=8093), f"{shop.namespace}/till"

    async def fetch_figures(question):
        reply = json.loads((await bot.run_cli("ask", question, "--json")).stdout)
        print(question, "->", [answer["text"] for answer in reply["answers"]] or reply)
        return [answer["figures"] for answer in reply["answers"]]

    pods = await shop.wait_for_rollout(TILL)
    await asyncio.sleep(30)
    fault_started_at = datetime.now(UTC)
    await cluster.inject("errors", pods[0])
    await asyncio.sleep(10)
    before = await fetch_counters(pods)
    await asyncio.sleep(60)
    requests, errors, seconds = (
        current - previous for current, previous in zip(await fetch_counters(pods), before, strict=True)
    )
    print(f"the pods counted {requests:.0f} requests, {errors / requests:.1%} errors, mean {seconds / requests:.4f} s")

    error_figures, traffic_figures, latency_figures = await fetch_figures(
        f"errors, traffic and latency of {name} in the last minute"
    )
    assert error_figures["error_ratio"] == approx(errors / requests, abs=0.04)
    assert traffic_figures["requests"] == approx(requests, rel=0.15)
    assert latency_figures["latency"] == approx(seconds / requests, rel=0.25)

    onset, health, logs = await fetch_figures(f"{name}从什么时候开始的？正常吗？日志里有什么？")
    assert datetime.fromisoformat(onset["not_before"]) <= fault_started_at <= datetime.fromisoformat(onset["not_after"])
    assert health["severe"] == 1
    assert health["suspects"] == 1
    assert logs["patterns"] == 1

    ready, restarts, memory, changes = await fetch_figures(
        f"pods, restarts, memory and changes of till in {shop.namespace}"
    )
    current = await shop.list_pods(TILL)
    assert ready["ready"] == sum(pod.ready for pod in current)
    assert restarts["restarts"] == sum(pod.restarts for pod in current)
    assert memory["pods"] == 3
    assert changes["revision"] == 1
    assert changes["changes"] == 1

    (namespace,) = await fetch_figures(f"is {shop.namespace} healthy?")
    assert namespace["in_trouble"] == "till"
    print((await bot.run_cli("ask", f"{name} p99", "--chart", str(tmp_path / "p99.png"))).stdout)
    assert (tmp_path / "p99.png").read_bytes().startswith(b"\x89PNG")
