"""`triaged doctor`, with one stub server for Kubernetes and the backends, and a fake Slack server."""

import re
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
import yaml
from aiohttp import web

from bot.store import Store
from bot.store.chat_messages import get_rejection_key
from bot.store.key_values import upsert_entry
from integrations.simulated.fleet import VirtualClock
from lab.ports import ReservedPort
from lab.slack import SlackStandIn
from tests.bot.cli_runner import run_cli
from tests.integrations.api_server import EMPTY_LIST, use_kubeconfig
from tests.support.stub_server import start_stub_server


def is_read_access(attributes):
    return attributes["verb"] in ("get", "list")


def build_vector_response(*series):
    return {"status": "success", "data": {"result": [{"metric": labels, "value": [1, "1"]} for labels in series]}}


@pytest.fixture
async def backends(monkeypatch):
    async def handle_request(request):
        if request.path.endswith("/selfsubjectaccessreviews"):
            return {"status": {"allowed": server.allows((await request.json())["spec"]["resourceAttributes"])}}
        if request.path.endswith("/deployments"):
            workloads = [
                workload
                for workload in server.workloads
                if "/namespaces/" not in request.path or workload[0] in request.path
            ]
            return EMPTY_LIST | {
                "items": [
                    {"metadata": {"namespace": namespace, "name": name, "uid": name}} for namespace, name in workloads
                ]
            }
        if request.path == "/prometheus/api/v1/query":
            return build_vector_response()
        return server.replies.get(
            request.path, EMPTY_LIST if request.path.startswith("/api") else web.Response(status=404)
        )

    def write_settings(**overrides):
        urls = {name: {"url": f"{server.address}/{name}"} for name in ("prometheus", "alertmanager", "loki")}
        defaults = {"cluster": "prod", "approvers": ["U0ALICE", "S0SRE"], "webhooks": {"token": "hunter2"}}
        traces = {"traces": {"tempo_url": f"{server.address}/tempo"}}
        Path("triaged.yaml").write_text(yaml.safe_dump(urls | traces | defaults | overrides))

    async with start_stub_server() as server, SlackStandIn() as slack:
        server.respond, server.allows, server.configure, server.slack = (
            handle_request,
            is_read_access,
            write_settings,
            slack,
        )
        server.workloads = [("shop", "web"), ("data", "importer")]
        server.replies = {
            "/version": {"gitVersion": "v1.34.3"},
            "/alertmanager/api/v2/receivers": [{"name": "triaged"}],
            "/alertmanager/api/v2/alerts": [{"labels": {"cluster": "Prod"}}],
            "/loki/loki/api/v1/labels": {"data": ["namespace", "pod", "container"]},
            "/tempo/api/search": {"traces": []},
        }
        slack.groups = {"S0SRE": ["U0BOB"]}
        for name, value in slack.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        use_kubeconfig(monkeypatch, server.address)
        write_settings()
        yield server


async def run_doctor(*args):
    """Run `triaged doctor` with `args`, and return its output with each result and its remedy on one line.

    Assert that each failure and warning has a remedy, and that the exit code is 1 only if a check failed.
    """
    result = await run_cli("doctor", *args)
    entries = re.findall(r"^(?:ok|off|warn|fail) .*(?:\n {19}.*)*", result.stdout, re.M)
    assert all("\n" in entry for entry in entries if entry.startswith(("fail", "warn")))
    assert result.exit_code == any(entry.startswith("fail") for entry in entries)
    assert "hunter2" not in result.output
    return "\n".join(" ".join(entry.split()) for entry in entries)


def list_failed_checks(output):
    return re.findall(r"^fail (\w+)", output, re.M)


async def test_doctor_with_valid_read_only_setup_passes_without_writes(backends):
    output = await run_doctor()
    assert list_failed_checks(output) == []
    subjects = "Kubernetes Reading Prometheus Alertmanager Loki Traces Database Slack Socket Scopes Channel Approvers"
    assert set(re.findall(r"^ok (\w+)", output, re.M)) == {*subjects.split(), "Webhooks"}
    assert "off Fixes restart is off: may not create pods/eviction; create/update leases" in output
    assert "warn Signals no request metrics for 2 of 2" in output

    assert sorted(map(str, Path().iterdir())) == ["kubeconfig", "triaged.yaml"]
    assert all(request.method == "GET" or request.path.endswith("accessreviews") for request in backends.requests)
    assert backends.slack.calls == [
        "auth.test",
        "apps.connections.open",
        "conversations.history",
        "usergroups.users.list",
    ]
    assert backends.slack.history == []
    assert backends.slack.rejections == []
    assert backends.slack.connection_count == 0


