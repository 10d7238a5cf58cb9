import re
from datetime import timedelta
from pathlib import Path

import pytest

from bot.errors import UsageError
from bot.settings.loader import load_settings
from bot.settings.page import fill_tables, iter_documented_keys

SETTINGS_PAGE = Path(__file__).parents[2] / "docs/settings.md"
VALID_YAML = """cluster: prod
approvers: [U0ALICE, S0SRE]
prometheus:
  url: http://prometheus:9090
fix:
  approval_ttl: 10m
"""


def load_from_text(text, encoding="utf-8"):
    Path("triaged.yaml").write_bytes(text.encode(encoding))
    return load_settings()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (VALID_YAML.replace("\n", "\r\n"), "utf-8-sig"),
        (VALID_YAML, "utf-16"),
        (VALID_YAML.replace("[U0", "&sre [U0") + "loki:\n  url:\n", "utf-8"),
        (VALID_YAML.replace("prometheus:\n  url", "Prometheus:\n  URL").replace("10m", "10 M"), "utf-8"),
        (VALID_YAML.replace("[U0ALICE, S0SRE]", "u0alice, S0SRE") + "slack:\n", "utf-8"),
        (VALID_YAML.replace("10m", "600").replace("prod", "' prod '"), "utf-8"),
    ],
)
def test_settings_file_encoding_and_format_variants_load_equally(text, encoding):
    assert load_from_text(text, encoding) == load_from_text(VALID_YAML)


def test_environment_variables_override_file_per_key(monkeypatch):
    monkeypatch.setenv("TRIAGED_PROMETHEUS__TIMEOUT", "3")
    monkeypatch.setenv("TRIAGED_APPROVERS", '["U0BOB"]')
    monkeypatch.setenv("TRIAGED_WEBHOOKS__TOKEN", "12345\n")
    monkeypatch.setenv("TRIAGED_PORT", "tcp://10.96.0.7:8080")  # Kubernetes sets these for a Service
    monkeypatch.setenv("TRIAGED_SERVICE_HOST", "10.96.0.7")
    settings = load_from_text(VALID_YAML)
    assert settings.prometheus.url.host == "prometheus"
    assert settings.prometheus.timeout == timedelta(seconds=3)
    assert settings.approvers == (("U0BOB",))
    assert settings.webhooks.token.get_secret_value() == "12345"


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("promethues: {url: 'http://x'}", "promethues: there is no such key. Did you mean prometheus?"),
        ("slack: {chanel: x}", "Did you mean slack.channel?"),
        ("services: {web: {treshold: {}}}", "Did you mean services.web.thresholds?"),
        ("services: {web: {thresholds: {eror_ratio: 1%}}}", "Did you mean services.web.thresholds.error_ratio?"),
        ("services: {web: {error_ratio: 1%}}", "Did you mean services.web.thresholds.error_ratio?"),
        ("services: {a.b: {metrics: {backlogs: x}}}", "Did you mean services.a.b.metrics.backlog?"),
        ("namespaces: {shop: {approver: U0A}}", "Did you mean namespaces.shop.approvers?"),
        ("webhooks: {sources: {grafana: {secrte: hunter2}}}", "Did you mean webhooks.sources.grafana.secret?"),
        ("webhooks: {sources: {graphana: {secret: hunter2}}}", "no such source. Did you mean grafana?"),
        ("webhooks: {sources: {datadog: {secret: hunter2}}}", "datadog does not sign"),
        ("channel: C0ONCALL", "Did you mean slack.channel?"),
        ("slack: {approvers: [U0A]}", "Did you mean approvers?"),
        ("slack: {colour: red}", "The keys there are channel, api_url"),
        ("prometheus.url: http://x", "on a line of its own"),
        ("slack:\n  channel: #on-call", "line 2: YAML reads a bare #name as a comment"),
        ("namespaces:\n  shop: {}\n\xa0\xa0approvers: [U0A]", "line 3: this has a no-break space"),
        ("cluster:\xa0prod\nslack: {}", "line 1: this has a no-break space"),
        ("webhooks:\n  token: \u201chunter2\u201d", "line 2: these quotes are curly"),
        ("```yaml\ncluster: prod\n```", "line 1: remove this Markdown fence"),
        ("slack: {bot_token: hunter2}", "set the variable SLACK_BOT_TOKEN"),
        ("allow: {restart: [shop]}", "allow: this is the Helm chart's own"),
        ("prometheus: http://x", "prometheus: this is a section"),
        ("prometheus: {url: 'prometheus:9090'}", "prometheus.url: URL scheme should be 'http' or 'https'"),
        ("approvers: ['@alice']", "'@alice' is not a Slack id"),
        ("fix: {approval_ttl: soon}", "fix.approval_ttl: write a duration"),
        ("services: {web: {thresholds: {error_ratio: 5}}}", "services.web.thresholds.error_ratio"),
        ("database: {url: 'mysql://app:hunter2@db'}", "database.url: write sqlite"),
        ("fix: {protected_namespaces: kube-system istio-system}", "is not a namespace's name"),
        ("fix: {freezes: [weekends]}", "fix.freezes.0: write it as"),
        ("services: {shop/*: {second_approver: true}}", "services.shop/*: write name"),
        ("cluster: a\ncluster: b", "line 2: cluster is set twice"),
        ("webhooks:\n\ttoken: hunter2", "line 2"),
        ("prometheus:\n  password: !hunter2", "line 2: YAML gives a leading"),
        ("prometheus:\n  password: !hunter2!x", "line 2: YAML gives a leading"),
        ("prometheus:\n  password: *hunter2", "line 2: YAML gives a leading"),
        ("web:\n  token: &hunter2", "line 2: YAML gives a leading"),
        ("web:\n  token: #hunter2", "line 2: YAML reads a bare #"),
        ("web: {token:hunter2, token:hunter2}", "a key is set twice"),
        ("kubernetes: {namespace:shop}", "kubernetes: an entry has no value"),
        ("reports: {apprise: {mailtos://u:hunter2@example.com}}", "reports.apprise: an entry has no value"),
        ("namespaces:\n  pay:\n    approvers:\n    # - U0BOB", "namespaces.pay.approvers: it has no value"),
        ("namespaces:\n  shop:\n    channel: #Shop", "line 3: YAML reads a bare #name"),
        ("alertmanager: {silence_for: 2}", "or equal to 1 min. A number with no unit is seconds"),
        ("- a list", "must hold `key: value` lines"),
        ("_env_prefix: x", "no such key"),
    ],
)
def test_invalid_setting_error_has_cause_and_no_secret(text, expected_error):
    with pytest.raises(UsageError) as error:
        load_from_text(text)
    assert expected_error in str(error.value)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize("name", ["TRIAGED_PROMETHEUS_URL", "TRIAGED_PROMETEUS__URL", "TRIAGED_PROMETHEUS__URI"])
