"""Tests of the incident graph's verdicts and of the conditions for a restart plan."""

from dataclasses import replace
from datetime import timedelta

import pytest

from graphs.errors import BackendError
from graphs.models.cluster import ConfigMap, KubernetesEvent, Node, PodTemplate, Requirement, Taint, Target, Toleration
from graphs.models.policy import Policy
from integrations.simulated.fleet import Behaviour, Fleet
from tests.simulation import STUCK, build_context, inject_fault, run_triage
from tests.support.messages import Message, list_numbers

FAILING = Behaviour(error_ratio=0.5)
CRASHING = Behaviour(waiting="CrashLoopBackOff")
CORDON = Taint(key="node.kubernetes.io/unschedulable", effect="NoSchedule")


def get_planned_uids(report):
    return {pod.uid for pod in report.plan.pods} if report.plan else set()


def patch_method_to_fail(monkeypatch, port, method_name):
    async def raise_backend_error(*_, **__):
        raise BackendError("It answered 403.")

    monkeypatch.setattr(port, method_name, raise_backend_error)


@pytest.mark.parametrize(
    "fault", [FAILING, Behaviour(latency=1), Behaviour(rate=0), Behaviour(memory_share=0.96), CRASHING]
)
async def test_three_faulty_pods_of_200_are_planned_for_restart(fault):
    fleet = Fleet(size=200, min_available=150)
    faulty_uids = inject_fault(fleet, fleet.pods[50:53], fault)
    assert get_planned_uids(await run_triage(fleet)) == faulty_uids


async def test_log_reads_are_limited_to_sample_of_suspects(monkeypatch):
    fleet = Fleet(size=200, min_available=None)
    faulty_uids = inject_fault(fleet, fleet.pods[:30], STUCK)
    context = build_context(fleet)
    logged_pods = []

    async def record_log_read(namespace, pod, *_, **__):
        logged_pods.append(pod)
        return ""

    monkeypatch.setattr(context.cluster, "fetch_log", record_log_read)
    assert get_planned_uids(await run_triage(fleet, context)) == faulty_uids
    assert len(logged_pods) == 5 + 2  # 5 suspects, and 2 healthy pods for comparison


async def test_verdict_cites_previous_log_of_crashing_pod(fleet):
    inject_fault(fleet, fleet.pods[:1], replace(CRASHING, log_line="journal is corrupt"))
    details = (await run_triage(fleet)).verdict.details
    assert any("journal is corrupt" in claim.text and "previous log" in claim.source for claim in details)


@pytest.mark.parametrize(
    ("fault", "faulty_count"),
    [
        (FAILING, 12),
        (FAILING, 8),
        (Behaviour(error_ratio=0.06), 12),
        (Behaviour(latency=1), 12),
        (Behaviour(rate=0), 12),
        (CRASHING, 12),
    ],
)
async def test_majority_of_faulty_pods_yields_service_wide_without_plan(fleet, fault, faulty_count):
    inject_fault(fleet, fleet.pods[:faulty_count], fault)
    report = await run_triage(fleet)
    assert report.verdict.cause == "service_wide"
    assert report.verdict.severe is True
    assert report.plan is None


@pytest.mark.parametrize(
    ("sibling_behaviour", "suspect_behaviour"),
    [
        (Behaviour(error_ratio=0.04), Behaviour(error_ratio=0.08)),
        (Behaviour(memory_share=0.85), Behaviour(memory_share=0.92)),
        (Behaviour(rate=0.001), FAILING),
    ],
)
async def test_pods_similar_to_siblings_get_no_restart(sibling_behaviour, suspect_behaviour):
    fleet = Fleet(normal=sibling_behaviour)
    inject_fault(fleet, fleet.pods[:3], suspect_behaviour)
    report = await run_triage(fleet)
    assert report.verdict.severe is True
    assert report.plan is None


@pytest.mark.parametrize("fault", [FAILING, CRASHING, Behaviour(waiting="ImagePullBackOff")])
async def test_faulty_pods_matching_new_revision_plan_rollback(fleet, fault):
    fleet.roll_out_revision(fault, pod_count=3)
    fleet.clock.advance(minutes=15)
    report = await run_triage(fleet)
    assert report.verdict.cause == "bad_revision"
    assert report.plan.action == "rollback"


