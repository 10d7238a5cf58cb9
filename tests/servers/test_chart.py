"""Tests of the chart: its templates with Helm, its alert rules with promtool and its receiver with amtool."""

import base64
import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from bot.models.jobs import Backlog, JobType
from bot.settings import Settings, SlackCredentials
from bot.settings.loader import load_settings
from bot.store.migrations import list_revisions
from bot.telemetry.metrics import Telemetry
from graphs.models.rbac import RbacRule
from graphs.rbac import list_read_rules
from helm import schema
from integrations.kubernetes import lease, permissions
from tests import doc_examples

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm/triaged"
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
TOOLS = Path(os.environ.get("LAB_HOME") or CACHE_DIRECTORY / "triaged-lab")
HELM, AMTOOL = TOOLS / "conda/bin/helm", TOOLS / "deb/usr/bin/amtool"
PROMTOOL = TOOLS / "metrics/prometheus/usr/bin/promtool"
REQUIRED_VALUES = {
    "cluster": "prod",
    "image": {"repository": "triaged"},
    "prometheus": {"url": "http://prometheus:9090"},
    "slack": {"channel": "#on-call", "bot_token": "planted-bot", "app_token": "planted-app"},
}
APPROVERS = {"approvers": ["U0ALICE"]}
MONITORING_VALUES = {"serviceMonitor": {"enabled": True}, "prometheusRule": {"enabled": True}}


def run_command(*command, stdin=""):
    env = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd()), "KUBECONFIG": os.devnull}
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60, env=env)


def run_helm(*command, **values):
    Path("required.yaml").write_text(json.dumps(REQUIRED_VALUES))
    return run_command(HELM, *command, CHART, "-n", "ops", "-f", "required.yaml", "-f", "-", stdin=json.dumps(values))


def render_chart(hooks=False, **values):
    result = run_helm("template", "triaged", **values)
    assert result.returncode == 0, result.stderr
    objects = filter(None, yaml.safe_load_all(result.stdout))
    return [
        manifest for manifest in objects if ("helm.sh/hook" in manifest["metadata"].get("annotations", {})) == hooks
    ]


def get_manifest(objects, kind):
    (match,) = (manifest for manifest in objects if manifest["kind"] == kind)
    return match


def get_pod_template(objects):
    return get_manifest(objects, "Deployment")["spec"]["template"]


def decode_secrets(objects):
    return {
        (manifest["metadata"]["name"], key): base64.b64decode(value).decode()
        for manifest in objects
        if manifest["kind"] == "Secret"
        for key, value in manifest["data"].items()
    }


def load_pod_settings(objects, monkeypatch):
    secrets = decode_secrets(objects)
    for variable in get_pod_template(objects)["spec"]["containers"][0]["env"]:
        if source := variable.get("valueFrom", {}).get("secretKeyRef"):
            monkeypatch.setenv(variable["name"], secrets.get((source["name"], source["key"]), ""))
    Path("mounted.yaml").write_text(secrets["triaged", "triaged.yaml"])
    return load_settings(Path("mounted.yaml"))


SERVICE_ACCOUNT = {"kind": "ServiceAccount", "name": "triaged", "namespace": "ops"}
AUTHENTICATED_USERS = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": "system:authenticated"}


def list_granted_permissions(objects, subject=SERVICE_ACCOUNT):
    """Return the permissions of `subject` as (rule, namespace or None for all, resource name if restricted) tuples."""
    roles = {
        (role["metadata"].get("namespace"), role["metadata"]["name"]): role
        for role in objects
        if role["kind"].endswith("Role")
    }
    granted = set()
    for binding in (manifest for manifest in objects if manifest["kind"].endswith("Binding")):
        assert binding["subjects"] in ([SERVICE_ACCOUNT], [AUTHENTICATED_USERS])
        if binding["subjects"] != [subject]:
            continue
        namespace = binding["metadata"].get("namespace")
        granted |= {
            (RbacRule(verb, *rule["apiGroups"], resource), namespace, *rule.get("resourceNames", ()))
            for rule in roles[namespace, binding["roleRef"]["name"]]["rules"]
            for resource in rule["resources"]
            for verb in rule["verbs"]
        }
    return granted


