"""Helm installs the chart, and the bot runs as a pod under its own ServiceAccount."""

import asyncio
import json
from datetime import UTC, datetime

import httpx
import pytest

from integrations.kubernetes import permissions
from lab import cluster
from lab.postgres import PostgresServer
from lab.release import HOST, NAMESPACE, CommandFailed, Release, build_image
from lab.slack import SlackStandIn
from lab.waiting import wait_until
from lab.webhook import build_alertmanager_body
from tests.lab.steps import fetch_removed_uids, get_uids, inject_errors

ALERT = {"alertname": "HighErrorRate", "namespace": "default", "service": "order-service"}
RESTART_VALUES = {"approvers": ["U0ALICE"], "allow": {"restart": ["default"]}}
SHORT_TIMEOUT_VALUES = {"fix": {"wave_time": "15s", "wave_requests": 20, "steady_time": "15s", "poll": "2s"}}
image_builds = []  # not a module-scoped fixture, which could not run concurrently with the cluster reset


@pytest.fixture
async def pods():
    """Reset the cluster and return its pods. On the first call, also build the image concurrently."""
    healthy_pods, *_ = await asyncio.gather(cluster.reset(), *([] if image_builds else [build_image()]))
    image_builds.append(True)
    return healthy_pods


@pytest.fixture
async def slack():
    async with SlackStandIn(host=HOST) as slack:
        yield slack
    assert slack.rejections == []


@pytest.fixture
async def release(pods, slack):
    async with Release(slack) as release:
        yield release
        assert "Traceback" not in await release.fetch_logs()


async def post_alert(release, labels):
    body = build_alertmanager_body(labels, {}, datetime.now(UTC), False)
    headers = {"Authorization": f"Bearer {await release.fetch_webhook_token()}"}
    url = f"http://{await release.fetch_cluster_ip()}:8080/webhooks/alertmanager"

    async def try_post_alert():
        try:
            async with httpx.AsyncClient(timeout=5, trust_env=False) as client:
                return (await client.post(url, json=body, headers=headers)).raise_for_status()
        except httpx.TransportError:  # kube-proxy updates its rules after the pod becomes ready
            return None

    await wait_until(try_post_alert, 20, "the Service to answer")


