"""Scheduled inspection and `triaged inspect`. The clock starts on a Tuesday at 03:00 UTC."""

import asyncio
import json
from contextlib import nullcontext
from datetime import datetime, timedelta

import pytest
from sqlalchemy import func, select
from typer.testing import CliRunner

from bot.cli import app
from bot.jobs.handlers.inspections import compute_next_fire_time
from bot.store import schema
from tests.bot.conftest import BotHarness
from tests.simulation import build_context
from tests.support.inspection.fleets import build_leak_function, inject_faults
from tests.support.messages import Message, list_numbers

DAILY = {"schedule": "daily 14:00"}


async def run_next_inspection(harness):
    """Advance to the next scheduled inspection and return the messages that it posted."""
    message_count = len(harness.slack.history)
    harness.clock.advance_to(compute_next_fire_time(harness.settings.inspection.schedule, harness.clock()))
    await harness.bot.wait_until_idle()
    return harness.slack.history[message_count:]


def dump_blocks(message):
    return json.dumps(message.blocks, ensure_ascii=False)


async def test_concern_is_reported_again_only_when_worse_or_recurring(harness, fleet):
    await harness.start_bot(inspection=DAILY)
    assert await run_next_inspection(harness) == []

    fleet.trends.memory = build_leak_function(fleet, 0.35, 0.008)
    (digest,) = await run_next_inspection(harness)
    assert list_numbers(digest.text) == [1]
    assert "shop/order-service" in digest.text
    assert Message.MEMORY_RISING.format("app", "512 MiB", "2 days") in dump_blocks(digest)
    assert "<@" not in dump_blocks(digest)

    await harness.start_bot(inspection=DAILY)
    assert await run_next_inspection(harness) == []
    (digest,) = await run_next_inspection(harness)
    assert Message.MEMORY_RISING.format("app", "512 MiB", "9 h") in dump_blocks(digest)
    assert Message.CONCERN_WORSE.is_in(dump_blocks(digest))

    fleet.trends.memory = None
    assert await run_next_inspection(harness) == []
    fleet.trends.memory = build_leak_function(fleet, 0.35, 0.008)
    assert len(await run_next_inspection(harness)) == 1


@pytest.mark.parametrize("backend", ["prometheus_up", "kubernetes_up"])
async def test_backend_failure_is_reported_once_and_keeps_known_concerns(harness, fleet, backend):
    inject_faults(fleet)
    fleet.other_fleets.pop(0)  # remove the leaking service, whose concern worsens every day
    fleet.other_fleets[0].trends.volumes["filling-data"] = lambda at: 0.97
    fleet.other_fleets[1].trends.termination_times.clear()
    await harness.start_bot(inspection=DAILY)
    assert len(await run_next_inspection(harness)) == 1

    setattr(fleet, backend, False)
    (notice,) = await run_next_inspection(harness)
    assert Message.INSPECTION_INCOMPLETE.is_in(notice.text)
    assert await run_next_inspection(harness) == []
    setattr(fleet, backend, True)
    assert await run_next_inspection(harness) == []


async def test_missing_series_and_rollout_do_not_repeat_concern(harness, fleet):
    busy = fleet.build_behaviour(cpu_share=1)
    fleet.set_behaviour(fleet.pods, busy)
    await harness.start_bot(inspection=DAILY | {"ignore": ["unseen */*"]})
    assert len(await run_next_inspection(harness)) == 1

    fleet.set_behaviour(fleet.pods, fleet.build_behaviour(cpu_share=1, scraped=False))
    assert await run_next_inspection(harness) == []
    harness.clock.advance(hours=23, minutes=55)
    fleet.roll_out_revision(busy)
    assert await run_next_inspection(harness) == []
    assert await run_next_inspection(harness) == []


@pytest.mark.parametrize(("minutes", "is_found"), [(30, True), (60, False)])
async def test_failed_inspection_is_retried_within_one_hour(harness, fleet, minutes, is_found):
    fleet.min_available = 12
    fleet.kubernetes_up = False
    await harness.start_bot(inspection=DAILY)
    await run_next_inspection(harness)
    await harness.advance_time(minutes=minutes, step=900)
    fleet.kubernetes_up = True
    await harness.advance_time(minutes=30, step=900)
    assert ("shop/order-service" in harness.headline) == is_found


async def test_missed_inspection_runs_at_startup_unless_disabled(harness, fleet):
    fleet.min_available = 12
    for enabled in (False, True):
        await harness.start_bot(inspection={})
        await harness.stop_bot()
        harness.clock.advance(days=1)
        await harness.start_bot(inspection={"enabled": enabled})
        assert len(harness.slack.cards) == enabled


async def test_each_team_gets_one_size_limited_digest(harness, fleet):
    for number in range(200):
        fleet.add_workload(f"a-service-with-a-long-name-{'x' * 20}-{number}", 1).min_available = 1
    fleet.add_workload("ledger", 1, namespace="payments").min_available = 1
    await harness.start_bot(inspection=DAILY, namespaces={"payments": {"channel": "C0TEAM"}})
    digests = {message.channel: message for message in await run_next_inspection(harness)}
    assert len(harness.slack.history) == 2
    assert list_numbers(digests["C0TEAM"].text) == [1]
    assert "payments/ledger" in digests["C0TEAM"].text
    main_digest = digests[harness.slack.channel]
    assert list_numbers(main_digest.text)[0] == 200
    assert "ledger" not in dump_blocks(main_digest)
    assert f"{200 - dump_blocks(main_digest).count('shop/a-service') + 3} more workloads" in dump_blocks(
        main_digest
    )  # the headline repeats 3 of the names
    assert len(dump_blocks(main_digest)) < 13_000


