"""Tests of a kubeconfig exec plugin that fails or hangs. The server treats a request without a token as anonymous."""

import json
import os
from datetime import timedelta
from pathlib import Path

import pytest
from aiohttp import web

from graphs.errors import BackendError
from graphs.models.kubernetes import ListQuery
from graphs.models.kubernetes.pods import PodMetadata
from integrations.kubernetes import connection
from integrations.kubernetes.api import KubernetesApi
from integrations.kubernetes.reader import ApiReader
from tests.integrations.api_server import EMPTY_LIST, use_kubeconfig
from tests.support.stub_server import start_stub_server

pytestmark = pytest.mark.usefixtures("close_kubernetes_apis")

API_VERSION = "client.authentication.k8s.io/v1"
SCRIPT = Path("plugin.sh")
FAILURES = {
    "echo login service timed out >&2; exit 1": "login service timed out",
    "echo not JSON": "failed to decode",
    f"""echo '{{"apiVersion": "{API_VERSION}", "kind": "ExecCredential", "status": {{}}}}'""": "missing token",
}


def write_plugin(token, **status):
    credential = {"apiVersion": API_VERSION, "kind": "ExecCredential", "status": {"token": token, **status}}
    SCRIPT.write_text(f"echo '{json.dumps(credential)}'")


def create_api():
    return KubernetesApi(None, timedelta(seconds=10))


async def list_pods(api):
    return await ApiReader(api).list_objects(PodMetadata, ListQuery())


@pytest.fixture
async def server(monkeypatch):
    def handle_request(request):
        if "Authorization" not in request.headers:
            return web.json_response({"kind": "Status", "message": "system:anonymous is forbidden"}, status=403)
        if request.headers["Authorization"] == f"Bearer {server.valid_token}":
            return EMPTY_LIST
        return web.json_response({"kind": "Status", "message": "Unauthorized"}, status=401)

    async with start_stub_server() as server:
        server.valid_token, server.respond = "first", handle_request
        plugin = {"apiVersion": API_VERSION, "command": "sh", "args": [str(SCRIPT.resolve())]}
        use_kubeconfig(monkeypatch, server.address, exec=plugin)
        write_plugin("first")
        yield server
        assert all("Authorization" in request.headers for request in server.requests)


@pytest.mark.parametrize(("script", "cause"), FAILURES.items(), ids=FAILURES.values())
async def test_failed_token_renewal_reports_cause_and_recovers(server, script, cause):
    api, server.valid_token = create_api(), "second"
    SCRIPT.write_text(script)
    with pytest.raises(BackendError, match=f"credential plugin failed.*{cause}"):
        await list_pods(api)
    write_plugin("second")
    assert await list_pods(api) == []


async def test_plugin_failure_at_startup_raises_masked_error(server, caplog):
    SCRIPT.write_text("echo rejected password=Zq7hunter2 >&2; exit 1")
    with pytest.raises(BackendError, match=r"credential plugin failed.*rejected password=\[masked\]"):
        create_api()
    assert "hunter2" not in caplog.text


async def test_failed_early_renewal_keeps_valid_token(server, monkeypatch):
    monkeypatch.setattr(connection, "SESSION_TTL_SECONDS", -1)
    write_plugin("first", expirationTimestamp="2000-01-01T00:00:00Z")
    api = create_api()
    SCRIPT.write_text("exit 1")
    assert await list_pods(api) == []


async def test_hung_plugin_does_not_block_next_renewal(server, monkeypatch):
    api, server.valid_token = create_api(), "second"
    os.mkfifo("input")
    writer = os.open("input", os.O_RDWR)
    Path("next.sh").write_text(f"read line < {Path('input').resolve()}; exit 1")
    Path("next.sh").replace(SCRIPT)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(connection, "RENEWAL_TIMEOUT_SECONDS", 0.5)
            with pytest.raises(BackendError, match="plugin ran for over"):
                await list_pods(api)
        SCRIPT.unlink()
        write_plugin("second")
        assert await list_pods(api) == []
    finally:
        os.write(writer, b"\n")
        os.close(writer)


async def test_kubeconfig_with_removed_token_raises_until_restored(server, monkeypatch):
    api, server.valid_token = create_api(), "second"
    use_kubeconfig(monkeypatch, server.address, token="")
    with pytest.raises(BackendError, match="no longer has a token"):
        await list_pods(api)
    use_kubeconfig(monkeypatch, server.address, token="second")
    assert await list_pods(api) == []
