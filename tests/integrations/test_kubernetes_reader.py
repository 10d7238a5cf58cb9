"""Tests of both implementations of `KubernetesReader`, with schemas that only this file declares."""

from datetime import timedelta

import pytest
from aiohttp import web

from graphs.errors import BackendError, NotAllowedError
from graphs.models.cluster import Requirement
from graphs.models.kubernetes import KubernetesObject, KubernetesSchema, ListQuery, MaskedText, read_nested
from graphs.models.kubernetes.base import LabelSelector, build_selector
from integrations.kubernetes.api import KubernetesApi
from integrations.kubernetes.reader import ApiReader
from integrations.simulated.fleet import Fleet
from integrations.simulated.reader import FleetReader
from tests.integrations.api_server import EMPTY_LIST, use_kubeconfig
from tests.support.stub_server import start_stub_server

pytestmark = pytest.mark.usefixtures("close_kubernetes_apis")


class WidgetStatus(KubernetesSchema):
    ready_count: int = 0
    message: MaskedText = ""


class WidgetMetadata(KubernetesObject, api_version="example.com/v1", plural="widgets", is_custom=True):
    pass


class Widget(WidgetMetadata):
    status: WidgetStatus
    color: str = read_nested("", "spec", "paint", "color")
    selector: LabelSelector = read_nested(LabelSelector(), "spec", "selector")


class Volume(KubernetesObject, api_version="v1", plural="persistentvolumes", is_namespaced=False):
    pass


class Secret(KubernetesObject, api_version="v1", plural="secrets"):
    pass


def build_widget(name, token):
    metadata = {"name": name, "namespace": "shop", "uid": name, "labels": {"app": "web", "api-token": token}}
    status = {"readyCount": 2, "message": f"password={token}", "other": token}
    return {"metadata": metadata, "spec": {"paint": {"color": "red"}}, "status": status}


WIDGETS = [build_widget("first", "hunter1"), build_widget("second", "hunter2")]


@pytest.fixture
async def server(monkeypatch):
    async with start_stub_server() as server:
        server.respond = lambda _: EMPTY_LIST | {"items": WIDGETS}
        use_kubeconfig(monkeypatch, server.address)
        server.reader = ApiReader(KubernetesApi(None, timedelta(seconds=5)))
        yield server


@pytest.fixture(params=["api", "simulated"])
def reader(request, server):
    return server.reader if request.param == "api" else FleetReader(Fleet(objects={"widgets": WIDGETS}))


async def test_list_parses_camel_case_fields(reader):
    assert [widget.status.ready_count for widget in await reader.list_objects(Widget, ListQuery("shop"))] == [2, 2]


async def test_listed_object_contains_no_secret_and_round_trips_through_json(reader):
    widget, _ = await reader.list_objects(Widget, ListQuery("shop"))
    assert "hunter" not in widget.model_dump_json()
    assert widget.color == "red"
    assert Widget.model_validate_json(widget.model_dump_json(by_alias=True, warnings="error")) == widget


async def test_masked_selector_matches_only_original_value(reader, server):
    selector = LabelSelector(match_labels={"app": "web", "api-token": "hunter2"}).requirements
    assert [widget.name for widget in await reader.list_objects(Widget, ListQuery("shop", selector))] == ["second"]
    assert all(request.query["labelSelector"] == "app in (web)" for request in server.requests)


async def test_reading_secrets_raises_not_allowed_error_without_request(reader, server):
    with pytest.raises(NotAllowedError):
        await reader.list_objects(Secret, ListQuery("shop"))
    with pytest.raises(NotAllowedError):
        await reader.get_object(Secret, "shop", "db")
    assert not server.requests


@pytest.mark.parametrize(
    "query",
    [
        ListQuery("../kube-system"),
        ListQuery(labels=build_selector({"app": "web),other in (x"})),
        ListQuery(fields=build_selector({"metadata.name": "first,spec.x=y"})),
    ],
)
async def test_list_objects_with_invalid_query_returns_empty_list(reader, query):
    assert await reader.list_objects(Widget, query) == []


async def test_get_object_with_invalid_name_returns_none(reader):
    assert await reader.get_object(Widget, "shop", "../secrets/db") is None


def test_schema_with_invalid_resource_raises_value_error():
    with pytest.raises(ValueError, match="plural='secrets/db'"):

        class Invalid(KubernetesObject, api_version="v1", plural="secrets/db"):
            pass


@pytest.mark.parametrize(
    ("schema", "expected_path", "is_metadata_only"),
    [
        (Widget, "/apis/example.com/v1/namespaces/shop/widgets", False),
        (WidgetMetadata, "/apis/example.com/v1/namespaces/shop/widgets", True),
        (Volume, "/api/v1/persistentvolumes", True),
    ],
)
async def test_list_objects_derives_path_and_accept_header_from_schema(server, schema, expected_path, is_metadata_only):
    fields = (Requirement(key="status.phase", operator="NotIn", values=("Lost", "Failed")),)
    await server.reader.list_objects(schema, ListQuery("shop", fields=fields))
    [request] = server.requests
    assert request.path == expected_path
    assert request.query["fieldSelector"] == "status.phase!=Lost,status.phase!=Failed"
    assert ("PartialObjectMetadataList" in request.headers["Accept"]) == is_metadata_only


async def test_list_objects_on_404_returns_empty_list_only_for_custom_resource(server):
    server.respond = lambda _: web.Response(status=404, text="404 page not found\n")
    assert await server.reader.list_objects(Widget, ListQuery()) == []
    with pytest.raises(BackendError, match="404"):
        await server.reader.list_objects(Volume, ListQuery())


async def test_forbidden_list_raises_not_allowed_error(server):
    server.respond = lambda _: web.json_response({"kind": "Status", "message": "forbidden"}, status=403)
    with pytest.raises(NotAllowedError):
        await server.reader.list_objects(Widget, ListQuery())


async def test_fleet_reader_returns_empty_list_for_unknown_kind():
    assert await FleetReader(Fleet()).list_objects(Volume, ListQuery()) == []
