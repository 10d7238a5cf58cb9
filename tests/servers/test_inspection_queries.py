"""Tests of inspection through the real adapters, on real metric stores."""

from datetime import timedelta

import pytest
import requests
from pytest import approx

from graphs.inspection import run_inspection
from graphs.models.trends import InspectionScope
from tests.support.inspection.environment import create_current_clock, open_environment
from tests.support.inspection.fleets import build_healthy_fleet, inject_faults
from tests.support.prometheus import processes
from tests.support.prometheus.processes import build_deployment_target, build_pod_name, run_query, wait_until
from tests.support.prometheus.remote_write import write_series


def get_concern_keys(inspection):
    assert inspection.gaps == ()
    return {(concern.check, concern.target.name) for concern in inspection.concerns}


async def test_inspection_finds_injected_problems_with_constant_request_count(tmp_path):
    request_counts = {}
    for service_count in (10, 200):
        fleet, directory = (
            build_healthy_fleet(service_count, seed=service_count, clock=create_current_clock()),
            tmp_path / str(service_count),
        )
        injected = inject_faults(fleet)
        directory.mkdir()
        async with open_environment(fleet, directory) as environment:
            inspection = await run_inspection(environment.context)
            request_counts[service_count] = environment.count_requests()
            assert get_concern_keys(inspection) == injected
            assert get_concern_keys(await run_inspection(environment.context, "shop")) == injected
            healthy = await run_inspection(environment.context, "team-1")
            assert healthy.concerns == (())
            assert healthy.gaps == (())
            assert get_concern_keys(
                await run_inspection(environment.context, target=build_deployment_target("leaking"))
            ) == {("memory", "leaking")}

        concerns = {concern.check: concern for concern in inspection.concerns}
        assert (concerns["memory"].due_at - fleet.clock()) / timedelta(hours=1) == approx(15, abs=0.5)
        assert (concerns["volume"].due_at - fleet.clock()) / timedelta(hours=1) == approx(50, abs=1)
        assert "restarted 4 times" in concerns["restarts"].text

    assert request_counts[10] == {"prometheus": 10, "kubernetes": 8, "further pages": 0}
    assert request_counts[200] == request_counts[10] | {"further pages": 1}


@pytest.mark.parametrize("start_store", [processes.start_prometheus, processes.start_victoria_metrics])
async def test_inspection_queries_count_restarts_from_every_source_and_detect_ingress_metrics(tmp_path, start_store):
    now = create_current_clock()()
    end = int(now.timestamp())

    def build_series(name, value, start=0, stop=8 * 60, cluster="east", **labels):
        points = [(end - (8 * 60 - minute) * 60, value(minute)) for minute in range(start, stop + 1)]
        return {"__name__": name, "namespace": "shop", "cluster": cluster, **labels}, points

    def build_container_series(name, workload, value, **labels):
        return build_series(name, value, pod=build_pod_name(workload, 0), container="app", **labels)

    cpu = "container_cpu_usage_seconds_total"
    history = [
        *(build_container_series(cpu, "ids", float, start=n * 100, stop=n * 100 + 90, id=str(n)) for n in range(4)),
        build_container_series(cpu, "no-ids", lambda minute: minute % 130),
        build_container_series(cpu, "steady", float, id="1"),
        build_container_series(cpu, "elsewhere", lambda minute: minute % 130, cluster="west"),
        build_container_series("kube_pod_container_status_restarts_total", "state", lambda minute: minute // 130),
        build_container_series(
            "container_memory_working_set_bytes", "steady", lambda minute: 900 if minute < 60 else 100
        ),
        build_series("nginx_ingress_controller_requests", float, service="edge", status="200"),
    ]
    with start_store(tmp_path) as url:
        write_series(url, history)
        requests.get(
            f"{url}/internal/force_flush", timeout=10
        )  # only VictoriaMetrics buffers writes and has this endpoint
        wait_until(lambda: run_query(url, "nginx_ingress_controller_requests"), "the samples")
        metrics = processes.create_metrics(url, cluster_value="east")
        restarts = await metrics.query_trend("restarts", InspectionScope(), now)
        earlier = await metrics.query_trend("earlier_memory", InspectionScope(), now)
        request_stats = await metrics.query_request_stats(
            InspectionScope("shop"), [build_deployment_target("edge"), build_deployment_target("dark")]
        )

    assert {key[1]: round(restarts.get_latest_value(key)) for key in restarts.points} == {
        build_pod_name(workload, 0): 3 for workload in ("ids", "no-ids", "state")
    }
    assert earlier.get_latest_value(("shop", build_pod_name("steady", 0), "app")) == 900
    assert request_stats.aggregate_only_targets == {build_deployment_target("edge")}
