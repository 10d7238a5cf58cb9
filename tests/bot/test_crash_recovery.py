"""After a crash, the server restarts on the same database and completes its work."""

import asyncio

import pytest

from bot.errors import UsageError
from bot.incidents.approvals import record_vote
from bot.incidents.ingestion import process_inbox_batch
from bot.incidents.lifecycle import close_incident
from bot.incidents.reports import save_report
from bot.server.listener import DrainingServer
from tests.bot.failpoints import crash_at_call, intercept_transaction
from tests.simulation import inject_fault
from tests.support.cards import is_alert_reply
from tests.support.messages import Message


async def test_plan_approved_between_server_restarts_ends_as_fixed(harness, fleet):
    failing_uids = await harness.fail_three_pods()
    await harness.start_bot()
    await harness.click_button("Restart")
    await harness.start_bot()
    await harness.advance_time(minutes=4, step=10)
    assert await harness.load_status() == "fixed"
    assert sorted(fleet.evicted) == sorted(failing_uids)
    assert len(harness.slack.cards) == 1


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("wave", [1, 2])
@pytest.mark.parametrize("call", ["write_lock", "save_logs", "record_change", "evict_pod", "save_report"])
async def test_crash_at_any_wave_step_evicts_each_pod_once(harness, fleet, monkeypatch, call, wave, after):
    failing_uids = await harness.fail_three_pods()
    store = harness.bot.store
    owners = {
        "save_logs": store.ledger,
        "record_change": store.ledger,
        "save_report": intercept_transaction(monkeypatch, store, save_report),
    }
    if wave == 2:
        await harness.click_button("Restart")
        await harness.advance_time(seconds=35)
        harness.clock.advance(seconds=5)
    reached = crash_at_call(monkeypatch, owners.get(call, harness.context.cluster), call, after)
    await (harness.slack.click(harness.card, "Restart") if wave == 1 else harness.bot.dispatcher.poll_due_jobs())
    await asyncio.wait_for(reached.wait(), 10)

    await harness.start_bot()
    assert wave == 2 or len(fleet.evicted) == 1
    await harness.advance_time(minutes=4, step=20)
    assert await harness.load_status() == "fixed"
    assert len((await harness.load_report()).applied_changes) == 3
    assert sorted(fleet.evicted) == sorted(failing_uids)
    assert len(fleet.lock.fixes) == 1


async def test_wave_is_rechecked_after_crash(harness, fleet, monkeypatch):
    await harness.fail_three_pods()
    reached = crash_at_call(monkeypatch, harness.bot.store.ledger, "save_logs", after=False)
    await harness.slack.click(harness.card, "Restart")
    await asyncio.wait_for(reached.wait(), 10)
    inject_fault(fleet, fleet.pods[:3], fleet.normal, minutes=2)
    await harness.start_bot()
    assert await harness.load_status() == "not_needed"
    assert fleet.evicted == []
    assert fleet.lock.holder is None


async def test_approval_expires_during_long_downtime(harness, fleet, monkeypatch):
    await harness.fail_three_pods()
    reached = crash_at_call(
        monkeypatch, intercept_transaction(monkeypatch, harness.bot.store, record_vote), "record_vote", after=True
    )
    await harness.slack.click(harness.card, "Restart")
    await asyncio.wait_for(reached.wait(), 10)
    harness.clock.advance(hours=2)
    await harness.start_bot()
    assert Message.APPROVAL_EXPIRED.is_in(harness.card.content)
    assert fleet.evicted == []


async def test_click_acknowledged_before_crash_is_processed_after_restart(harness, fleet, monkeypatch):
    await harness.fail_three_pods()
    reached = crash_at_call(
        monkeypatch, intercept_transaction(monkeypatch, harness.bot.store, record_vote), "record_vote", after=False
    )
    await harness.slack.click(harness.card, "Restart")
    await asyncio.wait_for(reached.wait(), 10)
    await harness.start_bot()
    assert len(fleet.evicted) == 1


@pytest.mark.parametrize("call", ["fetch_workload", "list_pods"])
async def test_alert_acknowledged_before_crash_is_diagnosed_after_restart(harness, monkeypatch, call):
    reached = crash_at_call(monkeypatch, harness.context.cluster, call, after=False)
    await harness.post_payload(harness.build_payload())
    await asyncio.wait_for(reached.wait(), 10)
    assert not harness.slack.cards
    await harness.start_bot()
    assert await harness.load_cause() == "nothing_found"


@pytest.mark.sqlite
async def test_second_server_on_same_sqlite_file_is_rejected(harness):
    second_harness = type(harness)(harness.fleet, harness.slack, harness.database)
    with pytest.raises(UsageError, match="Another `triaged serve`"):
        await second_harness.start_bot()


async def test_shutdown_completes_and_records_running_eviction(harness, fleet, monkeypatch):
    await harness.fail_three_pods()
    original = harness.context.cluster.evict_pod
    reached = asyncio.Event()
    release = asyncio.Event()

    async def evict_after_release(*pod):
        reached.set()
        await release.wait()
        return await original(*pod)

    monkeypatch.setattr(harness.context.cluster, "evict_pod", evict_after_release)
    await harness.slack.click(harness.card, "Restart")
    await reached.wait()
    shutdown_task = asyncio.create_task(harness.bot.dispatcher.close(shutdown_timeout=10))
    await harness.post_payload(harness.build_payload("Late"))
    release.set()
    await shutdown_task
    assert [entry.details["result"] for entry in await harness.list_audit_entries("change")] == ["intended", "done"]
    await harness.start_bot()
    assert is_alert_reply(harness.thread[-1], "Late")


async def test_draining_replica_is_unready_and_accepts_alerts(harness):
    server = DrainingServer(harness.app, drain_seconds=60)
    shutdown_task = asyncio.create_task(server.shutdown())
    await harness.send_alert()
    response = await harness.http.get("/readyz")
    shutdown_task.cancel()
    assert response.status_code == 503
    assert response.json()["status"] == "draining"
    assert len(harness.slack.cards) == 1


async def test_alert_resolved_between_fix_and_incident_close_keeps_result_on_card(harness, monkeypatch):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    reached = crash_at_call(
        monkeypatch,
        intercept_transaction(monkeypatch, harness.bot.store, close_incident),
        "close_incident",
        after=False,
    )
    advance_task = asyncio.create_task(harness.advance_time(minutes=4, step=20))
    await reached.wait()
    advance_task.cancel()
    await harness.post_payload(harness.build_payload(status="resolved"))
    await harness.bot.store.write(process_inbox_batch, harness.clock())
    await harness.start_bot()
    assert await harness.load_status() == "fixed"
    assert len((await harness.load_report()).applied_changes) == 3
