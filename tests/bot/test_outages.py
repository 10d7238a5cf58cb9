"""Grouping of the incidents of one outage on one card."""

import asyncio
import json
import re
from dataclasses import replace

import pytest

from bot.models.jobs import QUEUE_CONCURRENCY
from bot.views.outage import describe_outage_scope, render_child_card
from integrations.simulated.fleet import Fleet
from integrations.simulated.scenarios import SCENARIOS
from tests.simulation import STUCK, add_call_chain, inject_fault
from tests.support.cards import list_firing_alert_names, load_card_incident
from tests.support.messages import Message, list_numbers

LONG_NAME = "customer-notification-delivery-worker"
SERVICE_NAMES = ("order-service", "checkout", "payments", "ledger")


@pytest.fixture
def ledger(fleet):
    return add_call_chain(fleet, *SERVICE_NAMES[1:])[-1]


async def send_alerts(harness, *services, **labels):
    for service in services:
        await harness.post_payload(harness.build_payload(service=service, **labels))
    await harness.bot.wait_until_idle()


async def start_outage(harness, ledger, *alerting):
    failing_uids = inject_fault(ledger, ledger.pods[:1], STUCK)
    await send_alerts(harness, *alerting or SERVICE_NAMES)
    return failing_uids


def list_headlines(harness):
    return [card.text.removeprefix("simulated ") for card in harness.slack.cards if card.metadata]


async def load_outage(harness, name, affected_count, card_count=1):
    """Return the incident of service `name`. Assert that it has `affected_count` unrecovered services on its card."""
    assert len(list_headlines(harness)) == card_count
    card = harness.get_card(name)
    await harness.load_report(card)
    incident = await load_card_incident(harness, card)
    assert len(incident.unrecovered_services) == affected_count
    if affected_count:
        assert describe_outage_scope(incident) in card.text
    return incident


async def list_open_targets(harness):
    return [str(incident.target) for incident in await harness.bot.store.incidents.load_latest(50, is_open=True)]


@pytest.mark.parametrize(
    "alerting",
    [SERVICE_NAMES, SERVICE_NAMES[::-1], SERVICE_NAMES[:3]],
    ids=["victims first", "origin first", "no origin"],
)
async def test_call_chain_outage_creates_one_card_and_fixes_only_origin(harness, fleet, ledger, alerting):
    failing_uids = await start_outage(harness, ledger, *alerting)
    incident = await load_outage(harness, "ledger", affected_count=3)
    assert {suspect.uid for suspect in incident.verdict.suspects} == failing_uids
    assert "ledger\n└ payments\n  └ checkout\n    └ order-service" in harness.card.content
    assert "HighErrorRate (3)" in Message.AFFECTED_ALERTS.find_line(harness.card.content)
    assert sum("<@U0ALICE>" in reply.text for reply in harness.thread) == 1

    await harness.click_button("Restart 1 pod")
    await harness.advance_time(minutes=4)
    incident = await load_outage(harness, "ledger", affected_count=0)
    assert incident.run.report.status == "fixed"
    assert len(incident.run.report.applied_changes) == 1
    assert len(incident.affected_services) == 3
    assert describe_outage_scope(incident) in harness.card.content
    assert any(
        Message.UNRESOLVED_ALERTS.is_in(line) and "HighErrorRate (3)" in line
        for line in harness.card.content.splitlines()
    )
    assert [uid for service in (fleet, *fleet.other_fleets) for uid in service.evicted] == [*failing_uids]

    await send_alerts(harness, *alerting, status="resolved")
    await harness.advance_time(minutes=10, step=60)
    assert len(harness.slack.cards) == 1
    assert await list_open_targets(harness) == []
    assert "HighErrorRate (3)" not in harness.card.content


async def test_unrelated_faults_get_separate_cards(harness, fleet, ledger):
    mail = fleet.add_workload("mail", 4)
    mail.set_behaviour(mail.pods[1:2], STUCK)
    await start_outage(harness, ledger, "mail", *SERVICE_NAMES)
    for name, affected_count in (("ledger", 3), ("mail", 0)):
        incident = await load_outage(harness, name, affected_count, card_count=2)
        assert len(incident.verdict.suspects) == 1