async def test_digest_is_posted_after_slack_outage_and_restart_and_later_pruned(harness, fleet):
    fleet.min_available = 12
    await harness.start_bot(inspection=DAILY)
    harness.slack.fail_calls("chat.postMessage", drop=True)
    assert await run_next_inspection(harness) == []
    await harness.start_bot(inspection={"enabled": False})
    await harness.advance_time(minutes=3, step=30)
    assert len(harness.slack.cards) == 1

    await harness.advance_time(minutes=91 * 24 * 60, step=timedelta(days=91).total_seconds())
    for table in (schema.concerns, schema.inspection_digests, schema.chat_messages):
        count_query = select(func.count()).select_from(table)
        assert (
            await harness.bot.store.database.run_transaction(
                "read", lambda db, count_query=count_query: db.scalar(count_query)
            )
            == 0
        )


async def test_blocked_inspection_does_not_delay_incidents(harness, fleet):
    query_started = asyncio.Event()
    release = asyncio.Event()
    original = harness.context.metrics.query_request_stats

    async def fetch_stats_after_release(*arguments):
        query_started.set()
        await release.wait()
        return await original(*arguments)

    harness.context.metrics.query_request_stats = fetch_stats_after_release
    await harness.start_bot(inspection=DAILY)
    harness.clock.advance(hours=11)
    harness.bot.dispatcher.request_poll()
    await query_started.wait()
    await harness.post_payload(harness.build_payload())
    await harness.slack.card_with("shop/order-service")
    release.set()
    await harness.bot.wait_until_idle()


async def test_failing_inspection_stops_retrying_until_next_schedule(harness):
    attempt_times = []

    async def raise_memory_error(namespace):
        attempt_times.append(harness.clock())
        raise MemoryError

    harness.context.cluster.list_workloads = raise_memory_error
    await harness.start_bot(inspection=DAILY)
    await run_next_inspection(harness)
    await harness.advance_time(minutes=120, step=900)
    assert [f"{attempt_time:%H:%M}" for attempt_time in attempt_times] == ["14:00", "14:15", "14:30", "14:45"]


async def test_short_retention_does_not_repeat_concern(harness, fleet):
    fleet.min_available = 12
    await harness.start_bot(inspection={"schedule": "Tue 14:00"}, retention={"incidents": "2d"})
    assert len(await run_next_inspection(harness)) == 1
    await harness.advance_time(minutes=6 * 24 * 60, step=6 * 86_400)
    assert await run_next_inspection(harness) == []


@pytest.mark.postgres
async def test_two_replicas_run_inspection_once(harness, fleet):
    fleet.min_available = 12
    other_replica = BotHarness(fleet, harness.slack, harness.database)
    budget_reads = []
    for replica in (harness, other_replica):
        original = replica.context.cluster.list_budgets_by_namespace
        replica.context.cluster.list_budgets_by_namespace = lambda namespace, original=original: (
            budget_reads.append(1) or original(namespace)
        )
        await replica.start_bot(inspection=DAILY)
    harness.clock.advance(hours=11)
    await asyncio.gather(harness.bot.wait_until_idle(), other_replica.bot.wait_until_idle())
    await other_replica.stop_bot()
    assert len(budget_reads) == 1
    assert len(harness.slack.cards) == 1


@pytest.mark.parametrize(
    ("schedule", "after", "expected"),
    [
        ("Mon-Fri 14:00 UTC", "2027-01-08T14:00Z", "2027-01-11T14:00Z"),
        ("sat - mon 9:15, 16:30 asia/shanghai", "2027-01-10T01:15Z", "2027-01-10T08:30Z"),
        ("14:00 Europe/Berlin", "2027-03-27T13:00Z", "2027-03-28T12:00Z"),
    ],
)
def test_schedule_uses_local_wall_clock_time(schedule, after, expected):
    assert compute_next_fire_time(schedule, datetime.fromisoformat(after)) == datetime.fromisoformat(expected)


def test_inspect_command_prints_concerns_and_sets_exit_code_by_result(fleet, monkeypatch):
    def run_inspect(*arguments):
        result = CliRunner().invoke(app, ["inspect", *arguments], catch_exceptions=False)
        return result.exit_code, result.output

    monkeypatch.setattr(
        "bot.bootstrap.backends.connect_backends", lambda settings: nullcontext(build_context(fleet, settings))
    )
    assert run_inspect() == (0, "simulated, all namespaces: no concerns in 1 workload\n\n")

    inject_faults(fleet)
    exit_code, output = run_inspect("leaking", "-n", "shop")
    assert exit_code == 1 and "in about 15 h" in output and "[1] last_over_time((simulated metrics: memory)" in output
    assert run_inspect("order-service")[0] == 0
    assert len(json.loads(run_inspect("--json")[1])["concerns"]) == 9
    assert run_inspect("leakin") == (2, "No workload is named leakin. Did you mean: shop/leaking?\n")

    fleet.prometheus_up = False
    exit_code, output = run_inspect("order-service")
    assert exit_code == 2 and "could not tell" in output and "Prometheus did not answer" in output
