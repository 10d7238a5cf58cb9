"""The audit log and data retention."""

import asyncio
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from sqlalchemy import func, select, text

from bot.errors import StoreError
from bot.store import schema
from bot.store.key_values import upsert_entry
from graphs.errors import BackendError
from graphs.models.controllers import Autoscaler
from graphs.remediation.executor import RESULT_TEMPLATES
from integrations.llm.token_limits import TokenAccount
from lab.ports import ReservedPort
from tests.bot.failpoints import crash_at_call
from tests.simulation import STUCK, add_call_chain, inject_fault
from tests.support.messages import Message
from tests.support.scripted_model import ScriptedModel


async def execute_sql(harness, statement):
    def execute_statement(db):
        result = db.execute(statement)
        return result.scalar() if result.returns_rows else None

    return await harness.bot.store.write(execute_statement)


async def list_nonempty_tables(harness):
    count_queries = {
        name: select(func.count()).select_from(text(name)) for name in [*schema.metadata.tables, "checkpoints"]
    }
    return {name for name, query in count_queries.items() if await execute_sql(harness, query)} - {"marks"}


async def test_audit_log_records_proposal_click_refusal_and_change(harness, fleet):
    failing_uids = await harness.fail_three_pods()
    await harness.click_button("Restart", user="U0MALLORY")
    await harness.click_button("Restart")
    await harness.advance_time(minutes=4, step=20)
    lines = [json.loads(line) for line in (await harness.run_cli("audit")).stdout.splitlines()]
    assert [(line["kind"], line["by"] and line["by"]["id"]) for line in lines if line["kind"] != "click"] == [
        ("proposal", None),
        ("refusal", "U0MALLORY"),
        ("decision", "U0ALICE"),
        *[("change", "U0ALICE")] * 6,
        ("outcome", None),
    ]
    assert [line["by"]["id"] for line in lines if line["kind"] == "click"] == ["U0MALLORY", "U0ALICE"]
    assert {pod["uid"] for pod in lines[0]["details"]["plan"]["pods"]} == failing_uids
    changes = {(line["details"]["uid"], line["details"]["result"]) for line in lines if line["kind"] == "change"}
    assert changes == {(uid, result) for uid in failing_uids for result in ("intended", "done")}
    assert {(line["cluster"], line["target"], line["incident"]) for line in lines} == {
        ("simulated", "shop/deployment/order-service", 1)
    }
    assert (
        (await harness.run_cli("audit", "2")).stdout
        == (await harness.run_cli("audit", "--since", "2027-01-06")).stdout
        == ""
    )
    since = lines[-1]["at"][:19]
    filtered_lines = [
        json.loads(line) for line in (await harness.run_cli("audit", "--since", since)).stdout.splitlines()
    ]
    assert lines != filtered_lines == [line for line in lines if line["at"][:19] >= since]


@pytest.mark.parametrize("statement", ["UPDATE audit SET incident = 2", "DELETE FROM audit"])
async def test_audit_table_rejects_update_and_delete(harness, statement):
    await harness.fail_three_pods()
    for _ in ("before any pruning", "after it"):
        with pytest.raises(StoreError, match="append-only"):
            await execute_sql(harness, text(statement))
        await harness.advance_time(minutes=60, step=3600)


async def test_fix_resumed_after_crash_emits_one_kubernetes_event_per_change(harness, fleet, monkeypatch):
    await harness.fail_three_pods()
    names = [pod.name for pod in fleet.pods[:3]]
    reached = crash_at_call(monkeypatch, harness.context.cluster, "add_event", after=False)
    await harness.slack.click(harness.card, "Restart")
    await asyncio.wait_for(reached.wait(), 10)
    await harness.start_bot()
    await harness.advance_time(minutes=4, step=20)
    assert sorted(fleet.emitted_events.values()) == [
        Message.EVENT_MESSAGE.format(RESULT_TEMPLATES["done"].format(f"evict {name}"), "alice")
        for name in sorted(names)
    ]


