"""Tests that an eviction is offered only if the replacement pod can be created, scheduled and started."""

from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.actions.scheduling import simulate_placement
from graphs.analysis.case import Case
from graphs.analysis.collector import run_collectors
from graphs.analysis.diagnosis_builder import build_diagnosis
from graphs.collectors import initial
from graphs.models.admission import Admission, AdmissionRule
from graphs.models.cluster import KubernetesEvent, Quota, Requirement, Target, TopologyRule
from graphs.models.controllers import Application, GitOps
from integrations.simulated.fleet import Fleet, VirtualClock, build_worker_node
from integrations.simulated.scenarios import SCENARIOS
from tests.simulation import STUCK, build_context, inject_fault, run_triage
from tests.support.messages import Message

LAST_YEAR = VirtualClock()() - timedelta(days=365)
WEBHOOK = AdmissionRule(
    name="admission webhook images",
    changed_at=LAST_YEAR,
    fails_closed=True,
    service="policy/images",
    ready_endpoints=(),
)


def update_template(fleet, **fields):
    fleet.template = fleet.template.model_copy(update=fields)


def add_topology_rule(fleet, **fields):
    defaults = {"kind": "spread", "topology_key": "kubernetes.io/hostname", "selector": fleet.selector}
    update_template(fleet, topology_rules=(TopologyRule(**defaults | fields),))


def set_webhook(fleet, **fields):
    fleet.admission = Admission(rules=(WEBHOOK.model_copy(update=fields),))


async def get_blockers(fleet):
    """Triage `fleet` and return its blockers as one string. Assert that there is either a plan or a blocker."""
    report = await run_triage(fleet)
    assert bool(report.plan) != bool(report.verdict.blockers)
    return " ".join(report.verdict.blockers)


@pytest.fixture
def stuck_fleet():
    fleet = Fleet()
    inject_fault(fleet, fleet.pods[:3], STUCK)
    return fleet


@pytest.fixture
def single_pod_fleet():
    fleet = Fleet(size=1, min_available=None)
    inject_fault(fleet, fleet.pods, fleet.build_behaviour(error_ratio=0.4))
    return fleet


@pytest.mark.parametrize("scenario", ["bad-node", "traffic-surge", "bad-deploy", None])
async def test_admission_webhook_without_endpoints_blocks_every_action(stuck_fleet, scenario):
    fleet = SCENARIOS[scenario].build_fleet() if scenario else stuck_fleet
    set_webhook(fleet)
    assert f"policy/images {Message.WEBHOOK_HAS_NO_ENDPOINT.format()}" in await get_blockers(fleet)


@pytest.mark.parametrize(
    "fields",
    [
        {"ready_endpoints": ("another-pod",)},
        {"ready_endpoints": None},
        {"fails_closed": False},
        {"object_selector": (Requirement(key="app", values=("other",)),)},
    ],
)
async def test_non_rejecting_admission_webhook_allows_restart(stuck_fleet, fields):
    set_webhook(stuck_fleet, **fields)
    assert not await get_blockers(stuck_fleet)


async def test_restart_of_last_admission_webhook_endpoint_is_blocked(single_pod_fleet):
    set_webhook(single_pod_fleet, ready_endpoints=(single_pod_fleet.pods[0].uid,))
    assert Message.WEBHOOK_LOSES_LAST_ENDPOINT.is_in(await get_blockers(single_pod_fleet))


async def test_missing_service_account_blocks_restart(stuck_fleet):
    stuck_fleet.admission = Admission(missing_objects=("ServiceAccount shop",))
    assert Message.OBJECT_MISSING.format("ServiceAccount shop") in await get_blockers(stuck_fleet)


@pytest.mark.parametrize(("available_cpu", "is_blocked"), [(0, False), (-0.1, True)])
async def test_quota_blocks_restart_only_if_exceeded(stuck_fleet, available_cpu, is_blocked):
    stuck_fleet.quotas.append(Quota(name="compute", remaining={"requests.cpu": available_cpu}))
    assert (Message.QUOTA_EXCEEDED.format("compute", "requests.cpu") in await get_blockers(stuck_fleet)) == is_blocked


async def test_failed_create_event_blocks_restart(stuck_fleet):
    event = KubernetesEvent(
        object_name="order-service", reason="FailedCreate", message="violates policy", at=stuck_fleet.clock()
    )
    stuck_fleet.events.append(event)
    assert "violates policy" in await get_blockers(stuck_fleet)


