"""The incident scenarios, with real faults in real pods. Each test waits until its fault is observable and then runs
one check, so a wrong first verdict fails it. The tests that need metric history come last, which gives their workloads
time to collect it."""

import json
from dataclasses import replace
from decimal import Decimal

import pytest
import pytest_asyncio

from lab import cluster, packet_loss
from lab.bot import BotProcess
from lab.sandbox import Sandbox
from lab.waiting import wait_until
from lab.workload import BAD_IMAGE, GOOD_IMAGE, Workload
from tests.lab import scenario_steps as steps
from tests.lab.conftest import SHORT_TIMEOUTS
from tests.lab.scenario_argocd import simulate_argo_cd_management
from tests.lab.scenario_sandboxes import SandboxScheduler, require_workloads
from tests.lab.scenario_steps import get_names

core = pytest.mark.core

SHOP = Workload("shop")
QUIET_SHOP = replace(SHOP, rate=0)  # for faults that are visible in the pod status
SMALL_SHOP = replace(SHOP, replicas=2, rate=6)
PAYMENTS = Workload("payments", replicas=1, rate=0)
PAYING_SHOP = replace(SHOP, calls="payments")
BILLING = replace(PAYING_SHOP, name="billing")
# A pod serves about 8 requests per second, so SURGE_RATE overloads two pods but not four.
BUSY_SHOP = replace(SMALL_SHOP, env={"WORK_MS": "10"}, cpu_request="100m", cpu_limit="100m")
SURGE_RATE = 19
CONFIGURED_SHOP = replace(
    SHOP,
    env={"SETTINGS_FILE": "/settings/shop.json"},
    container={"volumeMounts": [{"name": "settings", "mountPath": "/settings"}]},
    pod={"volumes": [{"name": "settings", "configMap": {"name": "shop-settings"}}]},
)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def scheduler(request):
    await Sandbox.delete_all()
    scheduler = SandboxScheduler([item.function for item in request.session.items if item.module is request.module])
    await scheduler.start_history_sandboxes()
    yield scheduler
    await Sandbox.delete_all()


@pytest.fixture
async def sandbox(scheduler, request):
    sandbox = await scheduler.wait_for_sandbox(request.function)
    yield sandbox
    await sandbox.delete()


@pytest.fixture
async def node_cleanup():
    yield
    await packet_loss.stop()
    await cluster.run_kubectl("uncordon", "--selector=kubernetes.io/hostname")


@pytest.fixture
def run_check(sandbox, tmp_path):
    """Return a function that runs `triaged check` on `SHOP`, approves any prompt, and returns the JSON report."""

    async def run_check(*args):
        command = ("check", SHOP.name, "-n", sandbox.namespace, "--json", *args)
        result = await BotProcess(None, tmp_path, SHORT_TIMEOUTS).run_cli(*command, stdin="y\n", timeout=300)
        print(result.stdout, result.stderr)
        assert "Traceback" not in result.stderr
        return json.loads(result.stdout)

    return run_check


@pytest.fixture
def assert_no_fix(sandbox, run_check):
    """Return a function that asserts that `check --fix` reports `cause` and changes nothing."""

    async def assert_no_fix(cause):
        before = await steps.snapshot_specs(sandbox)
        report = await run_check("--fix")
        assert get_cause_and_action(report) == (cause, "none")
        assert await steps.snapshot_specs(sandbox) == before
        return report

    return assert_no_fix


def get_cause_and_action(report):
    return report["cause"], report["action"]


def dump_json(value):
    return json.dumps(value, ensure_ascii=False)


@require_workloads(replace(SHOP, replicas=5, rate=15))
async def test_s01_stuck_pods_are_restarted(sandbox, run_check):
    pods = await sandbox.list_pods(SHOP)
    failing_pods = await steps.inject_errors(sandbox, SHOP, 2)
    report = await run_check("--fix")
    assert (*get_cause_and_action(report), report["status"]) == ("stuck_pods", "restart", "fixed")
    assert get_names(pods) - get_names(await sandbox.list_pods(SHOP)) == get_names(failing_pods)


@require_workloads(SHOP)
async def test_s02_memory_leak_proposes_restart(sandbox, run_check):
    pods = await sandbox.list_pods(SHOP)
    await cluster.inject("leak", pods[0])
    memory = 'container_memory_working_set_bytes{$here,container="app"}'
    await sandbox.wait_for_series(pods[:1], f"{memory} / container_spec_memory_limit_bytes > 0.92")
    await sandbox.wait_for_series(pods, memory)
    report = await run_check()
    assert (*get_cause_and_action(report), report["suspects"]) == ("memory_growth", "restart", [pods[0].name])


