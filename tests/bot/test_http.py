import asyncio
import json
import socket

import pytest
import uvicorn
from sqlalchemy.exc import OperationalError

WEBHOOK_PATH = "/webhooks/alertmanager"


@pytest.mark.parametrize(
    ("header", "expected_error"),
    [("", "no bearer token"), ("Basic eDp5", "no bearer token"), ("Bearer nope", "wrong"), (b"Bearer \xff", "wrong")],
)
async def test_webhook_without_valid_token_returns_401(harness, header, expected_error):
    response = await harness.http.post(WEBHOOK_PATH, json=harness.build_payload(), headers={"Authorization": header})
    assert response.status_code == 401
    assert expected_error in response.json()["error"]
    await harness.bot.wait_until_idle()
    assert not harness.slack.cards


@pytest.mark.parametrize(
    ("body", "expected_error"),
    [
        (b"", "Invalid JSON"),
        (b'{"alerts": [', "Invalid JSON"),
        (b"\xff\xfe", "Invalid JSON"),
        (b"[" * 100_000, "recursion limit"),
        (b"[]", "object"),
        (b"{}", "alerts: Field required"),
        (b'{"alerts": [{"status": "maybe"}]}', "alerts.0.status"),
        (b'{"alerts": [{"status": "firing", "labels": {}, "startsAt": "soon"}]}', "alerts.0.startsAt"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_malformed_webhook_returns_400_with_cause(harness, body, expected_error):
    response = await harness.http.post(WEBHOOK_PATH, content=body)
    assert response.status_code == 400
    assert expected_error in response.json()["error"]


async def test_oversized_webhook_returns_413_with_or_without_length(harness):
    async def generate_endless_body():
        while True:
            yield b" " * 2**16

    for content in (b" " * (4 * 2**20 + 1), generate_endless_body()):
        response = await harness.http.post(WEBHOOK_PATH, content=content)
        assert response.status_code == 413
        assert "4,194,304 bytes" in response.text


async def test_unknown_source_returns_404_with_known_sources(harness):
    response = await harness.http.post("/webhooks/nagios", json={})
    assert response.status_code == 404
    assert "alertmanager" in response.text


async def test_webhook_with_database_failure_returns_503(harness, monkeypatch):
    def raise_disk_full(_):
        raise OperationalError("", (), OSError("database or disk is full"))

    monkeypatch.setattr(harness.bot.store.database.driver, "begin_transaction", raise_disk_full)
    response = await harness.http.post(WEBHOOK_PATH, json=harness.build_payload())
    assert response.status_code == 503
    assert "disk is full" in response.text
    assert (await harness.http.get("/readyz")).status_code == 503
    assert (await harness.http.get("/healthz")).status_code == 200


@pytest.mark.parametrize("timestamp", [None, "soon", "1"])
async def test_unsigned_slack_request_returns_401(harness, timestamp):
    headers = {"X-Slack-Signature": "v0=00", "X-Slack-Request-Timestamp": timestamp} if timestamp else {}
    response = await harness.http.post("/slack/events", data={"payload": json.dumps({})}, headers=headers)
    assert response.status_code == 401
    assert "signature" in response.text


async def test_command_and_click_over_signed_http_are_processed(harness, fleet):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(harness.app, log_config=None, ws="none"))
        server_task = asyncio.create_task(server.serve([listener]))
        harness.slack.request_url = f"http://127.0.0.1:{listener.getsockname()[1]}/slack/events"
        await harness.fail_three_pods()
        assert "Checking" in (await harness.run_slash_command("order-service")).text
        await harness.click_button("Restart")
        server.should_exit = True
        await server_task
    assert len(fleet.evicted) == 1
