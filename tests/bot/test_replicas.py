"""Several servers on one PostgreSQL database. `make stress` repeats these cases with processes and signals."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import AsyncMock

import psycopg
import pytest

from bot.errors import RefusalReason, UsageError
from bot.incidents.reports import save_report
from bot.store import Store
from bot.store.postgres import WRITE_LOCK_ID
from tests.bot.conftest import BotHarness
from tests.bot.failpoints import intercept_transaction
from tests.simulation import STUCK, inject_fault

pytestmark = pytest.mark.postgres


@pytest.fixture
async def other_replica(harness):
    replica = BotHarness(harness.fleet, harness.slack, harness.database)
    yield replica
    await replica.stop_bot()


def block_before_call(monkeypatch, owner, name):
    """Block the next call of `owner.name` before it runs, and return the events `reached` and `release`.

    `reached` is set when the call blocks. The call continues when the test sets `release`.
    """
    original = getattr(owner, name)
    reached = asyncio.Event()
    release = asyncio.Event()

    async def call_after_release(*args, **kwargs):
        monkeypatch.setattr(owner, name, original)
        reached.set()
        await release.wait()
        return await original(*args, **kwargs)

    monkeypatch.setattr(owner, name, call_after_release)
    return reached, release


def expire_workers(harness):
    """Stop the workers of `harness` from taking jobs, and make their heartbeats stale."""
    pool = harness.bot.dispatcher._pool
    pool._job_manager.update_heartbeat = AsyncMock()  # a stopping worker still sends heartbeats while its jobs run
    pool.stop()
    with psycopg.connect(harness.database) as connection:
        connection.execute("UPDATE procrastinate_workers SET last_heartbeat = now() - interval '1 hour'")


async def test_concurrent_replica_startup_migrates_once(database):
    with ThreadPoolExecutor(4) as executor:
        stores = list(executor.map(Store, [database] * 4))
    for store in stores:
        with closing(store):
            assert await store.incidents.load_latest(1) == []


async def test_duplicate_alerts_and_clicks_on_two_replicas_apply_fix_once(harness, other_replica, fleet):
    await other_replica.start_bot()
    failing_uids = inject_fault(fleet, fleet.pods[:3], STUCK)
    payload = harness.build_payload()
    await asyncio.gather(harness.post_payload(payload), other_replica.post_payload(payload))
    plan_card = await harness.slack.card_with("Restart 3 pods")
    await asyncio.gather(*(harness.slack.click(plan_card, "Restart", user=user) for user in ("U0ALICE", "U0BOB")))
    for _ in range(12):
        await asyncio.gather(harness.advance_time(seconds=10, step=10), other_replica.advance_time(seconds=10, step=10))
    assert await harness.load_status() == "fixed"
    assert len(harness.slack.cards) == 1
    assert sorted(fleet.evicted) == sorted(failing_uids)
    assert len(harness.slack.ephemerals) == 1
    assert harness.last_refusal_reason == RefusalReason.ALREADY_DECIDED


@pytest.mark.parametrize("call", ["list_nodes", "is_running", "load_stop_reason", "aput", "save_report"])
async def test_stale_replica_changes_nothing_after_takeover(harness, other_replica, fleet, monkeypatch, call):
    await harness.fail_three_pods()
    store = harness.bot.store
    runner = harness.bot.runner
    owner = {
        "load_stop_reason": store.ledger,
        "save_report": intercept_transaction(monkeypatch, store, save_report),
        "aput": runner.checkpoints,
    }.get(call, harness.context.cluster)
    reached, release = block_before_call(monkeypatch, owner, call)
    await harness.slack.click(harness.card, "Restart")
    await reached.wait()
    expire_workers(harness)
    await other_replica.start_bot()
    await other_replica.advance_time(seconds=20, step=20)
    assert len(fleet.evicted) == 1

    def dump_tables():
        with psycopg.connect(harness.database) as connection:
            tables = ("checkpoints", "checkpoint_writes", "runs", "changes", "audit")
            return [sorted(map(str, connection.execute(f"SELECT * FROM {table}"))) for table in tables]

    before = dump_tables()
    lock = fleet.lock
    release.set()
    await asyncio.wait(harness.bot.dispatcher._running)
    assert dump_tables() == before
    assert fleet.lock == lock
    assert len(fleet.evicted) == 1
    await other_replica.advance_time(minutes=4, step=20)
    assert "fixed" in other_replica.headline
    assert len(fleet.evicted) == 3


async def test_stalled_transaction_is_terminated_while_alerts_are_accepted(harness):
    with psycopg.connect(harness.bot.store.database.driver.build_conninfo()) as stalled_connection:
        stalled_connection.execute(f"SELECT pg_advisory_xact_lock({WRITE_LOCK_ID})")
        await harness.post_payload(harness.build_payload())
        assert not harness.slack.cards
        await harness.slack.card_with("nothing found")
        with pytest.raises(psycopg.Error):
            stalled_connection.execute("SELECT 1")


async def test_database_restart_returns_503_and_fix_continues(harness, fleet, postgres):
    failing_uids = await harness.fail_three_pods()
    await harness.click_button("Restart")
    postgres.stop()
    webhook_response = await harness.http.post("/webhooks/alertmanager", json=harness.build_payload())
    readiness_response = await harness.http.get("/readyz")
    postgres.start()
    assert webhook_response.status_code == 503
    assert readiness_response.status_code == 503
    await harness.advance_time(minutes=5, step=20)
    assert await harness.load_status() == "fixed"
    assert sorted(fleet.evicted) == sorted(failing_uids)


async def test_scheduled_job_runs_once_across_replicas(harness, other_replica, monkeypatch):
    await other_replica.start_bot()
    run_times = []

    async def record_run():
        run_times.append(harness.clock())
        return []

    for replica in (harness, other_replica):
        monkeypatch.setattr(replica.bot.store.retention, "list_orphaned_checkpoints", record_run)
    for _ in range(3):
        harness.clock.advance(hours=1)
        await asyncio.gather(harness.bot.wait_until_idle(), other_replica.bot.wait_until_idle())
    assert len(run_times) == len(set(run_times)) == 3


async def test_database_of_other_cluster_is_rejected(harness, other_replica):
    other_replica.context.cluster.name = "staging"
    with pytest.raises(UsageError, match="another `cluster`"):
        await other_replica.start_bot()


@pytest.mark.parametrize(
    ("replacement", "expected_error"),
    [
        (("test_", "none_"), "does not exist"),
        (("hunter2", "a@hunter2"), "Percent-encode"),
        (("hunter2", "hunter2/x"), "Percent-encode"),
        (("hunter2", "%hunter2"), "Percent-encode"),
    ],
)
def test_invalid_database_url_error_has_cause_and_no_password(database, replacement, expected_error):
    with pytest.raises(UsageError, match=expected_error) as error:
        Store(database.replace("triaged@", "triaged:hunter2@").replace(*replacement))
    assert "hunter2" not in str(error.value)