async def test_grouped_card_collapses_to_link_and_invalidates_plan(harness):
    fleet = await harness.use_fleet(Fleet(harness.clock, size=1, min_available=None))
    (ledger,) = add_call_chain(fleet, "ledger")
    inject_fault(fleet, fleet.pods, fleet.build_behaviour(error_ratio=0.1))
    await harness.send_alert()
    plan_card = harness.card
    assert "Restart 1 pod" in plan_card.buttons

    inject_fault(ledger, ledger.pods[:2], STUCK, minutes=2)
    await send_alerts(harness, "ledger")
    await harness.advance_time(seconds=5)
    collapsed, origin = harness.get_card("order-service"), harness.get_card("ledger")
    assert (await harness.load_incident(1)).parent_id == 2
    assert collapsed.text == render_child_card(await harness.load_incident(1), await harness.load_incident(2)).headline
    assert collapsed.buttons == [Message.OUTAGE_LINK.format()]
    assert origin.ts.replace(".", "") in json.dumps(collapsed.blocks)
    await harness.click_button("Restart 1 pod", plan_card)
    await harness.advance_time(minutes=1)
    assert fleet.evicted == []


async def test_origin_approvers_decide_and_affected_channel_is_notified(harness, ledger):
    await harness.start_bot(services={"ledger": {"approvers": ["U0CAROL"], "channel": "C0TEAM"}})
    await start_outage(harness, ledger, "payments")
    await harness.advance_time(seconds=5)
    affected_card, origin_card = harness.get_card("payments"), harness.get_card("ledger")
    assert affected_card.channel == "C0ONCALL"
    assert affected_card.buttons == [Message.OUTAGE_LINK.format()]
    assert origin_card.channel == "C0TEAM"
    await harness.click_button("Restart 1 pod", origin_card)
    assert ledger.evicted == []
    await harness.click_button("Restart 1 pod", origin_card, user="U0CAROL")
    assert len(ledger.evicted) == 1


async def test_service_unhealthy_after_origin_fix_gets_own_card(harness, fleet, ledger):
    await start_outage(harness, ledger)
    await harness.click_button("Restart 1 pod")
    await harness.advance_time(seconds=20)
    fleet.set_behaviour(fleet.pods[:3], STUCK)
    await harness.advance_time(minutes=5)
    own_card = harness.get_card("order-service")
    assert "Restart 3 pods" in own_card.buttons
    assert len(harness.slack.cards) == 2
    assert "<@U0ALICE>" in harness.slack.list_replies(own_card)[0].text


async def test_alert_still_firing_after_outage_gets_own_card(harness, ledger):
    await start_outage(harness, ledger)
    await harness.send_alert("CertificateExpires", service="checkout", summary="in 5 minutes")
    assert "CertificateExpires: in 5 minutes" in harness.thread[-1].content
    await harness.click_button("Restart 1 pod")
    await harness.advance_time(minutes=4)
    await send_alerts(harness, *SERVICE_NAMES, status="resolved")
    await harness.advance_time(minutes=6, step=30)
    assert "CertificateExpires" in await list_firing_alert_names(harness, harness.get_card("checkout"))
    assert len(harness.slack.cards) == 2


async def test_origin_incident_without_own_alert_reruns_and_closes_with_affected_alerts(harness, ledger):
    await start_outage(harness, ledger, "checkout")
    await harness.advance_time(minutes=16, step=60)
    assert await harness.load_status() == "expired"
    await send_alerts(harness, "checkout")
    assert "Restart 1 pod" in harness.card.buttons

    inject_fault(ledger, ledger.pods, ledger.normal)
    await send_alerts(harness, "checkout", status="resolved")
    assert len(harness.slack.cards) == 1
    assert await list_open_targets(harness) == []
    assert "Restart 1 pod" not in harness.card.buttons


async def test_service_added_to_existing_outage_is_announced_in_thread(harness, ledger):
    await start_outage(harness, ledger, "ledger")
    await harness.advance_time(minutes=3, step=60)
    await send_alerts(harness, "checkout")
    assert Message.AFFECTED_SERVICE_REPLY.format("simulated shop/ledger", "shop/checkout") in harness.thread[-1].text
    assert harness.thread[-1].text.endswith("<@U0ALICE> <@U0BOB>")


async def test_command_for_affected_service_shows_verdict_without_plan(harness, ledger):
    await start_outage(harness, ledger)
    await harness.run_slash_command("checkout")
    card = harness.get_card("checkout")
    report = await harness.load_report(card)
    assert report.verdict.origin.target == ledger.target
    assert Message.ORIGIN_CONFIRMED.is_in(card.text)
    assert report.plan is None
    assert Message.OUTAGE_LINK.format() in card.buttons
    assert "Deny" not in card.buttons


