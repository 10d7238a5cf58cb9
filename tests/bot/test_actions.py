"""Approval, recheck, verification and stop for rollback, scale, cordon and a restart of selected pods."""

import asyncio

import pytest

from bot.errors import RefusalReason
from bot.views.components import format_before_and_after
from graphs.models.cluster import Quota
from integrations.simulated.fleet import build_worker_node
from tests.bot.failpoints import crash_at_call
from tests.support.messages import Message


async def test_rollback_of_bad_deploy_ends_as_fixed(harness):
    harness.draws_charts = True
    fleet = await harness.run_scenario("bad-deploy")
    await harness.click_button("Roll back to 41")
    assert await harness.load_status() == "fixing"
    await harness.advance_time(minutes=3, step=20)
    report = await harness.load_report()
    assert report.status == "fixed"
    assert report.plan.action == "rollback"
    assert fleet.edits == [report.plan.edit.text]
    assert report.plan.edit.after == fleet.releases[-1].hash
    assert "--to-revision=41" in report.verdict.command
    assert fleet.evicted == []
    assert report.verdict.snapshot.error_ratio == pytest.approx(0.14, abs=0.005)
    assert report.recovery.snapshot.error_ratio == pytest.approx(0.002, abs=0.0005)
    assert format_before_and_after(report)[0] in harness.card.content
    assert "rollout undo deployment/order-service -n shop --to-revision=42" in harness.thread[-1].content
    assert [Message.BEFORE_AND_AFTER_TITLE.is_in(file.title) for file in harness.slack.files] == [False, True]


@pytest.mark.parametrize("scenario", ["stuck-rollout", "bad-image", "bad-probe"])
async def test_rollback_of_stuck_rollout_ends_as_fixed(harness, scenario):
    await harness.run_scenario(scenario)
    await harness.click_button("Roll back to 41")
    await harness.advance_time(minutes=3, step=30)
    assert await harness.load_status() == "fixed"


async def test_ineffective_rollback_offers_no_reverse_rollback(harness):
    fleet = await harness.run_scenario("bad-deploy")
    fleet.new_pod_behaviour = fleet.build_behaviour(error_ratio=0.14)
    await harness.click_button("Roll back")
    await harness.advance_time(minutes=1, step=20)
    assert await harness.load_status() == "no_help"
    assert Message.UNDO_TITLE.is_in(harness.card.content)
    await harness.click_button("Check again")
    assert "Deny" not in harness.card.buttons


async def test_rollback_after_newer_deploy_changes_nothing(harness):
    fleet = await harness.run_scenario("bad-deploy")
    fleet.roll_out_revision(fleet.build_behaviour(error_ratio=0.14))
    await harness.click_button("Roll back")
    assert await harness.load_status() == "stopped"
    assert fleet.edits == []


@pytest.mark.parametrize(
    ("scenario", "expected_field", "undo_command"),
    [
        ("traffic-surge", "replicas", "--replicas=12"),
        ("hpa-at-maximum", "maxReplicas", '{"maxReplicas": 12}'),
    ],
)
async def test_scale_up_on_traffic_surge_ends_as_fixed(harness, scenario, expected_field, undo_command):
    fleet = await harness.run_scenario(scenario)
    await harness.click_button("Scale to 24")
    await harness.advance_time(minutes=3, step=20)
    report = await harness.load_report()
    assert report.status == "fixed"
    assert report.plan.action == "scale"
    assert fleet.edits == [report.plan.edit.text]
    assert report.plan.edit.field == expected_field
    assert report.plan.edit.before == 12
    assert report.plan.edit.after == 24
    assert undo_command in harness.card.content


async def test_scale_up_limited_by_quota_adds_fewer_pods_and_ends_as_no_help(harness):
    fleet = await harness.run_scenario("traffic-surge")
    fleet.quotas.append(Quota(name="compute", remaining={"requests.cpu": 0.75}))
    await harness.click_button("Scale to 24")
    await harness.advance_time(minutes=3, step=20)
    assert fleet.size == 15
    assert await harness.load_status() == "no_help"


async def test_scale_up_after_surge_ends_is_skipped(harness):
    fleet = await harness.run_scenario("traffic-surge")
    fleet.distribute_load(600)
    harness.clock.advance(minutes=1)
    await harness.click_button("Scale")
    assert await harness.load_status() == "not_needed"
    assert fleet.edits == []


async def test_scale_up_after_external_scaling_is_invalidated(harness):
    fleet = await harness.run_scenario("traffic-surge")
    fleet.scale_replicas(13)
    harness.clock.advance(minutes=1)
    await harness.click_button("Scale")
    assert Message.EDIT_TARGET_CHANGED.is_in(harness.card.content)
    assert fleet.edits == []


