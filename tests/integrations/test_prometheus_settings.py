from pathlib import Path

import pytest
from pydantic import ValidationError

from graphs.errors import BackendError
from integrations.prometheus.client import PrometheusClient
from integrations.prometheus.settings import PrometheusSettings, ServiceMetrics


@pytest.mark.parametrize(
    ("settings_class", "values", "expected_message"),
    [
        (PrometheusSettings, {"token": "a", "token_file": "b"}, "only one"),
        (PrometheusSettings, {"username": "a"}, "together"),
        (PrometheusSettings, {"token": "two\nlines"}, "one line"),
        (PrometheusSettings, {"headers": {"a b": "c"}}, "pattern"),
        (PrometheusSettings, {"cluster_label": "site"}, "needs cluster_value"),
        (PrometheusSettings, {"families": {"a": {}}}, "needs `requests`"),
        (PrometheusSettings, {"families": {"a": {"requests": "a{b}"}}}, "pattern"),
        (PrometheusSettings, {"families": {"a": {"requests": "a", "errors": "("}}}, "regular expression"),
        (PrometheusSettings, {"families": {"a": {"requests": "a", "match": ["inbound"]}}}, "write a matcher"),
        (ServiceMetrics, {"requests": "a"}, "together"),
        (ServiceMetrics, {"requests": "a", "errors": "b", "family": "http"}, "either"),
        (ServiceMetrics, {"latency": "a"}, "needs requests"),
        (ServiceMetrics, {"backlog": "rate(a[$__rate_interval])"}, "no placeholder"),
    ],
)
def test_invalid_prometheus_settings_raise_validation_error(settings_class, values, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        settings_class(**values)


def test_settings_repr_and_json_omit_secrets():
    settings = PrometheusSettings(username="bot", password=123456, headers={"x-key": "s3cret"})
    assert settings.password.get_secret_value() == "123456"
    assert not any(secret in f"{settings!r}{settings.model_dump_json()}" for secret in ("123456", "s3cret"))


@pytest.mark.parametrize(("name", "expected_message"), [("missing.pem", "cannot read"), ("empty.pem", "no PEM")])
def test_invalid_ca_file_raises_on_client_creation(name, expected_message):
    Path("empty.pem").touch()
    with pytest.raises(BackendError, match=expected_message):
        PrometheusClient(PrometheusSettings(url="https://127.0.0.1", ca_file=name))