@pytest.mark.parametrize("deploy_first", [True, False])
async def test_deploy_not_matching_onset_yields_service_wide(fleet, deploy_first):
    if deploy_first:
        fleet.roll_out_revision(fleet.normal)
        fleet.clock.advance(minutes=30)
        inject_fault(fleet, fleet.pods, FAILING)
    else:
        inject_fault(fleet, fleet.pods, FAILING, minutes=20)
        fleet.roll_out_revision(FAILING)
        fleet.clock.advance(minutes=5)
    assert (await run_triage(fleet)).verdict.cause == "service_wide"


async def test_faulty_pods_matching_one_node_yield_bad_node(fleet):
    inject_fault(fleet, [pod for pod in fleet.pods if pod.node == "worker-2"], FAILING)
    report = await run_triage(fleet)
    assert report.verdict.cause == "bad_node"
    assert report.plan is None
    assert "worker-2" in report.verdict.headline


async def test_faulty_pods_with_healthy_pod_on_same_node_plan_restart(fleet):
    faulty_uids = inject_fault(fleet, [pod for pod in fleet.pods if pod.node == "worker-2"][:2], FAILING)
    assert get_planned_uids(await run_triage(fleet)) == faulty_uids


async def test_not_ready_node_yields_severe_bad_node(fleet):
    fleet.nodes[0] = Node(name="worker-1", problems=("not Ready",))
    report = await run_triage(fleet)
    assert report.verdict.cause == "bad_node"
    assert report.verdict.severe is True
    assert report.plan is None


async def test_tied_causes_are_both_reported_without_plan(fleet):
    fleet.roll_out_revision(FAILING, pod_count=0)
    for pod in [pod for pod in fleet.pods if pod.node == "worker-2"]:
        fleet.replace_pod(pod, FAILING)
    fleet.clock.advance(minutes=5)
    report = await run_triage(fleet)
    claim_text = " ".join(claim.text for claim in report.verdict.claims)
    assert report.verdict.cause == "unclear"
    assert report.plan is None
    assert "revision 42" in claim_text and "worker-2" in claim_text


@pytest.mark.parametrize("symptoms", [{"latency": 0.8}, {"error_ratio": 0.3, "cpu_share": 1}])
async def test_hot_shard_yields_uneven_load_without_plan(fleet, symptoms):
    inject_fault(fleet, fleet.pods[:3], Behaviour(rate=220, **symptoms))
    report = await run_triage(fleet)
    assert report.verdict.cause == "uneven_load"
    assert report.plan is None


async def test_pods_crashing_after_config_edit_yield_bad_config(fleet):
    fleet.config_maps.append(ConfigMap(name="orders", edited_at=fleet.clock()))
    fleet.clock.advance(minutes=5)
    for pod in fleet.pods[:2]:
        fleet.replace_pod(pod, CRASHING)
    fleet.clock.advance(minutes=5)
    report = await run_triage(fleet)
    assert report.verdict.cause == "bad_config"
    assert report.plan is None


async def test_unstartable_new_pod_yields_cannot_start_without_plan(fleet):
    fleet.replace_pod(fleet.pods[-1], Behaviour(waiting="CreateContainerConfigError", log_line='secret "db" not found'))
    inject_fault(fleet, fleet.pods[:2], FAILING)
    report = await run_triage(fleet)
    assert report.verdict.cause == "cannot_start"
    assert report.plan is None


async def test_starting_pod_is_not_suspect(fleet):
    fleet.replace_pod(fleet.pods[0])
    fleet.clock.advance(seconds=5)
    verdict = (await run_triage(fleet)).verdict
    assert verdict.headline == Message.PODS_STARTING.format("1 pod")
    assert verdict.severe is False


async def test_restart_plan_excludes_warming_pods(fleet):
    faulty_uids = inject_fault(fleet, fleet.pods[:3], STUCK)
    for pod in fleet.pods[-2:]:
        fleet.replace_pod(pod, Behaviour(latency=1))
    fleet.clock.advance(seconds=60)
    assert get_planned_uids(await run_triage(fleet)) == faulty_uids


async def test_unrelated_memory_or_node_problem_leaves_restart_plan_unchanged():
    fleet = Fleet(normal=Behaviour(memory_share=0.75))
    fleet.nodes[3] = Node(name="worker-4", problems=("short of disk",))
    fleet.set_behaviour(fleet.pods[4:5], Behaviour(memory_share=0.91))
    faulty_uids = inject_fault(fleet, fleet.pods[:3], STUCK)
    report = await run_triage(fleet)
    assert get_planned_uids(report) == faulty_uids
    assert "short of disk" in " ".join(claim.text for claim in report.verdict.claims)


