"""Approver settings, and the controls that block a fix: protected namespaces, freezes, limits, stop and pause."""

import asyncio

import pytest

from bot.errors import RefusalReason
from bot.views.components import format_fix_progress
from graphs.models.cluster import Target
from graphs.models.writes import FixLock
from integrations.simulated.fleet import Fleet
from tests.simulation import STUCK, inject_fault
from tests.support.messages import Message, list_numbers

TEAMS = {"shop": {"approvers": ["U0CAROL"], "channel": "C0TEAM"}}


async def test_namespace_settings_override_channel_and_approvers(harness, fleet):
    await harness.start_bot(namespaces=TEAMS)
    await harness.fail_three_pods()
    assert harness.card.channel == "C0TEAM"
    assert harness.thread[-1].text.endswith(" <@U0CAROL>") and "ALICE" not in harness.thread[-1].text
    await harness.click_button("Restart", user="U0ALICE")
    assert harness.last_refusal_reason == RefusalReason.NOT_APPROVER
    await harness.click_button("Restart", user="U0CAROL")
    assert len(fleet.evicted) == 1


async def test_service_settings_override_namespace_per_key(harness, fleet):
    await harness.start_bot(namespaces=TEAMS, services={"shop/deployment/order-service": {"approvers": []}})
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.send_alert()
    assert harness.card.channel == "C0TEAM"
    assert "Deny" not in harness.card.buttons
    assert "kubectl" in harness.card.content


async def test_team_approver_without_global_approvers_can_approve(harness, fleet):
    await harness.start_bot(approvers=[], namespaces=TEAMS)
    failing_uids = await harness.fail_three_pods()
    await harness.click_button("Restart", user="U0ALICE")
    assert harness.last_refusal_reason == RefusalReason.NOT_APPROVER
    assert fleet.evicted == []

    await harness.click_button("Restart", user="U0CAROL")
    report = await harness.load_report()
    assert report.status == "fixing"
    assert report.decision.by.id == "U0CAROL"
    assert len(fleet.evicted) == 1
    assert fleet.evicted[0] in failing_uids


async def test_card_rejected_by_team_channel_falls_back_to_main_channel(harness, fleet):
    await harness.start_bot(namespaces={"shop": {"channel": "C0OTHER"}})
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    assert harness.card.channel == "C0ONCALL"
    assert len(harness.slack.cards) == 1
    assert len(fleet.evicted) == 1
    assert harness.slack.rejections.pop().startswith("chat.postMessage: not_in_channel")


async def test_second_approval_requires_different_user(harness, fleet):
    await harness.start_bot(second_approver=True)
    await harness.fail_three_pods()
    assert Message.TWO_APPROVERS.is_in(harness.card.content)
    await harness.click_button("Restart")
    assert Message.SECOND_APPROVER_REPLY.is_in(harness.thread[-1].text)
    assert harness.thread[-1].text.endswith("<@U0ALICE> <@U0BOB>")
    await harness.advance_time(seconds=5)
    await harness.click_button("Restart")
    assert harness.last_refusal_reason == RefusalReason.SAME_APPROVER
    assert fleet.evicted == []
    await harness.start_bot(second_approver=True)
    await harness.click_button("Restart", user="U0BOB")
    assert len(fleet.evicted) == 1
    assert [person.id for person in (await harness.load_report()).decision.approvers] == ["U0ALICE", "U0BOB"]
    assert "<@U0ALICE>" in harness.card.content
    assert "<@U0BOB>" in harness.card.content


async def test_two_pod_selections_restart_only_intersection(harness, fleet):
    await harness.start_bot(second_approver=True)
    await harness.fail_three_pods()
    first, second, third = fleet.pods[:3]
    for user, pods in (("U0ALICE", (first, second)), ("U0BOB", (second, third))):
        await harness.click_button("Choose", user=user)
        await harness.click_button(
            "Restart the ticked", harness.last_ephemeral, user=user, selected_labels=[pod.name for pod in pods]
        )
    await harness.advance_time(minutes=4, step=20)
    assert fleet.evicted == [second.uid]


async def test_new_plan_resets_approvals_and_one_denial_ends_it(harness, fleet):
    await harness.start_bot(second_approver=True)
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    await harness.click_button("Check again")
    await harness.click_button("Restart", user="U0BOB")
    await harness.click_button("Deny")
    assert await harness.load_status() == "denied"
    assert fleet.evicted == []