async def test_rejected_kubernetes_event_does_not_stop_fix(harness, monkeypatch):
    async def raise_forbidden(*_):
        raise BackendError("Kubernetes answered 403")

    monkeypatch.setattr(harness.context.cluster, "add_event", raise_forbidden)
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    await harness.advance_time(minutes=4, step=20)
    assert await harness.load_status() == "fixed"
    assert Message.EVENT_NOT_WRITTEN.format("Kubernetes answered 403") in harness.thread[-1].content


@pytest.fixture
def unreachable_settings():
    with ReservedPort() as port:
        url = f"http://127.0.0.1:{port.number}"
        yield {"alertmanager": {"url": url}, "reports": {"webhook": {"url": url, "secret": "a2V5" * 8}}}


async def test_pruning_deletes_each_table_after_its_retention(harness, fleet, monkeypatch, unreachable_settings):
    harness.context = replace(harness.context, model=ScriptedModel({"statements": []}))
    await harness.start_bot(**unreachable_settings, inspection={"schedule": "03:06 UTC"})
    (ledger,) = add_call_chain(fleet, "ledger")
    ledger.autoscaler = Autoscaler(
        name="ledger", uid="1", minimum=1, maximum=4, current=4, desired=4, is_limited_by_maximum=True
    )
    await harness.bot.store.token_usage.reserve_tokens(
        TokenAccount(harness.clock().date(), None), 1, harness.settings.models
    )
    inject_fault(fleet, fleet.pods[:3], replace(STUCK, log_line="ERROR ledger: no free connection"))
    await harness.send_alert()
    await harness.slack.send_mention("@triaged errors?", harness.card)
    await harness.click_button("Silence")
    monkeypatch.setattr(harness.bot.runner.checkpoints, "adelete_thread", lambda run: asyncio.sleep(0))
    await harness.click_button("Restart")
    await harness.advance_time(minutes=4, step=20)
    await harness.click_button("Right", harness.get_card("order-service"))
    for number in range(12):
        await harness.send_alert("Down", service="", instance=f"db-{number}")
    assert await list_nonempty_tables(harness) == {*schema.metadata.tables, "checkpoints"} - {
        "marks",
        "inbox",
        "inspection_digests",
    }
    harness.context = replace(harness.context, model=None)
    await harness.start_bot()

    async def list_tables_after(days):
        await harness.advance_time(minutes=days * 24 * 60, step=days * 86_400)
        await harness.advance_time(minutes=60, step=3600)
        return await list_nonempty_tables(harness)

    assert not {"recordings", "checkpoints", "clicks", "silences"} & (
        remaining_tables := await list_tables_after(days=8)
    )
    assert {"incidents", "logs", "changes"} <= remaining_tables
    assert await list_tables_after(days=91) == {"audit"}
    assert await list_tables_after(days=302) == set()


async def test_pruning_open_incident_bounds_runs_and_keeps_pending_plan(harness, fleet):
    await harness.start_bot(retention={"incidents": "1d"})
    for _ in range(8):
        await harness.send_alert()
        await harness.advance_time(minutes=12 * 60, step=43_200)
    await harness.fail_three_pods()
    await harness.bot.store.write(upsert_entry, "chore pruning", harness.clock())
    await harness.advance_time()
    assert await execute_sql(harness, select(func.count()).select_from(schema.runs)) <= 3
    await harness.click_button("Restart")
    assert len(harness.slack.cards) == 1
    assert len(fleet.evicted) == 1


def test_store_only_commands_import_no_graph_or_client():
    code = "import sys, bot.cli.decision, bot.cli.incidents, bot.cli.stats"
    loaded_modules = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(*sys.modules)"], cwd=Path(__file__).parents[2], text=True
    ).split()
    assert "bot.store" in loaded_modules
    assert not {"langgraph", "langchain_core", "kubernetes", "slack_sdk", "aiohttp"} & set(loaded_modules)
