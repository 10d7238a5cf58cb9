"""Authentication, query encoding, redirects, retries and limits of the Prometheus and JSON clients."""

import gzip
import threading
from contextlib import ExitStack, closing

import pytest
from aiohttp import web

from graphs.errors import BackendError, ErrorReason
from integrations.http.client import JsonClient, create_session
from integrations.http.environment import find_proxy, get_tls_context
from integrations.loki import LokiSettings
from integrations.prometheus import session
from integrations.prometheus.client import PrometheusClient
from integrations.prometheus.settings import PrometheusSettings
from tests.support.stub_server import start_stub_server

EMPTY_RESULT = {"data": {"result": []}}
LONG_QUERY = "a" * session.MAX_QUERY_STRING_LENGTH


@pytest.fixture
async def server():
    async with start_stub_server() as server:
        server.respond = lambda _: EMPTY_RESULT
        yield server


@pytest.fixture
def create_client(server):
    with ExitStack() as stack:
        yield lambda **values: stack.enter_context(
            closing(PrometheusClient(PrometheusSettings(**{"url": server.address} | values)))
        )


@pytest.fixture(params=["Prometheus", "Loki"])
async def send_query(request, create_client):
    async def send_query(query, **values):
        if request.param == "Prometheus":
            return await create_client(**values).query_instant(query)
        client = JsonClient(http, "Loki", LokiSettings(**values), "loki.url")
        return await client.get("/api/v1/query", {"query": query}, bytes)

    async with create_session() as http:
        yield send_query


@pytest.mark.parametrize(("values", "expected_header"), [({}, "Basic bWU6YUBi"), ({"token": "t"}, "Bearer t")])
async def test_url_credentials_apply_unless_token_is_set(server, send_query, values, expected_header):
    await send_query("up", url=server.address.replace("://", "://me:a%40b@") + "/prefix/", **values)
    assert server.requests[0].path == "/prefix/api/v1/query"
    assert server.requests[0].headers.getall("Authorization") == [expected_header]


async def test_query_with_special_characters_reaches_server_unchanged(server, send_query):
    await send_query(query := 'a{b=~".+&c=%41;#é"} % 2', url=server.address)
    assert server.requests[0].query["query"] == query


async def test_error_response_raises_with_status(server, send_query):
    server.respond = lambda _: web.Response(status=403)
    with pytest.raises(BackendError) as raised:
        await send_query("up", url=server.address)
    assert raised.value.status == 403


async def test_query_to_closed_port_raises_error_with_unreachable_reason(server, send_query):
    await server.close()
    with pytest.raises(BackendError, match="could not be reached: Connection refused") as raised:
        await send_query("up", url=server.address)
    assert raised.value.reason is ErrorReason.UNREACHABLE


async def test_cross_origin_redirect_drops_credentials(server, create_client):
    async with start_stub_server() as other_server:
        other_server.respond = server.respond
        server.respond = lambda _: web.Response(status=307, headers={"Location": f"{other_server.address}/there"})
        assert await create_client(token="secret", headers={"X-Api-Key": "secret"}).query_instant("up") == []
    assert "secret" not in str(other_server.requests[0].headers)


@pytest.mark.parametrize("status", [301, 308])
async def test_same_origin_redirect_keeps_credentials_and_body(server, create_client, status):
    async def handle_request(request):
        assert (await request.post())["query"] == LONG_QUERY
        return EMPTY_RESULT if request.path == "/new" else web.Response(status=status, headers={"Location": "/new"})

    server.respond = handle_request
    await create_client(headers={"X-Api-Key": "secret"}).query_instant(LONG_QUERY)
    assert [request.headers["X-Api-Key"] for request in server.requests] == ["secret"] * 2


@pytest.mark.parametrize(("status", "expected_count"), [(503, 2), (500, 1), (429, 1), (302, 1 + session.MAX_REDIRECTS)])
async def test_prometheus_retries_only_gateway_errors_and_limits_redirects(
    server, create_client, status, expected_count
):
    server.respond = lambda _: web.Response(status=status, headers={"Location": "/again"})
    with pytest.raises(BackendError):
        await create_client().query_instant("up")
    assert len(server.requests) == expected_count


async def test_prometheus_retries_dropped_connection(server, create_client):
    def drop_first_connection(request):
        if request is server.requests[0]:
            request.transport.abort()
        return EMPTY_RESULT

    server.respond = drop_first_connection
    assert await create_client().query_instant("up") == []
    assert len(server.requests) == 2


@pytest.mark.parametrize(("keepalive_seconds", "expected_count"), [(180, 1), (-1, 2)])
async def test_prometheus_reuses_connection_until_expiry(
    server, create_client, monkeypatch, keepalive_seconds, expected_count
):
    monkeypatch.setattr(session, "KEEPALIVE_SECONDS", keepalive_seconds)
    client, peers = create_client(), set()
    server.respond = lambda request: peers.add(request.transport.get_extra_info("peername")) or EMPTY_RESULT
    await client.query_instant("up")
    await client.query_instant("up")
    assert len(peers) == expected_count


async def test_prometheus_size_limit_applies_after_decompression(server, create_client, monkeypatch):
    monkeypatch.setattr(session, "MAX_RESPONSE_BYTES", 2**20)
    server.respond = lambda _: web.Response(body=gzip.compress(b" " * 2**21), headers={"Content-Encoding": "gzip"})
    with pytest.raises(BackendError) as raised:
        await create_client().query_instant("up")
    assert raised.value.reason is ErrorReason.TOO_LARGE


async def test_prometheus_query_runs_in_daemon_thread(server, create_client):
    threads_before, threads = set(threading.enumerate()), []
    server.respond = lambda _: threads.extend(set(threading.enumerate()) - threads_before) or EMPTY_RESULT
    await create_client().query_instant("up")
    assert [thread.daemon for thread in threads] == [True]


async def test_prometheus_omits_non_finite_values(server, create_client):
    values = [[1, "NaN"], [2, "+Inf"], [3, "-Inf"], [4.5, "1e-3"]]
    server.respond = lambda _: {"data": {"result": [{"metric": {}, "values": values}]}}
    assert await create_client().query_instant("up[1m]") == [({}, 4.5, 0.001)]


@pytest.mark.parametrize(("host", "expected_proxy"), [("10.1.2.3", None), ("11.1.2.3", "http://proxy.test")])
def test_find_proxy_applies_cidr_range_of_no_proxy(monkeypatch, host, expected_proxy):
    monkeypatch.setenv("http_proxy", "proxy.test")
    monkeypatch.setenv("no_proxy", "10.0.0.0/8")
    assert find_proxy(f"http://{host}") == expected_proxy


def test_missing_ca_bundle_raises_with_variable_name(monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "missing.pem")
    with pytest.raises(BackendError, match="REQUESTS_CA_BUNDLE"):
        get_tls_context()
