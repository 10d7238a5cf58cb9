"""Tests of the Kubernetes client against a local server that returns errors and malformed responses."""

import asyncio
import json
from datetime import timedelta
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from graphs.errors import BackendError
from integrations.kubernetes.api import KubernetesApi
from integrations.kubernetes.platform import KubernetesPlatform

pytestmark = pytest.mark.usefixtures("close_kubernetes_apis")

CAPTURES = Path(__file__).parents[1] / "captures"
TIMEOUT = timedelta(seconds=5)


@pytest.fixture
async def backend(monkeypatch):
    """Yield a fake API server. The test sets its `respond` to a function from a request to a status and a body."""

    async def handle_request(request):
        response = server.respond(request)
        status, body = await response if asyncio.isfuture(response) else response
        return web.Response(status=status, body=body)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle_request)
    async with TestServer(app) as server:
        server.address = str(server.make_url("")).rstrip("/")
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "shop"}}],
            "clusters": [{"name": "test", "cluster": {"server": server.address}}],
            "users": [{"name": "test", "user": {}}],
        }
        Path("kubeconfig").write_text(json.dumps(kubeconfig))
        monkeypatch.setenv("KUBECONFIG", "kubeconfig")
        yield server


def create_cluster():
    return KubernetesPlatform(KubernetesApi(None, TIMEOUT))


@pytest.mark.parametrize(
    ("status", "body", "expected_message"),
    [
        (401, '{"message": "Unauthorized"}', "401: Unauthorized"),
        (200, "<html>", "not the object"),
        (200, "{}", "not the"),
    ],
)
async def test_list_with_invalid_response_raises_backend_error(backend, status, body, expected_message):
    backend.respond = lambda _: (status, body)
    with pytest.raises(BackendError, match=expected_message):
        await create_cluster().list_nodes()


async def test_list_follows_continue_token(backend):
    def serve_page(request):
        name = request.query.get("continue", "first")
        items = [{"metadata": {"name": name, "uid": name}, "spec": {}}]
        return 200, json.dumps({"metadata": {"continue": "second"} if name == "first" else {}, "items": items})

    backend.respond = serve_page
    assert [node.name for node in await create_cluster().list_nodes()] == ["first", "second"]


async def test_log_with_invalid_utf8_uses_replacement_character(backend):
    backend.respond = lambda _: (200, b"caf\xe9\n")
    assert await create_cluster().fetch_log("shop", "web-0", "app", previous=False, line_count=1) == "caf\ufffd\n"


@pytest.mark.parametrize(("capture", "result"), [("201", "done"), ("404", "gone"), ("409", "gone"), ("429", "refused")])
async def test_captured_eviction_response_maps_to_result(backend, capture, result):
    body = (CAPTURES / f"eviction-{capture}.http").read_text().partition("\n\n")[2]
    backend.respond = lambda _: (int(capture), body)
    assert (await create_cluster().evict_pod("shop", "web-0", "uid")).result == result


async def test_eviction_with_gateway_timeout_raises_without_retry(backend):
    calls = []
    backend.respond = lambda request: calls.append(request) or (504, "timeout")
    with pytest.raises(BackendError, match="504"):
        await create_cluster().evict_pod("shop", "web-0", "uid")
    assert len(calls) == 1


async def test_patch_sends_content_type_and_is_not_retried_after_disconnect(backend):
    calls = []
    backend.respond = lambda request: calls.append(request.content_type) or request.transport.close() or (200, "{}")
    with pytest.raises(BackendError, match="could not be reached"):
        await KubernetesApi(None, TIMEOUT).send_request(
            "PATCH", "/scale", body=[], content_type="application/json-patch+json"
        )
    assert calls == ["application/json-patch+json"]