async def test_kube_system_is_protected_unless_setting_is_overridden(harness):
    fleet = await harness.use_fleet(
        Fleet(harness.clock, Target(namespace="kube-system", kind="Deployment", name="coredns"))
    )
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.send_alert(namespace="kube-system")
    assert Message.PROTECTED_NAMESPACE.format("kube-system") in harness.card.content
    assert "Deny" not in harness.card.buttons
    await harness.start_bot(fix={"protected_namespaces": []})
    await harness.click_button("Check again")
    await harness.start_bot()
    await harness.click_button("Restart")
    assert Message.PROTECTED_NAMESPACE.format("kube-system") in harness.card.content
    assert fleet.evicted == []


async def test_freeze_hides_action_button_until_it_ends(harness, fleet):
    await harness.start_bot(fix={"freezes": ["Tue 03:00 to Tue 03:30"]})
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.send_alert()
    assert Message.FROZEN.format("Tue 03:00 to Tue 03:30") in harness.card.content
    assert "Deny" not in harness.card.buttons
    await harness.advance_time(minutes=30, step=1800)
    await harness.click_button("Check again")
    assert "Restart 3 pods" in harness.card.buttons


async def test_freeze_start_rejects_click_and_stops_fix_between_waves(harness, fleet):
    await harness.start_bot(fix={"freezes": ["03:05 to 03:06", "03:07 to 04:00"]})
    await harness.fail_three_pods()
    await harness.advance_time(minutes=1, step=60)
    await harness.click_button("Restart")
    assert harness.last_refusal_reason == RefusalReason.FROZEN
    await harness.advance_time(seconds=100, step=100)
    await harness.click_button("Restart")
    await harness.advance_time(minutes=2, step=20)
    assert "frozen" in harness.card.content
    assert len(fleet.evicted) == 1


async def test_concurrent_fix_limit_rejects_click_until_slot_is_free(harness, fleet):
    await harness.start_bot(fix={"at_once": 2})
    services = harness.add_unhealthy_services(3)
    for service in services:
        await harness.send_alert(service=service.target.name)
    await asyncio.gather(*(harness.slack.click(card, "Restart") for card in harness.slack.cards))
    await harness.bot.wait_until_idle()
    assert harness.last_refusal_reason == RefusalReason.CONCURRENCY_LIMIT
    (rejected_service,) = [service for service in services if not service.evicted]
    await harness.advance_time(minutes=3, step=20)
    await harness.click_button("Restart", harness.get_card(rejected_service.target.name))
    assert len(rejected_service.evicted) == 1


async def test_concurrent_fix_limit_counts_terminal_fix(harness, fleet):
    await harness.start_bot(fix={"at_once": 1})
    await harness.fail_three_pods()
    fleet.add_workload("payments", 2).lock = FixLock(holder="a terminal", expires_at=harness.clock().replace(hour=4))
    await harness.click_button("Restart")
    assert "fix.at_once" in harness.card.content
    assert fleet.evicted == []
    assert fleet.lock.holder is None
    await harness.advance_time(minutes=60, step=3600)
    await harness.send_alert()
    verdict = (await harness.load_incident(1)).verdict
    assert len(verdict.suspects) == 3
    assert f"{verdict.headline} <@U0ALICE>" in harness.thread[-1].text


async def test_card_progress_count_never_decreases_during_fix(harness):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    await harness.advance_time(minutes=4, step=10)
    done_counts = [
        int(message.text.split()[-4]) for message in harness.slack.history if message.text.endswith("of 3 done")
    ]
    assert done_counts == sorted(done_counts)
    assert {0, 1} <= set(done_counts)


async def test_stop_ends_fix_immediately_and_reports_applied_changes(harness, fleet):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    running_card = harness.card
    await harness.click_button("Stop", user="U0MALLORY")
    assert harness.last_refusal_reason == RefusalReason.NOT_APPROVER
    await harness.click_button("Stop", user="U0BOB")
    assert await harness.load_status() == "stopped"
    assert Message.STOPPED_BY_USER.format("bob") in harness.card.content
    report = await harness.load_report()
    assert len(report.changes) == 1
    assert "\n".join(format_fix_progress(report)) in harness.card.content
    await harness.advance_time(minutes=5, step=60)
    assert len(fleet.evicted) == 1
    assert fleet.lock.holder is None
    await harness.click_button("Stop", running_card)
    assert harness.last_refusal_reason == RefusalReason.FIX_NOT_RUNNING