@pytest.mark.parametrize(("minutes", "cause"), [(4, "stuck_pods"), (30, "stuck_pods"), (90, "too_little_data")])
async def test_stalled_ready_pods_are_never_reported_healthy(fleet, minutes, cause):
    inject_fault(fleet, fleet.pods[:3], Behaviour(rate=0.2), minutes)
    assert (await run_triage(fleet)).verdict.cause == cause


async def test_recently_unready_pod_is_not_reported_stalled(fleet):
    inject_fault(fleet, fleet.pods[:1], Behaviour(ready=False))
    fleet.set_behaviour(fleet.pods[:1], fleet.normal)
    fleet.clock.advance(seconds=2)
    assert not (await run_triage(fleet)).verdict.severe


async def test_latency_increase_lasting_three_hours_still_yields_service_wide(fleet):
    inject_fault(fleet, fleet.pods, Behaviour(latency=5), minutes=180)
    assert (await run_triage(fleet)).verdict.cause == "service_wide"


async def test_single_replica_failing_after_config_edit_gets_no_restart():
    fleet = Fleet(size=1, min_available=None)
    fleet.config_maps.append(ConfigMap(name="orders", edited_at=fleet.clock()))
    fleet.clock.advance(seconds=30)
    fleet.replace_pod(fleet.pods[0], FAILING)
    fleet.clock.advance(minutes=4)
    report = await run_triage(fleet)
    assert report.verdict.cause == "bad_config"
    assert report.plan is None


async def test_one_error_in_three_requests_yields_too_little_data():
    fleet = Fleet(size=1, normal=Behaviour(rate=0.005, error_ratio=1 / 3))
    verdict = (await run_triage(fleet, alert_firing=True)).verdict
    assert verdict.cause == "too_little_data"
    assert verdict.severe is False
    assert list_numbers(verdict.claims[0].text) == [1, 3, 10]  # failures, requests, minutes


async def test_stopped_errors_yield_recovered(fleet):
    inject_fault(fleet, fleet.pods, FAILING)
    inject_fault(fleet, fleet.pods, fleet.normal, minutes=3)
    assert (await run_triage(fleet, alert_firing=True)).verdict.cause == "recovered"


async def test_verdict_for_replaced_stateful_set_pod_excludes_predecessor_errors():
    fleet = Fleet(target=Target(namespace="shop", kind="StatefulSet", name="store"))
    inject_fault(fleet, fleet.pods[:1], FAILING)
    fleet.replace_pod(fleet.pods[0])
    fleet.clock.advance(seconds=12)
    assert not (await run_triage(fleet)).verdict.severe


async def test_single_replica_plan_warns_of_downtime():
    fleet = Fleet(size=1, min_available=None)
    inject_fault(fleet, fleet.pods, FAILING)
    assert Message.SINGLE_POD_DOWNTIME.is_in((await run_triage(fleet)).plan.warning)


async def test_workload_scaled_to_zero_yields_no_pods():
    assert (await run_triage(Fleet(size=0))).verdict.cause == "no_pods"


async def test_service_thresholds_override_defaults(fleet):
    inject_fault(fleet, fleet.pods[:3], Behaviour(error_ratio=0.03))
    strict = {"thresholds": {"error_ratio": "1%"}}
    for services, expects_restart in [({"other": strict}, False), ({"order-service": strict}, True)]:
        assert bool((await run_triage(fleet, build_context(fleet, Policy(services=services)))).plan) == expects_restart
    merged_policy = Policy(
        services={"order-service": strict, "shop/order-service": {"thresholds": {"min_requests": 7}}}
    )
    thresholds = merged_policy.get_thresholds(fleet.target)
    assert thresholds.error_ratio == 0.01
    assert thresholds.min_requests == 7


@pytest.mark.parametrize("collector_key", ["history", "usage"])
async def test_failed_optional_collector_reports_gap_and_keeps_plan(fleet, monkeypatch, collector_key):
    faulty_uids = inject_fault(fleet, fleet.pods[:3], STUCK)
    context = build_context(fleet)
    patch_method_to_fail(monkeypatch, context.metrics, f"query_{collector_key}")
    patch_method_to_fail(monkeypatch, context.cluster, "fetch_log")
    report = await run_triage(fleet, context)
    assert [gap.what for gap in report.verdict.gaps] == [collector_key]
    assert get_planned_uids(report) == faulty_uids