def test_chart_passes_strict_helm_lint():
    result = run_helm("lint", "--strict", webhooks={"token": "t"})
    assert result.returncode == 0, result.stdout


def test_chart_schema_and_app_version_are_up_to_date():
    assert schema.SCHEMA_FILE.read_text() == schema.render_schema(), "run `python -m helm.schema`"
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_default_chart_runs_one_hardened_pod_with_retained_sqlite_volume(monkeypatch):
    objects = render_chart()
    kinds = "ClusterRole ClusterRoleBinding Deployment PersistentVolumeClaim Secret Service ServiceAccount"
    assert sorted(manifest["kind"] for manifest in objects) == kinds.split()
    deployment, pod = get_manifest(objects, "Deployment")["spec"], get_pod_template(objects)["spec"]
    assert deployment["replicas"] == 1
    assert deployment["strategy"] == {"type": "Recreate"}
    assert pod["securityContext"]["runAsNonRoot"]
    assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    assert (
        get_manifest(objects, "PersistentVolumeClaim")["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    )
    settings = load_pod_settings(objects, monkeypatch)
    assert settings.cluster == "prod"
    assert settings.slack.channel == "#on-call"
    assert settings.database.is_shared is False
    assert SlackCredentials().app_token.get_secret_value() == "planted-app"


def test_default_chart_grants_only_read_permissions():
    assert list_granted_permissions(render_chart()) == {(rule, None) for rule in list_read_rules()}


@pytest.mark.parametrize("action", permissions.ACTION_RULES)
@pytest.mark.parametrize("namespaces", [["shop", "bank", "shop"], ["*"]])
def test_allowed_action_grants_permissions_in_listed_namespaces(action, namespaces):
    expected = {
        (rule, namespace if rule.is_namespaced and namespace != "*" else None)
        for rule in permissions.ACTION_RULES[action]
        for namespace in namespaces
    }
    if action == "cordon":
        (create, update), shared = permissions.LOCK_RULES, permissions.CORDON_LEASE
        expected |= {(create, shared.namespace), (update, shared.namespace, lease.build_lease_name(shared))}
    assert (
        list_granted_permissions(render_chart(allow={action: namespaces}, **APPROVERS))
        - list_granted_permissions(render_chart(**APPROVERS))
        == expected
    )


def test_approvers_grant_write_access_only_to_pause_lease():
    expected = {(rule, "default", "triaged-pause") for rule in permissions.LOCK_RULES}
    assert list_granted_permissions(render_chart(**APPROVERS)) - list_granted_permissions(render_chart()) == expected


def test_authenticated_users_can_read_only_pause_lease():
    get_leases = RbacRule("get", "coordination.k8s.io", "leases")
    objects = render_chart(allow={"restart": ["*"]}, **APPROVERS)
    assert list_granted_permissions(objects, AUTHENTICATED_USERS) == {(get_leases, "default", "triaged-pause")}
    assert list_granted_permissions(render_chart(), AUTHENTICATED_USERS) == set()


def test_namespace_scoped_chart_creates_no_cluster_wide_objects():
    objects = render_chart(kubernetes={"namespace": "shop"}, allow={"restart": ["shop"]}, **APPROVERS)
    assert {manifest["metadata"].get("namespace") for manifest in objects} == {"ops", "shop"}
    required_rules = (*list_read_rules(), *permissions.ACTION_RULES["restart"])
    pause_permissions = {(rule, "shop", "triaged-pause") for rule in permissions.LOCK_RULES}
    assert (
        list_granted_permissions(objects)
        == {(rule, "shop") for rule in required_rules if rule.is_namespaced} | pause_permissions
    )


def test_settings_file_as_chart_values_loads_identically_in_pod(monkeypatch):
    values = {
        "approvers": "U0ALICE, S0SHOP",
        "webhooks": {"max_bytes": 8_000_000, "token": "planted", "sources": {"pagerduty": {"secret": "123"}}},
        "thresholds": {"error_ratio": "2%", "memory_ratio": 0.85},
        "fix": {"protected_namespaces": [], "approval_ttl": "10m"},
        "namespaces": {"vendor": {"approvers": []}},
        "services": {"shop/web": {"second_approver": True, "metrics": {"backlog": 'sum(q{a=~"<b>&\\\\."})'}}},
        "server": {"port": 9000},
        "loki": None,
    }
    file_values = (
        values | {key: REQUIRED_VALUES[key] for key in ("cluster", "prometheus")} | {"slack": {"channel": "#on-call"}}
    )
    Path("plain.yaml").write_text(json.dumps(file_values))
    expected = load_settings(Path("plain.yaml"))
    objects = render_chart(**values, kubernetes={"context": "laptop"})
    assert load_pod_settings(objects, monkeypatch) == expected
    assert get_pod_template(objects)["spec"]["containers"][0]["ports"] == [{"name": "http", "containerPort": 9000}]


def build_secret_markers(node, definitions, path="planted"):
    """Return chart values that contain only a unique marker for each SecretStr field under the schema `node`."""
    if "$ref" in node:
        return build_secret_markers(definitions[node["$ref"].rpartition("/")[2]], definitions, path)
    if node.get("writeOnly"):
        return f"postgresql://{path}" if path.endswith("database.url") else path
    if "anyOf" in node:
        return next(
            filter(None, (build_secret_markers(value_schema, definitions, path) for value_schema in node["anyOf"])),
            None,
        )
    if "items" in node:
        return (item := build_secret_markers(node["items"], definitions, path)) and [item]
    value_schema = node.get("additionalProperties") or next(iter(node.get("patternProperties", {}).values()), None)
    keys = node.get("properties") or ({"any": value_schema} if isinstance(value_schema, dict) else {})
    return {key: marker for key in keys if (marker := build_secret_markers(keys[key], definitions, f"{path}.{key}"))}


def test_secret_settings_render_only_into_kubernetes_secrets():
    model = Settings.model_json_schema()
    values = build_secret_markers(model, model["$defs"]) | {"slack": {"signing_secret": "planted.signing"}}
    markers = set(re.findall(r"planted[\w.-]+", json.dumps([values, REQUIRED_VALUES])))
    assert {
        "planted.webhooks.sources.any.secret",
        "planted.prometheus.headers.any",
        "planted.reports.apprise.any",
        "planted-bot",
    } < markers
    dry_run = run_helm("install", "triaged", "--dry-run=client", **values)
    assert dry_run.returncode == 0
    assert "planted" not in dry_run.stdout
    assert set(re.findall(r"planted[\w.-]+", "\n".join(decode_secrets(render_chart(**values)).values()))) == markers


@pytest.mark.parametrize(
    ("change", "expects_rollout"),
    [
        ({}, False),
        (APPROVERS, True),
        ({"slack": {"bot_token": "new"}}, True),
        ({"webhooks": {"token": "new"}}, True),
        ({"serviceMonitor": {"enabled": True}}, False),
    ],
)
def test_pod_template_changes_only_when_mounted_settings_change(change, expects_rollout):
    assert (get_pod_template(render_chart(**change)) != get_pod_template(render_chart())) == expects_rollout


@pytest.mark.parametrize(
    ("values", "expected_code", "expected_output"),
    [({}, 0, "can be used"), ({"fix": {"approval_ttl": "soon"}}, 2, "Wrong setting fix.approval_ttl")],
)
def test_upgrade_check_uses_own_secret_and_fails_on_invalid_value(values, expected_code, expected_output):
    hooks = render_chart(hooks=True, **values)
    (container,), secrets = get_manifest(hooks, "Job")["spec"]["template"]["spec"]["containers"], decode_secrets(hooks)
    sources = {
        variable["name"]: variable["valueFrom"]["secretKeyRef"]
        for variable in container["env"]
        if "valueFrom" in variable
    }
    env = {name: secrets[source["name"], source["key"]] for name, source in sources.items()}
    Path("triaged.yaml").write_text(secrets["triaged-check", "triaged.yaml"])
    command = [sys.executable, "-c", "from bot.cli import app; app()", *container["args"]]
    result = subprocess.run(command, env=env | {"PYTHONPATH": str(ROOT)}, capture_output=True, text=True, timeout=60)
    assert result.returncode == expected_code, result.stderr
    assert expected_output in result.stdout + result.stderr, result.stderr
    assert not list(Path().glob("*.db"))


def test_upgrade_check_shares_security_context_but_not_service_or_volume():
    values = {"existingSecrets": {"SLACK_BOT_TOKEN": {"name": "mine"}}, "nodeSelector": {"pool": "ops"}}
    objects, check = render_chart(**values), get_manifest(render_chart(hooks=True, **values), "Job")["spec"]["template"]
    spec, server = check["spec"], get_pod_template(objects)["spec"]
    assert all(spec[key] == server[key] for key in ("securityContext", "nodeSelector"))
    for key in ("image", "securityContext", "volumeMounts"):
        assert spec["containers"][0][key] == server["containers"][0][key]
    assert [variable for variable in spec["containers"][0]["env"] if "mine" in str(variable)]
    assert not get_manifest(objects, "Service")["spec"]["selector"].items() <= check["metadata"]["labels"].items()
    assert {"name": "data", "emptyDir": {}} in spec["volumes"]
    assert render_chart(hooks=True, upgradeCheck=False) == []


@pytest.mark.parametrize("revision", ["", list_revisions()[0]])
def test_postgresql_upgrade_stops_old_replicas_unless_schema_is_known_to_be_current(revision):
    values = {"database": {"url": "postgresql://db/x"}, "deployedSchemaRevision": revision}
    assert get_manifest(render_chart(**values), "Deployment")["spec"]["strategy"] == {"type": "Recreate"}
    assert get_manifest(render_chart(hooks=True, **values), "Job")


def test_postgresql_upgrade_is_rolling_without_hook_when_schema_is_current():
    values = {"database": {"url": "postgresql://db/x"}, "deployedSchemaRevision": list_revisions()[-1]}
    assert (
        get_manifest(render_chart(**values), "Deployment")["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    )
    assert render_chart(hooks=True, **values) == []


def test_helm_template_without_cluster_generates_no_token():
    first, second = (run_helm("template", "triaged").stdout for _ in range(2))
    assert first == second
    assert "kubectl create secret generic triaged-webhook -n ops" in first


def test_existing_secrets_replace_credentials_in_values():
    existing_secrets = {
        name: {"name": "mine"} for name in ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "TRIAGED_WEBHOOKS__TOKEN")
    }
    existing_secrets["TRIAGED_DATABASE__URL"] = {"name": "postgres", "key": "uri"}
    objects = render_chart(existingSecrets=existing_secrets, slack={"bot_token": "", "app_token": ""}, replicas=3)
    assert list(decode_secrets(objects)) == [("triaged", "triaged.yaml")]
    env = get_pod_template(objects)["spec"]["containers"][0]["env"]
    sources = {variable["name"]: variable["valueFrom"]["secretKeyRef"] for variable in env if "valueFrom" in variable}
    assert sources == {name: {"key": name} | source for name, source in existing_secrets.items()}


def test_postgresql_replicas_render_disruption_budget_without_volume():
    objects = render_chart(replicas=2, database={"url": "postgresql://db/triaged"})
    assert "PersistentVolumeClaim" not in {manifest["kind"] for manifest in objects}
    deployment = get_manifest(objects, "Deployment")["spec"]
    assert get_manifest(objects, "PodDisruptionBudget")["spec"]["selector"] == deployment["selector"]


def test_ingress_exposes_only_incident_pages_and_sets_web_url(monkeypatch):
    objects = render_chart(ingress={"enabled": True, "host": "triaged.example", "tlsSecret": "tls"})
    assert [route["path"] for route in get_manifest(objects, "Ingress")["spec"]["rules"][0]["http"]["paths"]] == [
        "/incidents"
    ]
    assert str(load_pod_settings(objects, monkeypatch).web.url) == "https://triaged.example/"


def test_network_policy_restricts_egress_only_if_set_and_allows_dns():
    policy = {"enabled": True, "from": [{"podSelector": {}}]}
    assert get_manifest(render_chart(networkPolicy=policy), "NetworkPolicy")["spec"]["policyTypes"] == ["Ingress"]
    spec = get_manifest(render_chart(networkPolicy=policy | {"egress": [{"ports": [{"port": 443}]}]}), "NetworkPolicy")[
        "spec"
    ]
    assert [rule["ports"][0]["port"] for rule in spec["egress"]] == [53, 443]


def test_scheduling_and_extra_values_render_into_pod():
    placement = {"nodeSelector": {"pool": "ops"}, "tolerations": [{"key": "ops"}], "imagePullSecrets": [{"name": "p"}]}
    volume, mount = {"name": "ca", "configMap": {"name": "ca"}}, {"name": "ca", "mountPath": "/ca"}
    variable, metadata = {"name": "HTTPS_PROXY", "value": "proxy"}, {"team": "sre"}
    extras = {"extraVolumes": [volume], "extraVolumeMounts": [mount], "extraEnv": [variable]}
    pod = get_pod_template(render_chart(**placement, **extras, podLabels=metadata, podAnnotations=metadata))
    spec, (container,) = pod["spec"], pod["spec"]["containers"]
    assert {key: spec[key] for key in placement} == placement
    assert spec["volumes"][-1] == volume
    assert container["volumeMounts"][-1] == mount
    assert container["env"][-1] == variable
    assert pod["metadata"]["labels"]["team"] == pod["metadata"]["annotations"]["team"] == "sre"


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"cluster": ""}, "cluster is required"),
        ({"image": {"repository": ""}}, "No image is published"),
        ({"prometheus": None}, "prometheus.url is required"),
        ({"slack": None}, "slack.channel is required"),
        ({"slack": {"bot_token": ""}}, "slack.bot_token is required"),
        ({"slack": {"app_token": ""}}, "slack.app_token (Socket Mode) or"),
        ({"replicas": 2}, "need PostgreSQL"),
        ({"database": {"url": "sqlite:////var/triaged.db"}}, "a SQLite file on the volume"),
        ({"database": {"url": "postgres://db/x"}, "persistence": {"existingClaim": "old"}}, "only for SQLite"),
        ({"prometheus": {"url": "http://localhost:9090"}}, "prometheus.url is on localhost"),
        ({"traces": {"tempo_url": "http://127.0.0.1:3200"}}, "traces.tempo_url is on localhost"),
        ({"server": {"host": "127.0.0.1"}}, "server.host must be"),
        ({"allow": {"restart": ["shop"]}}, "nobody may approve"),
        ({"allow": {"restart": ["kube-system"]}, **APPROVERS}, "fix.protected_namespaces"),
        ({"allow": {"scale": ["shop"]}, "rbac": {"create": False}, **APPROVERS}, "rbac.create is false"),
        ({"allow": {"scale": ["*"]}, "kubernetes": {"namespace": "shop"}, **APPROVERS}, "kubernetes.namespace is shop"),
        (
            {"allow": {"cordon": ["shop"]}, "kubernetes": {"namespace": "shop"}, **APPROVERS},
            "needs permissions on nodes",
        ),
        ({"serviceAccount": {"create": False}}, "serviceAccount.name is required"),
        ({"prometheusRule": {"enabled": True}}, "needs serviceMonitor.enabled"),
        ({"networkPolicy": {"enabled": True}}, "networkPolicy.from is empty"),
        ({"ingress": {"enabled": True}}, "ingress.host is required"),
        ({"ingress": {"enabled": True, "host": "h", "paths": ["/slack/events"]}}, "needs slack.signing_secret"),
        ({"ingress": {"paths": ["/"]}}, "/ingress/paths/0"),
        ({"allow": {"reboot": ["shop"]}}, "'reboot' not allowed"),
        ({"allow": {"restart": True}}, "want array"),
        ({"image": {"tag": 20270104}}, "'/image/tag': got number"),
        ({"cluster": 1.10}, "'/cluster': got number"),
        ({"prometheus": {"password": 83}}, "'/prometheus/password': got number"),
        ({"namespaces": {"pay": {"approvers": None}}}, "namespaces.pay.approvers has no value"),
        ({"services": {"web": {"channel": None}}}, "services.web.channel has no value"),
        ({"reports": {"apprise": {"json://planted": None}}}, "reports.apprise has an entry with no value"),
        ({"approvers": [""], "allow": {"restart": ["shop"]}}, "nobody may approve"),
        ({"ingress": {"enabled": True, "host": "https://a.example"}}, "must be a lowercase hostname"),
        ({"fullnameOverride": "Triaged"}, "must be a valid Service name"),
        ({"database": {"url": "postgresql://a:planted@localhost/d"}}, "database.url is on localhost"),
        ({"runbooks": {"directory": "./runbooks"}}, "is on no volume"),
        ({"aprovers": []}, "'aprovers' not allowed"),
        ({"services": {"web": {"thresholds": {"eror_ratio": 1}}}}, "'eror_ratio' not allowed"),
        ({"existingSecrets": {"SLACK_BOT_TOKEN": {"key": "k"}}}, "missing property 'name'"),
    ],
)
def test_invalid_chart_values_fail_with_reason(values, reason):
    result = run_helm("template", "triaged", **values)
    assert result.returncode == 1, result.stderr
    assert reason in result.stderr, result.stderr
    assert "planted" not in result.stderr, result.stderr


