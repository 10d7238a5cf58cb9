"""Limits on the memory and time that request bodies use, individually and concurrently."""

import asyncio
import gzip
import json
import time
import tracemalloc
from urllib.parse import quote

import pytest
from fastapi import HTTPException, Request
from hypothesis import given
from hypothesis import strategies as st
from slack_sdk.signature import SignatureVerifier

from bot.incidents.ingestion import process_inbox_batch
from bot.server import webhooks
from bot.store import alerts, inbox
from integrations.http.body_reader import MAX_LARGE_BODIES, SMALL_BODY_BYTES, BodyReader
from integrations.http.json_limits import exceeds_value_count
from integrations.slack import events_route
from integrations.sources import BadPayloadError, SourceSettings, load_sources, parser

LARGE_BODY = b" " * (SMALL_BODY_BYTES + 1)
ZEROS = "[" + "0," * 2_000_000 + "0]"
TEXTS = st.text(',[]{}"\\a')
JSON_VALUES = st.recursive(st.integers() | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner))


def count_values(value):
    children = list(value.values()) if isinstance(value, dict) else value
    return max(len(children), 1) + sum(map(count_values, children)) if isinstance(children, list) else 0


def parse_body(source, body):
    return parser.parse_notification(body, lambda payload: load_sources()[source].translate(payload, SourceSettings()))


def create_request(body, is_complete=True):
    messages = asyncio.Queue()
    headers = [(b"content-length", b"%d" % (len(body) + (not is_complete)))]
    messages.put_nowait({"type": "http.request", "body": body, "more_body": not is_complete})
    return Request({"type": "http", "headers": headers}, messages.get)


@given(JSON_VALUES)
def test_json_value_count_is_exact_for_any_strings(value):
    text = json.dumps(value)
    value_count = count_values(value)
    assert exceeds_value_count(text, value_count - 1) is True
    assert exceeds_value_count(text, value_count) is False


@pytest.mark.parametrize("source", load_sources())
@pytest.mark.parametrize("template", ["%s", '{"alerts": [], "name": "A", "labels": {"x": %s}}'])
def test_body_with_too_many_json_values_is_rejected_before_parsing(source, template):
    body = (template % ZEROS).encode()
    tracemalloc.start()
    try:
        with pytest.raises(BadPayloadError, match="at most 500,000 JSON values"):
            parse_body(source, body)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(body)  # the parsed list alone would exceed this limit
    finally:
        tracemalloc.stop()


def test_body_with_too_many_json_objects_is_rejected():
    with pytest.raises(BadPayloadError, match="200,000 objects"):
        parse_body("grafana", json.dumps({"alerts": [], "values": [{}] * 200_000}).encode())


def test_value_limit_applies_to_utf16_body():
    with pytest.raises(BadPayloadError, match="JSON values"):
        parse_body("generic", ZEROS.encode("utf-16"))


def test_oversized_alert_list_is_rejected_before_translation():
    with pytest.raises(BadPayloadError, match="at most 50,000 items"):
        parser.parse_notification(
            json.dumps([0] * 50_001).encode(), lambda payload: pytest.fail("translate was called")
        )


def test_datadog_body_with_too_many_tags_is_rejected():
    with pytest.raises(BadPayloadError, match="at most 10,000 tags"):
        parse_body("datadog", json.dumps({"cycle": "1", "transition": "warn", "tags": "a," * 10_000}).encode())


@given(st.lists(st.integers(1, 3000), max_size=190))
def test_long_label_values_are_truncated_and_object_names_are_kept(lengths):
    labels = {f"l{index}": "v" * length for index, length in enumerate(lengths)} | {"pod": "p" * 63}
    (alert,) = parser.parse_notification(
        json.dumps({"alerts": [{"status": "firing", "labels": labels}]}).encode()
    ).alerts
    assert alert.labels.keys() == labels.keys()
    assert alert.labels["pod"] == labels["pod"]
    assert sum(map(len, alert.labels.values())) <= parser.MAX_LABEL_BYTES


async def test_compressed_body_returns_415_without_decompression(harness):
    body = gzip.compress(ZEROS.encode())
    headers = {"Content-Encoding": "gzip"}
    response = await harness.http.post("/webhooks/generic", content=body, headers=headers)
    assert response.status_code == 415
    assert "uncompressed" in response.text


