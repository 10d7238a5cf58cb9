"""Behaviour under many concurrent alerts."""

import asyncio
import re
from itertools import islice

import stamina

from bot.errors import StoreError
from bot.incidents import routing
from bot.incidents.runner import MAX_ATTEMPTS_MESSAGE
from bot.models.jobs import QUEUE_CONCURRENCY
from bot.views.digest import GROUP_TITLES
from tests.simulation import STUCK, inject_fault
from tests.support.cards import is_alert_reply, list_digests, list_firing_alert_names
from tests.support.messages import list_numbers


async def send_alert_storm(harness, names, **labels):
    await asyncio.gather(*(harness.post_payload(harness.build_payload(service=name, **labels)) for name in names))
    await harness.bot.wait_until_idle()


async def test_incidents_over_rate_limit_go_to_one_updated_digest(harness, fleet):
    names = [fleet.add_workload(f"service-{number:02}", 1).target.name for number in range(30)]
    await send_alert_storm(harness, names)
    await harness.advance_time(seconds=5)
    (digest,) = list_digests(harness)
    assert len(harness.slack.cards) == 11
    assert list_numbers(digest.text) == [20, 20]
    assert GROUP_TITLES["quiet"].lower() in digest.text
    assert [sum(name in card.content for card in harness.slack.cards) for name in names] == [1] * 30
    assert not any("<@" in reply.text for reply in harness.slack.list_replies(digest))

    await harness.start_bot()
    await send_alert_storm(harness, names, status="resolved")
    await harness.advance_time(seconds=5)
    (digest,) = list_digests(harness)
    assert list_numbers(digest.text) == [20, 20]
    assert GROUP_TITLES["over"].lower() in digest.text


async def test_pending_plan_and_requested_card_bypass_digest(harness, fleet):
    names = [fleet.add_workload(f"service-{number:02}", 1).target.name for number in range(12)]
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await send_alert_storm(harness, names)
    await harness.send_alert()
    assert "Restart 3 pods" in harness.get_card("order-service").buttons
    await harness.advance_time(seconds=5)
    digest_service = next(name for name in names if name in list_digests(harness)[0].content)
    await harness.run_slash_command(digest_service)
    assert await harness.load_cause(harness.get_card(digest_service)) == "nothing_found"


async def test_digest_incident_that_becomes_severe_gets_own_card(harness, fleet):
    services = [fleet.add_workload(f"service-{number:02}", 3) for number in range(11)]
    await send_alert_storm(harness, [service.target.name for service in services])
    digest_service = next(service for service in services if service.target.name in list_digests(harness)[0].content)
    inject_fault(digest_service, digest_service.pods, STUCK)
    await harness.send_alert("Worse", service=digest_service.target.name)
    assert "<@U0ALICE>" in harness.slack.list_replies(harness.get_card(digest_service.target.name))[-1].text


async def test_severe_incident_added_to_existing_digest_mentions_approvers(harness, fleet):
    names = [fleet.add_workload(f"service-{number:02}", 1).target.name for number in range(14)]
    inject_fault(fleet, fleet.pods, STUCK)
    await send_alert_storm(harness, names[:12])
    await harness.advance_time(seconds=5)
    await send_alert_storm(harness, names[12:])
    await harness.send_alert()
    await harness.advance_time(seconds=65)
    (digest,) = list_digests(harness)
    (paging_reply,) = [reply.text for reply in harness.slack.list_replies(digest) if "<@" in reply.text]
    assert re.findall(r"shop/[\w-]+", paging_reply) == ["shop/order-service"]
    assert paging_reply.endswith("<@U0ALICE> <@U0BOB>")


async def test_digest_announces_new_incidents_while_updates_are_rate_limited(harness, fleet):
    names = iter([fleet.add_workload(f"service-{number:02}", 1).target.name for number in range(37)])
    harness.slack.fail_calls("chat.update", status=429, retry_after=600)
    reply_counts = []
    for count in (11, 13, 13):
        await send_alert_storm(harness, islice(names, count))
        await harness.advance_time(seconds=65)
        reply_counts.append(len(harness.slack.list_replies(list_digests(harness)[0])))
    assert reply_counts[0] < reply_counts[1] < reply_counts[2]