async def test_doctor_with_every_backend_misconfigured_reports_each_failure(backends, monkeypatch):
    with ReservedPort() as port:
        monkeypatch.setenv("KUBECONFIG", "missing")
        monkeypatch.setenv("SLACK_BOT_TOKEN", "xoxb-hunter2")
        monkeypatch.setenv("SLACK_APP_TOKEN", backends.slack.bot_token)
        backends.replies = {"/loki/loki/api/v1/labels": web.Response(status=401), "/tempo/api/search": {"a": "page"}}
        backends.configure(prometheus={"url": f"http://me:hunter2@127.0.0.1:{port.number}"})
        Path("triaged.db").write_text("not a database, and long enough to tell" * 9)
        output = await run_doctor()
    assert list_failed_checks(output) == [
        "Kubernetes",
        "Prometheus",
        "Alertmanager",
        "Loki",
        "Traces",
        "Database",
        "Slack",
        "Socket",
    ]
    assert "Set loki.token, or loki.tenant" in output
    assert "path prefix in alertmanager.url" in output


@pytest.mark.parametrize("resource", ["rollouts", "kustomizations", "limitranges"])
async def test_doctor_only_warns_about_missing_optional_permission(backends, resource):
    backends.allows = lambda attributes: is_read_access(attributes) and attributes["resource"] != resource
    output = await run_doctor()
    assert list_failed_checks(output) == []
    assert re.search(f"^warn Reading .* {resource},", output, re.M)


async def test_doctor_reports_permissions_per_action_and_namespace(backends):
    def is_allowed(attributes):
        may_restart = attributes.get("namespace") == "shop" and attributes["verb"] in ("create", "update")
        return (is_read_access(attributes) and attributes["subresource"] != "log") or may_restart

    backends.allows = is_allowed
    output = await run_doctor()
    assert list_failed_checks(output) == ["Reading"]
    assert "may not get pods/log in all namespaces" in output
    assert "ok Fixes may restart in shop\noff Fixes rollback is off" in output


async def test_doctor_checks_cordon_lease_permission_by_name(backends):
    backends.allows = lambda attributes: (
        attributes["verb"] != "update"
        or attributes.get("namespace") == "shop"
        or (attributes.get("namespace"), attributes["name"]) == ("default", "triaged-node-cordon")
    )
    assert "ok Fixes may cordon in shop" in await run_doctor()


async def test_doctor_in_single_namespace_requires_no_cluster_read_access(backends):
    backends.allows = lambda attributes: attributes.get("namespace") == "shop"
    backends.configure(kubernetes={"namespace": "shop"})
    output = await run_doctor()
    assert list_failed_checks(output) == []
    assert "importer" not in output
    assert "ok Fixes may scale in shop\noff Fixes cordon is off: may not patch nodes" in output


async def test_doctor_reports_each_invalid_scope_channel_and_group(backends):
    backends.slack.scopes.remove("files:write")
    backends.slack.scopes.remove("commands")
    backends.slack.groups |= {"S0EMPTY": []}
    teams = {"a": {"channel": "C0OTHER"}, "b": {"channel": "C0GONE"}, "c": {"channel": "#team"}}
    backends.configure(namespaces=teams, services={"web": {"approvers": ["S0GONE", "S0EMPTY"]}})
    output = await run_doctor()
    assert list_failed_checks(output) == ["Scopes", "Channel", "Channel", "Approvers", "Approvers"]
    assert "warn Scopes files:write is missing, so threads have no charts" in output
    assert "not in C0OTHER (namespaces.a.channel) In that channel, type /invite @triaged" in output
    assert "warn Channel #team was not checked" in output


async def test_doctor_warns_about_receiver_and_label_mismatches(backends):
    backends.replies["/alertmanager/api/v2/receivers"] = [{"name": "pager"}]
    backends.replies["/alertmanager/api/v2/alerts"] = [{"labels": {"cluster": "prod-eu-1"}}]
    backends.replies["/loki/loki/api/v1/labels"] = {"data": ["namespace", "k8s_pod_name", "container"]}
    output = await run_doctor()
    assert "warn Alertmanager no receiver" in output
    assert "cluster label prod-eu-1, and would not be checked" in output
    assert "Set loki.pod_label to one of: container, k8s_pod_name, namespace" in output


