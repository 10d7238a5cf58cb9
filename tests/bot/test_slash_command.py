import pytest

from graphs.errors import BackendError
from tests.simulation import STUCK, inject_fault
from tests.support.messages import Message


@pytest.mark.parametrize(
    "text", ["order-service", " Order-Service ", "SHOP/order-service", "shop / order-service", "`order-service`"]
)
async def test_command_normalizes_service_name(harness, fleet, text):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    reply = await harness.run_slash_command(text)
    assert Message.CHECK_STARTED.is_in(reply.text)
    assert "simulated shop/order-service" in reply.text
    assert "Restart 3 pods" in harness.card.buttons


async def test_command_for_healthy_service_posts_short_card_without_action(harness):
    await harness.run_slash_command("order-service")
    assert harness.card == harness.get_card("order-service")
    assert await harness.load_cause() == "healthy"
    assert len(harness.card.content) < 300
    assert list(harness.card.buttons) == ["Evidence", "Check again"]
    assert not harness.thread


@pytest.mark.parametrize("text", ["", "help", "HELP ", "--help"])
async def test_help_command_shows_usage(harness, text):
    assert "/triage shop/order-service" in (await harness.run_slash_command(text)).content
    assert not harness.slack.cards


async def test_misspelled_name_gets_suggestion_without_diagnosis(harness):
    reply = await harness.run_slash_command("order-servcie")
    assert list(reply.buttons) == ["shop/order-service"]
    assert not harness.slack.cards
    await harness.slack.click(reply, "shop/order-service")
    await harness.slack.card_with("healthy")


async def test_ambiguous_name_offers_choices(harness, fleet):
    fleet.add_workload("order-service", 2, namespace="staging")
    reply = await harness.run_slash_command("order-service")
    assert list(reply.buttons) == ["shop/order-service", "staging/order-service"]
    assert not harness.slack.cards


async def test_command_reuses_open_incident_without_interrupting_fix(harness, fleet):
    await harness.fail_three_pods()
    assert "incident 1" in (await harness.run_slash_command("order-service")).text
    await harness.click_button("Restart")
    assert Message.FIX_IN_PROGRESS.is_in((await harness.run_slash_command("order-service")).text)
    assert len(harness.slack.cards) == 1
    assert len(fleet.evicted) == 1


async def test_command_with_kubernetes_down_reports_backend_error(harness, fleet):
    fleet.kubernetes_up = False
    with pytest.raises(BackendError) as error:
        await harness.context.cluster.fetch_workload(fleet.target)
    assert str(error.value) in (await harness.run_slash_command("order-service")).text


async def test_click_after_socket_reconnect_starts_fix(harness, fleet):
    await harness.fail_three_pods()
    await harness.slack.disconnect()
    await harness.click_button("Restart")
    assert len(fleet.evicted) == 1
