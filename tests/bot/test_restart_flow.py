"""The flow from an alert to a verified restart, and the conditions that stop a fix."""

from dataclasses import replace
from datetime import timedelta

import pytest

from bot.views.card import NOTHING_CHANGED
from bot.views.components import describe_impact, format_before_and_after, format_fix_progress
from graphs.errors import BackendError
from graphs.models.cluster import Target
from graphs.models.writes import WriteResult
from integrations.simulated.fleet import Behaviour, Fleet
from tests.simulation import STUCK, inject_fault
from tests.support.messages import Message, list_numbers


async def test_three_failing_pods_are_reported_restarted_and_verified(harness, fleet):
    names = [pod.name for pod in fleet.pods[:3]]
    failing_uids = await harness.fail_three_pods()
    verdict = (await harness.load_report()).verdict
    assert harness.headline == f"simulated shop/order-service: {verdict.headline}"
    assert verdict.cause == "stuck_pods"
    assert {suspect.uid for suspect in verdict.suspects} == failing_uids
    assert verdict.snapshot.error_ratio == pytest.approx(0.12, abs=0.005)
    assert verdict.baseline.error_ratio == pytest.approx(0.002, abs=0.0005)
    assert describe_impact(verdict) in harness.card.content
    assert all(name in harness.card.content for name in names)
    assert "<@U0ALICE>" in harness.thread[0].text
    assert "connection pool exhausted" in harness.thread[0].content
    assert fleet.evicted == []

    await harness.click_button("Restart")
    assert len(fleet.evicted) == 1
    assert await harness.load_status() == "fixing"
    assert (await harness.load_report()).recovery.verified_count == 0
    await harness.advance_time(seconds=35)
    assert len(fleet.evicted) == 1, "the first replacement has not served for 30 s yet"
    await harness.advance_time(seconds=10)
    assert set(fleet.evicted) == failing_uids
    await harness.advance_time(minutes=2)
    assert await harness.load_status() == "fixing", "the last replacements have not been steady for 2 min yet"
    await harness.advance_time(seconds=15)

    assert len(harness.slack.cards) == 1
    report = await harness.load_report()
    assert report.status == "fixed"
    assert len(report.applied_changes) == 3
    assert report.recovery.snapshot.error_ratio == pytest.approx(0.002, abs=0.0005)
    assert report.decision.approver_names == "alice"
    for expected_text in (
        format_before_and_after(report)[0],
        "alice",
        *(entry.text for entry in report.timeline),
        *failing_uids,
    ):
        assert expected_text in harness.thread[-1].content
    assert len(fleet.evicted) == 3
    assert fleet.lock.holder is None
    assert {log.pod for log in await harness.bot.store.ledger.load_saved_logs(1)} == set(names)


async def test_unhealthy_replacement_stops_fix(harness, fleet):
    fleet.new_pod_behaviour = STUCK
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    await harness.advance_time(minutes=3)
    assert len(fleet.evicted) == 1
    assert await harness.load_status() == "no_help"
    assert "\n".join(format_fix_progress(await harness.load_report())) in harness.card.content
    assert "<@U0ALICE>" in harness.thread[-1].text

    await harness.send_alert("PodHighErrorRate", pod=fleet.pods[-1].name)
    assert await harness.load_status() == "no_help"
    await harness.click_button("Check again")
    assert Message.ALREADY_TRIED.is_in(harness.card.content)
    assert "Restart 3 pods" not in harness.card.buttons


async def test_replacement_never_ready_stops_fix(harness, fleet):
    fleet.start_up = timedelta(hours=1)
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    await harness.advance_time(minutes=5, step=20)
    assert Message.READY_TIMEOUT.format("0 of 1", "5 min", "") in harness.card.content
    assert len(fleet.evicted) == 1