async def test_routing_with_blocked_api_server_times_out_once_per_batch(harness, monkeypatch):
    lookups = []

    async def block_forever(context, subject, directory):
        lookups.append(subject)
        await asyncio.Future()

    monkeypatch.setattr(routing, "LOOKUP_TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(routing, "resolve_subject", block_forever)
    alerts = [harness.build_payload(service=f"service-{number}")["alerts"][0] for number in range(30)]
    await harness.post_payload({"alerts": alerts})
    await harness.bot.wait_until_idle()
    assert len(await harness.bot.store.incidents.load_latest(100)) == 30
    assert 0 < len(lookups) <= routing.LOOKUP_CONCURRENCY


async def test_severe_alert_refiring_hours_later_mentions_approvers_again(harness):
    await harness.run_scenario("oom-at-limit")
    await harness.send_alert(status="resolved")
    await harness.advance_time(minutes=600, step=36_000)
    await harness.send_alert()
    assert is_alert_reply(harness.thread[-1], "HighErrorRate")
    assert "<@U0ALICE>" in harness.thread[-1].text
    assert harness.thread[-1].broadcast is True


async def test_unresolvable_alerts_go_to_digest_and_open_on_click(harness):
    await asyncio.gather(
        *(
            harness.post_payload(harness.build_payload("Down", service="", instance=f"db-{number}"))
            for number in range(80)
        )
    )
    await harness.bot.wait_until_idle()
    await harness.advance_time(seconds=5)
    (digest,) = list_digests(harness)
    assert digest.content.count("Down (incident") == 70 + len(digest.buttons)
    await harness.slack.click(digest, digest.buttons[0])
    await harness.slack.wait_until(lambda: len(harness.slack.cards) == 12)


async def test_thousands_of_alerts_for_one_service_are_stored_and_counted(harness):
    payloads = [harness.build_payload(path=f"/{number}") for number in range(2500)]
    for start in range(0, 2500, 500):
        await harness.post_payload(
            payloads[0] | {"alerts": [payload["alerts"][0] for payload in payloads[start : start + 500]]}
        )
        await harness.bot.wait_until_idle()
    await harness.advance_time(seconds=30, step=30)
    assert len(harness.slack.cards) == 1
    assert await list_firing_alert_names(harness) == {"HighErrorRate"}
    assert "2,500" in harness.card.content
    assert len((await harness.load_incident(1)).alerts) == 10
    assert len((await harness.load_incident(1, load_all=True)).alerts) == 2500
    await harness.post_payload(harness.build_payload(status="resolved", path="/0"))
    await harness.bot.wait_until_idle()
    assert (await harness.load_incident(1)).closed_at


async def test_flapping_alert_reuses_incident_until_quiet_period_ends(harness):
    for _ in range(4):
        await harness.send_alert()
        await harness.advance_time(minutes=3, step=180)
        await harness.send_alert(status="resolved")
        await harness.advance_time(minutes=3, step=180)
    assert len(harness.slack.cards) == 1
    assert not any("<@" in reply.text for reply in harness.thread)
    await harness.advance_time(minutes=30, step=1800)
    await harness.send_alert()
    assert len(harness.slack.cards) == 2


async def test_flapping_alert_that_becomes_severe_mentions_approvers(harness, fleet):
    await harness.send_alert()
    await harness.send_alert(status="resolved")
    await harness.fail_three_pods()
    assert len(harness.slack.cards) == 1
    assert "<@U0ALICE>" in harness.thread[-1].text


async def test_alert_stream_defers_diagnosis_and_keeps_plan_approvable(harness, fleet):
    await harness.fail_three_pods()
    for number in range(8):
        plan_card = harness.card
        await harness.send_alert(f"Kind{number}")
    assert (await harness.load_incident(1)).run.number == 4
    inject_fault(fleet, fleet.pods[3:4], STUCK, minutes=2)
    await harness.advance_time()
    assert "Restart 4 pods" in harness.card.buttons
    for number in range(8, 12):
        plan_card = harness.card
        await harness.send_alert(f"Kind{number}")
    await harness.click_button("Restart", plan_card)
    await harness.advance_time(minutes=4, step=20)
    assert await harness.load_status() == "fixed"


class QueryBlocker:
    """Blocks the Prometheus queries of selected services, and records the order of all queries."""

    def __init__(self, harness, monkeypatch, should_block):
        self.queried_services = []
        self.reached = asyncio.Event()
        self.release = asyncio.Event()
        original = harness.context.metrics.query_traffic

        async def fetch_traffic(target, windows):
            self.queried_services.append(target.name)
            if should_block(target.name):
                self.reached.set()
                await self.release.wait()
            return await original(target, windows)

        monkeypatch.setattr(harness.context.metrics, "query_traffic", fetch_traffic)


async def test_critical_alerts_are_diagnosed_first(harness, fleet, monkeypatch):
    monkeypatch.setitem(QUEUE_CONCURRENCY, "checks", 1)
    await harness.start_bot()
    blocker = QueryBlocker(harness, monkeypatch, lambda name: name == "order-service")
    await harness.post_payload(harness.build_payload())
    await blocker.reached.wait()
    for name, severity in (("minor", "warning"), ("major", "Critical")):
        await harness.post_payload(
            harness.build_payload(service=fleet.add_workload(name, 1).target.name, severity=severity)
        )
    while len([job for job in await harness.bot.dispatcher.poll_due_jobs() if job.job_type == "incident"]) < 3:
        pass
    blocker.release.set()
    await harness.bot.wait_until_idle()
    assert blocker.queried_services == ["order-service", "major", "minor"]


async def test_click_is_processed_while_all_diagnoses_block(harness, fleet, monkeypatch):
    await harness.fail_three_pods()
    plan_card = harness.card
    blocker = QueryBlocker(harness, monkeypatch, lambda name: name != "order-service")
    for number in range(12):
        await harness.post_payload(
            harness.build_payload(service=fleet.add_workload(f"service-{number}", 1).target.name)
        )
    await blocker.reached.wait()
    await harness.slack.click(plan_card, "Restart")
    await harness.slack.card_with("evicted")
    assert len(blocker.queried_services) <= QUEUE_CONCURRENCY["checks"] + 2


async def test_alert_after_lookup_timeout_merges_into_existing_incident(harness, fleet, monkeypatch):
    await harness.fail_three_pods()
    monkeypatch.setattr(routing, "LOOKUP_TIMEOUT_SECONDS", 0)
    await harness.send_alert("KubePodNotReady", service="", pod=fleet.pods[0].name)
    assert len(harness.slack.cards) == 1
    assert "KubePodNotReady" in await list_firing_alert_names(harness)
    await harness.click_button("Restart")
    assert len(fleet.evicted) == 1


async def test_grafana_webhook_with_store_error_retries_write_before_responding(harness, monkeypatch):
    original = harness.bot.store.inbox.insert_notifications
    failures = [StoreError("The database is starting up")] * 3

    async def add_after_failures(*args):
        if failures:
            raise failures.pop()
        await original(*args)

    monkeypatch.setattr(harness.bot.store.inbox, "insert_notifications", add_after_failures)
    assert (await harness.http.post("/webhooks/alertmanager", json=harness.build_payload())).status_code == 503
    with stamina.set_testing(True, attempts=5):
        assert (await harness.http.post("/webhooks/grafana", json=harness.build_payload())).status_code == 200
    await harness.bot.wait_until_idle()
    assert len(harness.slack.cards) == 1


async def test_diagnosis_reruns_automatically_after_backend_recovers(harness, fleet):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    fleet.prometheus_up = False
    await harness.send_alert()
    await harness.advance_time(minutes=4, step=10)
    assert len(harness.thread) == 1
    assert (await harness.load_incident(1)).run.number == 5
    fleet.prometheus_up = True
    await harness.advance_time(minutes=4, step=60)
    assert "Restart 3 pods" in harness.card.buttons


async def test_repeatedly_failing_diagnosis_posts_failure_card(harness, monkeypatch):
    async def raise_unexpected_error(*_):
        raise ZeroDivisionError

    monkeypatch.setattr(harness.context.cluster, "list_nodes", raise_unexpected_error)
    await harness.send_alert()
    await harness.advance_time(seconds=45)
    assert (await harness.load_report()).is_data_unavailable
    assert MAX_ATTEMPTS_MESSAGE in harness.card.content
