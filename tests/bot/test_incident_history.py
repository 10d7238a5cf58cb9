"""Earlier incidents on the card, the verdict feedback buttons, and incident statistics."""

import json
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event, func, select

from bot.incidents.verdict_history import save_feedback
from bot.store import schema
from bot.store.incidents import load_incident
from bot.views.history import MAX_PAST_VERDICTS, describe_past_verdicts
from graphs.models.fix import Person
from graphs.models.history import PastFix, PastVerdict
from graphs.remediation.fix_history import RESULT_DESCRIPTIONS, describe_past_fixes
from tests.simulation import STUCK, add_call_chain, build_context, inject_fault
from tests.support.messages import Message, list_numbers

NOW = datetime(2026, 3, 1, tzinfo=UTC)
FEEDBACK_BUTTONS = ["Right verdict", "Wrong verdict"]


async def run_successful_restart(harness):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    await harness.advance_time(minutes=5, step=20)
    assert await harness.load_status() == "fixed"
    await harness.send_alert(status="resolved")
    return harness.card


async def load_stats(harness):
    return json.loads((await harness.run_cli("incidents", "--stats", "--json")).output)


async def test_recurrence_cites_earlier_fix_until_verdict_is_marked_wrong(harness):
    first_card = await run_successful_restart(harness)
    assert not Message.PAST_VERDICTS.is_in(first_card.content)
    assert first_card.buttons[-2:] == FEEDBACK_BUTTONS

    await harness.fail_three_pods()
    history_line = Message.PAST_VERDICTS.find_line(harness.card.content)
    assert "incident 1" in history_line
    assert f"restart {RESULT_DESCRIPTIONS['relapsed']}" in history_line
    plan = (await harness.load_incident(2)).run.report.plan

    await harness.click_button("Wrong", first_card)
    await harness.advance_time(seconds=5)
    assert Message.PAST_VERDICT_WRONG.format("", 1) in harness.card.content
    assert not Message.PAST_VERDICTS.is_in(harness.card.content)
    assert (await harness.load_incident(2)).run.report.plan == plan
    assert "Restart 3 pods" in harness.card.buttons

    table = [" ".join(line.split()) for line in (await harness.run_cli("incidents", "--stats")).output.splitlines()]
    assert "stuck_pods 2 0 1/1 (100%) 0 1" in table
    assert "stuck_pods restart 1 1/1 (100%) 1/1 (100%) 0 0 0" in table


