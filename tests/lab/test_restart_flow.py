"""The restart flow with real Prometheus, Alertmanager, Kubernetes, server process and Bolt, and a fake Slack."""

import json

import pytest

from lab import cluster
from lab.bot import BotProcess
from lab.waiting import wait_until
from tests.lab.steps import fetch_removed_uids, get_uids, inject_errors

ALERT = {"alertname": "HighErrorRate", "namespace": "default", "service": "order-service"}


async def open_restart_plan(bot, slack, target_pods):
    await inject_errors(*target_pods)
    await bot.post_alert(ALERT)
    return await slack.card_with("Restart 3 pods")


@pytest.mark.core
async def test_restart_with_default_settings_ends_as_fixed(pods, target_pods, slack, tmp_path):
    async with BotProcess(slack, tmp_path) as bot:
        await cluster.inject("errors", *target_pods)
        # The alert rules fire a few seconds apart, and each new alert name creates a new plan.
        expected_texts = ("\nHighErrorRate firing", "PodHighErrorRate firing (3)", "Restart 3 pods")
        card = await slack.wait_until(
            lambda: next(
                (candidate for candidate in slack.cards if all(text in candidate.content for text in expected_texts)),
                None,
            ),
            120,
        )
        assert card.text == "lab default/order-service: 3 of 12 pods failing"
        assert {pod for pod in pods if pod.name in card.content} == set(target_pods)
        assert await fetch_removed_uids(pods) == set()

        await slack.click(card, "Restart")
        await slack.card_with("watching the new pods serve", timeout=60)
        assert len(await fetch_removed_uids(pods)) == 1
        card = await slack.card_with("fixed, 3 pods restarted", timeout=300)
        report_replies = await slack.wait_until(
            lambda: [reply for reply in slack.list_replies(card) if "Before and after" in reply.content]
        )

        assert await fetch_removed_uids(pods) == get_uids(target_pods)
        assert len(slack.cards) == 1
        assert "→ 0%" in report_replies[0].content
        record = json.loads((await bot.run_cli("incidents", "1", "--json")).stdout)
        assert record["before"]["error_ratio"] > 0.05
        assert record["after"]["error_ratio"] == 0
        assert record["after"]["seconds"] >= 120
        assert record["decision"]["by"]["id"] == "U0ALICE"
        assert "connection pool exhausted" in (await bot.run_cli("incidents", "1", "--logs")).stdout
    assert "Traceback" not in bot.log


@pytest.mark.core
async def test_fix_completes_after_kill_before_approval_and_between_waves(pods, target_pods, bot, slack):
    card = await open_restart_plan(bot, slack, target_pods)
    await slack.wait_until(lambda: slack.list_replies(card))
    await bot.kill()
    await bot.start()
    await slack.click(card, "Restart")
    await wait_until(lambda: fetch_removed_uids(pods), 30, "the first eviction", interval=0.05)
    await bot.kill()
    assert len(await fetch_removed_uids(pods)) == 1
    await bot.start()
    await slack.card_with("fixed, 3 pods restarted", timeout=240)
    assert await fetch_removed_uids(pods) == get_uids(target_pods)
    assert len(slack.cards) == 1
    description = await cluster.run_kubectl("describe", "deployment/order-service")
    assert [description.count(f"Done: evict {pod.name}. Approved by alice.") for pod in target_pods] == [1, 1, 1]


@pytest.mark.core
async def test_unhealthy_replacement_stops_fix(pods, target_pods, bot, slack):
    card = await open_restart_plan(bot, slack, target_pods)
    cluster.start_new_pods_with("errors")
    await slack.click(card, "Restart")
    card = await slack.card_with("did not help", timeout=120)
    assert "is sick too" in card.content
    assert len(await fetch_removed_uids(pods)) == 1


async def test_eviction_refused_during_fix_is_retried_and_reported(pods, target_pods, bot, slack):
    await slack.click(await open_restart_plan(bot, slack, target_pods), "Restart")
    await wait_until(lambda: fetch_removed_uids(pods), 30, "the first eviction")
    await cluster.run_kubectl("patch", "pdb/order-service", "--type=merge", '--patch={"spec": {"minAvailable": 12}}')
    card = await slack.card_with("restart stopped", timeout=120)
    assert "needs 12 healthy pods" in card.content
    assert len(await fetch_removed_uids(pods)) == 1
    changes = json.loads((await bot.run_cli("incidents", "1", "--json")).stdout)["changes"]
    assert 2 <= [change["result"] for change in changes].count("refused") <= 7


async def test_pods_recovered_before_approval_are_not_evicted(pods, target_pods, bot, slack):
    card = await open_restart_plan(bot, slack, target_pods)
    await cluster.inject("none", *target_pods)

    async def have_errors_stopped():
        return not await cluster.query_prometheus('increase(http_requests_total{code="500"}[15s]) > 0')

    await wait_until(have_errors_stopped, 60, "the errors to stop")
    await slack.click(card, "Restart")
    await slack.card_with("no restart needed")
    assert await fetch_removed_uids(pods) == set()


@pytest.mark.core
async def test_slash_command_reports_healthy_service(bot, slack):
    await slack.send_command("Default/Order-Service")
    card = await slack.card_with("order-service: healthy")
    assert "Deny" not in card.buttons