async def list_forbidden_writes(release, pod):
    """Dry-run each kind of write that a fix makes, and return the names of those that RBAC forbids."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "triaged-test"}}
    dry_run, patch = "--dry-run=server", ("--patch", '{"metadata": {"labels": {"touched": "yes"}}}')
    attempts = {
        "evict": (["create", f"--raw=/api/v1/namespaces/default/pods/{pod.name}/eviction?dryRun=All", "-f-"], eviction),
        "lock": (["create", dry_run, "--validate=false", "-f-"], lease),
        "rollback": (["patch", "deployment/order-service", dry_run, *patch], None),
        "scale": (["patch", "deployment/order-service", "--subresource=scale", dry_run, *patch], None),
        "cordon": (["patch", "node/node-1", dry_run, *patch], None),
    }
    results = await asyncio.gather(
        *(release.run_kubectl_as_bot(*args, stdin=json.dumps(body)) for args, body in attempts.values())
    )
    return {name for name, result in zip(attempts, results, strict=True) if "forbidden" in result.stderr}


@pytest.mark.core
async def test_read_only_install_completes_fix_after_upgrade_allows_restart(pods, target_pods, slack, release):
    await cluster.inject("errors", *target_pods)
    await release.install()
    token = await release.fetch_webhook_token()
    async with release.configure_receiver():
        assert await list_forbidden_writes(release, target_pods[0]) == {"evict", "lock", "rollback", "scale", "cordon"}
        assert "forbidden" in (await release.run_kubectl_as_bot("get", "secrets", "-n", NAMESPACE)).stderr
        # The alert rules fire a few seconds apart, and each new alert name creates a new plan.
        expected_texts = (
            "\nHighErrorRate firing",
            "PodHighErrorRate firing (3)",
            "add default to the Helm value allow.restart",
        )
        card = await slack.wait_until(
            lambda: next(
                (candidate for candidate in slack.cards if all(text in candidate.content for text in expected_texts)),
                None,
            ),
            120,
        )
        assert "in the setting approvers" in card.content
        assert "/eviction" in card.content
        assert "Could not read" not in card.content
        assert "Deny" not in card.buttons

        await release.install(**RESTART_VALUES)
        assert await list_forbidden_writes(release, target_pods[0]) == {"rollback", "scale", "cordon"}
        await slack.wait_for_connection()
        await slack.click(card, "Check again")
        card = await slack.card_with("Restart 3 pods", timeout=30)

        old_uids = get_uids(await release.list_pods())
        await release.install(**RESTART_VALUES, **SHORT_TIMEOUT_VALUES)
        assert get_uids(await release.list_pods()).isdisjoint(old_uids)
        assert await release.fetch_webhook_token() == token
        assert await fetch_removed_uids(pods) == set()

        await slack.wait_for_connection()
        await slack.click(card, "Restart")
        await slack.card_with("fixed, 3 pods restarted", timeout=240)
    assert await fetch_removed_uids(pods) == get_uids(target_pods)
    assert len(slack.cards) == 1
    output = await cluster.run_kubectl(
        "exec", "-n", NAMESPACE, "deploy/triaged", "--", "triaged", "incidents", "1", "--json"
    )
    assert json.loads(output)["decision"]["by"]["id"] == "U0ALICE"


async def test_namespaced_install_keeps_pending_plan_across_reinstall(pods, target_pods, slack, release):
    values = {"kubernetes": {"namespace": "default"}} | RESTART_VALUES | SHORT_TIMEOUT_VALUES
    await asyncio.gather(release.install(**values), inject_errors(*target_pods))
    assert "forbidden" in (await release.run_kubectl_as_bot("get", "nodes")).stderr
    await post_alert(release, ALERT | {"namespace": "bank"})
    await slack.card_with("this is about namespace bank, and I check only namespace default")
    await post_alert(release, {"alertname": "HighErrorRate", "service": "order-service"})
    card = await slack.card_with("Restart 3 pods", timeout=30)
    assert "I cannot see the nodes" in card.content
    assert "Could not read" not in card.content
    assert '"failing"' not in await release.fetch_logs()

    token = await release.fetch_webhook_token()
    await release.uninstall()
    await wait_until(lambda: has_no_pods(release), 60, "the pod to go")
    await release.install(**values)
    assert await release.fetch_webhook_token() == token
    await slack.wait_for_connection()
    await slack.click(card, "Restart")
    await slack.card_with("fixed, 3 pods restarted", timeout=240)
    assert await fetch_removed_uids(pods) == get_uids(target_pods)


async def test_invalid_setting_fails_upgrade_and_old_pod_keeps_serving(slack, release):
    await release.install()
    (server,) = await release.list_pods()
    with pytest.raises(CommandFailed, match="pre-upgrade"):
        await release.install(fix={"approval_ttl": "soon"})
    assert "Wrong setting fix.approval_ttl" in await cluster.run_kubectl("logs", "-n", NAMESPACE, "job/triaged-check")
    assert get_uids(pod for pod in await release.list_pods() if pod.ready) == {server.uid}
    await post_alert(release, ALERT)
    await slack.card_with("order-service", timeout=30)

    await release.install(fix={"approval_ttl": "10m"})
    assert server.uid not in get_uids(await release.list_pods())


async def has_no_pods(release):
    return not await release.list_pods()


async def test_two_postgres_replicas_complete_fix_during_rolling_upgrade(pods, target_pods, slack, release):
    with PostgresServer(HOST) as postgres:
        url = f"--from-literal=uri={postgres.create_database()}"
        await cluster.run_kubectl("create", "secret", "generic", "postgres", "-n", NAMESPACE, url)
        values = {"replicas": 2, "existingSecrets": {"TRIAGED_DATABASE__URL": {"name": "postgres", "key": "uri"}}}
        values |= RESTART_VALUES | SHORT_TIMEOUT_VALUES
        await asyncio.gather(release.install(**values), inject_errors(*target_pods))
        old_pods = await release.list_pods()
        assert [(pod.ready, pod.restarts) for pod in old_pods] == [(True, 0)] * 2
        await post_alert(release, ALERT)
        await slack.click(await slack.card_with("Restart 3 pods", timeout=30), "Restart")
        await wait_until(lambda: fetch_removed_uids(pods), 30, "the first eviction")

        await release.install(**values, thresholds={"min_requests": 19})
        assert get_uids(await release.list_pods()).isdisjoint(get_uids(old_pods))
        await slack.card_with("fixed, 3 pods restarted", timeout=240)
        assert await fetch_removed_uids(pods) == get_uids(target_pods)
        assert len(slack.cards) == 1
        assert "Traceback" not in await release.fetch_logs()
        await release.uninstall()
        await wait_until(lambda: has_no_pods(release), 60, "the pods to go before their database")


@pytest.mark.parametrize("action", permissions.ACTION_RULES)
async def test_allowed_action_grants_permissions_only_in_listed_namespace(action, slack):
    """Install with zero replicas, so that every other option that the lab's API server supports can be enabled."""
    options = {
        "replicas": 0,
        "approvers": ["U0ALICE"],
        "ingress": {"enabled": True, "host": "triaged.example", "tlsSecret": "tls"},
        "networkPolicy": {"enabled": True, "from": [{"podSelector": {}}], "egress": [{"ports": [{"port": 443}]}]},
    }
    async with Release(slack) as release:
        await release.install(allow={action: ["kube-public"]}, **options)

        async def is_action_allowed(namespace):
            target = permissions.CORDON_LEASE.model_copy(
                update={"namespace": namespace, "kind": "Deployment", "name": "web"}
            )
            return all(
                [
                    await has_permission(release, *requirement)
                    for scaler in (None, "web")
                    for requirement in permissions.list_required_permissions(action, target, scaler)
                ]
            )

        assert await is_action_allowed("kube-public") is True
        assert await is_action_allowed("default") is False


async def has_permission(release, rule, namespace, name):
    resource, _, subresource = rule.resource.partition("/")
    resource_ref = f"{resource}.{rule.group}".rstrip(".") + (f"/{name}" if name else "")
    args = ["auth", "can-i", rule.verb, resource_ref, f"--subresource={subresource}", "-n", namespace]
    return (await release.run_kubectl_as_bot(*args)).stdout.strip() == "yes"