@pytest.mark.parametrize(
    ("body", "expected_error"),
    [
        (json.dumps({"x": [0] * 50_001}), "limit of 50,000 values"),
        ("payload=" + quote(json.dumps({"x": [0] * 50_001})), "limit of 50,000 values"),
        ("a=1&" * 50_001, "limit of 50,000 values"),
        ('{"x":', "not a Slack event"),
    ],
    ids=["event", "interaction", "form", "malformed"],
)
def test_slack_body_with_too_many_values_is_rejected_before_parsing(body, expected_error):
    timestamp = str(int(time.time()))
    signature = SignatureVerifier("key").generate_signature(timestamp=timestamp, body=body)
    with pytest.raises(HTTPException, match=expected_error):
        events_route._parse_request(
            body.encode(), {"x-slack-request-timestamp": timestamp, "x-slack-signature": signature}, "key"
        )


async def test_large_bodies_queue_up_to_limit_without_delaying_small_body():
    reader = BodyReader(2**20, max_queued_bytes=2 * (MAX_LARGE_BODIES + 1) * len(LARGE_BODY))
    release = asyncio.Event()
    held_bodies = []

    async def hold_body():
        async with reader.read_body(create_request(LARGE_BODY)) as body:
            held_bodies.append(body)
            await release.wait()

    *accepted, rejected = [asyncio.create_task(hold_body()) for _ in range(MAX_LARGE_BODIES + 2)]
    with pytest.raises(HTTPException, match="503: Too many request bodies"):
        await rejected
    async with reader.read_body(create_request(b"{}")) as small_body:
        assert small_body == b"{}"
        assert len(held_bodies) == MAX_LARGE_BODIES
    release.set()
    await asyncio.gather(*accepted)
    await hold_body()
    assert len(held_bodies) == MAX_LARGE_BODIES + 2


async def test_body_reader_with_stalled_small_bodies_accepts_complete_body():
    reader = BodyReader(2**20, max_queued_bytes=400)

    async def read_stalled_body():
        async with reader.read_body(create_request(b"x" * 100, is_complete=False)):
            pytest.fail("the body is incomplete")

    tasks = [asyncio.create_task(read_stalled_body()) for _ in range(4)]
    await asyncio.wait(tasks, timeout=1, return_when=asyncio.FIRST_COMPLETED)
    async with reader.read_body(create_request(b"{}")) as body:
        assert body == b"{}"
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def test_stalled_body_releases_slot_after_timeout():
    reader = BodyReader(2**20, timeout_seconds=0.01)
    for _ in range(MAX_LARGE_BODIES):
        with pytest.raises(HTTPException, match="not read within"):
            async with reader.read_body(create_request(LARGE_BODY, is_complete=False)):
                pytest.fail("the body is incomplete")
    async with reader.read_body(create_request(LARGE_BODY)) as body:
        assert body == LARGE_BODY


async def test_parsing_waits_while_pending_weight_is_at_limit(harness, monkeypatch):
    monkeypatch.setattr(webhooks, "MAX_PENDING_WEIGHT", 1)
    store = harness.bot.commit_writer.save_notification
    pending_counts = []
    pending = []

    async def record_store(notification):
        pending.append(notification)
        pending_counts.append(len(pending))
        await store(notification)
        pending.remove(notification)

    monkeypatch.setattr(harness.bot.commit_writer, "save_notification", record_store)
    responses = await asyncio.gather(*(harness.http.post("/webhooks/generic", json={"name": name}) for name in "ABCD"))
    assert [response.status_code for response in responses] == [200] * 4
    assert pending_counts == [1] * 4


async def test_long_alerts_are_processed_in_smaller_batches(harness, monkeypatch):
    monkeypatch.setattr(inbox, "ALERT_BATCH_SIZE", 4)
    labels = {f"l{index}": "v" * 1000 for index in range(8)}
    notifications = [parse_body("generic", json.dumps({"name": name, "labels": labels}).encode()) for name in "AB"]
    await harness.bot.store.inbox.insert_notifications(notifications, harness.clock())
    await harness.bot.store.write(process_inbox_batch, harness.clock())
    assert len(await harness.bot.store.alerts.load_unrouted()) == 1


async def test_routing_batches_are_size_limited_and_include_all_alerts(harness, monkeypatch):
    monkeypatch.setattr(alerts, "ROUTING_BATCH_CHARACTERS", 1)
    load_unrouted = harness.bot.store.alerts.load_unrouted
    batch_sizes = []

    async def record_batch():
        batch_sizes.append(len(batch := await load_unrouted()))
        return batch

    monkeypatch.setattr(harness.bot.store.alerts, "load_unrouted", record_batch)
    await harness.http.post("/webhooks/generic", json=[{"name": name} for name in "ABC"])
    await harness.bot.wait_until_idle()
    assert [size for size in batch_sizes if size] == [1, 1, 1]
