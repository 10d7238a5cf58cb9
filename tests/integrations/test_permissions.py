from datetime import timedelta

import pytest
from aiohttp import web

from graphs.errors import BackendError
from graphs.models.cluster import Target
from graphs.models.run import Subject
from graphs.rbac import list_read_rules
from graphs.targets import resolve_target
from integrations.kubernetes import permissions
from integrations.kubernetes.api import KubernetesApi
from integrations.kubernetes.platform import KubernetesPlatform
from integrations.kubernetes.reader import ApiReader
from tests.integrations.api_server import EMPTY_LIST, use_kubeconfig
from tests.integrations.contract import ARGO_CD
from tests.support.stub_server import start_stub_server

pytestmark = pytest.mark.usefixtures("close_kubernetes_apis")

WEB = Target(namespace="shop", kind="Deployment", name="web")


@pytest.fixture
async def server(monkeypatch):
    async with start_stub_server() as server:
        use_kubeconfig(monkeypatch, server.address, token="test")
        server.api = KubernetesApi(None, timedelta(seconds=5))
        yield server


def build_denying_handler(**denied):
    async def handle_access_review(request):
        attributes = (await request.json())["spec"]["resourceAttributes"]
        return {"status": {"allowed": not denied.items() <= attributes.items()}}

    return handle_access_review


def build_403_response(request):
    return web.json_response({"kind": "Status", "message": "forbidden"}, status=403)


@pytest.mark.parametrize(
    ("action", "autoscaler", "denied", "expected_permission"),
    [
        ("restart", None, {"subresource": "eviction"}, "create pods/eviction in shop"),
        ("restart", None, {"verb": "update", "name": "triaged-deployment-web"}, "update leases in shop"),
        ("rollback", None, {"resource": "deployments", "name": "web"}, "patch deployments in shop"),
        ("scale", None, {"subresource": "scale", "verb": "patch"}, "patch deployments/scale in shop"),
        ("scale", "web-hpa", {"name": "web-hpa"}, "patch horizontalpodautoscalers in shop"),
        ("cordon", None, {"resource": "nodes"}, "patch nodes"),
        ("cordon", None, {"namespace": "default"}, "create leases in default"),
    ],
)
async def test_permission_check_names_missing_permission(server, action, autoscaler, denied, expected_permission):
    server.respond = build_denying_handler(**denied)
    message = await permissions.check_permissions(server.api, action, WEB, autoscaler)
    assert message.startswith(f"Kubeconfig context test may not {expected_permission}.")
    assert "Helm" not in message
    server.api.in_cluster = True
    assert f"add shop to the Helm value allow.{action}" in await permissions.check_permissions(
        server.api, action, WEB, autoscaler
    )


async def test_permission_check_ignores_permissions_unused_by_action(server):
    server.respond = build_denying_handler(resource="horizontalpodautoscalers")
    assert await permissions.check_permissions(server.api, "scale", WEB, None) is None


@pytest.mark.parametrize("action", permissions.ACTION_RULES)
@pytest.mark.parametrize("autoscaler", [None, "web"])
def test_required_permissions_are_subset_of_declared_rules(action, autoscaler):
    assert {requirement.rule for requirement in permissions.list_required_permissions(action, WEB, autoscaler)} <= {
        *list_read_rules(),
        *permissions.ACTION_RULES[action],
    }


@pytest.mark.parametrize("handler", [build_403_response, lambda request: {"kind": "Status"}])
async def test_failed_access_review_raises_backend_error(server, handler):
    server.respond = handler
    with pytest.raises(BackendError):
        await permissions.is_allowed(server.api, permissions.EVICTION_RULES[0], "shop")


async def test_forbidden_cluster_wide_read_returns_none_only_if_namespace_scoped(server):
    server.respond = build_403_response
    scoped_cluster = KubernetesPlatform(server.api, scope="shop")
    assert [
        await scoped_cluster.list_nodes(),
        await scoped_cluster.fetch_node_requests(),
        await scoped_cluster.read_application(ARGO_CD),
    ] == [None] * 3
    with pytest.raises(BackendError, match="403"):
        await KubernetesPlatform(server.api).list_nodes()


@pytest.mark.parametrize(
    "subject",
    [
        Subject(name="web"),
        Subject(labels={"service": "web", "instance": "10.0.0.7:9100"}),
        Subject(labels={"alertname": "ProbeFailed", "instance": "https://example.com/"}),
        Subject(labels={"persistentvolumeclaim": "data"}),
    ],
)
async def test_namespace_scoped_resolution_requests_only_own_namespace(server, subject):
    not_found_body = {"kind": "Status"}
    server.respond = lambda request: (
        EMPTY_LIST if "limit" in request.query else web.json_response(not_found_body, status=404)
    )
    resolution = await resolve_target(subject, ApiReader(server.api, "shop"), None)
    assert resolution.problem.startswith("No workload")
    assert {"/namespaces/shop/" in request.path for request in server.requests} == {True}
