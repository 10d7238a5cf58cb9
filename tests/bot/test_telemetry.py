"""The bot's own metrics, health checks and logs."""

import contextvars
import json
import logging
import weakref

import pytest
import structlog
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy.exc import OperationalError

from bot.telemetry.logs import configure_logging
from graphs.incident.nodes import conclude


async def scrape_metrics(harness):
    response = await harness.http.get("/metrics", headers={"Authorization": ""})
    samples = [sample for family in text_string_to_metric_families(response.text) for sample in family.samples]
    return {(sample.name.removeprefix("triaged_"), *sample.labels.values()): sample.value for sample in samples}


@pytest.fixture
def start_log_capture(capsys):
    handlers = logging.root.handlers[:]
    configuration = structlog.get_config()

    def start_capture(*secrets):
        configure_logging(secrets)
        return lambda: [json.loads(line) for line in capsys.readouterr().err.splitlines()]

    yield start_capture
    logging.root.handlers[:] = handlers
    structlog.configure(**configuration)


async def test_metrics_report_queue_age_step_duration_and_backend_errors(harness, fleet):
    harness.slack.fail_calls("chat.postMessage", status=429, retry_after=120)
    await harness.send_alert()
    await harness.advance_time(seconds=40, step=40)
    metrics = await scrape_metrics(harness)
    assert metrics["queue_length", "card"] == 1
    assert metrics["queue_age_seconds", "card"] == 40
    assert metrics["queue_age_seconds", "inbox"] == 0
    assert metrics["step_seconds_count", "diagnose"] == 1
    assert metrics["step_seconds_count", "fix"] == 0
    assert metrics["backend_errors_total", "slack"] == 1
    assert metrics["backend_errors_total", "prometheus"] == 0
    assert metrics["alerts_received_total", "alertmanager"] == 1
    assert metrics["up", "slack"] == 0
    assert metrics["up", "database"] == 1
    fleet.prometheus_up = False
    await harness.send_alert("Other")
    assert (await scrape_metrics(harness))["backend_errors_total", "prometheus"] > 0


async def test_backend_outage_reports_degraded_readiness_with_200(harness, fleet):
    assert (await harness.http.get("/readyz")).json()["status"] == "ok"
    fleet.prometheus_up = False
    await harness.send_alert()
    response = await harness.http.get("/readyz")
    assert response.status_code == 200
    assert response.json()["status"] == "degraded"
    assert response.json()["checks"]["prometheus"] == "failing"


async def test_database_failure_is_reported_and_bot_recovers(harness, fleet, monkeypatch):
    def raise_disk_full(_):
        raise OperationalError("", (), OSError("database or disk is full"))

    await harness.fail_three_pods()
    with monkeypatch.context() as patcher:
        patcher.setattr(harness.bot.store.database.driver, "begin_transaction", raise_disk_full)
        patcher.setattr(harness.slack, "ack_timeout", 0.2)
        assert (await harness.http.get("/readyz")).status_code == 503
        assert (await scrape_metrics(harness))["up", "database"] == 0
        with pytest.raises(TimeoutError, match="no ack"):
            await harness.slack.click(harness.card, "Restart")
        await harness.slack.wait_until(lambda: harness.slack.ephemerals)
        assert "could not store your tap" in harness.last_ephemeral.text
    assert (await harness.http.get("/readyz")).status_code == 200
    await harness.click_button("Restart")
    assert len(fleet.evicted) == 1


async def test_log_lines_are_json_with_incident_id(harness, start_log_capture):
    read_lines = start_log_capture()
    await harness.fail_three_pods()
    await harness.click_button("Deny")
    events = {line["event"]: line for line in read_lines()}
    assert [events[event]["incident"] for event in ("alerts attached", "incident advanced", "click processed")] == [
        1,
        1,
        1,
    ]
    assert {"timestamp", "level"} <= events["click processed"].keys()


def test_secrets_are_masked_in_own_and_library_logs(start_log_capture):
    read_lines = start_log_capture("opensesame", "")
    try:
        raise ValueError("cannot reach postgresql://app:hunter2@db with opensesame")
    except ValueError as error:
        structlog.get_logger().error("failed", error=error, detail={"password": "hunter2"}, exc_info=True)
        logging.getLogger("slack_sdk").exception("sent %s", "xoxb-1234567890-hunter2")
    output = json.dumps(read_lines())
    assert output.count("Traceback") == 2
    assert "hunter2" not in output
    assert "opensesame" not in output


async def test_recording_is_freed_while_context_copy_is_alive(harness, monkeypatch):
    contexts = []
    recordings = []
    original = conclude.build_recording

    def record_with_weakref(*args):
        contexts.append(contextvars.copy_context())
        recordings.append(weakref.ref(recording := original(*args)))
        return recording

    monkeypatch.setattr(conclude, "build_recording", record_with_weakref)
    await harness.fail_three_pods()

    assert [recording() for recording in recordings] == [None]