def test_misspelled_environment_variable_raises_with_suggestion(monkeypatch, name):
    monkeypatch.setenv(name, "http://prometheus:9090")
    with pytest.raises(UsageError, match=r"Did you mean (TRIAGED_PROMETHEUS__URL|prometheus.url)"):
        load_settings()


@pytest.mark.parametrize("scalar", ["0123", "1.10", "no", "1_000", "12:30", "2027-01-04", "0x1f"])
def test_ambiguous_yaml_scalar_loads_as_string(scalar):
    settings = load_from_text(f"cluster: {scalar}\nwebhooks:\n  token: {scalar}")
    assert settings.cluster == scalar
    assert settings.webhooks.token.get_secret_value() == scalar


def test_settings_page_matches_settings_models():
    page = SETTINGS_PAGE.read_text("utf-8")
    assert [str(key) for key in iter_documented_keys() if not key.field.description] == []
    assert page == fill_tables(page), "run `make settings`"
    assert [str(key) for key in iter_documented_keys() if page.count(f"\n| `{key}` |") != 1] == []


def test_documented_defaults_equal_real_defaults_and_examples_load(monkeypatch):
    page, defaults = SETTINGS_PAGE.read_text("utf-8"), load_settings()
    for key, default in re.findall(r"^\| `([a-z_.]+)` \| `(.+?)` \|", page, re.M):
        monkeypatch.setenv(f"TRIAGED_{key.replace('.', '__').upper()}", default)
    assert load_settings() == defaults
    for example in re.findall(r"```yaml\n(.*?)```", page, re.S):
        assert load_from_text(example) != defaults