async def test_fix_without_recurrence_is_cited_with_one_query_and_pruned_with_incident(harness):
    await harness.click_button("Right", await run_successful_restart(harness))
    await harness.advance_time(minutes=170, step=10_200)
    await harness.fail_three_pods()
    history_line = Message.PAST_VERDICTS.find_line(harness.card.content)
    assert list_numbers(history_line) == [3, 1]  # the age in hours, and the incident
    assert f"restart {RESULT_DESCRIPTIONS['fixed']}" in history_line
    assert (await load_stats(harness))["fixes"][0]["relapsed"] == 0

    store = harness.bot.store
    statements = []
    incident = await store.read(load_incident, 2)
    event.listen(store.database.driver.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    await store.history.load_similar(incident)
    assert len([statement for statement in statements if "verdicts" in statement]) == 1

    await store.retention.delete_expired_rows(harness.settings.retention, harness.clock() + timedelta(days=91))
    tables = schema.verdicts, schema.fixes, schema.feedback
    row_counts = await store.database.run_transaction(
        "read", lambda db: [db.scalar(select(func.count()).select_from(table)) for table in tables]
    )
    assert row_counts == [1, 0, 0]  # the open incident's verdict


async def test_feedback_does_not_affect_plan_and_can_be_changed(harness):
    await harness.fail_three_pods()
    reply = harness.thread[0]
    assert reply.buttons == FEEDBACK_BUTTONS
    assert set(FEEDBACK_BUTTONS) & set(harness.card.buttons) == set()

    await harness.click_button("Right", reply)
    assert Message.FEEDBACK_RECEIPT.is_in(harness.last_ephemeral.content)
    for label, user in (("Wrong", "U0ALICE"), ("Wrong", "U0ALICE"), ("Right", "U0CAROL")):
        await harness.advance_time(seconds=1)
        await harness.click_button(label, reply, user=user)
    assert list_numbers(Message.FEEDBACK_COUNTS.find_line(harness.card.content)) == [1, 1]  # right, and wrong
    assert "Restart 3 pods" in harness.card.buttons
    assert await harness.list_audit_entries("decision", "change") == []
    feedback_entries = [
        (entry.by.id, entry.text, entry.details["cause"]) for entry in await harness.list_audit_entries("feedback")
    ]
    assert feedback_entries[:2] == [("U0ALICE", "right", "stuck_pods"), ("U0ALICE", "wrong", "stuck_pods")]

    # A click that is processed late does not overwrite a newer one, and a repeated diagnosis adds no verdict.
    run = (await harness.load_incident(1)).run
    _, is_latest = await harness.bot.store.write(
        save_feedback, run.id, Person(id="U0ALICE", name="alice"), True, run.started_at
    )
    await harness.run_slash_command("order-service")
    assert not is_latest
    assert (await load_stats(harness))["verdicts"] == [
        {"cause": "stuck_pods", "verdicts": 1, "right": 0, "wrong": 0, "disputed": 1, "unmarked": 0}
    ]


async def test_stats_count_grouped_outage_once(harness):
    assert (await harness.run_cli("incidents", "--stats")).output == f"{Message.NO_VERDICTS.format()}\n"
    assert (await harness.run_cli("incidents", "1", "--stats")).exit_code == 2
    (payments,) = add_call_chain(harness.fleet, "payments")
    inject_fault(payments, payments.pods, STUCK)
    await harness.send_alert()
    assert (await harness.load_incident(1)).parent_id == 2
    stats = await load_stats(harness)
    assert stats["incidents"] == 1
    assert stats["folded"] == 1
    assert sum(row["verdicts"] for row in stats["verdicts"]) == 1


async def test_affected_service_cites_only_incidents_with_same_origin(harness):
    async def run_outage(origin):
        inject_fault(origin, origin.pods, STUCK)
        await harness.send_alert()
        await harness.advance_time(seconds=10)
        await harness.run_slash_command("order-service")
        card_content = [card for card in harness.slack.cards if "/order-service:" in card.text][-1].content
        inject_fault(origin, origin.pods, origin.normal, minutes=12)
        await harness.send_alert(status="resolved")
        await harness.advance_time(minutes=180, step=3600)
        return card_content

    payments, ledger = add_call_chain(harness.fleet, "payments", "ledger")
    await run_outage(payments)
    assert not Message.PAST_VERDICTS.is_in(await run_outage(ledger))
    history_line = Message.PAST_VERDICTS.find_line(await run_outage(payments))
    assert list_numbers(history_line)[1:] == [1]  # the incident, after its age
    assert "shop/payments" in history_line


async def test_feedback_applies_only_to_same_origin(harness):
    payments, ledger = add_call_chain(harness.fleet, "payments", "ledger")
    inject_fault(payments, payments.pods, STUCK)
    await harness.send_alert()
    store = harness.bot.store
    first_incident = await store.read(load_incident, 1)
    await store.write(save_feedback, first_incident.run.id, Person(id="U0ALICE", name="alice"), False, harness.clock())

    inject_fault(payments, payments.pods, payments.normal, minutes=12)
    inject_fault(ledger, ledger.pods, STUCK)
    await harness.run_slash_command("order-service")
    second_incident = await store.read(load_incident, 1)
    assert second_incident.run.report.verdict.cause == first_incident.run.report.verdict.cause
    wrong_counts = [
        (verdict.origin, verdict.marked_wrong)
        for incident in (first_incident, second_incident)
        for verdict in await store.history.load_similar(incident)
    ]
    assert wrong_counts == [("shop/payments", 1), ("shop/ledger", 0)]


async def test_terminal_check_during_open_incident_counts_as_one_verdict(harness, monkeypatch):
    monkeypatch.setattr(
        "bot.bootstrap.backends.connect_backends", lambda settings: nullcontext(build_context(harness.fleet, settings))
    )
    monkeypatch.setattr("bot.cli.interactive.prompt_confirmation", lambda *question: False)
    await harness.fail_three_pods()
    await harness.run_cli("check", "order-service", "--fix")

    assert len(await harness.bot.store.incidents.load_latest(9)) == 2
    assert [row["verdicts"] for row in (await load_stats(harness))["verdicts"]] == [1]


@pytest.mark.parametrize("approved_in", ["slack", "terminal"])
async def test_fix_is_cited_for_every_cause_in_incident(harness, monkeypatch, approved_in):
    fleet = harness.fleet
    inject_fault(fleet, fleet.pods, STUCK)
    await harness.send_alert()
    assert await harness.load_cause() == "service_wide"
    inject_fault(fleet, fleet.pods[3:], fleet.normal, minutes=12)
    if approved_in == "slack":
        await harness.click_button("Check again")
        await harness.click_button("Restart")
        await harness.advance_time(minutes=5, step=20)
    else:

        async def advance_clock(seconds):
            harness.clock.advance(seconds=seconds)

        monkeypatch.setattr(
            "bot.bootstrap.backends.connect_backends", lambda settings: nullcontext(build_context(fleet, settings))
        )
        monkeypatch.setattr("bot.cli.interactive.prompt_confirmation", lambda *question: True)
        monkeypatch.setattr("bot.cli.check.sleep", advance_clock)
        await harness.run_cli("check", "order-service", "--fix")
    await harness.send_alert(status="resolved")
    await harness.advance_time(minutes=170, step=10_200)

    inject_fault(fleet, fleet.pods, STUCK)
    await harness.send_alert()
    history_line = Message.PAST_VERDICTS.find_line(harness.card.content)
    assert "incident 1" in history_line
    assert describe_past_fixes([PastFix(action="restart", outcome="fixed", other_cause="stuck_pods")]) in history_line


def build_past_verdict(incident_id, *fixes, **fields):
    past_fixes = tuple(PastFix(action=action, outcome=outcome) for action, outcome in fixes)
    defaults = {"cluster": "prod", "workload": "shop/deployment/api", "cause": "stuck_pods", "headline": ""}
    return PastVerdict(incident=incident_id, at=NOW - timedelta(days=3), fixes=past_fixes, **defaults, **fields)


@pytest.mark.parametrize(
    ("past_verdicts", "expected"),
    [
        ([], None),
        (
            [build_past_verdict(7, origin="shop/db")],
            "Happened before, 3 days earlier (incident 7, from shop/db).",
        ),
        (
            [
                build_past_verdict(9, ("restart", "no_help"), ("rollback", "fixed")),
                build_past_verdict(4, ("rollback", "fixed")),
            ],
            "Happened 2 times before, last 3 days earlier (incident 9): "
            "rollback fixed it 2 times, restart did not help.",
        ),
        (
            [
                build_past_verdict(9, ("restart", "fixed"), marked_wrong=1, marked_right=2),
                build_past_verdict(4, ("restart", "no_help")),
            ],
            "Happened before, 3 days earlier (incident 4): restart did not help. "
            "This verdict was marked wrong in incident 9.",
        ),
        (
            [build_past_verdict(99 - number) for number in range(MAX_PAST_VERDICTS + 1)],
            "Happened at least 20 times before, last 3 days earlier (incident 99): no fix is on record.",
        ),
    ],
)
def test_history_line_summarizes_earlier_verdicts(past_verdicts, expected):
    assert describe_past_verdicts(past_verdicts, NOW) == expected
