"""Synchronization of the pause and the audit log between the server and a terminal with its own database."""

import asyncio
from contextlib import nullcontext
from datetime import timedelta
from unittest.mock import AsyncMock, Mock, patch

import pytest

from bot.incidents.lease_sync import IMPORT_WINDOW, SYNC_INTERVAL
from bot.incidents.pauses import pause_fixes, resume_fixes
from bot.models.records import FixPauseRecord
from bot.settings import Settings
from graphs.errors import BackendError
from graphs.models.fix import Person
from graphs.models.writes import ClusterFixPause, CountedFix, FixLock
from tests.bot.cli_runner import run_cli
from tests.simulation import STUCK, build_context, inject_fault
from tests.support.messages import Message

FORBIDDEN = BackendError("Kubernetes refused to write the Lease.")


async def run_check_fix(harness, database_url="sqlite:///terminal.db", after_first_wave=None):
    """Run `triaged check --fix` on `database_url` and confirm the fix. Return the result and the prompt's mock.

    `after_first_wave` is awaited on the server's event loop.
    """
    server_loop = asyncio.get_running_loop()
    callbacks = [after_first_wave] if after_first_wave else []

    async def advance_clock(seconds):
        if callbacks:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(callbacks.pop()(), server_loop))
        harness.clock.advance(seconds=seconds)

    with (
        patch("bot.settings.loader.load_settings", lambda path: Settings(database={"url": database_url})),
        patch(
            "bot.bootstrap.backends.connect_backends",
            lambda settings: nullcontext(build_context(harness.fleet, settings)),
        ),
        patch("bot.cli.check.sleep", advance_clock),
        patch("bot.cli.interactive.prompt_confirmation", Mock(return_value=True)) as prompt,
    ):
        return await run_cli("check", "order-service", "--fix"), prompt


async def wait_for_sync(harness):
    await harness.advance_time(seconds=SYNC_INTERVAL.seconds, step=SYNC_INTERVAL.seconds)


@pytest.fixture
def stuck_uids(fleet):
    return inject_fault(fleet, fleet.pods[:3], STUCK)


async def test_pause_blocks_terminal_fix_before_prompt_until_resume(harness, fleet, stuck_uids):
    assert not Message.PAUSE_LEASE_NOT_WRITTEN.is_in((await harness.run_slash_command("pause")).text)
    assert "alice" not in fleet.pause.reason
    result, prompt = await run_check_fix(harness)
    assert result.exit_code == 2
    assert prompt.called is False
    assert fleet.evicted == []
    assert Message.FIXES_PAUSED_IN_CLUSTER.is_in(result.stderr)
    assert Message.FIXES_RESUMED.is_in((await harness.run_slash_command("resume")).text)
    result, _ = await run_check_fix(harness)
    assert result.exit_code == 0
    assert set(fleet.evicted) == stuck_uids


async def test_pause_stops_terminal_fix_before_next_wave(harness, fleet, stuck_uids):
    result, _ = await run_check_fix(harness, after_first_wave=lambda: harness.run_slash_command("pause"))
    assert result.exit_code == 1
    assert len(fleet.evicted) == 1
    assert Message.FIXES_PAUSED_IN_CLUSTER.is_in(result.stdout)


async def test_timed_pause_expires_while_server_is_down(harness, fleet, stuck_uids):
    await harness.run_slash_command("pause 10m")
    await harness.stop_bot()
    assert (await run_check_fix(harness))[0].exit_code == 2
    harness.clock.advance(minutes=10)
    assert (await run_check_fix(harness))[0].exit_code == 0


async def test_lease_stores_longest_remaining_pause(harness, fleet):
    await harness.start_bot(namespaces={"shop": {"approvers": ["U0CAROL"]}})
    await harness.run_slash_command("pause", user="U0CAROL")
    await harness.run_slash_command("pause 2h")
    assert fleet.pause.until is None
    await harness.run_slash_command("resume", user="U0CAROL")
    assert fleet.pause.until == harness.clock() + timedelta(hours=2)