@require_workloads(SHOP)
async def test_s06_partial_bad_deploy_proposes_rollback(sandbox, run_check):
    old_pods = await sandbox.list_pods(SHOP)
    # minReadySeconds exceeds the test's duration, which keeps the rollout at its first step.
    rollout_spec = {"minReadySeconds": 500, "strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}
    await sandbox.run_kubectl("patch", "deployment/shop", f"--patch={json.dumps({'spec': rollout_spec})}")
    await sandbox.run_kubectl("set", "image", "deployment/shop", f"app={BAD_IMAGE}")
    await steps.wait_for_pod_status(sandbox, SHOP, 1, BAD_IMAGE)
    new_pods = [pod for pod in await sandbox.list_pods(SHOP) if pod.name not in get_names(old_pods)]
    await steps.wait_until_failing(sandbox, new_pods)
    report = await run_check()
    assert (*get_cause_and_action(report), set(report["suspects"])) == ("bad_revision", "rollback", get_names(new_pods))


@require_workloads()
async def test_s07_invalid_config_map_is_reported(sandbox, assert_no_fix):
    await sandbox.run_kubectl("create", "configmap", "shop-settings", "--from-literal=shop.json={}")
    await sandbox.deploy(CONFIGURED_SHOP)
    pods = await sandbox.wait_for_rollout(SHOP)
    await sandbox.wait_for_series(pods, f"{steps.REQUESTS_QUERY} > 0")
    await sandbox.run_kubectl("patch", "configmap/shop-settings", '--patch={"data": {"shop.json": "{oops"}}')
    await steps.scale_workload(sandbox, SHOP, 6)
    crashing = await steps.wait_for_pod_status(sandbox, SHOP, 2, "CrashLoopBackOff")
    report = await assert_no_fix("bad_config")
    assert set(report["suspects"]) == crashing
    assert "shop-settings" in dump_json(report)


@require_workloads()
async def test_s08_missing_secret_is_reported(sandbox, assert_no_fix):
    await sandbox.run_kubectl("create", "secret", "generic", "shop-keys", "--from-literal=KEY=made-up")
    await sandbox.deploy(replace(SHOP, container={"envFrom": [{"secretRef": {"name": "shop-keys"}}]}))
    await sandbox.wait_for_rollout(SHOP)
    await sandbox.run_kubectl("delete", "secret/shop-keys")
    await steps.scale_workload(sandbox, SHOP, 6)
    await steps.wait_for_pod_status(sandbox, SHOP, 2, "CreateContainerConfigError")
    assert "shop-keys" in dump_json(await assert_no_fix("cannot_start"))


@require_workloads(SHOP)
async def test_s09_missing_image_proposes_rollback(sandbox, run_check):
    await sandbox.run_kubectl("set", "image", "deployment/shop", "app=localhost/order-service:never-pushed")
    waiting = await steps.wait_for_pod_status(sandbox, SHOP, 2, "ErrImageNeverPull")
    report = await run_check()
    assert (*get_cause_and_action(report), set(report["suspects"])) == ("bad_revision", "rollback", waiting)
    assert "never-pushed" in dump_json(report)


@require_workloads()
async def test_s10_oom_at_startup_reports_limit_without_fix(sandbox, assert_no_fix):
    await sandbox.deploy(replace(QUIET_SHOP, replicas=3, container={"command": ["python3", "/app.py", "oom"]}))
    await steps.wait_for_pod_status(sandbox, SHOP, 3, "CrashLoopBackOff")
    assert "96 MiB" in dump_json(await assert_no_fix("memory_limit"))


@core
@require_workloads(PAYMENTS, PAYING_SHOP)
async def test_s13_unavailable_dependency_is_reported_as_cause(sandbox, assert_no_fix):
    await cluster.inject("unready", *await sandbox.list_pods(PAYMENTS))
    await steps.wait_until_failing(sandbox, await sandbox.list_pods(SHOP))
    assert "payments" in dump_json((await assert_no_fix("dependency_down"))["evidence"])


@core
@require_workloads(replace(PAYMENTS, pod={"nodeName": "node-1"}), PAYING_SHOP, BILLING)
async def test_s14_node_with_packet_loss_is_cordoned(node_cleanup, sandbox, run_check):
    pods, billing_pods = await sandbox.list_pods(SHOP), await sandbox.list_pods(BILLING)
    await packet_loss.start("node-2", 0.5)
    await steps.wait_until_failing(sandbox, [pod for pod in pods + billing_pods if pod.node == "node-2"])
    report = await run_check("--fix")
    assert (*get_cause_and_action(report), report["status"]) == ("bad_node", "cordon", "fixed")
    nodes = (await sandbox.get_object("nodes"))["items"]
    assert [node["metadata"]["name"] for node in nodes if node["spec"].get("unschedulable")] == ["node-2"]
    after = await sandbox.list_pods(SHOP)
    assert [(pod.ready, pod.node != "node-2") for pod in after] == [(True, True)] * len(pods)
    assert get_names(pods) - get_names(after) == {pod.name for pod in pods if pod.node == "node-2"}
    assert get_names(await sandbox.list_pods(BILLING)) == get_names(billing_pods)


@require_workloads()
async def test_s15_unschedulable_pods_report_insufficient_cpu(sandbox, assert_no_fix):
    nodes = (await sandbox.get_object("nodes"))["items"]
    cpu_quantity = str(Decimal(nodes[0]["status"]["capacity"]["cpu"]) * Decimal("0.51"))
    await sandbox.deploy(replace(SHOP, replicas=len(nodes), cpu_request=cpu_quantity, cpu_limit=cpu_quantity))
    await sandbox.wait_for_rollout(SHOP)
    await steps.scale_workload(sandbox, SHOP, len(nodes) + 1)
    await steps.wait_for_pod_status(sandbox, SHOP, 1, "Unschedulable")
    assert "Insufficient cpu" in dump_json(await assert_no_fix("no_room"))


@require_workloads(replace(SMALL_SHOP, env={"START_SECONDS": "5"}))
async def test_s16_failing_liveness_probe_proposes_rollback(sandbox, run_check):
    probe = {"httpGet": {"path": "/readyz", "port": 8000}, "periodSeconds": 1, "failureThreshold": 1}
    await sandbox.deploy(replace(SMALL_SHOP, env={"START_SECONDS": "5"}, container={"livenessProbe": probe}))
    await steps.wait_for_pod_status(sandbox, SHOP, 1, "CrashLoopBackOff")
    report = await run_check()
    assert get_cause_and_action(report) == ("bad_revision", "rollback")
    assert "probe" in dump_json(report).lower()


@require_workloads(SHOP)
async def test_s23_exhausted_disruption_budget_blocks_restart(sandbox, assert_no_fix):
    await sandbox.apply_manifest(SHOP.build_disruption_budget(min_available=SHOP.replicas))
    await steps.inject_errors(sandbox, SHOP, 1)
    assert "budget" in dump_json((await assert_no_fix("stuck_pods"))["blockers"]).lower()


@core
@require_workloads(SMALL_SHOP, needs_history=True)
async def test_s05_bad_deploy_is_rolled_back_from_slack(sandbox, slack, tmp_path):
    async with BotProcess(slack, tmp_path, SHORT_TIMEOUTS, port=8090) as bot:
        await steps.deploy_bad_image(sandbox, SHOP)
        await bot.post_alert({"alertname": "HighErrorRate", "namespace": sandbox.namespace, "service": SHOP.name})
        card = await slack.card_with("Roll back", timeout=30)
        assert await steps.fetch_image(sandbox, SHOP) == BAD_IMAGE
        await slack.click(card, "Roll back")
        await slack.wait_until(lambda: "fixed" in slack.cards[0].text, timeout=180)
    assert "Traceback" not in bot.log
    assert await steps.fetch_image(sandbox, SHOP) == GOOD_IMAGE
    await sandbox.wait_for_series(await sandbox.wait_for_rollout(SHOP), f"{steps.ERRORS_QUERY} == 0", timeout=5)


@require_workloads(SMALL_SHOP, needs_history=True)
async def test_s24_argo_cd_management_blocks_rollback(sandbox, assert_no_fix):
    async with simulate_argo_cd_management(sandbox, SHOP, application="storefront"):
        await steps.deploy_bad_image(sandbox, SHOP)
        report = await assert_no_fix("bad_revision")
    assert "Argo CD" in dump_json(report["blockers"])
    assert "storefront" in dump_json(report)
    assert GOOD_IMAGE in dump_json(report)


@require_workloads(BUSY_SHOP, needs_history=True)
async def test_s11_traffic_surge_is_fixed_by_scale_up(sandbox, run_check):
    pods = await sandbox.list_pods(SHOP)
    sandbox.set_traffic(SHOP, SURGE_RATE)
    await steps.wait_until_overloaded(sandbox, pods)
    report = await run_check("--fix")
    assert (*get_cause_and_action(report), report["status"]) == ("overloaded", "scale", "fixed")
    after = await sandbox.list_pods(SHOP)
    assert [pod.ready for pod in after] == [True] * 4
    assert get_names(after) > get_names(pods)


@require_workloads(BUSY_SHOP, needs_history=True)
async def test_s12_autoscaler_at_maximum_is_fixed_by_raising_max_replicas(sandbox, run_check):
    async def is_autoscaler_limited():
        return "TooManyReplicas" in dump_json((await sandbox.get_object("hpa/shop")).get("status"))

    await sandbox.apply_manifest(SHOP.build_autoscaler(max_replicas=2, cpu_percent=50))
    sandbox.set_traffic(SHOP, SURGE_RATE)
    await steps.wait_until_overloaded(sandbox, await sandbox.list_pods(SHOP))
    await wait_until(is_autoscaler_limited, 60, "the autoscaler to want more pods", interval=1)
    report = await run_check("--fix")
    assert (*get_cause_and_action(report), report["status"]) == ("overloaded", "scale", "fixed")
    assert (await sandbox.get_object("hpa/shop"))["spec"]["maxReplicas"] == 4
    assert [pod.ready for pod in await sandbox.list_pods(SHOP)] == [True] * 4
