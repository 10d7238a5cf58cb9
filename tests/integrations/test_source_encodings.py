"""Tests of each source's webhook body in the encodings and formats that editors, shells and scripts produce."""

import json
from pathlib import Path

import pytest

from integrations.sources import BadPayloadError, SourceSettings, load_sources, parser
from tests.bot.test_sources import build_datadog_body, build_pagerduty_body

SOURCES = load_sources()
CAPTURED_BODY = json.loads((Path(__file__).parents[1] / "captures/alert-firing.json").read_text())
BODIES = {
    "alertmanager": CAPTURED_BODY,
    "grafana": CAPTURED_BODY | {"version": "1", "orgId": 1, "state": "alerting"},
    "pagerduty": json.loads(build_pagerduty_body()),
    "datadog": json.loads(build_datadog_body()),
    "generic": {"name": "OrdersStuck", "service": "shop/order-service", "summary": "München 👩‍🔬"},
}
EQUIVALENT_ENCODINGS = {
    "a byte order mark": lambda body: json.dumps(body, ensure_ascii=False).encode("utf-8-sig"),
    "UTF-16": lambda body: json.dumps(body, ensure_ascii=False).encode("utf-16"),
    "CRLF and tabs": lambda body: json.dumps(body, indent="\t").replace("\n", "\r\n").encode() + b"\r\n\r\n",
    "another order": lambda body: json.dumps(body, sort_keys=True).encode(),
    "an unknown key": lambda body: json.dumps(body | {"note": None}).encode(),
}
SYNTAX_ERRORS = {
    "trailing comma at line 1": lambda text: text[:-1] + ",}",
    "expected value at line 1 column 1": lambda text: f"// a comment\n{text}",
    "EOF while parsing": lambda text: text[:-9],
}


def parse_alerts(source, content):
    notification = parser.parse_notification(
        content, lambda payload: SOURCES[source].translate(payload, SourceSettings())
    )
    return [alert.model_dump(exclude=None if alert.start_is_known else {"starts_at"}) for alert in notification.alerts]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("encoding", EQUIVALENT_ENCODINGS)
def test_equivalent_encoding_parses_to_same_alerts(source, encoding):
    assert (
        parse_alerts(source, EQUIVALENT_ENCODINGS[encoding](BODIES[source]))
        == parse_alerts(source, json.dumps(BODIES[source]).encode())
        != []
    )


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("expected_message", SYNTAX_ERRORS)
def test_invalid_json_raises_error_with_position(source, expected_message):
    with pytest.raises(BadPayloadError, match=expected_message):
        parse_alerts(source, SYNTAX_ERRORS[expected_message](json.dumps(BODIES[source])).encode())
