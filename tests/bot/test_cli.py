import asyncio
import json
import re
from contextlib import nullcontext
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from typer.testing import CliRunner

from bot.cli import app
from bot.store import Store
from bot.store.schema import metadata
from integrations.simulated.scenarios import SCENARIOS
from tests.simulation import STUCK, add_call_chain, build_context, inject_fault
from tests.support.scenario_trials import EXPECTED

DOCS = Path(__file__).parents[2] / "docs"


def run_cli(*args, stdin=""):
    return CliRunner().invoke(app, args, input=stdin, catch_exceptions=False)


@pytest.fixture
def simulated_backends(fleet, monkeypatch):
    """Connect `check` to the simulated fleet, and make its sleep advance the virtual clock."""

    async def advance_clock(seconds):
        fleet.clock.advance(seconds=seconds)

    monkeypatch.setattr(
        "bot.bootstrap.backends.connect_backends", lambda settings: nullcontext(build_context(fleet, settings))
    )
    monkeypatch.setattr("bot.cli.check.sleep", advance_clock)


@pytest.mark.parametrize(
    ("args", "stdin", "eviction_count"), [(["--yes"], "", 3), ([], " Y\n", 3), ([], "n\n", 0), ([], "", 0)]
)
def test_demo_restarts_only_after_confirmation(args, stdin, eviction_count):
    result = run_cli("demo", *args, stdin=stdin)
    assert result.exit_code == 0
    assert "SIMULATED" in result.stdout
    assert f"saw {eviction_count} evictions" in result.stdout
    assert ("fixed, 3 pods restarted" in result.stdout) == bool(eviction_count)


@pytest.mark.parametrize("name", SCENARIOS)
def test_demo_completes_every_scenario(name):
    output = run_cli("demo", name.upper(), "--yes").stdout
    is_fixable = bool(EXPECTED.get(name, (None, None))[1]) or name == "deep-fault"  # deep-fault is fixed at its origin
    assert (": fixed" in output) == is_fixable
    assert ("saw 0 evictions and 0 edits" in output) == (not is_fixable and name != "sick-replacement")


def test_replay_offline_reproduces_verdict(simulated_backends, fleet):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    live = json.loads(run_cli("check", "order-service", "--json", "--record", "check.json").stdout)
    run_cli("check", "order-service", "--fix", stdin="n")
    run_cli("incidents", "1", "--record", "incident.json")
    fleet.prometheus_up = fleet.kubernetes_up = False
    for file in ("check.json", "incident.json"):
        result = run_cli("replay", file, "--json")
        replayed = json.loads(result.stdout)
        assert result.exit_code == 1
        assert all(replayed[key] == live[key] for key in ("cause", "suspects", "action", "evidence"))
    assert "The verdict then was the same" in run_cli("replay", "check.json").stdout

    recorded = Path("check.json").read_text()
    for text, expected_error in [
        (recorded[:99], "not JSON"),
        ("{}", "not a recording"),
        (recorded.replace('"version":2', '"version":9'), "Upgrade"),
    ]:
        Path("bad.json").write_text(text)
        assert expected_error in run_cli("replay", "bad.json").stderr


def test_check_fix_with_pod_option_evicts_only_that_pod(simulated_backends, fleet):
    inject_fault(fleet, fleet.pods[:3], STUCK)
    selected_pod, healthy_pod = fleet.pods[0], fleet.pods[5]
    assert "the plan omits" in run_cli("check", "order-service", "--fix", "--pod", healthy_pod.name, stdin="y").stderr
    assert run_cli("check", "order-service", "--fix", "--pod", selected_pod.name, stdin="y").exit_code == 1
    assert fleet.evicted == [selected_pod.uid]