def test_chart_treats_empty_list_or_url_as_unset(monkeypatch):
    empty = [""]  # the value that `--set 'key={}'` produces
    addresses = {section: {"url": ""} for section in ("alertmanager", "loki", "web")}
    teams = {"pay": {"approvers": empty}}
    objects = render_chart(approvers=empty, namespaces=teams, allow={"restart": empty, "cordon": empty}, **addresses)
    settings = load_pod_settings(objects, monkeypatch)
    assert list_granted_permissions(objects) == {(rule, None) for rule in list_read_rules()}
    assert settings.all_approvers == (())
    assert settings.alertmanager.url is None
    assert settings.web.url is None


def test_runbooks_mount_from_config_map_or_extra_volume(monkeypatch):
    objects = render_chart(runbooksConfigMap="ours", runbooks={"directory": "./on-a-laptop"})
    spec, directory = get_pod_template(objects)["spec"], load_pod_settings(objects, monkeypatch).runbooks.directory
    (name,) = (mount["name"] for mount in spec["containers"][0]["volumeMounts"] if mount["mountPath"] == str(directory))
    assert {"name": name, "configMap": {"name": "ours"}} in spec["volumes"]
    objects = render_chart(
        runbooks={"directory": "/git/docs"}, extraVolumeMounts=[{"name": "git", "mountPath": "/git/"}]
    )
    assert load_pod_settings(objects, monkeypatch).runbooks.directory == Path("/git/docs")