async def test_origin_without_metrics_is_found_through_pod_status(harness, ledger):
    async def fetch_no_signals(targets, time_range):
        return await original([], time_range)

    original = harness.context.metrics.query_signals
    harness.context.metrics.query_signals = fetch_no_signals
    inject_fault(ledger, ledger.pods, ledger.build_behaviour(ready=False))
    await send_alerts(harness, "order-service")
    assert [headline.partition(":")[0] for headline in list_headlines(harness)] == ["shop/ledger"]
    assert "ledger\n└ payments\n  └ checkout\n    └ order-service" in harness.card.content


async def test_services_that_name_each_other_as_origin_get_card_within_two_runs(harness, fleet):
    (ledger,) = add_call_chain(fleet, "ledger")
    ledger.callers.clear()
    ledger.template = ledger.template.model_copy(update={"hosts": ("order-service",)})
    fleet.set_behaviour(fleet.pods, fleet.build_behaviour(error_ratio=0.5, log_line="ERROR ledger: 503"))
    inject_fault(ledger, ledger.pods, ledger.build_behaviour(error_ratio=0.5, log_line="ERROR order-service: 503"))
    await send_alerts(harness, "order-service", "ledger")
    await harness.advance_time(minutes=1)
    card_text = "\n".join(card.content for card in harness.slack.cards)
    assert "order-service" in card_text
    assert "ledger" in card_text
    assert (
        max(run.number for incident in await harness.bot.store.incidents.load_latest(9) for run in incident.runs) <= 2
    )


@pytest.mark.parametrize("alerting", [("search", "node"), ("node", "search")])
async def test_bad_node_outage_creates_one_card_in_any_alert_order(harness, monkeypatch, alerting):
    monkeypatch.setitem(QUEUE_CONCURRENCY, "checks", 1)  # makes the diagnoses rerun in the order of `alerting`
    fleet = await harness.run_scenario("bad-node")
    for name in alerting:
        await (
            harness.send_alert("NodeSlow", node="worker-2", namespace="", service="")
            if name == "node"
            else send_alerts(harness, name)
        )
    (card,) = harness.slack.cards
    assert describe_outage_scope(incident := await load_card_incident(harness, card)) in card.text
    assert list_numbers(describe_outage_scope(incident)) == [1]
    assert incident.target == fleet.target
    assert await harness.load_cause(card) == "bad_node"
    assert incident.run.report.plan.edit.name == "worker-2"
    assert "HighErrorRate" in (affected_alerts := Message.AFFECTED_ALERTS.find_line(card.content))
    assert "NodeSlow" in affected_alerts

    await harness.click_button("Cordon")
    await harness.advance_time(minutes=6)
    assert await harness.load_status(harness.get_card("order-service")) == "fixed"
    assert await harness.load_cause(harness.get_card("search")) == "bad_node"
    assert "worker-2" in harness.get_card("search").text
    assert len(harness.slack.cards) == 2
    assert fleet.other_fleets[0].evicted == []


async def test_node_card_collapses_into_first_card_with_plan(harness):
    fleet = await harness.use_fleet(SCENARIOS["bad-node"].build_fleet(clock=harness.clock))
    await harness.send_alert("NodeSlow", node="worker-2", namespace="", service="")
    await send_alerts(harness, fleet.target.name)
    await harness.advance_time(seconds=5)
    assert harness.get_card("worker-2").buttons == [Message.OUTAGE_LINK.format()]
    assert any(button.startswith("Cordon") for button in harness.get_card("order-service").buttons)


async def test_dns_outage_card_lists_all_affected_services(harness, fleet):
    dns = fleet.add_workload("coredns", 2, namespace="kube-system")
    affected_services = [fleet.add_workload(f"{LONG_NAME}-{index}", 2) for index in range(42)]
    dns.set_behaviour(dns.pods, dns.build_behaviour(waiting="CrashLoopBackOff"))
    for service in affected_services:
        service.set_behaviour(
            service.pods, service.build_behaviour(error_ratio=0.9, log_line="ERROR getaddrinfo EAI_AGAIN db")
        )
    harness.clock.advance(minutes=3)
    await send_alerts(harness, *(service.target.name for service in affected_services))
    await harness.advance_time(seconds=10)
    (card,) = harness.slack.cards
    assert (await load_outage(harness, "coredns", affected_count=42)).target == dns.target
    assert set(re.findall(rf"{LONG_NAME}-\d+", card.content)) == {service.target.name for service in affected_services}


async def test_outage_after_server_restart_keeps_one_card(harness, ledger):
    await start_outage(harness, ledger)
    await harness.start_bot()
    await send_alerts(harness, *SERVICE_NAMES)
    await harness.click_button("Restart 1 pod")
    await harness.advance_time(minutes=4)
    incident = await load_outage(harness, "ledger", affected_count=0)
    assert incident.run.report.status == "fixed"
    assert len(incident.run.report.applied_changes) == 1


