"""A plain `helm upgrade` from the released chart and image. `make test-upgrade` builds the images and runs it."""

import asyncio
import json
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from lab import cluster
from lab.postgres import PostgresServer
from lab.release import HOST, NAMESPACE, ROOT, Release
from lab.sandbox import Sandbox
from lab.slack import SlackStandIn
from lab.waiting import wait_until
from lab.workload import Workload
from tests.lab.steps import get_uids, inject_errors
from tests.lab.test_chart import post_alert

RELEASED_CHART = ROOT / "build/release/helm/triaged"
FIXING, WAITING = Workload("fixing", replicas=6), Workload("waiting")
# The first wave outlasts the upgrade hook, so the old version is stopped in the middle of the fix.
FIX_SETTINGS = {"wave_time": "90s", "wave_requests": 20, "steady_time": "15s", "poll": "2s", "approval_ttl": "30m"}


@pytest.fixture
async def sandbox():
    sandbox = await Sandbox.create()
    yield sandbox
    await sandbox.delete()


@pytest.fixture
async def slack():
    async with SlackStandIn(host=HOST) as slack:
        yield slack
    assert slack.rejections == []


@pytest.fixture(params=["sqlite", "postgresql"])
def database_values(request):
    with ExitStack() as stack:
        if request.param == "sqlite":
            yield {}
        else:
            yield {"replicas": 2, "database": {"url": stack.enter_context(PostgresServer(HOST)).create_database()}}


@pytest.fixture
async def release(slack, database_values):
    async with Release(slack) as release:
        yield release


async def run_bot_command(*args):
    return await cluster.run_kubectl("exec", "-n", NAMESPACE, "deploy/triaged", "--", "triaged", *args, timeout=120)


async def fetch_strategy():
    return await cluster.run_kubectl("get", "deploy/triaged", "-n", NAMESPACE, "-o=jsonpath={.spec.strategy.type}")


async def test_waiting_plan_and_running_fix_finish_after_helm_upgrade(sandbox, slack, release, database_values):
    async def install_version(tag, *chart):
        values = {"approvers": ["U0ALICE"], "allow": {"restart": [sandbox.namespace]}, "fix": FIX_SETTINGS}
        await release.install(*chart, image={"repository": "localhost/triaged", "tag": tag}, **values | database_values)

    async def fetch_removed_uids():
        running_pods = [pod for workload in (FIXING, WAITING) for pod in await sandbox.list_pods(workload)]
        return get_uids([*fixing_pods, *waiting_pods]) - get_uids(running_pods)

    for workload in (FIXING, WAITING):
        await sandbox.deploy(workload)
    fixing_pods, waiting_pods = [await sandbox.wait_for_rollout(workload) for workload in (FIXING, WAITING)]
    failing_pods = [*cluster.across_nodes(fixing_pods, 2), waiting_pods[0]]
    await asyncio.gather(install_version("release", RELEASED_CHART), inject_errors(*failing_pods))
    cards = {}
    for workload, label in ((FIXING, "Restart 2 pods"), (WAITING, "Restart 1 pod")):
        labels = {"alertname": "HighErrorRate", "namespace": sandbox.namespace, "service": workload.name}
        await post_alert(release, labels)
        cards[workload.name] = await slack.card_with(label, timeout=60)
    await slack.click(cards[FIXING.name], "Restart")
    await wait_until(fetch_removed_uids, 60, "the first eviction")

    await install_version("current")
    upgraded_at = datetime.now(UTC)
    assert await fetch_strategy() == "Recreate"
    assert {pod.restarts for pod in await release.list_pods()} == {0}
    await slack.wait_for_connection()
    await slack.click(cards[WAITING.name], "Restart")
    await slack.card_with("fixed, 2 pods restarted", timeout=400)
    await slack.card_with("fixed, 1 pod restarted", timeout=400)

    assert await fetch_removed_uids() == get_uids(failing_pods)
    assert len(slack.cards) == 2
    for card in slack.cards:
        reply_texts = [reply.content for reply in slack.list_replies(card)]
        assert len(set(reply_texts)) == len(reply_texts)
    entries = [json.loads(line) for line in (await run_bot_command("audit")).splitlines()]
    changes = [(entry["details"]["uid"], entry["details"]["result"]) for entry in entries if entry["kind"] == "change"]
    assert sorted(changes) == sorted((pod.uid, result) for pod in failing_pods for result in ("intended", "done"))
    outcome_times = [datetime.fromisoformat(entry["at"]) for entry in entries if entry["kind"] == "outcome"]
    assert len(outcome_times) == 2
    assert min(outcome_times) > upgraded_at
    assert "Traceback" not in await release.fetch_logs()

    await install_version("current")
    assert await fetch_strategy() == ("RollingUpdate" if database_values else "Recreate")
