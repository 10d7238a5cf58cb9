"""Tests of Loki's documented responses, and of the failures common to all JSON API clients."""

import asyncio
import gzip
import json
import re
import socket
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from aiohttp import web
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from graphs.errors import BackendError
from integrations.http.client import MAX_RESPONSE_BYTES, create_session
from integrations.loki import LokiLogStore, LokiSettings
from tests.support.stub_server import corrupt_document, start_stub_server

NOW = datetime(2026, 1, 1, tzinfo=UTC)
MATCHER = r'(\w+)(!?=)("(?:[^"\\\n]|\\.)*")'
shared_server_settings = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=50)


@pytest.fixture
async def server():
    async with start_stub_server() as server:
        yield server


def parse_matchers(request):
    query = request.query["query"]
    assert re.fullmatch(rf"\{{{MATCHER}(,{MATCHER})*\}}", query)
    return [(name, operator, json.loads(value)) for name, operator, value in re.findall(MATCHER, query)]


def build_response(*streams):
    return {"status": "success", "data": {"resultType": "streams", "result": list(streams)}}


def build_query_handler(entries):
    """Return a handler that serves the newest matching `entries`, up to the request's limit, grouped by stream."""

    def handle_query(request):
        label_matchers, streams = parse_matchers(request), {}
        matches = [
            e for e in entries if all((e[0].get(k, "") == v) == (operator == "=") for k, operator, v in label_matchers)
        ]
        for labels, at, line in sorted(matches, key=lambda entry: -entry[1])[: int(request.query["limit"])]:
            streams.setdefault(str(labels), {"stream": labels, "values": []})["values"].append([str(at), line])
        return build_response(*streams.values())

    return handle_query


def build_entry(at, line, pod="web-1", container="app", **extra_labels):
    return {"namespace": "shop", "pod": pod, "container": container, **extra_labels}, at, line


async def fetch_logs(server, pods=("web-1",), line_count=10, **options):
    async with create_session() as session:
        store = LokiLogStore(LokiSettings(**{"url": server.address} | options), session)
        return await store.fetch_logs("shop", pods, NOW, line_count)


async def test_streams_are_merged_in_chronological_order(server):
    server.respond = build_query_handler(
        [build_entry(9, "a\n"), build_entry(10, "b", stream="stderr"), build_entry(11, "c"), build_entry(1, "old")]
    )
    [log] = await fetch_logs(server, line_count=3)
    assert log.pod == "web-1"
    assert log.container == "app"
    assert log.previous is False
    assert log.text == "a\nb\nc"


async def test_line_limit_applies_per_pod_and_container(server):
    sidecar_entries = [build_entry(100 + n, f"line {n}", container="proxy") for n in range(500)]
    server.respond = build_query_handler(
        [*sidecar_entries, build_entry(1, "quiet app"), build_entry(2, "quiet pod", pod="web-2")]
    )
    app, proxy, other = await fetch_logs(server, ["web-1", "web-2", "web-3"], line_count=2)
    assert app.text == "quiet app"
    assert proxy.text == "line 498\nline 499"
    assert other.text == "quiet pod"


async def test_request_uses_configured_url_headers_and_labels(server):
    server.respond = lambda _: build_response({"stream": {"c": "app"}, "values": [["1", "hello", {"trace_id": "1"}]]})
    label_settings = {"namespace_label": "ns", "pod_label": "p", "container_label": "c"}
    [log] = await fetch_logs(
        server, line_count=9000, url=f"{server.address}/logs/", tenant=7, token="abc\n", **label_settings
    )
    [request] = server.requests
    assert log.container == "app"
    assert request.path == "/logs/loki/api/v1/query_range"
    assert request.headers["X-Scope-OrgID"] == "7"
    assert request.headers["Authorization"] == "Bearer abc"
    assert dict(request.query) == {
        "query": '{ns="shop",p="web-1"}',
        "start": "1767222000000000000",
        "end": "1767225600000000000",
        "limit": "5000",
        "direction": "backward",
    }


async def test_secrets_are_masked_before_truncation(server):
    lines = ["-----BEGIN PRIVATE KEY-----", "hunter1", "-----END PRIVATE KEY-----", "token=hunter2", "x" * 50_000]
    server.respond = build_query_handler([build_entry(*numbered) for numbered in enumerate(lines)])
    [log] = await fetch_logs(server, line_count=4)
    assert "hunter" not in log.text
    assert len(log.text) < 10_000


@shared_server_settings
@given(name=st.text('"\\`{}|,=~\n é😀\0a') | st.text())
async def test_pod_name_is_escaped_in_logql(server, name):
    server.respond = lambda _: build_response()
    await fetch_logs(server, [name])
    assert parse_matchers(server.requests[-1]) == [("namespace", "=", "shop"), ("pod", "=", name)]


@shared_server_settings
@given(response_body=corrupt_document(build_response({"stream": {"container": "app"}, "values": [["1", "hello"]]})))
async def test_corrupt_response_raises_only_backend_error(server, response_body):
    server.respond = lambda _: response_body
    with suppress(BackendError):
        for log in await fetch_logs(server):
            log.model_dump_json()


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        ({"status": 401, "text": "no org id\ntoken=abc"}, r"Loki answered 401: no org id token=\[masked\]"),
        ({"status": 302, "headers": {"Location": "/login"}}, "answered 302"),
        ({"text": "<html>"}, "Check loki.url"),
        (
            {"body": gzip.compress(b" " * (MAX_RESPONSE_BYTES + 1)), "headers": {"Content-Encoding": "gzip"}},
            "than 8 MiB",
        ),
    ],
)
async def test_loki_error_response_raises_backend_error_with_reason(server, response, reason):
    server.respond = lambda _: web.Response(**response)
    with pytest.raises(BackendError, match=reason):
        await fetch_logs(server)


async def test_unresponsive_server_raises_timeout_error(server):
    release = asyncio.get_running_loop().create_future()
    server.respond = lambda _: release
    with pytest.raises(BackendError, match="Loki did not answer"):
        await fetch_logs(server, timeout=0.05)
    release.cancel()


async def test_closed_port_raises_connection_refused_error(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(BackendError, match="could not be reached: Connection refused"):
            await fetch_logs(server, url=f"http://127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.parametrize("values", [{"pod_label": 'a="b"'}, {"token": "a\nb"}, {"tenant": "é"}, {"url": "loki"}])
def test_invalid_loki_settings_raise_validation_error(values):
    with pytest.raises(ValidationError):
        LokiSettings(**values)