def test_check_reports_verdict_in_json_and_exit_code(simulated_backends, fleet):
    assert run_cli("check", "Order-Service", "-n", "shop").exit_code == 0
    inject_fault(fleet, fleet.pods[:3], STUCK)
    result = run_cli("check", "order-service", "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1
    assert report["target"] == {"namespace": "shop", "kind": "Deployment", "name": "order-service"}
    assert report["severe"] is True
    assert report["cause"] == "stuck_pods"
    assert report["action"] == "restart"
    assert set(report["suspects"]) == {pod.name for pod in fleet.pods[:3]}
    assert all(claim.keys() >= {"text", "source", "at"} for claim in report["evidence"])
    fleet.prometheus_up = False
    assert run_cli("check", "order-service").exit_code == 2
    assert fleet.evicted == []
    assert list(Path().iterdir()) == []


def test_check_fix_changes_only_origin_workload(simulated_backends, fleet):
    *_, ledger = add_call_chain(fleet, "payments", "ledger")
    failing_uids = inject_fault(ledger, ledger.pods[:1], STUCK)
    result = run_cli("check", "order-service", "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1
    assert report["action"] == "none"
    assert report["origin"]["name"] == "shop/ledger"
    assert report["followed"]["target"]["name"] == "ledger"
    assert report["followed"]["action"] == "restart"
    assert "triaged check shop/deployment/ledger --fix" in run_cli("check", "order-service").stdout
    assert run_cli("check", "order-service", "--fix", stdin="y\n").exit_code == 0
    assert fleet.evicted == []
    assert set(ledger.evicted) == failing_uids


def test_check_fix_prompts_restarts_and_stores_report(simulated_backends, fleet):
    failing_uids = inject_fault(fleet, fleet.pods[:3], STUCK)
    assert run_cli("check", "order-service", "--fix").exit_code == 1
    assert fleet.evicted == []
    result = run_cli("check", "order-service", "--fix", "--json", stdin="y\n")
    assert result.exit_code == 0
    assert json.loads(result.stdout)["status"] == "fixed"
    assert set(fleet.evicted) == failing_uids

    assert re.search("2 .*fixed.*\n.*1 .*denied", run_cli("incidents").stdout)
    report = run_cli("incidents", "2").stdout
    sections = ["What happened", "Decision", "What changed", "Before and after", "Timeline", "Evidence"]
    assert all(f"## {section}" in report for section in sections)
    record = json.loads(run_cli("incidents", "2", "--json").stdout)
    assert {change["uid"] for change in record["changes"]} == failing_uids
    assert record["before"]["error_ratio"] > 0.1 > 0.01 > record["after"]["error_ratio"]
    assert "pool exhausted" in run_cli("incidents", "2", "--logs").stdout
    assert "no incident 3" in run_cli("incidents", "3").stderr


def test_interrupted_fix_reports_changes_and_releases_lock(simulated_backends, fleet, monkeypatch):
    async def raise_cancelled(_):
        raise asyncio.CancelledError

    monkeypatch.setattr("bot.cli.check.sleep", raise_cancelled)
    inject_fault(fleet, fleet.pods[:3], STUCK)
    result = run_cli("check", "order-service", "--fix", stdin="y\n")
    assert result.exit_code == 1
    assert len(fleet.evicted) == 1
    assert fleet.lock.holder is None
    assert "stopped it" in result.stdout
    assert result.stdout.count("untouched") == 2


def test_check_with_unknown_service_suggests_name(simulated_backends):
    result = run_cli("check", "order-servce")
    assert result.exit_code == 2
    assert "Did you mean: shop/order-service?" in result.stderr


@pytest.mark.parametrize(
    ("args", "environment", "expected_error"),
    [
        (["check", "web"], {}, "prometheus.url is not set"),
        (["check", "web"], {"TRIAGED_PROMETHEUS__URL": "http://127.0.0.1:1", "KUBECONFIG": "none"}, "credentials"),
        (["check", "web", "--config", "missing.yaml"], {}, "Cannot read missing.yaml"),
        (["serve"], {"TRIAGED_SERVER__PORT": "http"}, "server.port"),
        (["serve"], {}, "webhooks.token"),
        (["serve"], {"SLACK_BOT_TOKEN": " "}, "SLACK_BOT_TOKEN"),
        (["incidents"], {}, "There is no database"),
        (["demo", "nope"], {}, "stuck-pods"),
    ],
)
def test_usage_error_prints_cause_without_traceback(monkeypatch, args, environment, expected_error):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    result = run_cli(*args)
    assert result.exit_code == 2
    assert expected_error in result.stderr


def test_invalid_database_file_is_reported_and_not_modified():
    Path("triaged.db").write_text("my notes " * 100)
    assert "not a database" in run_cli("incidents").stderr
    assert Path("triaged.db").read_text() == "my notes " * 100


def test_migrations_match_schema(database):
    def is_project_object(name, kind, parents):
        return kind != "table" or not name.startswith(("checkpoint", "procrastinate"))

    store = Store(database)
    with store.database.driver.engine.connect() as connection:
        assert (
            compare_metadata(MigrationContext.configure(connection, opts={"include_name": is_project_object}), metadata)
            == []
        )
    store.close()


def test_graph_command_output_matches_docs():
    assert run_cli("graph").stdout in (DOCS / "architecture.md").read_text()