async def test_doctor_validates_report_destinations_without_sending(backends):
    backends.configure(reports={"apprise": {"team": backends.address.replace("http", "json") + "/hunter2"}})
    assert "ok Reports reports.apprise.team: well formed" in await run_doctor()
    assert not any("hunter2" in request.path for request in backends.requests)
    backends.configure(reports={"apprise": {"team": "nonsense://hunter2"}})
    assert list_failed_checks(await run_doctor()) == ["Reports"]


async def test_doctor_with_1000_workloads_bounds_request_count(backends):
    backends.workloads = [(f"team-{number % 250}", f"app-{number}") for number in range(1000)]
    output = await run_doctor()
    assert len(set(re.findall(r"Signals (team-\d+)/", output))) == 40
    assert "960 more workloads not looked at" in output
    assert "150 more namespaces not asked about" in output
    assert len(backends.requests) < 300


async def test_doctor_with_one_invalid_metric_family_checks_other_workloads(backends):
    backends.configure(services={"web": {"metrics": {"family": "nope"}}})
    output = await run_doctor()
    assert "off Signals data/importer: none\nfail Signals shop/web: There is no metric family nope" in output


async def test_doctor_reads_database_in_use_without_migrating(backends, database):
    backends.configure(database={"url": database})
    assert "will create" in await run_doctor()
    assert "will create" in await run_doctor()
    with closing(Store(database)) as store, store.database.driver.acquire_server_lock():
        output = await run_doctor()
        assert "ok Database" in output
        assert "will create" not in output
        with store.database.driver.begin_transaction("write") as connection:
            connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
        assert "fail Database a later version" in await run_doctor()


async def test_doctor_reports_channel_that_rejected_last_post(backends, database):
    backends.configure(database={"url": database}, namespaces={"shop": {"channel": "C0TEAM"}})
    with closing(Store(database)) as store, store.database.driver.acquire_server_lock():
        for channel in ("C0ONCALL", "C0TEAM", "C0REMOVED"):
            await store.write(upsert_entry, get_rejection_key(channel, "C0ONCALL"), VirtualClock()(), "is_archived")
        output = await run_doctor()
    rejections = re.findall(r"^(\w+) Channel (\w+) rejected the last post, .*: is_archived", output, re.M)
    assert rejections == [("fail", "C0ONCALL"), ("warn", "C0TEAM")]


def install_fake_kubectl(script, monkeypatch):
    Path("kubectl").write_text(f"#!{sys.executable}\nimport signal, sys\n{script}\n")
    Path("kubectl").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))


async def test_doctor_reaches_cluster_address_through_port_forward(backends, monkeypatch):
    ready_line = f"Forwarding from 127.0.0.1:{urlsplit(backends.address).port} -> 9090"
    install_fake_kubectl(
        f"open('asked', 'w').write(' '.join(sys.argv[1:]))\nprint({ready_line!r}, flush=True)\nsignal.pause()",
        monkeypatch,
    )
    backends.configure(prometheus={"url": "http://mimir.monitoring.svc:80/prometheus"})
    assert "ok Prometheus http://mimir.monitoring.svc:80/prometheus, through kubectl port-forward" in await run_doctor()
    assert Path("asked").read_text() == "port-forward -n monitoring svc/mimir :80"
    assert [process for process in psutil.Process().children() if "port-forward" in process.cmdline()] == []


async def test_failed_port_forward_prints_command_and_variable(backends, monkeypatch):
    install_fake_kubectl("sys.exit('error: forbidden')", monkeypatch)
    backends.configure(prometheus={"url": "http://mimir.monitoring.svc:80/prometheus"})
    # Use the stub server as an HTTP proxy, so that the host name is not resolved.
    monkeypatch.setenv("http_proxy", backends.address)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    default_handler = backends.respond
    backends.respond = lambda request: web.Response(status=400) if "mimir" in request.host else default_handler(request)
    for output in (await run_doctor(), (await run_cli("check", "web")).stderr):
        assert "error: forbidden" in output
        assert "kubectl port-forward -n monitoring svc/mimir 19090:80" in output
        assert "export TRIAGED_PROMETHEUS__URL=http://127.0.0.1:19090/prometheus" in output


async def test_doctor_with_unreadable_ca_bundle_reports_slack_and_continues(backends, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "missing.pem")
    output = await run_doctor()
    assert "fail Slack REQUESTS_CA_BUNDLE: cannot read missing.pem" in output
    assert "ok Webhooks" in output
