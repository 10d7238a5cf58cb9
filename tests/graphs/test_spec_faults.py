"""Tests that a fault explained by a workload's own spec is not attributed to a node."""

import pytest

from graphs.models.cluster import Target
from integrations.simulated.fleet import Behaviour, Fleet, build_worker_node
from tests.simulation import run_triage

CRASH_LOOP = Behaviour(waiting="CrashLoopBackOff")
WRONG_IMAGE = Behaviour(waiting="ImagePullBackOff")
MISSING_KEY = Behaviour(waiting="CreateContainerConfigError")
OUT_OF_MEMORY = Behaviour(waiting="CrashLoopBackOff", termination_reason="OOMKilled, exit 137")
NODE = Target(namespace="", kind="Node", name="worker-1")


def build_fleet(neighbor_count):
    """Return a workload and `neighbor_count` others, each with its first pod on `NODE` and its second elsewhere."""
    fleet = Fleet(size=2, min_available=None, nodes=[build_worker_node(1), build_worker_node(2)])
    return fleet, [fleet.add_workload(f"neighbor-{index}", 2) for index in range(neighbor_count)]


def inject_first_pod_fault(fleet, fault, is_release):
    if is_release:
        fleet.roll_out_revision(fault, pod_count=1)
    else:
        fleet.set_behaviour(fleet.pods[:1], fault)


@pytest.mark.parametrize(
    ("fault", "failing_count"), [(WRONG_IMAGE, 2), (WRONG_IMAGE, 5), (OUT_OF_MEMORY, 5), (CRASH_LOOP, 2)]
)
async def test_bad_release_with_failing_neighbors_plans_rollback(fault, failing_count):
    fleet, neighbors = build_fleet(5)
    for neighbor in neighbors[:failing_count]:
        inject_first_pod_fault(neighbor, CRASH_LOOP, is_release=False)
    inject_first_pod_fault(fleet, fault, is_release=True)
    fleet.clock.advance(minutes=6)

    report = await run_triage(fleet)

    assert report.verdict.cause == "bad_revision"
    assert report.plan.action == "rollback"


async def test_release_on_node_with_mostly_failing_workloads_gets_no_rollback():
    fleet, neighbors = build_fleet(5)
    for neighbor in neighbors[:4]:
        inject_first_pod_fault(neighbor, CRASH_LOOP, is_release=False)
    inject_first_pod_fault(fleet, CRASH_LOOP, is_release=True)
    fleet.clock.advance(minutes=6)

    report = await run_triage(fleet)

    assert report.verdict.cause == "unclear"
    assert report.plan is None


@pytest.mark.parametrize("target", [None, NODE], ids=["workload", "node"])
@pytest.mark.parametrize(
    ("fault", "is_release", "expects_bad_node"),
    [
        (WRONG_IMAGE, True, False),
        (CRASH_LOOP, True, False),
        (MISSING_KEY, False, False),
        (OUT_OF_MEMORY, False, False),
        (CRASH_LOOP, False, True),
        (WRONG_IMAGE, False, True),  # the same image runs on the other node
    ],
)
async def test_cause_is_bad_node_only_if_neighbor_specs_do_not_explain_their_faults(
    target, fault, is_release, expects_bad_node
):
    fleet, neighbors = build_fleet(3)
    for neighbor in neighbors:
        inject_first_pod_fault(neighbor, fault, is_release)
    inject_first_pod_fault(fleet, CRASH_LOOP, is_release=False)
    fleet.clock.advance(minutes=6)

    assert ((await run_triage(fleet, target=target)).verdict.cause == "bad_node") == expects_bad_node
