"""Fix outcomes when an edit is reverted, a replacement pod is rejected, or a pod's samples are missing."""

import asyncio

import pytest

from graphs.models.writes import ClusterFixPause
from tests.bot.failpoints import crash_at_call
from tests.simulation import STUCK
from tests.support.messages import Message

EDITS = [("bad-deploy", "Roll"), ("traffic-surge", "Scale"), ("hpa-at-maximum", "Scale"), ("bad-node", "Cordon")]
WEBHOOK_DENIAL = 'admission webhook "images.example.test" denied the request: unsigned image'


@pytest.mark.parametrize("delay_seconds", [0, 60])
@pytest.mark.parametrize(("scenario", "button"), EDITS)
async def test_reverted_edit_ends_as_undone_within_10_seconds(harness, scenario, button, delay_seconds):
    fleet = await harness.run_scenario(scenario)
    await harness.click_button(button)
    await harness.advance_time(seconds=delay_seconds, step=30)
    harness.context.cluster.revert_edit(fleet.target, "argocd-controller")
    await harness.advance_time(seconds=10)
    assert await harness.load_status() == "undone"
    assert "argocd-controller" in harness.card.content
    assert not Message.UNDO_TITLE.is_in(harness.card.content)
    assert len(fleet.edits) == 1


async def test_cordon_reverted_as_first_replacement_is_verified_ends_as_undone(harness):
    fleet = await harness.run_scenario("bad-node")
    await harness.click_button("Cordon")
    await harness.advance_time(seconds=35, step=35)
    harness.context.cluster.revert_edit(fleet.target, "kubectl")
    await harness.advance_time(seconds=10)
    report = await harness.load_report()
    assert report.status == "undone"
    assert report.recovery.state == "undone"
    assert report.recovery.verified_count == 1
    assert len(fleet.evicted) == 1


async def test_undone_action_is_not_offered_again_in_same_incident(harness):
    fleet = await harness.run_scenario("traffic-surge")
    await harness.click_button("Scale")
    harness.context.cluster.revert_edit(fleet.target, "kubectl")
    await harness.advance_time(minutes=3, step=60)
    await harness.click_button("Check again")
    assert Message.ALREADY_UNDONE.is_in(harness.card.content)
    assert "Deny" not in harness.card.buttons


async def test_edit_reverted_during_crash_is_not_reapplied(harness, monkeypatch):
    fleet = await harness.run_scenario("traffic-surge")
    reached = crash_at_call(monkeypatch, harness.context.cluster, "apply_edit", True)
    await harness.slack.click(harness.card, "Scale")
    await asyncio.wait_for(reached.wait(), 10)
    harness.context.cluster.revert_edit(fleet.target, "kubectl")
    await harness.start_bot()
    await harness.advance_time(seconds=10)
    assert await harness.load_status() == "undone"
    assert len(fleet.edits) == 1


async def test_rejected_replacement_stops_restart_and_shows_reason(harness, fleet):
    await harness.fail_three_pods()
    evict = harness.context.cluster.evict_pod

    async def evict_then_reject_pods(*args):
        fleet.create_failure = WEBHOOK_DENIAL
        return await evict(*args)

    harness.context.cluster.evict_pod = evict_then_reject_pods
    await harness.click_button("Restart 3 pods")
    await harness.advance_time(seconds=25)
    assert await harness.load_status() == "no_help"
    assert WEBHOOK_DENIAL in harness.card.content
    assert len(fleet.evicted) == 1


@pytest.mark.parametrize(
    ("behaviour", "expected_message"),
    [
        ({"waiting": "Unschedulable", "log_line": "0/4 nodes are available"}, Message.NEW_POD_UNSCHEDULABLE),
        ({"error_ratio": 0.5}, Message.NEW_POD_UNHEALTHY),
    ],
)
async def test_failed_first_replacement_uncordons_node(harness, behaviour, expected_message):
    fleet = await harness.run_scenario("bad-node")
    fleet.new_pod_behaviour = fleet.build_behaviour(**behaviour)
    await harness.click_button("Cordon")
    await harness.advance_time(minutes=1, step=10)
    assert fleet.edits == ["cordon worker-2", "uncordon worker-2"]
    assert not any(node.cordoned for node in fleet.nodes)
    assert expected_message.is_in(harness.card.content)
    assert behaviour.get("log_line", "") in harness.card.content
    assert "kubectl uncordon" not in harness.card.content


async def test_stopped_fix_leaves_node_cordoned(harness):
    fleet = await harness.run_scenario("bad-node")
    fleet.new_pod_behaviour = fleet.build_behaviour(error_ratio=0.5)
    await harness.click_button("Cordon")
    await harness.click_button("Stop")
    await harness.advance_time(minutes=1, step=20)
    assert fleet.edits == ["cordon worker-2"]
    assert "kubectl uncordon worker-2" in harness.card.content


async def test_scale_up_with_partial_improvement_is_reported_as_insufficient(harness):
    fleet = await harness.run_scenario("traffic-surge")
    fleet.demand = None
    fleet.set_behaviour(fleet.pods, fleet.build_behaviour(rate=100, cpu_share=1, latency=2, error_ratio=0.45))
    harness.clock.advance(minutes=2)
    await harness.click_button("Check again")
    await harness.click_button("Scale")
    fleet.set_behaviour(fleet.pods, fleet.build_behaviour(cpu_share=1, latency=1, error_ratio=0.11))
    await harness.advance_time(minutes=3, step=20)
    assert "Failing: 45% → 11%" in harness.card.content
    assert (await harness.load_report()).is_insufficient


@pytest.mark.parametrize("unscraped_count", [1, 3])
async def test_pod_without_samples_stays_in_plan(harness, fleet, unscraped_count):
    failing_uids = await harness.fail_three_pods()
    unscraped = fleet.pods[:unscraped_count]
    fleet.set_behaviour(unscraped, fleet.build_behaviour(error_ratio=STUCK.error_ratio, scraped=False))
    harness.clock.advance(minutes=3)
    await harness.click_button("Restart 3 pods")
    await harness.advance_time(seconds=100, step=20)
    assert not {pod.uid for pod in unscraped} & set(fleet.evicted)
    fleet.set_behaviour(unscraped, STUCK)
    await harness.advance_time(minutes=5, step=20)
    assert set(fleet.evicted) == failing_uids
    assert await harness.load_status() == "fixed"


async def test_cluster_pause_stops_next_wave(harness, fleet):
    await harness.fail_three_pods()
    await harness.click_button("Restart 3 pods")

    async def read_pause(namespace):
        return ClusterFixPause(reason="All fixes are paused.") if namespace else None

    harness.context.cluster.read_pause = read_pause
    await harness.advance_time(minutes=1, step=20)
    assert "All fixes are paused." in harness.card.content
    assert len(fleet.evicted) == 1


async def test_siblings_without_samples_delay_fix_without_invalidating_it(harness, fleet):
    failing_uids = await harness.fail_three_pods()
    siblings = fleet.pods[3:]
    fleet.set_behaviour(siblings, fleet.build_behaviour(scraped=False))
    harness.clock.advance(minutes=3)
    await harness.click_button("Restart 3 pods")
    assert Message.SIBLINGS_INCONCLUSIVE.is_in(harness.card.content)
    assert fleet.evicted == []
    fleet.set_behaviour(siblings, fleet.normal)
    await harness.advance_time(minutes=5, step=30)
    assert set(fleet.evicted) == failing_uids
