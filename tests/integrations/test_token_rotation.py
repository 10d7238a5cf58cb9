"""Tests of a Kubernetes token that is replaced on disk while triaged runs."""

import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
from aiohttp import web
from kubernetes.config import incluster_config

from graphs.errors import BackendError
from graphs.models.cluster import Target, Workload
from integrations.kubernetes import connection, credentials
from integrations.kubernetes.api import KubernetesApi
from integrations.kubernetes.platform import KubernetesPlatform
from tests.integrations.api_server import EMPTY_LIST, use_kubeconfig
from tests.support.stub_server import start_stub_server

pytestmark = pytest.mark.usefixtures("close_kubernetes_apis")

WEB = Workload(target=Target(namespace="shop", kind="Deployment", name="web"), uid="1", desired=1, selector=())
TOKEN = Path("token")


@pytest.fixture
async def server():
    def handle_request(request):
        if request.headers["Authorization"].split()[1] == server.valid_token:
            return EMPTY_LIST
        return web.json_response({"kind": "Status", "message": "Unauthorized"}, status=401)

    TOKEN.write_text("first\n")
    async with start_stub_server() as server:
        server.valid_token, server.respond = "first", handle_request
        yield server


def use_service_account(monkeypatch, address):
    trustme.CA().cert_pem.write_to_path("ca.crt")
    Path("namespace").write_text("shop")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", address.rpartition(":")[2])
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(TOKEN))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", "ca.crt")
    monkeypatch.setattr(credentials, "NAMESPACE_FILE", Path("namespace"))
    load = incluster_config.InClusterConfigLoader._load_config

    def load_without_tls(loader):
        load(loader)
        loader.host = address

    monkeypatch.setattr(incluster_config.InClusterConfigLoader, "_load_config", load_without_tls)


def use_token_file(monkeypatch, address):
    use_kubeconfig(monkeypatch, address, tokenFile=str(TOKEN.resolve()))


@pytest.fixture(params=[use_service_account, use_token_file])
def cluster(request, server, monkeypatch):
    request.param(monkeypatch, server.address)
    return KubernetesPlatform(KubernetesApi(None, timedelta(seconds=5)))


def list_sent_tokens(server):
    return [request.headers["Authorization"].split()[1] for request in server.requests]


async def test_rotated_token_is_reloaded_after_401(server, cluster):
    await cluster.list_pods(WEB)
    server.valid_token = "second"
    TOKEN.write_text("second")
    await cluster.list_pods(WEB)
    await cluster.list_pods(WEB)
    assert list_sent_tokens(server) == ["first", "first", "second", "second"]


async def test_rejected_token_after_reload_raises_backend_error(server, cluster):
    server.valid_token = "second"
    with pytest.raises(BackendError, match=r"refused the credentials.*401"):
        await cluster.list_pods(WEB)
    assert list_sent_tokens(server) == ["first", "first"]


async def test_deleted_token_file_raises_until_restored(server, cluster):
    server.valid_token = "second"
    TOKEN.unlink()
    with pytest.raises(BackendError, match="No usable Kubernetes credentials"):
        await cluster.list_pods(WEB)
    TOKEN.write_text("second")
    assert await cluster.list_pods(WEB) == []


async def test_reloaded_kubeconfig_with_different_server_is_ignored(server, monkeypatch):
    use_token_file(monkeypatch, server.address)
    cluster, server.valid_token = KubernetesPlatform(KubernetesApi(None, timedelta(seconds=5))), "second"
    async with start_stub_server() as other_server:
        other_server.respond = lambda _: EMPTY_LIST
        use_token_file(monkeypatch, other_server.address)
        with pytest.raises(BackendError, match="401"):
            await cluster.list_pods(WEB)


async def test_reload_closes_replaced_client_once_its_requests_have_timed_out(server, monkeypatch):
    use_token_file(monkeypatch, server.address)
    api = KubernetesApi(None, timedelta(seconds=5))
    await api.get_json("/version")
    replaced_pool = api._connection._session.client.rest_client.pool_manager
    server.valid_token = "second"
    TOKEN.write_text("second")
    await api.get_json("/version")
    assert not replaced_pool.closed
    monkeypatch.setattr(connection, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 60))
    await api.get_json("/version")
    assert replaced_pool.closed
