"""No change is applied without one valid approval."""

import asyncio
from datetime import timedelta

from bot.errors import RefusalReason
from graphs.models.writes import FixLock
from tests.simulation import STUCK, inject_fault
from tests.support.messages import Message


async def test_denied_plan_changes_nothing_and_is_not_offered_again(harness, fleet):
    await harness.fail_three_pods()
    plan_card = harness.card
    await harness.click_button("Deny")
    assert await harness.load_status() == "denied"
    await harness.click_button("Restart", plan_card, user="U0BOB")
    assert harness.last_refusal_reason == RefusalReason.ALREADY_DECIDED

    await harness.advance_time(minutes=20, step=600)
    await harness.send_alert()
    assert Message.DENIED_EARLIER.is_in(harness.card.content)
    assert "Deny" not in harness.card.buttons
    assert fleet.evicted == []

    inject_fault(fleet, fleet.pods[3:4], STUCK)
    await harness.click_button("Check again")
    assert "Restart 4 pods" in harness.card.buttons


async def test_unanswered_plan_sends_reminder_and_expires(harness, fleet):
    await harness.fail_three_pods()
    plan_card = harness.card
    await harness.advance_time(minutes=12, step=60)
    assert Message.EXPIRY_REMINDER.format("simulated shop/order-service", "3 min") in harness.thread[-1].text
    assert "<@U0BOB>" in harness.thread[-1].text
    await harness.advance_time(minutes=3, step=60)
    assert await harness.load_status() == "expired"
    await harness.click_button("Restart", plan_card)
    assert harness.last_refusal_reason == RefusalReason.PLAN_EXPIRED
    assert fleet.evicted == []

    await harness.send_alert()
    assert "Restart 3 pods" in harness.card.buttons
    assert len(harness.slack.cards) == 1


async def test_click_after_expiry_is_rejected_before_next_poll(harness, fleet):
    await harness.fail_three_pods()
    harness.clock.advance(minutes=15)
    await harness.click_button("Restart")
    assert harness.last_refusal_reason == RefusalReason.PLAN_EXPIRED
    assert fleet.evicted == []


async def test_non_approver_click_is_rejected_and_plan_stays_open(harness, fleet):
    await harness.fail_three_pods()
    for label in ("Restart", "Deny"):
        await harness.click_button(label, user="U0MALLORY")
        assert harness.last_ephemeral.user == "U0MALLORY"
        assert harness.last_refusal_reason == RefusalReason.NOT_APPROVER
    assert fleet.evicted == []
    await harness.click_button("Restart")
    assert len(fleet.evicted) == 1


async def test_user_group_approval_requires_verified_membership(harness, fleet):
    harness.slack.groups["S0SRE"] = ["U0CAROL"]
    await harness.start_bot(approvers=["S0SRE"])
    await harness.fail_three_pods()
    assert "<!subteam^S0SRE>" in harness.thread[0].text

    harness.slack.fail_calls("usergroups.users.list", status=500)
    await harness.click_button("Restart", user="U0CAROL")
    assert Message.MEMBERSHIP_UNKNOWN.is_in(harness.last_ephemeral.text)
    await harness.click_button("Restart", user="U0ALICE")
    assert harness.last_refusal_reason == RefusalReason.NOT_APPROVER
    assert fleet.evicted == []
    await harness.click_button("Restart", user="U0CAROL")
    assert len(fleet.evicted) == 1


async def test_click_is_acknowledged_while_group_lookup_blocks(harness, fleet):
    harness.slack.groups["S0SRE"] = ["U0CAROL"]
    await harness.start_bot(approvers=["S0SRE"])
    await harness.fail_three_pods()
    release = harness.slack.block_calls("usergroups.users.list")
    await harness.slack.click(
        harness.card, "Restart", user="U0CAROL"
    )  # raises TimeoutError if the click is not acknowledged
    assert fleet.evicted == []
    release.set()
    await harness.bot.wait_until_idle()
    assert len(fleet.evicted) == 1


async def test_click_from_other_channel_is_rejected(harness, fleet):
    await harness.fail_three_pods()
    await harness.click_button("Restart", channel="C0OTHER")
    assert fleet.evicted == []
    (entry,) = await harness.list_audit_entries("refusal")
    assert harness.get_refusal_reason(entry.text) == RefusalReason.WRONG_CHANNEL
    harness.slack.rejections.clear()  # the bot is not a member of C0OTHER, so Slack rejects its reply


