"""A real chain of services, whose alerts come from Prometheus through Alertmanager."""

import asyncio
import secrets

import pytest

from lab import cluster
from lab.bot import BotProcess
from lab.sandbox import Sandbox
from lab.workload import Workload
from tests.lab.conftest import SHORT_TIMEOUTS

LEDGER, MAIL = Workload("ledger", rate=0), Workload("mail")
CALLERS = (
    Workload("payments", replicas=2, rate=0, calls="ledger"),
    Workload("checkout", replicas=2, rate=0, calls="payments"),
    Workload("web", replicas=2, rate=12, calls="checkout"),
)
HISTORY_SECONDS = 150


@pytest.fixture
async def shop(pods):
    """Yield a sandbox with a call chain. Unlike the other sandboxes, its namespace is matched by the alert rules."""
    shop = Sandbox(f"chain-{secrets.token_hex(3)}")
    await cluster.run_kubectl("create", "namespace", shop.namespace)
    try:
        for workload in (LEDGER, MAIL, *CALLERS):
            await shop.deploy(workload)
            await shop.wait_for_rollout(workload)
        await asyncio.sleep(HISTORY_SECONDS)
        yield shop
    finally:
        await shop.delete()


async def test_call_chain_outage_and_unrelated_fault_post_one_card_each(shop, slack, tmp_path):
    async def fetch_pod_names():
        return {pod.name for workload in (LEDGER, MAIL, *CALLERS) for pod in await shop.list_pods(workload)}

    before, (stuck, *_), (unrelated, *_) = (
        await fetch_pod_names(),
        await shop.list_pods(LEDGER),
        await shop.list_pods(MAIL),
    )
    async with BotProcess(slack, tmp_path, SHORT_TIMEOUTS) as bot:
        await cluster.inject("errors", stuck)
        expected_texts = (
            "Restart 1 pod",
            "3 more services affected",
            "PodHighErrorRate firing",
            "\nHighErrorRate firing",
        )
        card = await slack.wait_until(
            lambda: next(
                (candidate for candidate in slack.cards if all(text in candidate.content for text in expected_texts)),
                None,
            ),
            150,
        )
        print(card.content)
        assert card.text.startswith(f"lab {shop.namespace}/ledger: 1 of 4 pods failing")
        assert [posted_card.text for posted_card in slack.cards] == [card.text]
        check_result = await bot.run_cli("check", "web", "-n", shop.namespace)
        print(check_result.stdout)
        assert f"it began in {shop.namespace}/ledger" in check_result.stdout
        assert stuck.name in check_result.stdout

        await cluster.inject("errors", unrelated)
        await slack.card_with(unrelated.name, timeout=120)
        assert len(slack.cards) == 2

        await slack.click(slack.cards[0], "Restart")
        await slack.card_with("fixed, 1 pod restarted", timeout=240)
        await slack.card_with("3 more services recovered", timeout=120)
        assert before - await fetch_pod_names() == {stuck.name}
        assert len(slack.cards) == 2
    assert "Traceback" not in bot.log
