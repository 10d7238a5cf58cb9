"""Guards and fix verification on real pods, with faults that are visible in the pod status."""

import asyncio
import json
from dataclasses import replace

import pytest

from bot.bootstrap.backends import connect_backends
from bot.settings import Settings
from graphs.models.writes import ClusterFixPause
from lab import cluster
from lab.bot import BotProcess
from lab.sandbox import Sandbox
from lab.waiting import wait_until
from lab.workload import GOOD_IMAGE, Workload
from tests.lab import scenario_steps as steps
from tests.lab.conftest import SHORT_TIMEOUTS

SHOP = Workload("shop", replicas=3, rate=0, env={"DATABASE_URL": "postgres://db/zürich?sslmode=require&timeout=5"})
MISSING_IMAGE = "localhost/order-service:missing"


@pytest.fixture
async def sandbox():
    sandbox = await Sandbox.create()
    yield sandbox
    await cluster.run_kubectl("delete", "validatingwebhookconfiguration", sandbox.namespace, "--ignore-not-found")
    await sandbox.delete()


@pytest.fixture
def run_check(sandbox, tmp_path):
    """Return a function that runs `triaged check`, approves any prompt, and returns the JSON report."""

    async def run_check(*args, **settings):
        command = ("check", SHOP.name, "-n", sandbox.namespace, "--json", *args)
        result = await BotProcess(None, tmp_path, SHORT_TIMEOUTS | settings).run_cli(*command, stdin="y\n", timeout=300)
        print(result.stdout, result.stderr)
        assert "Traceback" not in result.stderr
        return json.loads(result.stdout)

    return run_check


async def deploy_with_crashing_pod(sandbox, workload=SHOP):
    pod = workload.pod | {"volumes": [{"name": "data", "emptyDir": {}}]}  # keeps the fault across restarts
    await sandbox.deploy(
        replace(workload, pod=pod, container={"volumeMounts": [{"name": "data", "mountPath": "/data"}]})
    )
    pods = await sandbox.wait_for_rollout(workload)
    await cluster.inject("crashloop", pods[0])
    await steps.wait_for_pod_status(sandbox, workload, 1, "CrashLoopBackOff")


async def add_unreachable_webhook(sandbox, client_config):
    webhook = {
        "name": "images.example.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 1,
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": sandbox.namespace}},
        "clientConfig": client_config,
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    }
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    await sandbox.apply_manifest(header | {"metadata": {"name": sandbox.namespace}, "webhooks": [webhook]})


@pytest.mark.core
async def test_unreachable_admission_webhook_blocks_restart_or_is_reported(sandbox, run_check):
    await deploy_with_crashing_pod(sandbox)
    assert (await run_check())["action"] == "restart"

    await sandbox.apply_manifest(Workload("images").build_service())
    await add_unreachable_webhook(sandbox, {"service": {"namespace": sandbox.namespace, "name": "images", "port": 80}})
    report = await run_check()
    assert report["action"] == "none"
    assert "images has no ready endpoint" in report["blockers"][0]

    await add_unreachable_webhook(
        sandbox, {"url": "https://127.0.0.1:1/"}
    )  # the guard cannot check a webhook that is configured by URL
    report = await run_check("--fix")
    assert report["status"] == "no_help"
    assert "failed calling webhook" in json.dumps(report)


async def test_deleted_service_account_blocks_restart(sandbox, run_check):
    await sandbox.run_kubectl("create", "serviceaccount", "shop")
    await deploy_with_crashing_pod(sandbox, replace(SHOP, pod={"serviceAccountName": "shop"}))
    await sandbox.run_kubectl("delete", "serviceaccount", "shop")
    assert "ServiceAccount shop" in (await run_check())["blockers"][0]


async def test_spread_constraint_blocks_restart_with_unschedulable_replacement(sandbox, run_check):
    constraint = {
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": SHOP.labels},
    }
    workload = replace(SHOP, replicas=4, pod={"topologySpreadConstraints": [constraint]})
    await deploy_with_crashing_pod(sandbox, workload)
    crashing_pod = next(pod for pod in await sandbox.list_pods(workload) if pod.restarts)
    await cluster.run_kubectl("cordon", crashing_pod.node)
    try:
        assert "topology spread constraint" in (await run_check())["blockers"][0]
        await sandbox.run_kubectl("delete", "pod", crashing_pod.name)
        await steps.wait_for_pod_status(
            sandbox, workload, 1, "topology spread constraints"
        )  # confirms that the scheduler cannot place the replacement
    finally:
        await cluster.run_kubectl("uncordon", crashing_pod.node)


async def test_cluster_pause_blocks_cli_fix_with_separate_database(sandbox, tmp_path):
    await deploy_with_crashing_pod(sandbox)
    before = steps.get_names(await sandbox.list_pods(SHOP))
    server_settings = Settings(prometheus={"url": cluster.PROMETHEUS_URL}, kubernetes={"namespace": sandbox.namespace})
    async with connect_backends(server_settings) as context:
        await context.cluster.write_pause(ClusterFixPause(reason="All fixes are paused."))
    command = ("check", SHOP.name, "-n", sandbox.namespace, "--fix")
    result = await BotProcess(None, tmp_path, SHORT_TIMEOUTS).run_cli(*command, stdin="y\n")
    assert "All fixes are paused." in result.stdout + result.stderr
    assert steps.get_names(await sandbox.list_pods(SHOP)) == before


@pytest.mark.core
async def test_rollback_reverted_by_field_manager_ends_as_undone(sandbox, run_check):
    await sandbox.deploy(SHOP)
    await sandbox.wait_for_rollout(SHOP)
    release = ("set", "image", "deployment/shop", f"app={MISSING_IMAGE}", "--field-manager=argocd-controller")
    await sandbox.run_kubectl(*release)
    await steps.wait_for_pod_status(sandbox, SHOP, 1, "ErrImageNeverPull")

    async def is_rolled_back():
        return await steps.fetch_image(sandbox, SHOP) == GOOD_IMAGE

    fix = asyncio.create_task(run_check("--fix", TRIAGED_FIX__STEADY_TIME="5m"))
    await wait_until(is_rolled_back, 90, "the rollback")
    await sandbox.run_kubectl(*release)
    report = await asyncio.wait_for(fix, 30)
    assert report["status"] == "undone"
    assert "Field manager argocd-controller reverted" in json.dumps(report)
