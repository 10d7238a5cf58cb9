"""Tests that a verdict rules out only the conditions that were checked and passed."""

from dataclasses import replace
from datetime import timedelta

import pytest

from bot.views.inspection import render_inspection_report as render_inspection
from graphs.errors import BackendError
from graphs.inspection import run_inspection
from graphs.models.cluster import Target
from graphs.models.controllers import JobRun
from integrations.simulated.fleet import Behaviour, Fleet
from tests.simulation import build_context, inject_fault, run_triage


def get_text(verdict):
    return "\n".join([verdict.headline, *(claim.text for claim in verdict.claims)])


def build_context_without_request_metrics(fleet):
    context = build_context(fleet)
    read_traffic = context.metrics.query_traffic

    async def read_no_traffic(*args, **kwargs):
        return (await read_traffic(*args, **kwargs)).model_copy(update={"pods": {}})

    context.metrics.query_traffic = read_no_traffic
    return context


def add_unready_pod(fleet, is_surge):
    fleet.scale_replicas(fleet.size + 1, fleet.build_behaviour(ready=False))
    fleet.size -= is_surge
    fleet.clock.advance(seconds=30)
    return fleet.pods[-1]


@pytest.mark.parametrize("is_surge", [False, True])
@pytest.mark.parametrize("metrics", ["complete", "no_requests", "few_requests", "unreachable"])
async def test_verdict_names_unready_pod_within_startup_period(metrics, is_surge):
    fleet = Fleet(size=2, min_available=None)
    if metrics == "few_requests":
        fleet = Fleet(size=2, min_available=None, normal=fleet.build_behaviour(rate=0.005))
    pod = add_unready_pod(fleet, is_surge)
    fleet.prometheus_up = metrics != "unreachable"
    context = build_context_without_request_metrics(fleet) if metrics == "no_requests" else None

    verdict = (await run_triage(fleet, context)).verdict

    assert f"2 of 3 pods Ready; not Ready: {pod.name}" in get_text(verdict)
    assert not verdict.is_all_clear
    assert verdict.check_again_at or verdict.cause == "could_not_see"


async def test_verdict_without_request_metrics_lists_measured_signals():
    fleet = Fleet(size=2, min_available=None)
    fleet.trends.termination_times[fleet.pods[0].name] = [fleet.clock() - timedelta(minutes=2)]

    verdict = (await run_triage(fleet, build_context_without_request_metrics(fleet), alert_firing=True)).verdict

    assert [claim.text for claim in verdict.claims[1:]] == [
        "2 of 2 pods Ready",
        f"A container exited in the last 10 min: {fleet.pods[0].name} (Error, exit 1)",
        "Memory is at most 40% of its limit in 1 of 2 pods",
    ]
    assert verdict.next_step.startswith("The alert still fires.")


async def test_verdict_without_memory_limit_reports_memory_unchecked(fleet, monkeypatch):
    monkeypatch.setattr("integrations.simulated.cluster.MEMORY_LIMIT", None)
    verdict = (await run_triage(fleet, build_context_without_request_metrics(fleet))).verdict
    assert "Memory was not checked: no container has a limit" in get_text(verdict)


@pytest.mark.parametrize(
    ("port", "method"), [("metrics", "query_usage"), ("metrics", "query_history"), ("cluster", "list_nodes")]
)
async def test_verdict_with_skipped_check_is_not_healthy(fleet, port, method):
    async def raise_error(*args):
        raise BackendError("It answered 500.")

    context = build_context(fleet)
    assert (await run_triage(fleet, context)).verdict.cause == "healthy"
    setattr(getattr(context, port), method, raise_error)
    assert (await run_triage(fleet, context)).verdict.cause == "nothing_found"


@pytest.mark.parametrize(("pod_count", "expected_cause"), [(0, "no_pods"), (1, "warming_up")])
async def test_verdict_for_unfinished_job_without_running_pod_is_not_healthy(pod_count, expected_cause):
    target = Target(namespace="shop", kind="Job", name="backup")
    fleet = Fleet(target=target, size=pod_count, age=timedelta(seconds=5), min_available=None)
    fleet = replace(fleet, job=JobRun(name="backup", state="running", at=fleet.clock()))
    assert (await run_triage(fleet)).verdict.cause == expected_cause


async def test_node_verdict_counts_starting_pod_and_lists_checks():
    fleet = Fleet(size=4, min_available=None)
    pod = add_unready_pod(fleet, is_surge=False)

    verdict = (await run_triage(fleet, target=Target(namespace="", kind="Node", name=pod.node))).verdict

    assert verdict.cause == "nothing_found"
    assert "1 of its 2 pods are crashing or not Ready" in get_text(verdict)
    assert "Checked on the node itself: Kubernetes conditions" in get_text(verdict)


async def test_verdict_reports_idle_older_revision_as_unmeasured():
    fleet = Fleet(size=4, min_available=None, normal=Behaviour(rate=0))
    fleet.roll_out_revision(Behaviour(error_ratio=0.5), pod_count=1)
    fleet.clock.advance(minutes=4)
    assert "3 on older revisions are Ready, with too few requests to judge" in get_text(
        (await run_triage(fleet)).verdict
    )


async def test_verdict_reports_low_traffic_pods_as_not_comparable():
    fleet = Fleet(size=12, min_available=None, normal=Behaviour(rate=0.03))
    inject_fault(fleet, fleet.pods, fleet.build_behaviour(error_ratio=0.5), minutes=12)
    assert "12 of its 12 pods had too few requests to compare" in get_text((await run_triage(fleet)).verdict)


async def test_inspection_headline_counts_partially_checked_workloads():
    inspection = await run_inspection(build_context(Fleet(age=timedelta(minutes=5))))
    assert render_inspection("lab", inspection).headline.endswith("no concerns in 1 workload; 1 not fully checked")
