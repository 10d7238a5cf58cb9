"""Actions that RBAC forbids get no button, and the bot works with only a Role in one namespace."""

import pytest

from graphs.actions.restart import NODES_UNREADABLE_NOTE
from graphs.incident.nodes.conclude import NO_APPROVERS_BLOCKER
from integrations.simulated.scenarios import SCENARIOS
from tests.simulation import STUCK, inject_fault, run_triage
from tests.support.messages import Message

SIMULATED_DENIAL = "triaged may not restart in shop."  # the simulator's response to the permission check


async def run_scoped_scenario(harness, scenario):
    fleet = SCENARIOS[scenario].build_fleet(clock=harness.clock)
    fleet.scope = "shop"
    await harness.use_fleet(fleet)
    await harness.send_alert()
    return fleet


async def test_forbidden_fix_has_no_button_until_permitted(harness, fleet):
    fleet.forbidden = ("restart",)
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.send_alert()
    assert list(harness.card.buttons) == ["Evidence", "Check again"]
    assert all(text in harness.card.content for text in (SIMULATED_DENIAL, "/eviction", fleet.pods[2].name))
    assert await harness.list_audit_entries("refusal") == []

    fleet.forbidden = ()
    await harness.click_button("Check again")
    assert "Restart 3 pods" in harness.card.buttons
    assert SIMULATED_DENIAL not in harness.card.content


async def test_permission_revoked_after_planning_stops_fix_before_write(harness, fleet):
    await harness.fail_three_pods()
    fleet.forbidden = ("restart",)
    await harness.click_button("Restart")
    assert SIMULATED_DENIAL in harness.card.content
    assert fleet.evicted == []
    assert fleet.lock.version is None


async def test_card_without_approvers_explains_how_to_enable_fixes(harness, fleet):
    await harness.start_bot(approvers=[])
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.send_alert()
    assert NO_APPROVERS_BLOCKER in harness.card.content


async def test_terminal_check_ignores_approvers_and_blocks_forbidden_fix(fleet):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    assert (await run_triage(fleet)).verdict.blockers == ()
    fleet.forbidden = ("restart",)
    report = await run_triage(fleet)
    assert report.plan is None
    assert report.verdict.blockers == (SIMULATED_DENIAL,)
    assert "/eviction" in report.verdict.command


@pytest.mark.parametrize(
    ("scenario", "button", "caveat"),
    [
        ("stuck-pods", "Restart 3 pods", NODES_UNREADABLE_NOTE),
        ("hpa-at-maximum", "Scale to 24", Message.CAPACITY_UNREADABLE.format()),
        ("bad-deploy", "Roll back to 41", Message.MIGRATIONS_NOT_REVERTED.format()),
    ],
)
async def test_fixes_succeed_with_namespace_scope(harness, scenario, button, caveat):
    await run_scoped_scenario(harness, scenario)
    assert caveat in harness.card.content
    assert (await harness.load_report()).verdict.gaps == ()
    await harness.click_button(button)
    await harness.advance_time(minutes=5, step=30)
    assert await harness.load_status() == "fixed"


@pytest.mark.parametrize(
    ("scenario", "reason"),
    [
        ("deadlock", Message.LAST_POD_NODES_UNREADABLE.format()),
        ("bad-node", Message.SUSPECTS_SHARE_NODE.format("worker-2")),
        ("traffic-surge", Message.DEPENDENCY_OUT_OF_SCOPE.format("shop", "data/postgres")),
    ],
)
async def test_fix_needing_data_outside_namespace_has_no_button(harness, scenario, reason):
    await run_scoped_scenario(harness, scenario)
    assert reason in harness.card.content
    assert "Deny" not in harness.card.buttons


@pytest.mark.parametrize(
    ("alert", "expected_subject"),
    [({"namespace": "bank"}, "namespace bank"), ({"name": "KubeNodeNotReady", "node": "node-1"}, "a node")],
)
async def test_alert_outside_namespace_is_posted_unchecked(harness, fleet, alert, expected_subject):
    fleet.scope = "shop"
    await harness.send_alert(**alert)
    assert Message.ALERT_OUT_OF_SCOPE.format(expected_subject, "shop") in harness.card.content


async def test_dependency_outside_namespace_is_reported_as_gap(harness, fleet):
    fleet.scope = "shop"
    await harness.start_bot(services={"order-service": {"dependencies": ["bank/payments"]}})
    await harness.fail_three_pods()
    reason = Message.DEPENDENCY_OUT_OF_SCOPE.format("shop", "bank/payments")
    assert Message.GAP_LINE.format("dependencies", reason) in harness.card.content
