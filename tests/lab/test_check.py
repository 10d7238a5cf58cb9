"""`triaged check`, given only a kubeconfig and the address of Prometheus."""

import json
import os
import re

import pytest

from graphs.rbac import list_read_rules
from integrations.kubernetes import permissions
from lab import cluster
from lab.bot import TRIAGED_EXECUTABLE
from lab.process import run_command
from lab.waiting import wait_until
from tests.lab.conftest import SHORT_TIMEOUTS
from tests.lab.steps import fetch_removed_uids, get_uids, inject_errors

core = pytest.mark.core


async def run_check(name="order-service", *args, prefix=(), stdin="", **variables):
    env = {"KUBECONFIG": os.environ["KUBECONFIG"], "TRIAGED_PROMETHEUS__URL": cluster.PROMETHEUS_URL} | variables
    result = await run_command(
        [*prefix, str(TRIAGED_EXECUTABLE), "check", name, "--json", *args], stdin=stdin, timeout=240, env=env
    )
    assert "Traceback" not in result.stderr
    return json.loads(result.stdout) | {"exit": result.returncode}


async def wait_for_suspects(suspects, name="order-service"):
    async def find_matching_report():
        report = await run_check(name)
        return report if set(report["suspects"]) == {pod.name for pod in suspects} else None

    return await wait_until(find_matching_report, 90, "the suspects to be named")


@core
async def test_check_on_healthy_service_exits_0(pods):
    report = await run_check()
    assert report["exit"] == 0
    assert report["cause"] == "healthy"
    assert report["action"] == "none"
    assert report["gaps"] == []
    assert report["target"] == {"namespace": "default", "kind": "Deployment", "name": "order-service"}


@core
async def test_check_with_prometheus_down_exits_2(pods):
    report = await run_check(TRIAGED_PROMETHEUS__URL="http://127.0.0.1:1")
    assert report["exit"] == 2
    assert report["cause"] == "could_not_see"
    assert report["action"] == "none"


@pytest.mark.parametrize(
    ("fault", "count", "expected_text"), [("slow", 3, "p90"), ("crashloop", 1, "journal is corrupt")]
)
async def test_check_with_few_faulty_pods_proposes_restart(target_pods, fault, count, expected_text):
    await cluster.inject(fault, *target_pods[:count])
    report = await wait_for_suspects(target_pods[:count])
    assert report["exit"] == 1
    assert report["action"] == "restart"
    assert expected_text in json.dumps(report["evidence"])


@core
async def test_check_with_unready_pods_reports_budget_blocker(target_pods):
    await cluster.inject("unready", *target_pods)
    report = await wait_for_suspects(target_pods)
    assert report["action"] == "none"
    assert "unhealthyPodEvictionPolicy" in report["blockers"][0]


async def test_check_with_bad_release_proposes_rollback(pods):
    await cluster.run_kubectl("set", "image", "deploy/order-service", "app=localhost/order-service:2")
    await cluster.run_kubectl("rollout", "status", "deploy/order-service", timeout=180)
    report = await wait_for_suspects([pod for pod in await cluster.list_pods() if not pod.terminating])
    assert report["cause"] == "bad_revision"
    assert report["action"] == "rollback"


async def test_printed_eviction_command_evicts_suspect_pod(pods, target_pods):
    await inject_errors(target_pods[0])
    env = {"KUBECONFIG": os.environ["KUBECONFIG"], "TRIAGED_PROMETHEUS__URL": cluster.PROMETHEUS_URL}
    output = (await run_command([str(TRIAGED_EXECUTABLE), "check", "order-service"], timeout=60, env=env)).stdout
    assert (await run_command(["sh", "-c", re.search("echo .*", output)[0]], timeout=30)).returncode == 0
    assert await fetch_removed_uids(pods) == get_uids(target_pods[:1])


def build_account_manifest(*permissions):
    rules = [
        {"apiGroups": [permission.group], "resources": [permission.resource], "verbs": [permission.verb]}
        for permission in permissions
    ]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "triaged"}}
    binding = {
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "triaged"},
        "subjects": [{"kind": "ServiceAccount", "name": "triaged", "namespace": "default"}],
    }
    items = [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "triaged"}},
        role | {"kind": "ClusterRole", "rules": rules},
        role | {"kind": "ClusterRoleBinding"} | binding,
    ]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


async def test_in_cluster_fix_succeeds_with_only_listed_permissions(pods, target_pods, tmp_path):
    manifest = build_account_manifest(*list_read_rules(), *permissions.ACTION_RULES["restart"])
    await cluster.apply_manifest(manifest)
    account = tmp_path / "account"
    account.mkdir()
    (account / "token").write_text((await cluster.run_kubectl("create", "token", "triaged")).strip())
    (account / "namespace").write_text("default")
    (account / "ca.crt").write_bytes((cluster.get_state_directory() / "ca.crt").read_bytes())
    # A private mount namespace exposes the ServiceAccount files at their path in a pod.
    secrets = "/run/secrets/kubernetes.io"
    mount = f'mount -t tmpfs tmpfs /run; mkdir -p {secrets}; ln -s "$0" {secrets}/serviceaccount'
    in_cluster_env = {"KUBECONFIG": "", "KUBERNETES_SERVICE_HOST": "10.244.0.1", "KUBERNETES_SERVICE_PORT": "6443"}
    try:
        await inject_errors(target_pods[0])
        prefix = ["/usr/bin/unshare", "-m", "sh", "-ec", f'{mount}; exec "$@"', str(account)]
        report = await run_check(
            "order-service", "--fix", prefix=prefix, stdin="y\n", **in_cluster_env, **SHORT_TIMEOUTS
        )
    finally:
        await cluster.run_kubectl("delete", "--filename=-", stdin=manifest)
    assert report["exit"] == 0
    assert report["cluster"] == "in-cluster"
    assert report["status"] == "fixed"
    assert report["gaps"] == []
    assert await fetch_removed_uids(pods) == get_uids(target_pods[:1])


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
async def test_fix_restarts_statefulset_and_daemonset_pods(pods, kind):
    template = json.loads(await cluster.run_kubectl("get", "deploy/order-service", "-ojsonpath={.spec.template}"))
    template["metadata"] = {"labels": {"app": "other"}}
    spec = {"selector": {"matchLabels": {"app": "other"}}, "template": template}
    spec |= {"replicas": 3} if kind == "StatefulSet" else {}
    await cluster.apply_manifest(
        json.dumps({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "other"}, "spec": spec})
    )
    try:
        await cluster.run_kubectl("rollout", "status", f"{kind}/other", timeout=120)
        workload_pods = await cluster.list_pods("other")
        await cluster.inject("crashloop", workload_pods[0])
        assert (await wait_for_suspects(workload_pods[:1], "other"))["target"]["kind"] == kind
        report = await run_check("other", "--fix", stdin="y\n", **SHORT_TIMEOUTS)
        assert report["status"] == "fixed"
        assert await fetch_removed_uids(workload_pods, "other") == get_uids(workload_pods[:1])
    finally:
        await cluster.run_kubectl("delete", f"{kind}/other", "--cascade=foreground")