async def test_failing_pods_without_samples_end_as_unverified(harness, fleet):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    fleet.set_behaviour(fleet.pods[:2], replace(STUCK, scraped=False))
    await harness.advance_time(minutes=11, step=180)
    assert await harness.load_status() == "unverified"
    assert Message.NO_REQUEST_SAMPLES.is_in(harness.card.content)


async def test_recurrence_under_same_alert_creates_new_card(harness, fleet):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    await harness.advance_time(minutes=4, step=20)
    fleet.set_behaviour(fleet.pods[:3], STUCK)
    await harness.advance_time(minutes=6, step=60)
    assert [await harness.load_status(card) for card in harness.slack.cards] == ["fixed", "waiting"]
    assert "Restart 3 pods" in harness.card.buttons


@pytest.mark.parametrize(
    ("rate", "message", "values"),
    [(0, Message.TOO_FEW_REQUESTS, (0, 30)), (0.3, Message.TRAFFIC_TOO_LOW, ("0.3/s", "50/s"))],
)
async def test_no_traffic_or_probe_only_traffic_ends_as_unverified(harness, fleet, rate, message, values):
    fleet.new_pod_behaviour = Behaviour(rate=rate)
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    await harness.advance_time(minutes=10, step=30)
    assert await harness.load_status() == "unverified"
    assert message.format(fleet.pods[-1].name, *values) in harness.card.content
    assert len(fleet.evicted) == 1


async def test_prometheus_failure_during_fix_ends_as_unverified(harness, fleet):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    fleet.prometheus_up = False
    await harness.advance_time(minutes=10, step=30)
    assert await harness.load_status() == "unverified"
    assert len(fleet.evicted) == 1


async def test_refused_eviction_is_retried_for_two_minutes_then_reported(harness, fleet):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    fleet.min_available = 12
    await harness.advance_time(minutes=2)
    assert await harness.load_status() == "fixing"
    assert (await harness.load_report()).recovery.verified_count == 1
    await harness.advance_time(minutes=1)
    assert await harness.load_status() == "stopped"
    change = (await harness.load_report()).changes[-1]
    assert change.result == "refused"
    assert Message.EVICTION_REFUSED.format(change.name, "2 min", change.detail) in harness.card.content
    assert 12 in list_numbers(change.detail)  # the budget's minimum
    assert len(fleet.evicted) == 1


async def test_fix_with_transient_eviction_refusal_ends_as_fixed(harness, fleet):
    failing_uids = await harness.fail_three_pods()
    fleet.min_available = 12
    await harness.click_button("Restart")
    await harness.advance_time(seconds=30)
    assert fleet.evicted == []
    fleet.min_available = 10
    await harness.advance_time(seconds=5)
    assert len(fleet.evicted) == 1
    await harness.advance_time(minutes=4, step=10)
    assert await harness.load_status() == "fixed"
    assert set(fleet.evicted) == failing_uids


async def test_fix_without_changes_is_not_counted_as_restart(harness, fleet, monkeypatch):
    async def return_forbidden(*_):
        return WriteResult(result="failed", detail="pods/eviction is forbidden")

    await harness.fail_three_pods()
    monkeypatch.setattr(harness.context.cluster, "evict_pod", return_forbidden)
    await harness.click_button("Restart")
    assert "forbidden" in harness.card.content
    assert NOTHING_CHANGED in harness.card.content
    assert fleet.lock.holder is None
    assert fleet.lock.fixes == (())


async def test_eviction_timeout_stops_fix(harness, fleet, monkeypatch):
    async def raise_timeout(*_):
        raise BackendError("Kubernetes did not answer within 10 s.")

    await harness.fail_three_pods()
    monkeypatch.setattr(harness.context.cluster, "evict_pod", raise_timeout)
    await harness.click_button("Restart")
    assert [change.result for change in (await harness.load_report()).changes] == ["unknown"]
    assert Message.EVICTION_UNCERTAIN.is_in(harness.card.content)
    assert NOTHING_CHANGED not in harness.card.content


