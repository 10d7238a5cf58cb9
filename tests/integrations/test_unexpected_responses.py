"""Tests that a response from a proxy or another service at a backend's address raises an error."""

from datetime import timedelta

import pytest
from aiohttp import web

from graphs.errors import BackendError, ErrorReason
from integrations.kubernetes import connection
from integrations.kubernetes.api import KubernetesApi
from integrations.kubernetes.platform import KubernetesPlatform
from integrations.prometheus.client import PrometheusClient
from integrations.prometheus.settings import PrometheusSettings
from tests.integrations.api_server import EMPTY_LIST, use_kubeconfig
from tests.integrations.contract import ARGO_CD
from tests.support.stub_server import start_stub_server

pytestmark = pytest.mark.usefixtures("close_kubernetes_apis")


@pytest.fixture
async def server(monkeypatch):
    async with start_stub_server() as server:
        use_kubeconfig(monkeypatch, server.address)
        server.cluster = KubernetesPlatform(KubernetesApi(None, timedelta(seconds=5)))
        yield server


@pytest.mark.parametrize(("status", "text"), [(200, '{"ok": true}'), (200, "<html>"), (404, "<html>")])
async def test_eviction_and_pod_lookup_with_proxy_response_raise_error(server, status, text):
    server.respond = lambda _: web.Response(status=status, text=text)
    with pytest.raises(BackendError):
        await server.cluster.evict_pod("shop", "web-0", "uid")
    with pytest.raises(BackendError):
        await server.cluster.is_running("shop", "web-0", "uid")


async def test_read_application_without_installed_api_returns_none(server):
    server.respond = lambda _: web.Response(status=404, text="404 page not found\n")
    assert await server.cluster.read_application(ARGO_CD) is None


async def test_list_with_repeated_continue_token_raises_error(server):
    server.respond = lambda _: EMPTY_LIST | {"metadata": {"continue": "again"}}
    with pytest.raises(BackendError, match="same page"):
        await server.cluster.list_nodes()


@pytest.mark.parametrize(
    "result",
    [{}, "", [{"metric": {}}], [{"metric": 7, "value": [1, "1"]}], [{"metric": {}, "value": [1e300, "1"]}]],
    ids=str,
)
async def test_malformed_query_result_raises_backend_error(server, result):
    server.respond = lambda _: {"data": {"result": result}}
    with pytest.raises(BackendError, match="not a query result"):
        await PrometheusClient(PrometheusSettings(url=server.address)).query_instant("up")


async def test_large_query_response_is_parsed_and_validated(server):
    body = {"data": {"result": [{"metric": {}, "value": [1, "2"]}]}, "padding": " " * 2**21}
    server.respond, client = lambda _: body, PrometheusClient(PrometheusSettings(url=server.address))
    assert await client.query_instant("up") == [({}, 1, 2)]
    body["isPartial"] = True
    with pytest.raises(BackendError, match="partial data"):
        await client.query_instant("up")


async def test_kubernetes_redirect_is_not_followed(server):
    server.respond = lambda _: web.Response(status=307, headers={"Location": "/login"})
    with pytest.raises(BackendError) as raised:
        await server.cluster.evict_pod("shop", "web-0", "uid")
    assert raised.value.status == 307
    assert len(server.requests) == 1


async def test_kubernetes_response_over_size_limit_raises_error(server, monkeypatch):
    monkeypatch.setattr(connection, "MAX_RESPONSE_BYTES", 10)
    server.respond = lambda _: EMPTY_LIST
    with pytest.raises(BackendError) as raised:
        await server.cluster.list_nodes()
    assert raised.value.reason is ErrorReason.TOO_LARGE
