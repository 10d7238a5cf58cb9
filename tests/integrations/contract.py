"""Contract tests for the adapters. They run against the simulator and, in the lab, against the real adapters. A
subclass provides the fixtures `context` and `target` (12 healthy pods with a disruption budget of 10), `fault_injector`
and `slow_start`."""

from datetime import timedelta

import pytest

from graphs.errors import BackendError
from graphs.models.calls import TimeRange
from graphs.models.cluster import Target, matches_selector
from graphs.models.controllers import GitOps
from graphs.models.run import Subject
from graphs.models.writes import ClusterFixPause, CountedFix, Edit, Eviction, FixLock
from graphs.targets import resolve_target

ARGO_CD = GitOps(tool="Argo CD", name="shop")


class AdapterContract:
    async def test_cluster_returns_workload_pods_nodes_budget_and_logs(self, context, target):
        cluster = context.cluster
        assert (await resolve_target(Subject(name=target.name), context.kubernetes, None)).target == target
        assert await cluster.fetch_workload(target.model_copy(update={"name": "missing"})) is None

        workload = await cluster.fetch_workload(target)
        pods = await cluster.list_pods(workload)
        assert workload.desired == 12
        assert len(pods) == 12
        assert all(pod.ready for pod in pods)
        assert {pod.revision for pod in pods} == {(await cluster.list_revisions(workload))[-1].hash}
        assert {pod.node for pod in pods} <= {node.name for node in await cluster.list_nodes() if not node.problems}
        (listed_workload,) = (
            candidate for candidate in await cluster.list_workloads(None) if candidate.target == target
        )
        assert listed_workload.ready == 12
        assert listed_workload.desired == 12
        assert matches_selector(workload.selector, listed_workload.labels) is True
        (budget,) = await cluster.list_budgets(target.namespace)
        assert budget.disruptions_allowed == 2
        assert budget.current_healthy == 12
        assert budget.desired_healthy == 10
        assert matches_selector(budget.selector, pods[0].labels)
        assert "order served" in await cluster.fetch_log(
            target.namespace, pods[0].name, "app", previous=False, line_count=5
        )
        with pytest.raises(BackendError, match="404"):
            await cluster.fetch_log(target.namespace, "missing", "app", previous=False, line_count=5)

    async def test_metrics_are_reported_per_pod(self, context, target, fault_injector):
        pods = await context.cluster.list_pods(await context.cluster.fetch_workload(target))
        await fault_injector(pods[0])
        traffic = await context.metrics.query_traffic(target, [1, 30])
        latency = await context.metrics.query_latency(target, 30, 0.9)
        usage = await context.metrics.query_usage(target)
        for pod in pods:
            (counts,) = traffic.pods[pod.name]  # a 1 s window cannot contain two scrapes
            assert counts.seconds == 30
            assert counts.requests > 20
            assert (counts.error_ratio > 0.3) == (pod == pods[0])
            assert 0 < latency.pods[pod.name].mean < latency.pods[pod.name].tail < 1
            assert 0 < usage.memory[pod.name]["app"] < pod.containers[0].memory_limit
            assert 0 < usage.cpu[pod.name]["app"] < 1
        history = await context.metrics.query_history(target, context.clock())
        assert history.points[-1].rate > 10
        assert history.points[-1].error_ratio > 0.005
        signals = await context.metrics.query_signals(
            [target], TimeRange(context.clock() - timedelta(minutes=5), context.clock(), 15)
        )
        latest = {series.signal: series.values[-1] for series in signals.series if series.service == str(target)}
        assert (latest["request_rate"] > 10, latest["error_ratio"] > 0.005, latest["latency_mean"] < 1) == (True,) * 3

    async def test_eviction_by_uid_is_refused_once_disruption_budget_is_exhausted(self, context, target, slow_start):
        platform = context.get_platform(target)
        workload = await platform.fetch_workload(target)
        first, second, third, *_ = (
            Eviction(name=host.name, uid=host.uid) for host in await platform.list_hosts(workload)
        )

        async def read_status(eviction):
            return (await platform.read_operation_state(workload, eviction, context.clock())).status

        assert await read_status(first) == "pending"
        assert await read_status(Eviction(name=first.name, uid=second.uid)) == "applied"
        assert (await platform.apply_operation(workload, Eviction(name="missing", uid=first.uid))).result == "gone"

        responses = [await platform.apply_operation(workload, eviction) for eviction in (first, second, third)]
        assert [response.result for response in responses] == ["done", "done", "refused"]
        assert "needs 10 healthy pods" in responses[-1].detail
        assert await read_status(first) == "applied"
        assert await read_status(third) == "pending"

    async def test_eviction_with_wrong_uid_returns_gone(self, context, target):
        platform = context.get_platform(target)
        workload = await platform.fetch_workload(target)
        first, second, *_ = await platform.list_hosts(workload)
        assert (await platform.apply_operation(workload, Eviction(name=first.name, uid=second.uid))).result == "gone"
        assert first.uid in {host.uid for host in await platform.list_hosts(workload) if not host.terminating}

    async def test_edit_applies_once_and_only_from_expected_value(self, context, target):
        cluster = context.cluster
        workload = await cluster.fetch_workload(target)
        edit = Edit(field="replicas", name=target.name, uid=workload.uid, before=12, after=13, text="scale")
        assert (await cluster.apply_operation(workload, edit.model_copy(update={"before": 11}))).result == "gone"
        assert (await cluster.read_operation_state(workload, edit, context.clock())).status == "reverted"
        assert [(await cluster.apply_operation(workload, edit)).result for _ in range(2)] == ["done", "gone"]
        assert (await cluster.read_operation_state(workload, edit, context.clock())).status == "applied"
        assert (await cluster.fetch_workload(target)).desired == 13

    async def test_cluster_lists_node_pods_and_capacity_and_applies_cordon_and_uncordon(self, context, target):
        cluster = context.cluster
        workload, node = await cluster.fetch_workload(target), (await cluster.list_nodes())[0]
        node_pods = await cluster.list_pods(
            await cluster.fetch_workload(Target(namespace="", kind="Node", name=node.name))
        )
        assert {pod.node for pod in node_pods} == {node.name}
        assert target in {pod.owner for pod in node_pods}
        assert 0 < (await cluster.fetch_node_requests())[node.name]["requests.cpu"] < node.allocatable["requests.cpu"]
        assert await cluster.fetch_autoscaler(target) is None
        assert await cluster.read_application(ARGO_CD) is None

        edit = Edit(field="unschedulable", name=node.name, uid=node.uid, before=False, after=True, text="cordon")
        assert (await cluster.apply_operation(workload, edit.model_copy(update={"uid": workload.uid}))).result == "gone"
        assert (await cluster.apply_operation(workload, edit)).result == "done"
        assert [
            listed_node.name
            for listed_node in await cluster.list_nodes()
            if listed_node.cordoned and listed_node.cordoned_by_bot
        ] == [node.name]

        uncordon = edit.model_copy(update={"before": True, "after": False})
        assert [(await cluster.apply_operation(workload, uncordon)).result for _ in range(2)] == ["done", "gone"]
        assert (await cluster.read_operation_state(workload, edit, context.clock())).status == "reverted"

    async def test_lock_write_with_stale_version_fails(self, context, target):
        cluster, now = context.cluster, context.clock()
        workload = await cluster.fetch_workload(target)
        assert await cluster.read_lock(target) == FixLock()
        new_lock = FixLock(holder="a", expires_at=now + timedelta(minutes=5), fixes=(CountedFix(holder="a", at=now),))
        assert await cluster.write_lock(workload, new_lock, now)
        assert not await cluster.write_lock(workload, new_lock, now)

        held_lock = await cluster.read_lock(target)
        assert held_lock in await cluster.list_locks(target.namespace)
        assert held_lock.target == target
        assert held_lock.model_copy(update={"version": None, "target": None}) == new_lock
        assert await cluster.write_lock(workload, FixLock(version=held_lock.version, fixes=held_lock.fixes), now)
        assert not await cluster.write_lock(workload, held_lock, now)
        released_lock = await cluster.read_lock(target)
        assert released_lock.holder is None
        assert released_lock.fixes == new_lock.fixes

    async def test_pause_is_stored_replaced_and_removed(self, context, target):
        cluster = context.cluster
        timed_pause = ClusterFixPause(reason="Paused for an hour.", until=context.clock() + timedelta(hours=1))
        for pause in (None, ClusterFixPause(reason="Paused."), timed_pause, None):
            await cluster.write_pause(pause)
            assert await cluster.read_pause(target.namespace) == pause
            assert await cluster.read_pause(None) == pause