def list_approver_mentions(harness, start_index=0):
    return [message.text for message in harness.slack.history[start_index:] if "<@U0ALICE>" in message.text]


@pytest.mark.parametrize("opened_by", ["an old alert", "a person"])
async def test_affected_service_alerts_mention_approvers_if_origin_incident_exists(harness, ledger, opened_by):
    inject_fault(ledger, ledger.pods, ledger.build_behaviour(error_ratio=0.1))
    await (harness.run_slash_command("ledger") if opened_by == "a person" else send_alerts(harness, "ledger"))
    await harness.advance_time(minutes=180, step=10_800)
    message_count = len(harness.slack.history)
    inject_fault(ledger, ledger.pods, ledger.build_behaviour(waiting="CrashLoopBackOff"))
    await send_alerts(harness, *SERVICE_NAMES[:3])
    assert list_approver_mentions(harness, message_count)
    incident = await load_outage(harness, "ledger", affected_count=3)
    assert [suspect.symptoms[0].kind for suspect in incident.verdict.suspects] == ["crashing"] * 4
    assert incident.run.report.plan is None


async def test_origin_without_pods_or_approvers_mentions_affected_team(harness, ledger):
    await harness.start_bot(services={"ledger": {"approvers": []}})
    ledger.set_behaviour(ledger.pods, ledger.build_behaviour(ready=False))
    for pod in ledger.pods:
        pod.deleted_at = harness.clock()
        ledger.size = 0
    harness.clock.advance(minutes=4)
    await send_alerts(harness, *SERVICE_NAMES[:3])
    assert len(list_approver_mentions(harness)) == 1
    assert len(harness.slack.cards) == 1


async def test_long_outage_ungroups_only_service_with_own_cause(harness, fleet, ledger):
    await start_outage(harness, ledger)
    await harness.click_button("Deny")
    for service in (fleet, *fleet.other_fleets[:2]):
        service.set_behaviour(
            service.pods, replace(service.pods[0].get_behaviour(harness.clock()), log_line="ERROR 503")
        )
    await harness.advance_time(minutes=240, step=14_400)
    await send_alerts(harness, *SERVICE_NAMES)
    assert len(harness.slack.cards) == 1
    fleet.set_behaviour(fleet.pods[3:], fleet.normal)
    await harness.advance_time(minutes=240, step=14_400)
    await send_alerts(harness, *SERVICE_NAMES)
    assert "Restart 3 pods" in harness.get_card("order-service").buttons
    assert len(harness.slack.cards) == 2


async def test_dependency_failure_keeps_unrelated_plan_open(harness, fleet):
    (search,) = add_call_chain(fleet, "search")
    search.callers.clear()
    await harness.fail_three_pods()
    plan_card = harness.card
    inject_fault(search, search.pods[:1], STUCK, minutes=2)
    await send_alerts(harness, "search")
    await harness.click_button("Restart 3 pods", plan_card)
    assert len(fleet.evicted) == 1


async def test_card_with_applied_changes_is_not_collapsed(harness):
    await harness.run_scenario("bad-node")
    await send_alerts(harness, "search")
    await harness.click_button("Cordon")
    await harness.click_button("Stop")
    await harness.advance_time(minutes=1)
    await harness.send_alert("Other", service="search")
    assert "kubectl uncordon worker-2" in harness.get_card("order-service").content


@pytest.mark.parametrize(("seconds", "card_count"), [(4, 1), (8, 4)])
async def test_alerts_in_one_payload_delay_cards_for_pending_diagnoses(harness, ledger, seconds, card_count):
    release = asyncio.Event()
    original = harness.context.metrics.query_signals

    async def fetch_signals_after_release(*args):
        await release.wait()
        return await original(*args)

    harness.context.metrics.query_signals = fetch_signals_after_release
    inject_fault(ledger, ledger.pods[:1], STUCK)
    payloads = [harness.build_payload(service=name) for name in SERVICE_NAMES]
    await harness.post_payload(payloads[0] | {"alerts": [item["alerts"][0] for item in payloads]})
    await harness.slack.card_with("Restart 1 pod")
    harness.clock.advance(seconds=seconds)
    harness.bot.dispatcher.request_poll()
    await harness.slack.wait_until(
        lambda: len(harness.slack.cards) == card_count and harness.slack.list_replies(harness.get_card("ledger"))
    )
    release.set()
    await harness.bot.wait_until_idle()
    await harness.advance_time(seconds=10)
    assert [item.buttons == [Message.OUTAGE_LINK.format()] for item in harness.slack.cards] == [
        False,
        *[True] * (card_count - 1),
    ]