async def test_concurrent_approvals_apply_fix_once(harness, fleet):
    failing_uids = await harness.fail_three_pods()
    await asyncio.gather(*(harness.slack.click(harness.card, "Restart", user=user) for user in ("U0ALICE", "U0BOB")))
    await harness.bot.wait_until_idle()
    assert len(fleet.evicted) == 1
    assert harness.last_refusal_reason == RefusalReason.ALREADY_DECIDED
    await harness.advance_time(minutes=4, step=10)
    assert sorted(fleet.evicted) == sorted(failing_uids)


async def test_click_after_alert_resolved_is_rejected(harness, fleet):
    await harness.fail_three_pods()
    plan_card = harness.card
    await harness.send_alert(status="resolved")  # the pods still fail, so only the resolved alert prevents the restart
    await harness.click_button("Restart", plan_card)
    assert harness.last_refusal_reason == RefusalReason.PLAN_WITHDRAWN
    assert fleet.evicted == []


async def test_recovery_with_resolved_alert_closes_incident(harness, fleet):
    await harness.fail_three_pods()
    inject_fault(fleet, fleet.pods[:3], fleet.normal, minutes=1)
    await harness.send_alert(status="resolved")
    assert await harness.load_cause() == "healthy"
    assert "Deny" not in harness.card.buttons
    assert (await harness.load_incident(1)).closed_at


async def test_recheck_with_recovered_pods_skips_restart(harness, fleet):
    await harness.fail_three_pods()
    inject_fault(fleet, fleet.pods[:3], fleet.normal, minutes=1)
    await harness.click_button("Restart")
    assert await harness.load_status() == "not_needed"
    assert fleet.evicted == []


async def test_recheck_with_replaced_pods_skips_restart(harness, fleet):
    await harness.fail_three_pods()
    for pod in fleet.pods[:3]:
        fleet.replace_pod(pod, STUCK)
    harness.clock.advance(minutes=2)
    await harness.click_button("Restart")
    assert fleet.evicted == []
    report = await harness.load_report()
    assert report.status == "not_needed"
    assert report.verdict.headline in report.outcome.detail, "the replacements fail in the same way"
    assert report.outcome.detail in harness.card.content


async def test_recheck_with_prometheus_down_changes_nothing(harness, fleet):
    await harness.fail_three_pods()
    fleet.prometheus_up = False
    await harness.click_button("Restart")
    assert Message.RECHECK_FAILED.is_in(harness.card.content)
    assert fleet.evicted == []


async def test_rollout_after_planning_invalidates_plan(harness, fleet):
    await harness.fail_three_pods()
    fleet.roll_out_revision(fleet.normal, pod_count=0)
    await harness.click_button("Restart")
    assert Message.NEW_REVISION.is_in(harness.card.content)
    assert fleet.evicted == []


async def test_lock_held_by_terminal_blocks_server_fix(harness, fleet):
    await harness.fail_three_pods()
    fleet.lock = FixLock(version="1", holder="terminal", expires_at=harness.clock() + timedelta(minutes=5))
    await harness.click_button("Restart")
    assert Message.CONCURRENT_FIX.is_in(harness.card.content)
    assert fleet.evicted == []
    assert fleet.lock.holder == "terminal"


async def test_check_again_click_invalidates_previous_plan(harness, fleet):
    await harness.fail_three_pods()
    old_card = harness.card
    await harness.click_button("Check again", user="U0MALLORY")
    await harness.click_button("Restart", old_card)
    assert harness.last_refusal_reason == RefusalReason.PLAN_REPLACED
    assert fleet.evicted == []


async def test_card_without_approvers_shows_command_and_no_action_button(harness, fleet):
    await harness.start_bot(approvers=[])
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.send_alert()
    assert list(harness.card.buttons) == ["Evidence", "Check again"]
    assert "/eviction" in harness.card.content
    assert "delete pod" not in harness.card.content


async def test_click_on_card_of_other_installation_changes_nothing(harness, fleet):
    await harness.fail_three_pods()
    await harness.start_bot(database={"url": "sqlite:///other.db"})
    await harness.click_button("Restart")
    assert harness.last_refusal_reason == RefusalReason.OTHER_INSTALLATION
    assert fleet.evicted == []


async def test_recheck_with_new_cause_in_logs_invalidates_plan(harness, fleet):
    dns = fleet.add_workload("coredns", 2, namespace="kube-system")
    await harness.fail_three_pods()
    dns.set_behaviour(dns.pods, dns.build_behaviour(error_ratio=0.5))
    inject_fault(
        fleet, fleet.pods[:3], fleet.build_behaviour(error_ratio=0.48, log_line="ERROR getaddrinfo EAI_AGAIN db")
    )
    await harness.click_button("Restart 3 pods")
    assert not fleet.evicted
    assert Message.FINDING_CHANGED.is_in(harness.card.content)
    assert str(dns.target) in harness.card.content