@pytest.mark.parametrize(
    "method_name",
    ["list_revisions", "list_config_maps", "list_nodes", "list_budgets", "list_warning_events", "read_lock"],
)
async def test_failed_required_collector_blocks_plan(fleet, monkeypatch, method_name):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    context = build_context(fleet)
    patch_method_to_fail(monkeypatch, context.cluster, method_name)
    report = await run_triage(fleet, context)
    assert len(report.verdict.suspects) == 3
    assert report.plan is None
    assert report.verdict.command is None


async def test_crashing_pod_without_prometheus_is_suspect_without_plan(fleet):
    inject_fault(fleet, fleet.pods[:1], CRASHING)
    fleet.prometheus_up = False
    report = await run_triage(fleet)
    assert len(report.verdict.suspects) == 1
    assert report.plan is None


async def test_budget_blocker_for_unready_pods_names_eviction_policy(fleet):
    faulty_uids = inject_fault(fleet, fleet.pods[:3], Behaviour(ready=False))
    report = await run_triage(fleet)
    assert report.plan is None
    assert "unhealthyPodEvictionPolicy" in report.verdict.blockers[0]
    fleet.always_evicts_unhealthy = True
    assert get_planned_uids(await run_triage(fleet)) == faulty_uids


def exhaust_budget(fleet):
    fleet.min_available = 12


def start_rollout(fleet):
    fleet.roll_out_revision(fleet.normal, pod_count=0)


def cordon_all_nodes(fleet):
    fleet.nodes = [Node(name=node.name, taints=(CORDON,)) for node in fleet.nodes]


def set_unmatched_node_selector(fleet):
    fleet.template = PodTemplate(node_selectors=((Requirement(key="gpu", values=("yes",)),),))


def require_missing_config_map(fleet):
    fleet.template = PodTemplate(config_maps={"orders": True})


def add_missing_secret_event(fleet):
    message = 'MountVolume.SetUp failed for volume "db" : secret "db" not found'
    fleet.events.append(
        KubernetesEvent(object_name=fleet.pods[5].name, reason="FailedMount", message=message, at=fleet.clock())
    )


def restart_stateful_set_peer(fleet):
    fleet.target = Target(namespace="shop", kind="StatefulSet", name="store")
    fleet.replace_pod(fleet.pods[-1])


@pytest.mark.parametrize(
    ("arrange", "message", "expected_value"),
    [
        (exhaust_budget, Message.BUDGET_NEEDS_REPLICA, ""),
        (start_rollout, Message.ROLLOUT_IN_PROGRESS, ""),
        (cordon_all_nodes, Message.NO_SCHEDULABLE_NODE, ""),
        (set_unmatched_node_selector, Message.NO_SCHEDULABLE_NODE, ""),
        (require_missing_config_map, Message.CONFIG_MAP_MISSING, "orders"),
        (add_missing_secret_event, Message.CANNOT_MOUNT, 'secret "db" not found'),
        (restart_stateful_set_peer, Message.QUORUM_AT_RISK, ""),
    ],
)
async def test_failed_precondition_blocks_plan_with_reason(fleet, arrange, message, expected_value):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    arrange(fleet)
    report = await run_triage(fleet)
    assert report.plan is None
    assert report.verdict.command is None
    (blocker,) = report.verdict.blockers
    assert message.is_in(blocker)
    assert expected_value in blocker


async def test_plan_notes_list_restart_side_effects(fleet):
    fleet.nodes = [Node(name=node.name, taints=(Taint(key="pool", effect="NoSchedule"),)) for node in fleet.nodes]
    fleet.template = PodTemplate(
        empty_dirs=("cache",),
        mutable_images=("orders:latest",),
        config_maps={"orders": True, "optional": False},
        tolerations=(Toleration(key="pool"),),
    )
    fleet.config_maps.append(ConfigMap(name="orders", edited_at=fleet.clock() - timedelta(hours=3)))
    inject_fault(fleet, fleet.pods[:3], STUCK)
    notes = " ".join((await run_triage(fleet)).plan.notes)
    assert Message.EMPTY_DIR_LOST.format("cache") in notes
    assert "orders:latest" in notes
    assert Message.CONFIG_MAP_EDITED.format("orders", "3 h") in notes
