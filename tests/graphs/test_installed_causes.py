import sys
from dataclasses import replace

import pytest

from graphs.causes import plugins
from graphs.models.rbac import RbacRule
from graphs.models.recording import Recording
from graphs.rbac import list_read_rules
from graphs.recordings import replay
from graphs.verdicts import scoring
from graphs.verdicts.scoring import load_plugin_analyzers
from tests import doc_examples
from tests.simulation import STUCK, build_context, inject_fault, run_triage
from tests.support.messages import Message


@pytest.fixture
def plugin_file(request, tmp_path, monkeypatch):
    doc_examples.install_example(doc_examples.EXTENSION_PAGES[getattr(request, "param", "released")], tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    load_plugin_analyzers.cache_clear()
    yield tmp_path / "acme_triage.py"
    load_plugin_analyzers.cache_clear()
    sys.modules.pop("acme_triage", None)


@pytest.mark.parametrize("plugin_file", doc_examples.EXTENSION_PAGES, indirect=True)
@pytest.mark.parametrize(("log_line", "cause"), [("ERROR licence expired", "licence_expired"), ("ERROR", "stuck_pods")])
async def test_documented_plugin_cause_is_included_in_verdict(plugin_file, fleet, log_line, cause):
    inject_fault(fleet, fleet.pods[:3], replace(STUCK, log_line=log_line))
    report = await run_triage(fleet)
    assert report.verdict.cause == cause
    assert bool(report.plan) == (cause == "stuck_pods")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("import gone", "ModuleNotFoundError"),
        ("def licence_expired(case): return 1", "ValidationError"),
        (
            "def licence_expired(case): return dict(cause='own', remedy='restrat', weight=1, headline='', claims=())",
            "ValueError: its remedy must be one of restart",
        ),
        ("import sys; sys.exit()", "SystemExit"),
    ],
)
async def test_failing_plugin_cause_is_reported_and_blocks_plan(plugin_file, fleet, code, error):
    plugin_file.write_text(code)
    inject_fault(fleet, fleet.pods[:3], STUCK)
    report = await run_triage(fleet)
    assert report.plan is None
    assert len(report.verdict.suspects) == 3
    assert Message.PLUGIN_FAILED.is_in(report.verdict.claims[0].text)
    assert "licence_expired" in report.verdict.claims[0].text
    assert error in report.verdict.claims[0].text


async def test_plugin_cordon_with_suspects_on_multiple_nodes_is_blocked(plugin_file, fleet):
    plugin_file.write_text(
        "def licence_expired(case):\n"
        "    return dict(cause='own', remedy='cordon', weight=99, headline='a bad node', claims=(), next_step='')"
    )
    inject_fault(fleet, fleet.pods[:3], STUCK)
    report = await run_triage(fleet)
    assert report.plan is None
    assert report.verdict.command is None
    assert Message.CORDON_SPANS_NODES.format(3) in report.verdict.blockers[0]


COLLECTOR_PLUGIN = """
import asyncio
from datetime import date

from graphs.analysis.collector import Collector
from graphs.causes.analyzer import analyzer, is_severe_workload
from graphs.collectors.dependencies import DEPENDENCIES
from graphs.models.rbac import build_rules

async def fetch_expiry(context, case):
    return {result}

EXPIRY = Collector({key!r}, "licences", date, fetch_expiry, build_rules("list", "acme.example", "licences"))

@analyzer(collectors=[EXPIRY, DEPENDENCIES], applies_to={applies_to})
def licence_expired(case):
    return dict(cause=f"expired_{{case.get_result(EXPIRY).year}}", remedy="hand_over", weight=7, headline="", claims=())
"""


def write_collector_plugin(path, key="licence_expiry", result="date(2020, 1, 1)", applies_to="is_severe_workload"):
    path.write_text(COLLECTOR_PLUGIN.format(key=key, result=result, applies_to=applies_to))


async def test_plugin_analyzer_derives_cause_from_its_collector_result(plugin_file, fleet):
    write_collector_plugin(plugin_file)
    inject_fault(fleet, fleet.pods[:3], STUCK)
    assert (await run_triage(fleet)).verdict.cause == "expired_2020"


async def test_recording_with_plugin_result_replays_to_built_in_cause_without_plugin(plugin_file, fleet, monkeypatch):
    write_collector_plugin(plugin_file)
    inject_fault(fleet, fleet.pods[:3], STUCK)
    recordings = []
    await run_triage(fleet, replace(build_context(fleet), save_recording=recordings.append))
    recording = Recording.model_validate_json(recordings[0].model_dump_json())
    assert replay(recording)[0].cause == "expired_2020"
    monkeypatch.setattr(scoring, "load_plugin_analyzers", list)
    assert replay(recording)[0].cause == "stuck_pods"


@pytest.mark.parametrize("result", ["1 / 0", "'not a date'", "await asyncio.Event().wait()"])
async def test_failing_plugin_collector_is_reported_as_gap(plugin_file, fleet, monkeypatch, result):
    monkeypatch.setattr(plugins, "FETCH_TIMEOUT_SECONDS", 0.01)
    write_collector_plugin(plugin_file, result=result)
    inject_fault(fleet, fleet.pods[:3], STUCK)
    assert [gap.what for gap in (await run_triage(fleet)).verdict.gaps] == ["licences"]


@pytest.mark.parametrize("options", [{"key": "budgets"}, {"key": "gaps"}, {"applies_to": "lambda case: 1 / 0"}])
async def test_plugin_with_reserved_key_or_failing_predicate_blocks_plan(plugin_file, fleet, options):
    write_collector_plugin(plugin_file, **options)
    inject_fault(fleet, fleet.pods[:3], STUCK)
    report = await run_triage(fleet)
    assert report.verdict.cause == "unclear"
    assert report.plan is None


@pytest.mark.parametrize("include_plugins", [True, False])
def test_list_read_rules_includes_plugin_rule_only_with_include_plugins(plugin_file, include_plugins):
    write_collector_plugin(plugin_file)
    rules = list_read_rules(include_plugins=include_plugins)
    assert (RbacRule("list", "acme.example", "licences") in rules) == include_plugins
