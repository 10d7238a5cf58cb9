"""Tests of the webhook parser on nonstandard, corrupt and oversized bodies."""

import json
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphs.models.run import Notification
from integrations.sources.parser import MAX_ALERTS, MAX_JSON_DEPTH, BadPayloadError, parse_notification
from tests.support.stub_server import corrupt_document

CAPTURES = [path.read_bytes() for path in sorted((Path(__file__).parents[1] / "captures").glob("alert-*.json"))]
ALERT = {"status": "firing", "labels": {"alertname": "Down"}, "startsAt": "2030-01-01T00:00:00Z"}
GRAFANA_TEST = {
    "receiver": "",
    "status": "firing",
    "alerts": [
        {
            "status": "firing",
            "labels": {"alertname": "TestAlert", "instance": "Grafana"},
            "annotations": {"summary": "Notification test"},
            "startsAt": "2030-01-01T02:00:00.123456789+02:00",
            "endsAt": "0001-01-01T00:00:00Z",
            "generatorURL": "",
            "fingerprint": "57c6d9296de2ad39",
            "silenceURL": "http://grafana/alerting/silence/new",
            "dashboardURL": "",
            "panelURL": "",
            "values": None,
            "valueString": "[ metric='foo' labels={instance=bar} value=10 ]",
        }
    ],
    "groupLabels": None,
    "commonLabels": None,
    "commonAnnotations": None,
    "version": "1",
    "groupKey": None,
    "truncatedAlerts": None,
    "orgId": 1,
    "title": "[FIRING:1] TestAlert Grafana",
    "state": "alerting",
    "message": "**Firing**",
}
SPLICES = st.sampled_from([rb"\u0000", rb"\ud800", b"\xff", b"\0", b'"', b"9" * 5000, b"token="]) | st.binary(
    max_size=4
)


def build_body(*alerts, **extra_fields):
    return json.dumps({"alerts": alerts, **extra_fields}).encode()


def assert_parsed_or_rejected(data):
    try:
        notification = parse_notification(data)
    except BadPayloadError as error:
        assert len(str(error).encode()) < 300
        return
    assert Notification.model_validate_json(notification.model_dump_json()) == notification
    for alert in notification.alerts:
        assert "\0" not in "".join([alert.fingerprint, alert.summary, *alert.labels, *alert.labels.values()])


@given(st.binary())
def test_webhook_body_of_arbitrary_bytes_is_parsed_or_rejected(data):
    assert_parsed_or_rejected(data)


@given(st.sampled_from(CAPTURES).flatmap(lambda capture: corrupt_document(json.loads(capture))))
def test_capture_with_corrupt_field_is_parsed_or_rejected(document):
    assert_parsed_or_rejected(json.dumps(document).encode())


@given(st.sampled_from(CAPTURES), st.integers(0, 600), st.integers(0, 3), SPLICES)
def test_capture_with_replaced_bytes_is_parsed_or_rejected(capture, start, length, splice):
    assert_parsed_or_rejected(capture[:start] + splice + capture[start + length :])


@given(st.sampled_from(["fingerprint", "labels", "annotations", "generatorURL"]), st.text("a\0\x1b\ud800"))
def test_nul_and_surrogate_characters_are_removed_or_rejected(field, text):
    value = {text: text, "summary": text} if field in ("labels", "annotations") else text
    assert_parsed_or_rejected(build_body(ALERT | {field: value}))


def test_grafana_test_notification_is_parsed():
    (alert,) = parse_notification(json.dumps(GRAFANA_TEST).encode()).alerts
    assert alert.name == "TestAlert"
    assert alert.summary == "Notification test"
    assert alert.url is None
    assert alert.starts_at == datetime(2030, 1, 1, 0, 0, 0, 123000, UTC)


@pytest.mark.parametrize(
    "overrides",
    [
        {"labels": {"alertname": "Down", "pod": None}},
        {"status": "FIRING"},
        {"status": None},
        {"startsAt": "2030-01-01T00:00:00"},
        {"annotations": None, "generatorURL": None, "fingerprint": None, "endsAt": ""},
        {"values": {"B": float("nan")}, "note": "\ud83d"},
    ],
    ids=str,
)
def test_nonstandard_alert_fields_are_normalized(overrides):
    assert parse_notification(build_body(ALERT | overrides, status="firing")) == parse_notification(build_body(ALERT))


def test_parse_notification_ignores_byte_order_mark():
    assert parse_notification(b"\xef\xbb\xbf" + build_body(ALERT)) == parse_notification(build_body(ALERT))


@pytest.mark.parametrize("start", [{}, {"startsAt": None}, {"startsAt": "0001-01-01T00:00:00Z"}], ids=str)
def test_alert_without_start_time_starts_at_current_time(start):
    (alert,) = parse_notification(build_body({"status": "firing", "labels": {}} | start)).alerts
    assert abs(datetime.now(UTC) - alert.starts_at).total_seconds() < 60


@pytest.mark.parametrize("invalid_alert", [None, ALERT | {"status": "maybe"}, ALERT | {"labels": []}], ids=str)
def test_invalid_alert_is_skipped_if_batch_has_valid_alert(invalid_alert):
    assert parse_notification(build_body(invalid_alert, ALERT)) == parse_notification(build_body(ALERT))
    with pytest.raises(BadPayloadError, match=r"alerts\.0"):
        parse_notification(build_body(invalid_alert))


def test_body_exceeding_nesting_limit_is_rejected():
    def build_nested_body(depth):
        return b'{"alerts": [], "x": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"

    assert parse_notification(build_nested_body(MAX_JSON_DEPTH)).alerts == ()
    for depth in (MAX_JSON_DEPTH + 2, 2**21):
        with pytest.raises(BadPayloadError, match=f"limit of {MAX_JSON_DEPTH} levels"):
            parse_notification(build_nested_body(depth))


def test_body_exceeding_alert_limit_is_rejected():
    with pytest.raises(BadPayloadError, match="max_alerts"):
        parse_notification(build_body(*[{"labels": {}}] * (MAX_ALERTS + 1), status="firing"))


def test_parse_time_is_linear_up_to_4_mib():
    def measure_parse_seconds(size):
        alert = json.loads(CAPTURES[0])["alerts"][0]
        data = build_body(*[alert] * (size // len(json.dumps(alert))))
        started_at = time.process_time()
        parse_notification(data)
        return time.process_time() - started_at

    assert measure_parse_seconds(2**22) < 16 * 4 * measure_parse_seconds(2**18)