async def test_recheck_removes_recovered_pod_and_adds_no_new_pod(harness, fleet):
    recovered_pod, newly_failing_pod = fleet.pods[0], fleet.pods[5]
    failing_uids = await harness.fail_three_pods()
    fleet.set_behaviour([recovered_pod], fleet.normal)
    inject_fault(fleet, [newly_failing_pod], STUCK, minutes=1)
    await harness.click_button("Restart")
    await harness.advance_time(minutes=4, step=10)
    assert set(fleet.evicted) == failing_uids - {recovered_pod.uid}
    assert await harness.load_status() != "fixed"
    detail = (await harness.load_report()).outcome.detail
    assert Message.OTHER_PODS_FAILING.is_in(detail)
    assert list_numbers(detail) == [1, 12]
    assert detail in harness.card.content


async def test_pods_recovered_during_fix_are_not_evicted(harness, fleet):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    fleet.set_behaviour(fleet.pods, fleet.normal)
    await harness.advance_time(minutes=3, step=10)
    assert await harness.load_status() == "fixed"
    assert len((await harness.load_report()).applied_changes) == 1
    assert len(fleet.evicted) == 1


async def test_dependency_failure_during_fix_stops_fix(harness, fleet):
    await harness.fail_three_pods()
    await harness.click_button("Restart")
    fleet.set_behaviour(fleet.pods[:-1], replace(STUCK, latency=0.05))
    await harness.advance_time(minutes=1)
    assert Message.FINDING_CHANGED.is_in(harness.card.content)
    assert len(fleet.evicted) == 1


async def test_wave_size_respects_disruption_budget(harness):
    fleet = await harness.use_fleet(Fleet(harness.clock, size=24, min_available=21))
    failing_uids = inject_fault(fleet, fleet.pods[:7], STUCK)
    await harness.send_alert()
    await harness.click_button("Restart")
    eviction_counts = {len(fleet.evicted)}
    for _ in range(30):
        await harness.advance_time(seconds=10, step=10)
        eviction_counts.add(len(fleet.evicted))
    assert eviction_counts == {1, 4, 7}
    assert set(fleet.evicted) == failing_uids


async def test_statefulset_restart_evicts_one_pod_per_wave(harness):
    target = Target(namespace="shop", kind="StatefulSet", name="store")
    fleet = await harness.use_fleet(Fleet(harness.clock, target=target, min_available=None))
    failing_uids = await harness.fail_three_pods()
    await harness.click_button("Restart")
    for _ in range(30):
        assert sum(not fleet.is_ready(pod) for pod in fleet.pods) <= 1
        await harness.advance_time(seconds=10, step=10)
    assert await harness.load_status() == "fixed"
    assert set(fleet.evicted) == failing_uids


async def test_crash_loop_fix_is_verified_by_readiness_without_traffic(harness):
    fleet = await harness.use_fleet(Fleet(harness.clock, normal=Behaviour(rate=0)))
    failing_uids = inject_fault(fleet, fleet.pods[:1], Behaviour(waiting="CrashLoopBackOff"))
    await harness.send_alert("KubePodCrashLooping")
    await harness.click_button("Restart 1 pod")
    await harness.advance_time(minutes=3, step=10)
    assert await harness.load_status() == "fixed"
    assert set(fleet.evicted) == failing_uids


async def test_third_restart_in_one_day_is_blocked(harness, fleet):
    for _ in range(2):
        await harness.fail_three_pods()
        await harness.click_button("Restart")
        await harness.advance_time(minutes=4, step=20)
        await harness.send_alert(status="resolved")
        harness.clock.advance(hours=3)
    inject_fault(fleet, fleet.pods[:3], STUCK)
    await harness.send_alert()
    assert len(harness.slack.cards) == 3
    assert Message.DAILY_LIMIT.format("6 h and 3 h") in harness.card.content
    assert "Restart 3 pods" not in harness.card.buttons
    assert "/eviction" in harness.card.content