UNVERIFIABLE_CONDITIONS = {
    Message.LAST_POD_NEEDS_SECRET.format("db"): lambda fleet: update_template(fleet, secrets=("db",)),
    Message.LAST_POD_PULLS_IMAGE.format(): lambda fleet: update_template(fleet, always_pulls=True),
    Message.LAST_POD_FORBIDDEN_KINDS.format("Namespace"): lambda fleet: setattr(
        fleet, "admission", Admission(forbidden_kinds=("Namespace",))
    ),
    Message.LAST_POD_WEBHOOK_UNKNOWN.format(WEBHOOK.name): lambda fleet: set_webhook(fleet, ready_endpoints=None),
    Message.LAST_POD_ADMISSION_CHANGED.format(WEBHOOK.name): lambda fleet: set_webhook(
        fleet, fails_closed=False, changed_at=fleet.clock()
    ),
}


@pytest.mark.parametrize("expected_text", UNVERIFIABLE_CONDITIONS)
async def test_unverifiable_condition_blocks_restart_only_of_last_serving_pod(
    single_pod_fleet, stuck_fleet, expected_text
):
    assert not await get_blockers(single_pod_fleet)
    for fleet in (single_pod_fleet, stuck_fleet):
        UNVERIFIABLE_CONDITIONS[expected_text](fleet)
    assert expected_text in await get_blockers(single_pod_fleet)
    assert not await get_blockers(stuck_fleet)


@pytest.mark.parametrize(
    ("rule", "expected_text"),
    [
        ({}, "topology spread constraint on kubernetes.io/hostname"),
        ({"kind": "anti_affinity"}, "pod anti-affinity"),
        ({"kind": "affinity", "selector": (Requirement(key="app", values=("absent",)),)}, "pod affinity"),
        ({"honors_taints": True, "min_domains": 4}, "topology spread constraint"),
        ({"honors_taints": True}, None),
        ({"max_skew": 4}, None),
    ],
)
async def test_unsatisfiable_topology_rule_blocks_cordon(rule, expected_text):
    fleet = SCENARIOS["bad-node"].build_fleet()
    add_topology_rule(fleet, **rule)
    blockers = await get_blockers(fleet)
    assert expected_text in blockers if expected_text else not blockers


async def test_spread_constraint_allows_restart_on_same_node(stuck_fleet):
    add_topology_rule(stuck_fleet)
    assert not await get_blockers(stuck_fleet)


async def test_spread_constraint_with_empty_cordoned_node_blocks_restart(stuck_fleet):
    add_topology_rule(stuck_fleet)
    stuck_fleet.nodes.append(build_worker_node(5).copy_with_cordon())
    assert "topology spread constraint" in await get_blockers(stuck_fleet)


async def test_volume_claim_blocks_cordon_but_allows_restart(stuck_fleet):
    fleet = SCENARIOS["bad-node"].build_fleet()
    for current_fleet in (fleet, stuck_fleet):
        update_template(current_fleet, required_objects=(("PersistentVolumeClaim", "data"),))
    assert Message.VOLUME_BOUND.format("data", "worker-2") in await get_blockers(fleet)
    assert not await get_blockers(stuck_fleet)


async def test_capacity_check_blocks_cordon_if_running_pod_requests_exceed_capacity():
    fleet = SCENARIOS["bad-node"].build_fleet()
    fleet.admission = Admission(pod_resources={"requests.cpu": 64})
    assert Message.CORDON_LACKS_CAPACITY.format(0, 3) in await get_blockers(fleet)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(node_count=st.integers(2, 5), pod_count=st.integers(1, 12), max_skew=st.integers(1, 3))
async def test_placement_with_cordoned_node_stops_at_max_skew(node_count, pod_count, max_skew):
    fleet = Fleet(size=pod_count, nodes=[build_worker_node(number) for number in range(node_count)])
    add_topology_rule(fleet, max_skew=max_skew)
    context = build_context(fleet)
    workload = await context.cluster.fetch_workload(fleet.target)
    observations = await run_collectors(context, workload, [initial.PODS, initial.NODES])
    case = Case.from_diagnosis(build_diagnosis(workload, observations, context.policy.thresholds, fleet.clock()))
    counts = Counter(pod.node for pod in fleet.pods)
    expected = sum(counts["worker-0"] + max_skew - counts[node.name] for node in fleet.nodes[1:])
    assert simulate_placement(case, 100, cordoned_node="worker-0").pod_count == expected


