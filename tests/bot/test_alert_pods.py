"""The pod that an alert names is part of the check, even if the workload's pod list omits it."""

from datetime import timedelta

import pytest

from graphs.models.cluster import Container, Pod, Workload
from tests.simulation import STUCK, inject_fault
from tests.support.messages import Message


def add_omitted_pod(harness, **fields):
    """Create a crashed pod that can be read by name but is not in the workload's pod list, and return its name."""
    cluster, fleet = harness.context.cluster, harness.fleet
    container = Container(name="app", waiting="CrashLoopBackOff", restarts=6, termination_reason="Error, exit 1")
    pod = Pod(
        namespace="shop",
        name=f"{fleet.target.name}-{fleet.releases[-1].hash}-zzzzz",
        uid="omitted",
        node="worker-1",
        revision="",
        labels={},
        created_at=harness.clock() - timedelta(hours=1),
        ready=False,
        containers=(container,),
        **fields,
    )
    read_workload, list_pods = cluster.fetch_workload, cluster.list_pods

    async def fetch_workload_or_pod(target):
        if target.name == pod.name:
            return Workload(target=target, uid=pod.uid, desired=1, selector=())
        return await read_workload(target)

    async def list_pods_or_pod(workload):
        return [pod] if workload.uid == pod.uid else await list_pods(workload)

    cluster.fetch_workload, cluster.list_pods = fetch_workload_or_pod, list_pods_or_pod
    return pod.name


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ("relabelled", Message.POD_NOT_SELECTED),
        ("failed", Message.POD_FAILED),
        ("stuck", Message.POD_TERMINATING),
    ],
)
async def test_omitted_pod_is_diagnosed_without_restart(harness, state, expected):
    deadline = harness.clock() - timedelta(minutes=5) if state == "stuck" else None
    name = add_omitted_pod(harness, failed=state == "failed", deletion_timestamp=deadline)

    await harness.send_alert("KubePodCrashLooping", pod=name)

    assert f"{name} {expected.format()}" in harness.headline
    assert "Error, exit 1" in harness.card.content
    assert not any(label.startswith("Restart") for label in harness.card.buttons)


async def test_omitted_pod_is_reported_and_excluded_from_plan(harness):
    name = add_omitted_pod(harness)
    inject_fault(harness.fleet, harness.fleet.pods[:3], STUCK)

    await harness.send_alert("KubePodCrashLooping", pod=name)

    (line,) = [
        line for line in harness.card.content.splitlines() if f"{name} {Message.POD_NOT_SELECTED.format()}" in line
    ]
    assert Message.CONTAINER_CRASHING.is_in(line)
    assert "Restart 3 pods" in harness.card.buttons


async def test_deleted_alert_pod_is_reported_as_not_checked(harness):
    pod = harness.fleet.pods[0]
    harness.fleet.replace_pod(pod)
    harness.clock.advance(minutes=5)

    await harness.send_alert("KubePodCrashLooping", pod=pod.name)

    assert Message.POD_DELETED.format(pod.name) in harness.card.content