def test_quick_start_values_render_without_inline_token():
    Path("triaged.yaml").write_text(json.dumps(REQUIRED_VALUES | {"slack": {"channel": "C0ONCALL"}, "image": {}}))
    Path("values.yaml").write_text(doc_examples.read_example("setup.md", "yaml"))
    result = run_command(HELM, "template", "triaged", CHART, "-f", "triaged.yaml", "-f", "values.yaml")
    assert result.returncode == 0, result.stderr


def test_chart_with_only_namespace_approvers_grants_eviction_permission():
    teams = {"namespaces": {"bank": None, "shop": APPROVERS}}
    assert (permissions.EVICTION_RULES[0], "shop") in list_granted_permissions(
        render_chart(allow={"restart": ["shop"]}, **teams)
    )


@pytest.mark.parametrize(("label", "receivers"), [("team=db", "triaged,db"), ("team=web", "triaged,pager")])
def test_receiver_in_chart_notes_preserves_existing_routes(label, receivers):
    notes = run_helm("install", "triaged", "--dry-run=client").stdout.partition("NOTES:")[2]
    config = yaml.safe_load(re.search(r"^route:.*?THE_TOKEN}", notes, re.S | re.M)[0])
    assert config["receivers"][0]["webhook_configs"][0]["url"] == "http://triaged.ops.svc:8080/webhooks/alertmanager"
    config["route"]["receiver"] = "pager"
    config["route"]["routes"].insert(1, {"receiver": "db", "matchers": ["team=db"]})
    config["receivers"] += [{"name": "pager"}, {"name": "db"}]
    Path("alertmanager.yml").write_text(yaml.safe_dump(config))
    result = run_command(AMTOOL, "config", "routes", "test", "--config.file=alertmanager.yml", label)
    assert result.stdout.strip() == receivers, result.stderr