async def test_failed_pause_lease_write_is_reported_and_retried(harness, fleet):
    with patch.object(harness.context.cluster, "write_pause", AsyncMock(side_effect=FORBIDDEN)):
        reply = await harness.run_slash_command("pause")
        assert Message.PAUSE_LEASE_NOT_WRITTEN.is_in(reply.text)
        assert str(FORBIDDEN) in reply.content
        await wait_for_sync(harness)
        assert str(FORBIDDEN) in (await harness.run_slash_command("status")).content
    await wait_for_sync(harness)
    assert fleet.pause.is_active(harness.clock())

    with patch.object(harness.context.cluster, "write_pause", AsyncMock(side_effect=FORBIDDEN)):
        assert Message.PAUSE_LEASE_NOT_CLEARED.is_in((await harness.run_slash_command("resume")).text)
        assert Message.PAUSE_LEASE_UNKNOWN.is_in((await harness.run_slash_command("resume")).text)
        await harness.start_bot()
    await wait_for_sync(harness)
    assert fleet.pause is None
    assert [entry.kind for entry in await harness.list_audit_entries()].count("pause") == 1


async def test_pause_write_with_lost_response_is_not_imported_as_new_pause(harness, fleet):
    async def write_then_fail(pause):
        fleet.pause = pause
        raise BackendError("Timeout.")

    with patch.object(harness.context.cluster, "write_pause", write_then_fail):
        await harness.run_slash_command("pause")
    await harness.bot.store.write(resume_fixes, Person(id="U0ALICE", name="alice"), False, harness.clock())
    await wait_for_sync(harness)
    assert fleet.pause is None


async def test_database_pause_is_written_at_startup_and_after_lease_deletion(harness, fleet):
    await harness.bot.store.write(
        pause_fixes, FixPauseRecord(by=Person(id="U0ALICE", name="alice"), at=harness.clock())
    )
    await harness.start_bot()
    written = fleet.pause
    fleet.pause = None
    assert written.is_active(harness.clock())
    await wait_for_sync(harness)
    assert fleet.pause == written


async def test_empty_database_imports_cluster_pause(harness, fleet):
    await harness.run_slash_command("pause")
    original = fleet.pause
    harness.database = "sqlite:///empty.db"
    await harness.start_bot()
    await harness.run_slash_command("pause 1m", user="U0BOB")
    await harness.advance_time(minutes=2, step=60)
    assert fleet.pause == original
    status = await harness.run_slash_command("status")
    assert any(Message.FIXES_PAUSED.is_in(line) and "triaged-pause" in line for line in status.content.splitlines())
    await harness.run_slash_command("resume")
    await wait_for_sync(harness)
    assert fleet.pause is None


async def test_resume_clears_cluster_pause_that_is_not_yet_imported(harness, fleet):
    fleet.pause = ClusterFixPause(reason="Paused by another server.")
    assert Message.FIXES_RESUMED.is_in((await harness.run_slash_command("resume")).text)
    assert fleet.pause is None


async def test_terminal_fix_is_imported_into_audit_log_once(harness, fleet, stuck_uids):
    pod_names = [pod.name for pod in fleet.pods[:3]]

    async def check_running_fix():
        await harness.start_bot()
        assert [entry.kind for entry in await harness.list_audit_entries()] == ["decision"]

    await run_check_fix(harness, after_first_wave=check_running_fix)
    await wait_for_sync(harness)
    decision, outcome = entries = await harness.list_audit_entries()
    assert decision.text == "approved"
    assert decision.by.id == "terminal"
    assert decision.target == fleet.target.path
    assert outcome.kind == "outcome"
    assert outcome.text == "fixed"
    assert outcome.run == decision.run
    assert all(name in outcome.details["summary"] for name in pod_names)
    for elapsed in (timedelta(0), IMPORT_WINDOW - timedelta(days=1), timedelta(days=2)):
        harness.clock.advance(seconds=elapsed.total_seconds())
        await harness.start_bot()
        assert await harness.list_audit_entries() == entries


async def test_terminal_fix_in_server_database_is_not_imported(harness, fleet, stuck_uids):
    await run_check_fix(harness, harness.database)
    await wait_for_sync(harness)
    harness.clock.advance(days=2)
    await harness.start_bot(retention={"incidents": "1d"})
    await harness.start_bot()
    assert await harness.load_incident(1) is None
    assert [entry.kind for entry in await harness.list_audit_entries("decision", "outcome")] == ["decision", "outcome"]


async def test_imported_audit_text_is_masked(harness, fleet):
    record = CountedFix(holder="x" * 5000, at=harness.clock(), origin="terminal", summary="password=hunter2hunter2")
    fleet.lock = FixLock(version="1", target=fleet.target, fixes=(record,))
    await wait_for_sync(harness)
    (entry,) = await harness.list_audit_entries()
    assert "hunter2" not in entry.model_dump_json()
