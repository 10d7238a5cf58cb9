from datetime import timedelta

import pytest
from aiohttp import web

from graphs.errors import BackendError
from graphs.models.kubernetes import ListQuery
from graphs.models.kubernetes.pods import PodMetadata
from integrations.kubernetes.api import KubernetesApi
from integrations.kubernetes.reader import MAX_LIST_RESTARTS, ApiReader
from tests.integrations.api_server import use_kubeconfig
from tests.support.stub_server import start_stub_server

pytestmark = pytest.mark.usefixtures("close_kubernetes_apis")


async def list_names(monkeypatch, expiry_count):
    """Return the pod names of a two-page list whose continue token expires in the first `expiry_count` attempts."""
    snapshot = 0

    def serve_page(request):
        nonlocal snapshot
        if "continue" not in request.query:
            snapshot += 1
            return {"metadata": {"continue": "next"}, "items": [{"metadata": {"name": f"a{snapshot}", "uid": "1"}}]}
        if snapshot <= expiry_count:
            return web.json_response({"kind": "Status", "message": "The continue parameter is too old"}, status=410)
        return {"metadata": {}, "items": [{"metadata": {"name": f"b{snapshot}", "uid": "1"}}]}

    async with start_stub_server() as server:
        server.respond = serve_page
        use_kubeconfig(monkeypatch, server.address, token="test")
        reader = ApiReader(KubernetesApi(None, timedelta(seconds=5)))
        return [pod.name for pod in await reader.list_objects(PodMetadata, ListQuery())]


async def test_list_with_expired_page_token_restarts_without_duplicates(monkeypatch):
    assert await list_names(monkeypatch, 1) == ["a2", "b2"]


async def test_list_exceeding_restart_limit_raises_backend_error(monkeypatch):
    with pytest.raises(BackendError, match=r"410.*too old"):
        await list_names(monkeypatch, MAX_LIST_RESTARTS + 1)
