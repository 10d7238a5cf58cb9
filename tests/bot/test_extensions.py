"""Installs causes and actions in the tree as docs/extending.md describes: one file and one line each."""

import re
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from bot.cli.doctor.rbac_checks import check_read_permissions
from graphs import actions, causes
from graphs.errors import NotAllowedError
from graphs.incident.serializer import CheckpointSerializer
from graphs.models.recording import Recording
from graphs.recordings import replay
from graphs.verdicts import scoring
from helm.rbac import render_rules
from integrations.kubernetes import permissions
from tests.doc_examples import EXTENSION_PAGES
from tests.simulation import STUCK, build_context, inject_fault, run_triage

TRIAL_ANALYZER = re.search(
    r"(?s)## A cause that reads more data.*?```python\n(.*?)```",
    (Path(__file__).parents[2] / "docs/extending.md").read_text(),
)[1]


@pytest.fixture
def install_module(tmp_path, monkeypatch):
    def install_and_register(package, name, code):
        """Write `code` as module `name` of `package`, add `name` to `FILES`, and return the new namespace."""
        (directory := tmp_path / package.__name__).mkdir()
        (directory / f"{name}.py").write_text(code)
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(directory)])
        init_source = re.sub(r"(FILES = .*\n)", rf'\1    "{name}",\n', Path(package.__file__).read_text())
        exec(init_source, namespace := {"__name__": package.__name__})
        module_names.append(f"{package.__name__}.{name}")
        return namespace

    module_names = []
    yield install_and_register
    for module_name in module_names:
        del sys.modules[module_name]


@pytest.fixture(params=EXTENSION_PAGES)
def documented_extensions(request, install_module, monkeypatch):
    def install_example(package):
        pattern = rf"# {package.__name__.replace('.', '/')}/(\w+)\.py\n(.*?)```"
        return install_module(package, *re.search(pattern, EXTENSION_PAGES[request.param].read_text(), re.S).groups())

    monkeypatch.setitem(actions.ACTIONS, "renew", install_example(actions)["ACTIONS"]["renew"])
    monkeypatch.setattr(scoring, "CAUSES", install_example(causes)["CAUSES"])


async def test_documented_cause_and_action_fix_incident(documented_extensions, harness):
    failing_uids = inject_fault(
        harness.fleet, harness.fleet.pods[:3], replace(STUCK, log_line="ERROR certificate has expired")
    )
    await harness.send_alert()
    assert harness.headline.endswith("some pods hold an expired certificate, renew it")
    await harness.click_button("Renew certificates")
    assert "renewing" in harness.headline
    await harness.advance_time(minutes=5, step=30)
    assert harness.headline.endswith("fixed, 3 pods renewed")
    assert set(harness.fleet.evicted) == failing_uids
    assert [fix.action for fix in harness.fleet.lock.fixes] == ["renew"]


@pytest.fixture
def trial_analyzer(install_module, monkeypatch):
    monkeypatch.setattr(scoring, "CAUSES", install_module(causes, "isolated_pods", TRIAL_ANALYZER)["CAUSES"])


def add_policy(fleet, namespace="shop", labels=None):
    metadata = {"namespace": namespace, "name": "deny-all"}
    fleet.objects["networkpolicies"] = [{"metadata": metadata, "spec": {"podSelector": {"matchLabels": labels or {}}}}]


async def record_triage(fleet, **policy_options):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    add_policy(fleet, **policy_options)
    recordings = []
    report = await run_triage(fleet, replace(build_context(fleet), save_recording=recordings.append))
    return report, recordings[0]


@pytest.mark.parametrize(
    ("policy_options", "expected_cause"),
    [({}, "isolated"), ({"namespace": "other"}, "stuck_pods"), ({"labels": {"app": "other"}}, "stuck_pods")],
)
async def test_added_analyzer_decides_verdict_and_replay_reproduces_it(
    trial_analyzer, fleet, policy_options, expected_cause
):
    report, recording = await record_triage(fleet, **policy_options)
    assert report.verdict.cause == expected_cause
    assert replay(Recording.model_validate_json(recording.model_dump_json()))[0] == report.verdict


async def test_added_collector_with_forbidden_resource_reports_gap(trial_analyzer, fleet, monkeypatch):
    async def list_permitted_objects(schema, query):
        if schema.plural == "networkpolicies":
            raise NotAllowedError("It answered 403.")
        return await list_objects(schema, query)

    inject_fault(fleet, fleet.pods[:3], STUCK)
    context = build_context(fleet)
    list_objects = context.kubernetes.list_objects
    monkeypatch.setattr(context.kubernetes, "list_objects", list_permitted_objects)
    report = await run_triage(fleet, context)
    assert [gap.what for gap in report.verdict.gaps] == ["network policies"]


async def test_added_collector_result_round_trips_through_checkpoint_serializer(trial_analyzer, fleet):
    _, recording = await record_triage(fleet)
    serializer = CheckpointSerializer()
    observations = serializer.loads_typed(serializer.dumps_typed(recording.observations))
    (collector,) = scoring.CAUSES[0].collectors
    assert [policy.name for policy in collector.load_result(observations)] == ["deny-all"]


async def test_added_analyzer_stops_plan_that_resumes_from_checkpoint(trial_analyzer, harness):
    await harness.fail_three_pods()
    await harness.start_bot()
    add_policy(harness.fleet)
    await harness.click_button("Restart 3 pods")
    assert not harness.fleet.evicted
    assert "isolated" in harness.card.content


def test_added_collector_resource_is_included_in_chart_rbac_rules(trial_analyzer):
    assert '{"apiGroups": ["networking.k8s.io"], "resources": ["networkpolicies"], "verbs": ["list"]}' in render_rules()


async def test_doctor_without_permission_for_added_collector_resource_fails(trial_analyzer, monkeypatch):
    async def is_allowed(api, rule, namespace):
        return rule.resource != "networkpolicies"

    monkeypatch.setattr(permissions, "is_allowed", is_allowed)
    (result,) = await check_read_permissions(SimpleNamespace(in_cluster=True), "shop", is_namespace_scoped=False)
    assert result.level == "fail"
    assert "list networkpolicies" in result.text