async def test_cordon_evicts_only_target_service_pods(harness):
    fleet = await harness.run_scenario("bad-node")
    failing_uids = {pod.uid for pod in fleet.pods if pod.node == "worker-2"}
    await harness.click_button("Cordon worker-2, move 3 pods")
    assert fleet.edits == ["cordon worker-2"]
    assert len(fleet.evicted) == 1
    await harness.advance_time(minutes=4, step=20)
    assert await harness.load_status() == "fixed"
    assert len((await harness.load_report()).applied_changes) == 4  # the cordon and three evictions
    assert set(fleet.evicted) == failing_uids
    assert fleet.edits == ["cordon worker-2"]
    assert "worker-2" in {pod.node for pod in fleet.other_fleets[0].pods}
    assert "kubectl uncordon worker-2" in harness.card.content


async def test_cordon_without_capacity_on_other_nodes_is_blocked(harness):
    fleet = await harness.run_scenario("bad-node")
    fleet.nodes[:] = [build_worker_node(index + 1, cores=1) for index in range(4)]
    await harness.click_button("Cordon")
    assert Message.CORDON_LACKS_CAPACITY.format(0, 3) in harness.card.content
    assert fleet.edits == []


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
@pytest.mark.parametrize(
    ("scenario", "button"), [("bad-deploy", "Roll"), ("traffic-surge", "Scale"), ("bad-node", "Cordon")]
)
async def test_crash_during_edit_applies_edit_once(harness, monkeypatch, scenario, button, after):
    fleet = await harness.run_scenario(scenario)
    reached = crash_at_call(monkeypatch, harness.context.cluster, "apply_edit", after)
    await harness.slack.click(harness.card, button)
    await asyncio.wait_for(reached.wait(), 10)
    await harness.start_bot()
    await harness.advance_time(minutes=5, step=40)
    assert await harness.load_status() == "fixed"
    assert len(fleet.edits) == 1


async def test_restart_with_pod_selection_evicts_only_selected_pod(harness, fleet):
    await harness.fail_three_pods()
    selected_pod = fleet.pods[1]
    await harness.click_button("Choose pods", user="U0MALLORY")
    assert harness.last_refusal_reason == RefusalReason.NOT_APPROVER
    await harness.click_button("Choose pods")
    selection_message = harness.last_ephemeral
    await harness.click_button("Restart the ticked", selection_message)
    assert harness.last_refusal_reason == RefusalReason.EMPTY_SELECTION
    await harness.click_button("Restart the ticked", selection_message, selected_labels=[selected_pod.name])
    await harness.advance_time(minutes=3, step=20)
    assert fleet.evicted == [selected_pod.uid]
    report = await harness.load_report()
    assert report.status == "partly_fixed"
    assert not report.is_insufficient


async def test_node_alert_diagnoses_node_and_its_pods(harness):
    await harness.run_scenario("bad-node", alertname="KubeNodeUnreachable", service="", namespace="", node="worker-2")
    assert harness.card == harness.get_card("worker-2")
    assert await harness.load_cause() == "bad_node"
    assert all(text in harness.card.content for text in ("TCP retransmits", "shop/order-service", "kubectl cordon"))
    assert "Deny" not in harness.card.buttons
    await harness.send_alert("KubeNodeUnreachable", service="", namespace="", node="worker-1")
    assert await harness.load_cause() == "nothing_found"


async def test_replacement_with_missing_secret_stops_fix_immediately(harness, fleet):
    await harness.fail_three_pods()
    fleet.new_pod_behaviour = fleet.build_behaviour(
        waiting="CreateContainerConfigError", log_line='secret "db-login" not found'
    )
    await harness.click_button("Restart 3 pods")
    await harness.advance_time(seconds=30, step=15)
    assert (
        Message.NEW_POD_CANNOT_START.format(fleet.pods[-1].name, 'secret "db-login" not found') in harness.card.content
    )
    assert len(fleet.evicted) == 1


async def test_next_wave_starts_at_window_end_before_next_poll(harness, fleet):
    await harness.start_bot(fix={"poll": "10m", "wave_time": "40s"})
    await harness.fail_three_pods()
    await harness.click_button("Restart 3 pods")
    seconds_until_ready = (max(pod.ready_at for pod in fleet.pods) - harness.clock()).total_seconds()
    await harness.advance_time(seconds=seconds_until_ready + 39, step=40)
    assert len(fleet.evicted) == 1
    await harness.advance_time(seconds=1)
    assert len(fleet.evicted) == 3
