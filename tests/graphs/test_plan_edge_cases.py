"""Tests of cases that resemble a fixable scenario but need a different plan or none."""

from datetime import timedelta

import pytest

from graphs.formatting import format_count
from graphs.models.cluster import CORDON_TAINT, ConfigMap, KubernetesEvent, Taint, Target
from graphs.models.controllers import JobRun
from integrations.simulated.fleet import Behaviour, Fleet, build_worker_node
from integrations.simulated.scenarios import SCENARIOS, add_data_dependency
from tests.simulation import STUCK, build_context, inject_fault, run_triage
from tests.support.messages import Message

FAILING = Behaviour(error_ratio=0.14)
CRASHING = Behaviour(waiting="CrashLoopBackOff")


async def assert_cause_and_action(fleet, cause, action):
    """Triage `fleet` and return the report. Assert that it has `cause`, and a plan for `action` (None for no plan)."""
    report = await run_triage(fleet, alert_firing=True)
    assert report.verdict.cause == cause
    assert (report.plan and report.plan.action) == action
    return report


async def test_rollback_to_previously_reverted_revision_is_not_planned(fleet):
    healthy_revision = fleet.releases[0].hash
    fleet.roll_out_revision(Behaviour(error_ratio=0.5))
    fleet.clock.advance(minutes=2)
    fleet.new_pod_behaviour = FAILING
    fleet.roll_back_revision(healthy_revision)
    fleet.clock.advance(minutes=4)
    await assert_cause_and_action(fleet, "service_wide", None)


async def test_rollback_skips_revision_that_never_ran(fleet):
    fleet.roll_out_revision(Behaviour(waiting="ImagePullBackOff"), pod_count=3)
    fleet.clock.advance(minutes=10)
    fleet.roll_out_revision(FAILING)
    fleet.clock.advance(minutes=6)
    report = await assert_cause_and_action(fleet, "bad_revision", "rollback")
    assert report.plan.edit.after == fleet.releases[0].hash


async def test_rollback_skips_restart_only_revision(fleet):
    fleet.roll_out_revision(FAILING)
    fleet.clock.advance(minutes=5)
    fleet.roll_out_revision(FAILING, restartedAt="now")
    fleet.clock.advance(minutes=5)
    report = await assert_cause_and_action(fleet, "bad_revision", "rollback")
    assert report.plan.edit.after == fleet.releases[0].hash


async def test_rollout_during_warmup_gets_no_rollback(fleet):
    fleet.roll_out_revision(Behaviour(latency=0.9))
    fleet.clock.advance(seconds=75)
    await assert_cause_and_action(fleet, "warming_up", None)
    fleet.clock.advance(minutes=3)
    report = await assert_cause_and_action(fleet, "bad_revision", "rollback")
    assert report.plan.edit.after == fleet.releases[0].hash


async def test_surge_after_deploy_yields_unclear_cause(fleet):
    fleet.roll_out_revision(fleet.normal)
    fleet.clock.advance(minutes=3)
    fleet.distribute_load(1440)
    fleet.clock.advance(minutes=5)
    await assert_cause_and_action(fleet, "unclear", None)


async def test_missing_secret_after_deploy_yields_cannot_start(fleet):
    fleet.roll_out_revision(Behaviour(waiting="ContainerCreating"), pod_count=3, image="inventory-envoy:2")
    fleet.clock.advance(minutes=6)
    message = 'MountVolume.SetUp failed for volume "db" : secret "db" not found'
    fleet.events.append(
        KubernetesEvent(object_name=fleet.pods[-1].name, reason="FailedMount", message=message, at=fleet.clock())
    )
    await assert_cause_and_action(fleet, "cannot_start", None)


async def test_config_checksum_change_gets_no_rollback(fleet):
    fleet.config_maps.append(ConfigMap(name="orders", edited_at=fleet.clock()))
    fleet.roll_out_revision(CRASHING, pod_count=3, annotation="checksum/config changed")
    fleet.clock.advance(minutes=5)
    await assert_cause_and_action(fleet, "bad_config", None)


async def test_crashing_new_pods_on_new_node_get_no_cordon():
    fleet = Fleet(size=32)
    fleet.config_maps.append(ConfigMap(name="orders", edited_at=fleet.clock()))
    fleet.nodes.append(build_worker_node(5))
    fleet.scale_replicas(35, CRASHING)
    fleet.clock.advance(minutes=5)
    await assert_cause_and_action(fleet, "bad_config", None)


async def test_long_failing_neighbor_does_not_yield_bad_node():
    fleet = Fleet(size=4, min_available=None)
    agent = fleet.add_workload("agent", 4, "DaemonSet")
    inject_fault(agent, agent.pods[:1], CRASHING, minutes=2880)
    inject_fault(fleet, fleet.pods[:1], STUCK)
    report = await assert_cause_and_action(fleet, "stuck_pods", "restart")
    assert len(report.plan.pods) == 1


async def test_old_config_edit_does_not_yield_bad_config(fleet):
    fleet.config_maps.append(ConfigMap(name="orders", edited_at=fleet.clock()))
    for pod in fleet.pods[:3]:
        fleet.replace_pod(pod)
    fleet.clock.advance(days=11)
    inject_fault(fleet, fleet.pods[-3:], STUCK)
    report = await assert_cause_and_action(fleet, "stuck_pods", "restart")
    assert len(report.plan.pods) == 3


async def test_dependency_scaled_to_zero_is_not_origin(fleet):
    add_data_dependency(fleet, "reports", 0)
    inject_fault(fleet, fleet.pods, Behaviour(error_ratio=0.5, log_line="ERROR GET /reports failed: null pointer"))
    await assert_cause_and_action(fleet, "service_wide", None)