def build_input_series(alert_name):
    """Return 36 minutes of the bot's metrics with operator labels. The fault for `alert_name` starts at minute 20."""
    telemetry, series = Telemetry(), {}
    for minute in range(36):
        active_alert = alert_name if minute >= 20 else None
        telemetry.record_health("slack", ConnectionError("refused") if active_alert == "TriagedPartFailing" else None)
        job_type = JobType.INBOX
        telemetry.job_failures.labels(job_type).inc(active_alert == "TriagedJobsFailing")
        if active_alert == "TriagedRefusesRequests" and minute == 30:
            telemetry.requests_refused.labels(401).inc()
        text = telemetry.render_metrics(
            {job_type: Backlog(size=1, age_seconds=90 if active_alert == "TriagedBehind" else 1)}
        ).decode()
        samples = [sample[:3] for family in text_string_to_metric_families(text) for sample in family.samples]
        for name, labels, value in [*samples, ("up", {}, int(active_alert != "TriagedDown"))]:
            pairs = ",".join(f'{k}="{v}"' for k, v in (labels | {"namespace": "ops", "service": "triaged"}).items())
            series.setdefault(f"{name}{{{pairs}}}", ["_"] * minute).append(f"{value:f}")
    return [{"series": name, "values": " ".join(values)} for name, values in series.items()]


def test_each_alert_rule_fires_only_for_own_fault():
    rules = get_manifest(render_chart(**MONITORING_VALUES), "PrometheusRule")["spec"]
    Path("rules.yml").write_text(yaml.safe_dump(rules))
    cases = [
        {
            "interval": "1m",
            "input_series": build_input_series(alert_name),
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "35m",
                    "exp_samples": [{"labels": f'{{alertname="{alert_name}"}}', "value": 1}] if alert_name else [],
                }
            ],
        }
        for alert_name in [None, *(rule["alert"] for rule in rules["groups"][0]["rules"])]
    ]
    Path("cases.yml").write_text(yaml.safe_dump({"rule_files": ["rules.yml"], "tests": cases}))
    result = run_command(PROMTOOL, "test", "rules", "cases.yml")
    assert result.returncode == 0, result.stdout + result.stderr


def test_service_monitor_selects_service_and_port():
    objects = render_chart(**MONITORING_VALUES)
    service, monitor = get_manifest(objects, "Service"), get_manifest(objects, "ServiceMonitor")["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]
