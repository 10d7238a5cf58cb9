"""Tests the selection of analyzers, and the running of their collectors."""

import sys
from dataclasses import FrozenInstanceError, replace

import pytest

from graphs.analysis.collector import Collector
from graphs.causes.analyzer import Analyzer, has_healthy_pods, has_no_pods, is_node, is_severe_workload, load_analyzer
from graphs.errors import BackendError
from graphs.models.cluster import Target
from graphs.models.controllers import JobRun
from graphs.models.diagnosis import Finding, Observations
from graphs.verdicts import scoring
from integrations.simulated.fleet import Fleet
from tests.simulation import STUCK, build_context, inject_fault, run_triage

FINDING = Finding(cause="trial", remedy="hand_over", weight=50, headline="a trial fault", claims=())
PREDICATES = (is_severe_workload, has_healthy_pods, has_no_pods, is_node)


@pytest.fixture
def add_analyzers(monkeypatch):
    return lambda *analyzers: monkeypatch.setattr(scoring, "CAUSES", [*scoring.CAUSES, *analyzers])


def build_collector(result, calls=None):
    """Return a collector that returns or raises `result`, and appends each target to `calls`."""

    async def fetch_result(context, case):
        if calls is not None:
            calls.append(case.target)
        if isinstance(result, Exception):
            raise result
        return result

    return Collector("trial", "trial data", str, fetch_result)


async def triage_matching_case(predicate):
    """Run a triage whose case satisfies `predicate` and none of the other `PREDICATES`."""
    fleet = Fleet(size=4, min_available=1)
    if predicate is is_severe_workload:
        inject_fault(fleet, fleet.pods[:1], STUCK)
    if predicate is has_no_pods:
        for pod in fleet.pods:
            pod.deleted_at = fleet.clock()
    node = Target(namespace="", kind="Node", name=fleet.nodes[0].name)
    return await run_triage(fleet, target=node if predicate is is_node else None)


@pytest.mark.parametrize("applies_to", PREDICATES)
@pytest.mark.parametrize("case_predicate", PREDICATES)
async def test_analyzer_and_collector_run_only_for_applicable_case(add_analyzers, applies_to, case_predicate):
    calls = []
    add_analyzers(Analyzer(lambda case: FINDING, [build_collector("data", calls)], applies_to))
    report = await triage_matching_case(case_predicate)
    assert (report.verdict.cause == "trial") == (applies_to is case_predicate)
    assert len(calls) == (applies_to is case_predicate)


async def test_collector_shared_by_two_analyzers_runs_once(add_analyzers):
    calls = []
    collector = build_collector("data", calls)
    add_analyzers(Analyzer(lambda case: None, [collector]), Analyzer(lambda case: None, [collector]))
    await triage_matching_case(is_severe_workload)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("applies_to", "expected_cause"),
    [(is_severe_workload, "stuck_pods"), (has_healthy_pods, "nothing_found"), (is_node, "nothing_found")],
)
async def test_failed_collector_reports_gap_and_skips_analyzer(add_analyzers, applies_to, expected_cause):
    collector = build_collector(BackendError("It answered 403."))
    add_analyzers(Analyzer(lambda case: case.get_result(collector) and FINDING, [collector], applies_to))
    report = await triage_matching_case(applies_to)
    assert report.verdict.cause == expected_cause
    assert [gap.what for gap in report.verdict.gaps] == ["trial data"]


@pytest.mark.parametrize("applies_to", [has_healthy_pods, has_no_pods, is_node])
async def test_action_is_not_planned_without_severe_workload(add_analyzers, applies_to):
    add_analyzers(Analyzer(lambda case: FINDING.model_copy(update={"remedy": "restart"}), (), applies_to))
    report = await triage_matching_case(applies_to)
    assert report.verdict.cause == "trial"
    assert report.plan is None


async def test_collector_result_is_masked_before_recording(add_analyzers, fleet):
    recordings = []
    add_analyzers(Analyzer(lambda case: None, [build_collector("password=hunter2")], has_healthy_pods))
    await run_triage(fleet, replace(build_context(fleet), save_recording=recordings.append))
    assert "trial" in recordings[0].observations.results
    assert "hunter2" not in recordings[0].model_dump_json()


async def test_case_rejects_assignment_and_is_unchanged_by_copy_with(add_analyzers):
    cases = []
    add_analyzers(Analyzer(cases.append))
    await triage_matching_case(is_severe_workload)
    assert cases[0].copy_with(Observations(results={"trial": 1})).diagnosis.observations.results == {"trial": 1}
    assert cases[0].diagnosis.observations.results == {}
    with pytest.raises(FrozenInstanceError):
        cases[0].checks = []


@pytest.mark.parametrize("statuses", [(True, False), (False, True)])
def test_observations_merge_with_one_failed_status_keeps_failure(statuses):
    first, second = (Observations(succeeded={"pods": status}) for status in statuses)
    assert first.merge(second).succeeded == {"pods": False}


@pytest.fixture
def load_source(tmp_path, monkeypatch):
    def write_and_load(source):
        (tmp_path / "trial_cause.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return load_analyzer("trial_cause")

    yield write_and_load
    sys.modules.pop("trial_cause", None)


def test_loader_applies_undecorated_public_function_to_severe_workloads(load_source):
    loaded = load_source("from shlex import join\ndef _helper(): pass\ndef any_name(case): return 'found'")
    assert loaded(None) == "found"
    assert loaded.applies_to is is_severe_workload


@pytest.mark.parametrize("source", ["def _private(case): pass", "def first(case): pass\ndef second(case): pass"])
def test_loader_rejects_module_without_exactly_one_analyzer(load_source, source):
    with pytest.raises(ValueError, match="exactly one analyzer"):
        load_source(source)


def test_built_in_analyzers_use_distinct_collector_keys():
    collectors = {collector for analyzer in scoring.CAUSES for collector in analyzer.collectors}
    assert len({collector.key for collector in collectors}) == len(collectors)


@pytest.mark.parametrize(
    ("result", "expected_cause"), [("data", "healthy"), (BackendError("It answered 403."), "nothing_found")]
)
async def test_job_verdict_is_healthy_only_if_analyzer_collector_succeeds(add_analyzers, result, expected_cause):
    fleet = Fleet(target=Target(namespace="shop", kind="Job", name="backup"), size=0)
    fleet = replace(fleet, job=JobRun(name="backup", state="succeeded", at=fleet.clock()))
    add_analyzers(Analyzer(lambda case: None, [build_collector(result)], has_no_pods))
    assert (await run_triage(fleet)).verdict.cause == expected_cause
