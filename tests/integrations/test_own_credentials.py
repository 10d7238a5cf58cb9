"""Tests that triaged's own credentials are masked by value, even without a preceding name."""

import json
from base64 import b64encode, urlsafe_b64encode
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from bot.settings.loader import build_settings
from graphs.errors import BackendError
from graphs.masking import MASK, mask_labels, mask_secrets
from graphs.masking.registry import RETAINED_ROTATIONS, SecretRegistry
from integrations.http.credentials import list_encodings, register_secrets
from integrations.kubernetes.api import KubernetesApi
from integrations.prometheus.client import PrometheusClient
from integrations.prometheus.settings import PrometheusSettings
from integrations.slack.errors import build_error
from tests.integrations.api_server import use_kubeconfig
from tests.support.stub_server import start_stub_server

pytestmark = pytest.mark.usefixtures("close_kubernetes_apis")

SECRET = "Zq7hunter2Xw9"
SIGNING_KEY = b64encode(SECRET.encode() * 2).decode()
MODEL = {"url": "http://model.test/v1", "name": "small"}
SETTINGS = [
    {"prometheus": {"token": SECRET}},
    {"prometheus": {"username": "app", "password": SECRET}},
    {"prometheus": {"url": f"http://app:{SECRET}@prometheus.test"}},
    {"prometheus": {"headers": {"X-Key": SECRET}}},
    {"prometheus": {"headers": {"X-Custom": SECRET}}},
    {"prometheus": {"headers": {"Authorization": f"Splunk {SECRET}"}}},
    {"prometheus": {"headers": {"Cookie": f"theme=dark; sid={SECRET}"}}},
    {"loki": {"token": SECRET}},
    {"loki": {"url": f"http://app:{SECRET}@loki.test"}},
    {"traces": {"token": SECRET}},
    {"alertmanager": {"token": SECRET}},
    {"database": {"url": f"postgresql://app:{SECRET}@db.test/triaged"}},
    {"database": {"url": f"postgresql://db.test/triaged?password={SECRET}"}},
    {"webhooks": {"token": SECRET}},
    {"webhooks": {"previous": SECRET}},
    {"webhooks": {"sources": {"grafana": {"secret": SECRET}}}},
    {"web": {"token": SECRET}},
    {"models": {"cheap": MODEL | {"token": SECRET}}},
    {"reports": {"apprise": {"chat": f"ntfy://{SECRET}/topic"}}},
    {"reports": {"webhook": {"url": f"https://hooks.test/in/{SECRET}", "secret": SIGNING_KEY}}},
]


def echo_credentials(request):
    credential = request.headers.get("Authorization", " ").split(" ")[-1] + request.headers.get("X-Key", "")
    return web.Response(status=403, text=f"cannot accept {credential} here")


@pytest.mark.parametrize("values", SETTINGS, ids=lambda values: json.dumps(values)[:60])
def test_configured_secret_is_masked_by_value(values):
    assert mask_secrets(f"refused {SECRET} twice") == f"refused {SECRET} twice"
    build_settings(values)
    assert mask_secrets(f"refused {SECRET} twice") == f"refused {MASK} twice"
    assert mask_labels({"note": SECRET}) == {"note": MASK}


def test_slack_error_masks_slack_credential(monkeypatch):
    monkeypatch.setenv("SLACK_SIGNING_SECRET", SECRET)
    build_settings({})
    assert str(build_error(f"bad_{SECRET}")) == f"Slack: bad_{MASK}."


def test_mask_labels_preserves_non_secret_setting_values():
    headers = {"X-Scope-OrgID": "payments-production-eu"}
    build_settings(
        {"database": {"url": "postgresql://app:postgres@db.test/orders"}, "prometheus": {"headers": headers}}
    )
    labels = {"pod": "postgres-0", "app": "postgres", "namespace": "payments-production-eu", "service": "orders"}
    assert mask_labels(labels) == labels


@given(st.text(st.characters(min_codepoint=33, max_codepoint=0x17F), min_size=16, max_size=60), st.binary(max_size=5))
def test_registry_masks_encoded_secret(secret, prefix):
    registry = SecretRegistry()
    registry.register_secrets("test", list_encodings([secret]))
    for encoded in (secret, quote(secret), quote_plus(secret), json.dumps(secret)[1:-1]):
        assert registry.mask_text(f" {encoded} ") == f" {MASK} "
    for encode in (b64encode, urlsafe_b64encode):
        masked = registry.mask_text(encode(prefix + secret.encode() + prefix).decode())
        assert len(masked.replace(MASK, "")) <= 2 * len(encode(prefix)) + 6


def test_secret_rotation_retains_recent_tokens_and_other_sources():
    register_secrets("settings", [SECRET])
    tokens = [f"Rotated{index}Value" for index in range(RETAINED_ROTATIONS + 1)]
    for token in tokens:
        register_secrets("file", [token])
    assert [mask_secrets(text) for text in (SECRET, *tokens)] == [MASK, tokens[0], *[MASK] * RETAINED_ROTATIONS]


@pytest.mark.parametrize("secret", [SECRET, "changeme"])
@pytest.mark.parametrize("field", ["token", "password", "headers", "token_file"])
async def test_prometheus_error_masks_echoed_credential(field, secret):
    Path("token").write_text(secret)
    values = {"token": secret, "password": secret, "headers": {"X-Key": secret}, "token_file": "token"}
    username = {"username": "app"} if field == "password" else {}
    async with start_stub_server() as server:
        server.respond = echo_credentials
        client = PrometheusClient(PrometheusSettings(url=server.address, **{field: values[field]}, **username))
        for rotated in (secret, secret[::-1]):
            Path("token").write_text(rotated)
            with pytest.raises(BackendError, match=r"cannot accept \[masked\] here"):
                await client.query_instant("up")


async def test_kubeconfig_token_is_masked_in_errors_and_other_text(monkeypatch):
    async with start_stub_server() as server:
        server.respond = echo_credentials
        use_kubeconfig(monkeypatch, server.address, token=SECRET)
        with pytest.raises(BackendError, match=r"cannot accept \[masked\] here"):
            await KubernetesApi(None, timedelta(seconds=5)).get_json("/api/v1/pods")
    assert mask_secrets(f"the proxy logged {SECRET}") == f"the proxy logged {MASK}"