async def test_stop_during_wave_skips_next_eviction(harness, fleet, monkeypatch):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    original = harness.context.cluster.evict_pod

    async def click_stop_then_evict(*pod):
        await harness.slack.click(harness.card, "Stop")
        await harness.slack.card_with("No further change")
        return await original(*pod)

    monkeypatch.setattr(harness.context.cluster, "evict_pod", click_stop_then_evict)
    await harness.advance_time(minutes=2, step=20)
    assert len(fleet.evicted) == 2
    assert harness.card.content.count("untouched") == 1


async def test_pause_stops_fixes_and_rejects_clicks_but_posts_cards(harness, fleet):
    (other_service,) = harness.add_unhealthy_services(1)
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    reply = await harness.run_slash_command("pause", user="U0MALLORY")
    assert harness.get_refusal_reason(reply.text) == RefusalReason.NOT_APPROVER
    reply = await harness.run_slash_command(" Pause ")
    assert Message.FIXES_PAUSED.is_in(reply.text)
    assert "alice" in reply.text
    assert list_numbers(reply.text) == [1]  # the number of stopped fixes
    assert reply.user is None
    assert await harness.load_status() == "stopped"

    await harness.start_bot()
    await harness.send_alert(service=other_service.target.name)
    assert Message.FIXES_PAUSED.is_in(harness.card.content)
    assert Message.FIXES_PAUSED.is_in((await harness.run_slash_command("status")).content)
    await harness.click_button("Restart")
    assert harness.last_refusal_reason == RefusalReason.PAUSED
    assert other_service.evicted == []
    assert Message.FIXES_RESUMED.is_in((await harness.run_slash_command("resume", user="U0BOB")).text)
    assert not Message.FIXES_PAUSED.is_in(harness.card.content)
    await harness.click_button("Restart")
    assert len(fleet.evicted) == 1
    assert len(other_service.evicted) == 1


@pytest.mark.parametrize("text", ["pause 5m", "PAUSE all for 5 minutes"])
async def test_approval_after_timed_pause_expires_starts_fix(harness, fleet, text):
    await harness.fail_three_pods()
    assert "Tue 03:09 UTC" in (await harness.run_slash_command(text)).text
    await harness.advance_time(minutes=5, step=300)
    await harness.click_button("Restart")
    assert len(fleet.evicted) == 1


async def test_pause_with_invalid_argument_reports_nothing_paused(harness):
    reply = await harness.run_slash_command("pause order-service")
    assert harness.get_refusal_reason(reply.text) == RefusalReason.INVALID_DURATION
    reply = await harness.run_slash_command("pause 30")
    assert harness.get_refusal_reason(reply.text) == RefusalReason.INVALID_DURATION
    reply = await harness.run_slash_command("resume")
    assert harness.get_refusal_reason(reply.text) == RefusalReason.NOT_PAUSED


async def test_team_approver_resumes_only_own_pause(harness):
    await harness.start_bot(namespaces=TEAMS)
    await harness.run_slash_command("pause", user="U0CAROL")
    assert Message.FIXES_RESUMED.is_in((await harness.run_slash_command("resume", user="U0CAROL")).text)
    await harness.run_slash_command("pause")
    reply = await harness.run_slash_command("resume", user="U0CAROL")
    assert harness.get_refusal_reason(reply.text) == RefusalReason.NOT_PAUSE_OWNER
    await harness.run_slash_command("pause 5m", user="U0CAROL")
    reply = await harness.run_slash_command("resume", user="U0CAROL")
    assert Message.FIXES_PAUSED.is_in(reply.text)
    assert "alice" in reply.text


async def test_status_lists_open_incidents_and_failing_backends(harness, fleet):
    await harness.fail_three_pods()
    fleet.prometheus_up = False
    await harness.send_alert(service=fleet.add_workload("payments", 2).target.name)
    status = await harness.run_slash_command("status", user="U0MALLORY")
    assert list_numbers(status.text) == [2, 1, 0]  # open, waiting, fixing
    assert f"1 shop/order-service: {(await harness.load_incident(1)).verdict.headline}" in status.content
    assert Message.BACKEND_FAILING.format("Prometheus") in status.content


async def test_pending_card_drops_pause_notice_after_expiry(harness):
    await harness.fail_three_pods()
    await harness.run_slash_command("pause 2m")
    assert Message.FIXES_PAUSED.is_in(harness.card.content)
    await harness.advance_time(minutes=2, step=60)
    assert not Message.FIXES_PAUSED.is_in(harness.card.content)
