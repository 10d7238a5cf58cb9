"""The conditions under which a model explains an incident, and the token limits.

tests/servers/test_models.py tests the real clients.
"""

import asyncio
from contextlib import closing
from dataclasses import replace
from datetime import date, timedelta

import pytest
from pydantic import ValidationError

from bot.models.jobs import Backlog, compute_max_backlog_age
from bot.store import Store
from integrations.llm.settings import ModelSettings
from integrations.llm.token_limits import MemoryTokenUsageStore, TokenAccount, TokenLimitError
from integrations.simulated.scenarios import SCENARIOS
from tests.simulation import STUCK, inject_fault
from tests.support.scripted_model import ScriptedModel

VALID_EXPLANATION = {"statements": [{"text": "The service is failing.", "cites": [1]}]}
TOKEN_LIMITS = ModelSettings(tokens_per_incident=100, tokens_per_day=250)
MONDAY, TUESDAY = date(2027, 1, 4), date(2027, 1, 5)


class BlockingModel(ScriptedModel):
    def __init__(self, *replies):
        super().__init__(*replies)
        self.reached, self.release = asyncio.Event(), asyncio.Event()

    async def generate_reply(self, *args):
        self.reached.set()
        await self.release.wait()
        return await super().generate_reply(*args)


async def start_with_model(harness, model, **settings):
    harness.context = replace(harness.context, model=model)
    await harness.start_bot(**settings)
    return model


def list_explanations(harness):
    return [message for message in harness.slack.history if "a model's explanation" in message.text]


async def test_explanation_is_posted_once_per_distinct_verdict(harness):
    model = await start_with_model(harness, ScriptedModel(VALID_EXPLANATION, VALID_EXPLANATION, VALID_EXPLANATION))
    await harness.fail_three_pods()
    assert list_explanations(harness) == harness.thread[1:]
    assert "<@" not in str(list_explanations(harness)[0].blocks)

    await harness.advance_time(minutes=20, step=300)
    await harness.start_bot()
    await harness.click_button("Check again")
    assert [call.tier for call in model.calls] == ["cheap"]

    inject_fault(harness.fleet, harness.fleet.pods[3:4], STUCK)
    await harness.run_slash_command("order-service")
    assert len(list_explanations(harness)) == 2


async def test_blocked_explanation_does_not_delay_card_and_is_posted_after_restart(harness):
    model = await start_with_model(harness, BlockingModel())
    inject_fault(harness.fleet, harness.fleet.pods[:3], STUCK)
    await harness.post_payload(harness.build_payload())
    await model.reached.wait()
    assert "Restart 3 pods" in harness.card.buttons

    await start_with_model(harness, ScriptedModel(VALID_EXPLANATION))
    assert len(list_explanations(harness)) == 1


async def test_pending_explanation_is_excluded_from_max_backlog_age(harness):
    model = await start_with_model(harness, BlockingModel(VALID_EXPLANATION))
    inject_fault(harness.fleet, harness.fleet.pods[:3], STUCK)
    await harness.post_payload(harness.build_payload())
    await model.reached.wait()

    backlogs = await harness.bot.dispatcher.due_jobs.load_backlogs(harness.clock() + timedelta(seconds=90))
    model.release.set()
    assert backlogs["explanation"].age_seconds == 90
    assert compute_max_backlog_age(backlogs | dict.fromkeys(("incident", "card", "leases"), Backlog(0, 0))) == 0


async def test_explanation_of_outdated_verdict_is_not_posted(harness):
    model = await start_with_model(harness, BlockingModel(VALID_EXPLANATION))
    inject_fault(harness.fleet, harness.fleet.pods[:3], STUCK)
    await harness.post_payload(harness.build_payload())
    await model.reached.wait()

    inject_fault(harness.fleet, harness.fleet.pods[:3], harness.fleet.normal, minutes=12)
    await harness.post_payload(harness.build_payload(status="resolved"))
    await harness.slack.wait_until(lambda: "Restart 3 pods" not in harness.card.buttons)
    model.release.set()
    await harness.bot.wait_until_idle()

    assert len(model.calls) == 1
    assert list_explanations(harness) == []


async def test_affected_services_of_outage_get_no_explanation(harness):
    await harness.use_fleet(SCENARIOS["deep-fault"].build_fleet(clock=harness.clock))
    model = await start_with_model(harness, ScriptedModel(VALID_EXPLANATION, VALID_EXPLANATION))
    await harness.send_alert()
    await harness.advance_time(seconds=10)

    assert ['"about": "shop/ledger"' in call.prompt.data for call in model.calls] == [True]


async def test_digest_incidents_get_no_explanation(harness, monkeypatch):
    monkeypatch.setattr("bot.incidents.digests.CARD_BURST", 1)
    services = harness.add_unhealthy_services(3)
    model = await start_with_model(
        harness, ScriptedModel(VALID_EXPLANATION, VALID_EXPLANATION, VALID_EXPLANATION), approvers=[]
    )
    for service in services:
        await harness.send_alert(service=service.target.name)

    assert len(await harness.bot.store.incidents.load_latest(9)) == 3
    assert len(model.calls) == 1


@pytest.mark.parametrize("is_unhealthy", [False, True])
async def test_model_is_not_called_for_healthy_service_or_when_disabled(harness, is_unhealthy):
    model = await start_with_model(
        harness, ScriptedModel(VALID_EXPLANATION), models={"explain_incidents": not is_unhealthy}
    )
    await (harness.fail_three_pods() if is_unhealthy else harness.send_alert())

    assert harness.card and not model.calls


async def assert_token_limits_enforced(first_store, second_store):
    reservations = [
        store.reserve_tokens(TokenAccount(MONDAY, "1"), 40, TOKEN_LIMITS) for store in (first_store, second_store) * 3
    ]
    assert (await asyncio.gather(*reservations, return_exceptions=True)).count(None) == 2
    await first_store.adjust_tokens(TokenAccount(MONDAY, "1"), -20)
    await second_store.reserve_tokens(TokenAccount(MONDAY, "1"), 40, TOKEN_LIMITS)

    await first_store.reserve_tokens(TokenAccount(MONDAY, None), 150, TOKEN_LIMITS)
    with pytest.raises(TokenLimitError, match="tokens_per_day"):
        await second_store.reserve_tokens(TokenAccount(MONDAY, "2"), 1, TOKEN_LIMITS)
    await second_store.reserve_tokens(TokenAccount(TUESDAY, "2"), 100, TOKEN_LIMITS)
    with pytest.raises(TokenLimitError, match="tokens_per_incident"):
        await first_store.reserve_tokens(TokenAccount(TUESDAY, "1"), 1, TOKEN_LIMITS)


async def test_token_limits_apply_across_processes(database):
    with closing(Store(database)) as first_store, closing(Store(database)) as second_store:
        await assert_token_limits_enforced(first_store.token_usage, second_store.token_usage)


async def test_token_limits_apply_to_in_memory_store():
    await assert_token_limits_enforced(store := MemoryTokenUsageStore(), store)


@pytest.mark.parametrize(
    ("settings", "expected_error"),
    [
        ({"cheap": {"name": "small"}}, "both url and name"),
        ({"strong": {"name": "large", "url": "http://localhost/v1"}}, "set cheap too"),
        ({"cheap": {"name": "small", "url": "http://me:key@localhost/v1"}}, "put the key in token"),
    ],
)
def test_incomplete_model_settings_are_rejected(settings, expected_error):
    with pytest.raises(ValidationError, match=expected_error):
        ModelSettings(**settings)