@pytest.mark.parametrize("size", [4, 12])
async def test_pods_at_cpu_limit_get_no_restart(size):
    fleet = Fleet(size=size, min_available=None)
    inject_fault(fleet, fleet.pods[:2], fleet.build_behaviour(error_ratio=0.15, cpu_share=0.86))
    report = await run_triage(fleet)
    assert report.verdict.cause == "cpu_limit"
    assert report.plan is None


async def test_initial_errors_under_load_yield_overloaded_cause():
    fleet = Fleet(size=2, min_available=None)
    overloaded = {"rate": 100, "cpu_share": 1, "latency": 1.1}
    inject_fault(fleet, fleet.pods, fleet.build_behaviour(**overloaded))
    inject_fault(fleet, fleet.pods[:1], fleet.build_behaviour(**overloaded, error_ratio=0.1), minutes=0.5)
    assert (await run_triage(fleet)).verdict.cause == "overloaded"


async def test_single_replica_at_cpu_limit_gets_no_restart():
    fleet = Fleet(size=1, min_available=None)
    inject_fault(fleet, fleet.pods, fleet.build_behaviour(error_ratio=0.3, cpu_share=1))
    assert (await run_triage(fleet)).plan is None


async def test_surge_with_partially_overloaded_pods_plans_scale_up():
    fleet = Fleet(size=4, min_available=None)
    fleet.set_behaviour(fleet.pods, fleet.build_behaviour(rate=100, cpu_share=0.95))
    inject_fault(fleet, fleet.pods[:2], fleet.build_behaviour(rate=100, cpu_share=1, latency=1.5, error_ratio=0.2))
    assert (await run_triage(fleet)).plan.action == "scale"


@pytest.mark.parametrize(
    ("gitops", "application", "expected"),
    [
        ({"tool": "Flux"}, {"self_heals": True}, "blocker"),
        ({"tool": "Flux"}, {"self_heals": False}, "note"),
        ({"tool": "Flux Helm"}, {"self_heals": True}, "blocker"),
        ({"tool": "Flux Helm"}, {"self_heals": False}, "note"),
        ({"tool": "Flux Helm", "ignored_fields": ("replicas",)}, {"self_heals": True}, "note"),
        ({"tool": "Flux", "contested_fields": ("replicas",)}, {"self_heals": True}, "note"),
        ({"tool": "Argo CD"}, None, "blocker"),
        ({"tool": "Argo CD"}, {"self_heals": True, "ignored_fields": ("replicas",)}, "note"),
        ({"tool": "Argo CD", "unmanaged_fields": ("replicas",)}, {"self_heals": True}, "nothing"),
        ({"tool": "Argo CD", "is_confirmed": False}, None, "nothing"),
    ],
)
async def test_gitops_blocks_scale_up_only_if_self_healing_reverts_it(gitops, application, expected):
    fleet = SCENARIOS["traffic-surge"].build_fleet()
    fleet.gitops = GitOps(name="storefront", **gitops)
    fleet.application = application and Application(name="storefront", **application)
    report = await run_triage(fleet)
    texts = {"blocker": report.verdict.blockers, "note": report.plan.notes if report.plan else ()}
    assert next((kind for kind in texts if "storefront" in " ".join(texts[kind])), "nothing") == expected
    assert bool(report.plan) == (expected != "blocker")


async def test_stateful_set_pod_with_volume_on_cordoned_node_is_not_evicted():
    fleet = Fleet(target=Target(namespace="shop", kind="StatefulSet", name="db"), size=3, min_available=None)
    update_template(fleet, claim_templates=("data",))
    inject_fault(fleet, fleet.pods[:1], STUCK)
    assert not await get_blockers(fleet)
    fleet.nodes[0] = fleet.nodes[0].copy_with_cordon()
    assert Message.VOLUME_BOUND.format("data", fleet.nodes[0].name) in await get_blockers(fleet)


async def test_missing_object_of_previous_revision_blocks_rollback():
    fleet = SCENARIOS["bad-deploy"].build_fleet()
    fleet.admission = Admission(missing_objects=("ServiceAccount old-name",))
    assert Message.OBJECT_MISSING.format("ServiceAccount old-name") in await get_blockers(fleet)


async def test_high_memory_pods_of_cpu_saturated_service_get_no_restart():
    fleet = Fleet()
    fleet.set_behaviour(fleet.pods, fleet.build_behaviour(cpu_share=1))
    inject_fault(fleet, fleet.pods[:3], fleet.build_behaviour(cpu_share=1, memory_share=0.97))
    assert Message.CPU_SATURATED.is_in(await get_blockers(fleet))
