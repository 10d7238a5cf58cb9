"""Tests that the ports of a restricted context expose only visible targets, even when called directly."""

import random
from dataclasses import fields, replace
from unittest.mock import AsyncMock

import pytest

from graphs.errors import OutOfScopeError
from graphs.models.calls import Call, TimeRange
from graphs.models.cluster import Log, Target
from graphs.models.history import PastVerdict
from graphs.models.kinds import KUBERNETES
from graphs.models.kubernetes import ListQuery
from graphs.models.kubernetes.nodes import NodeMetadata
from graphs.models.kubernetes.pods import PodMetadata
from graphs.models.kubernetes.workloads import DeploymentMetadata
from graphs.models.run import Subject, TargetResolution
from graphs.ports import ReadContext
from graphs.ports.context import READ_PORTS
from graphs.targets import resolve_subject
from graphs.tools import TOOLS
from graphs.tools.scope import get_diagnosis_context, restrict_context
from tests.simulation import build_context


@pytest.mark.parametrize("seed", range(5))
async def test_restricted_context_exposes_only_visible_targets(fleet, seed):
    generator = random.Random(seed)
    others = [
        fleet.add_workload(name, 2, namespace=namespace) for namespace in ("shop", "bank") for name in ("api", "db")
    ]
    workloads = [fleet.target, *(other.target for other in others)]
    nodes = [Target(namespace="", kind="Node", name=node.name) for node in fleet.nodes]
    visible_workloads, visible_node = set(generator.sample(workloads, 2)), generator.choice(nodes)
    visible = {*visible_workloads, visible_node}
    verdicts = [
        PastVerdict(incident=1, cluster="c", workload=target.path, cause="stuck_pods", headline="", at=fleet.clock())
        for target in (*workloads, *nodes)
    ]
    history = AsyncMock(load_verdicts=AsyncMock(return_value=verdicts))
    context = restrict_context(replace(build_context(fleet), history=history), visible.__contains__)

    assert {workload.target for workload in await context.cluster.list_workloads(None)} == visible_workloads
    assert {pod_entry.pod.owner for pod_entry in await context.cluster.list_all_pods(None)} == visible_workloads
    pods = await context.kubernetes.list_objects(PodMetadata, ListQuery())
    assert {f"{pod.namespace}/{pod.name.rsplit('-', 2)[0]}" for pod in pods} == set(map(str, visible_workloads))
    assert [node.name for node in await context.kubernetes.list_objects(NodeMetadata, ListQuery())] == [
        visible_node.name
    ]
    for target in workloads:
        deployment = await context.kubernetes.get_object(DeploymentMetadata, target.namespace, target.name)
        assert bool(deployment) == (target in visible)
    assert {verdict.workload for verdict in await context.history.load_verdicts(None, 100)} == {
        visible_target.path for visible_target in visible
    }
    for target in {*workloads, *nodes} - visible:
        for read in (
            context.platforms[KUBERNETES].fetch_workload,
            context.cluster.list_warning_events,
            context.metrics.query_usage,
        ):
            with pytest.raises(OutOfScopeError):
                await read(target)
        with pytest.raises(OutOfScopeError):
            get_diagnosis_context(context, target)


@pytest.fixture
def other_fleet(fleet):
    return fleet.add_workload("api", 2, namespace="bank")


def restrict_to_own_workload(fleet, **ports):
    return restrict_context(replace(build_context(fleet), **ports), fleet.target.__eq__)


def test_read_context_fields_are_read_ports_or_hold_no_backend_data():
    other_fields = {field.name for field in fields(ReadContext)} - set(READ_PORTS)
    assert other_fields == {"clock", "policy", "cluster_label", "save_recording", "cache"}


async def test_restricted_context_rejects_result_without_known_owner(fleet):
    log_store = AsyncMock(
        fetch_logs=AsyncMock(return_value=[Log(pod="api-0", container="app", previous=False, text="")])
    )
    tracing = AsyncMock(fetch_calls=AsyncMock(return_value=[Call("api", "db")]))
    context = restrict_to_own_workload(fleet, log_store=log_store, tracing=tracing)
    for read in (
        context.cluster.list_nodes,
        lambda: context.log_store.fetch_logs("bank", ["api-0"], fleet.clock(), 10),
        lambda: context.tracing.fetch_calls(fleet.clock()),
    ):
        with pytest.raises(OutOfScopeError):
            await read()


async def test_restricted_context_rejects_hidden_target_in_list_argument(fleet, other_fleet):
    time_range = TimeRange(fleet.clock(), fleet.clock(), 60)
    with pytest.raises(OutOfScopeError):
        await restrict_to_own_workload(fleet).metrics.query_signals([fleet.target, other_fleet.target], time_range)


async def test_logs_are_readable_only_for_hosts_of_visible_target(fleet, other_fleet):
    context = restrict_to_own_workload(fleet)
    assert not (await TOOLS["logs"].ainvoke({"context": context, "service": "order-service"})).gaps
    with pytest.raises(OutOfScopeError):
        await context.platforms[KUBERNETES].fetch_log(
            "bank", other_fleet.pods[0].name, "app", previous=False, line_count=10
        )


@pytest.mark.parametrize("is_visible", [True, False])
async def test_restricted_context_resolves_only_visible_target_on_other_platform(fleet, other_fleet, is_visible):
    target = fleet.target if is_visible else other_fleet.target
    platform = AsyncMock(resolve_target=AsyncMock(return_value=TargetResolution(target=target)))
    resolution = await resolve_subject(
        restrict_to_own_workload(fleet, platforms={"other": platform}), Subject(name="alias")
    )
    assert resolution.target == (target if is_visible else None)


@pytest.mark.parametrize("name", ["health", "inspect", "changes", "onset", "memory", "events", "latency"])
async def test_tool_result_for_visible_target_is_unchanged_by_restriction(fleet, other_fleet, name):
    results = [
        await TOOLS[name].ainvoke({"context": context, "service": "order-service"})
        for context in (build_context(fleet), restrict_to_own_workload(fleet))
    ]
    assert results[0] == results[1]