@pytest.mark.parametrize("change", [{"one_per_node": True}, {"resources": {"pods": 1, "requests.nvidia.com/gpu": 1}}])
@pytest.mark.parametrize(
    ("name", "message"), [("traffic-surge", Message.SCALE_LACKS_CAPACITY), ("bad-node", Message.CORDON_LACKS_CAPACITY)]
)
async def test_insufficient_node_capacity_blocks_plan(name, message, change):
    fleet = SCENARIOS[name].build_fleet()
    fleet.template = fleet.template.model_copy(update=change)
    report = await run_triage(fleet)
    assert report.plan is None
    assert message.is_in(report.verdict.blockers[0])


async def test_autoscaler_at_maximum_for_hours_plans_scale_up():
    fleet = SCENARIOS["hpa-at-maximum"].build_fleet()
    fleet.clock.advance(hours=3)
    report = await assert_cause_and_action(fleet, "overloaded", "scale")
    assert report.plan.edit.after == 18


async def test_scale_up_below_autoscaler_maximum_raises_min_replicas():
    fleet = SCENARIOS["hpa-at-maximum"].build_fleet()
    fleet.autoscaler = fleet.autoscaler.model_copy(update={"maximum": 20, "is_limited_by_maximum": False})
    edit = (await run_triage(fleet)).plan.edit
    assert edit.field == "minReplicas"
    assert edit.before == 1
    assert edit.after == 20


async def test_existing_cordon_blocks_second_cordon():
    fleet = SCENARIOS["bad-node"].build_fleet()
    cordon = {"taints": (Taint(key=CORDON_TAINT, effect="NoSchedule"),), "cordoned_by_bot": True}
    fleet.nodes[0] = fleet.nodes[0].model_copy(update=cordon)
    assert Message.EARLIER_CORDON.is_in((await run_triage(fleet)).verdict.blockers[0])


async def test_idle_single_replica_without_backlog_gets_no_restart():
    fleet = SCENARIOS["deadlock"].build_fleet()
    fleet.backlog = 0
    await assert_cause_and_action(fleet, "service_wide", None)


async def test_pod_without_owner_is_not_evicted():
    fleet = Fleet(target=Target(namespace="shop", kind="Pod", name="debug"), size=1, min_available=None)
    inject_fault(fleet, fleet.pods, STUCK)
    assert Message.NO_CONTROLLER.is_in((await run_triage(fleet)).verdict.blockers[0])


async def test_failed_job_yields_job_failed_without_plan():
    fleet = Fleet(target=Target(namespace="shop", kind="CronJob", name="report"), size=1, min_available=None)
    fleet.job = JobRun(name="report-1", state="failed", reason="backoff limit", at=fleet.clock() - timedelta(minutes=1))
    inject_fault(fleet, fleet.pods, CRASHING)
    await assert_cause_and_action(fleet, "job_failed", None)


async def test_node_verdict_without_prometheus_is_could_not_see(fleet):
    fleet.prometheus_up = False
    report = await run_triage(fleet, target=Target(namespace="", kind="Node", name="worker-1"))
    assert report.verdict.cause == "could_not_see"


@pytest.mark.parametrize(("missing_secret", "is_offered"), [("db-login", False), ("mail-login", True)])
async def test_secret_reported_missing_by_other_workload_blocks_restart(fleet, missing_secret, is_offered):
    fleet.template = fleet.template.model_copy(update={"secrets": ("db-login",)})
    inject_fault(fleet, fleet.pods[:3], STUCK)
    message = f'Error: secret "{missing_secret}" not found'
    fleet.events.append(KubernetesEvent(object_name="report-x7k2p", reason="Failed", message=message, at=fleet.clock()))
    report = await run_triage(fleet)
    if is_offered:
        assert Message.SECRETS_UNCHECKED.format("db-login") in report.plan.notes
    else:
        assert report.plan is None
        assert Message.SECRET_MISSING.format("db-login", "report-x7k2p") in report.verdict.blockers[0]


async def test_single_replica_requiring_secret_gets_no_restart():
    fleet = Fleet(size=1, min_available=None)
    fleet.template = fleet.template.model_copy(update={"secrets": ("db-login",)})
    inject_fault(fleet, fleet.pods, STUCK)
    report = await run_triage(fleet)
    assert report.plan is None
    assert Message.LAST_POD_NEEDS_SECRET.format("db-login") in report.verdict.blockers[0]


@pytest.mark.parametrize(("cores", "action"), [(64, "restart"), (0.75, None)])
async def test_restart_on_cordoned_node_is_planned_only_with_capacity_on_other_nodes(cores, action):
    fleet = Fleet(nodes=[build_worker_node(number, cores) for number in (1, 2, 3, 4)])
    cordoned = {"taints": (Taint(key=CORDON_TAINT, effect="NoSchedule"),)}
    fleet.nodes[:] = [n.model_copy(update=cordoned) if n.name == fleet.pods[0].node else n for n in fleet.nodes]
    inject_fault(fleet, fleet.pods[:1], STUCK)
    report = await assert_cause_and_action(fleet, "stuck_pods", action)
    assert len(report.verdict.suspects) == 1


async def test_budget_with_stale_status_blocks_restart(fleet):
    context = build_context(fleet)
    stale_budgets = await context.cluster.list_budgets(fleet.target.namespace)

    async def list_stale_budgets(namespace):
        return stale_budgets

    context.cluster.list_budgets = list_stale_budgets
    inject_fault(fleet, fleet.pods[:3], fleet.build_behaviour(ready=False))
    report = await run_triage(fleet, context)

    assert not report.plan
    assert (
        Message.BUDGET_REFUSES.format("order-service", format_count(10, "healthy pod"), 9) in report.verdict.blockers[0]
    )
