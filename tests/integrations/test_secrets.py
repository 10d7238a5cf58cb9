"""Tests that the adapters mask secrets in the data that they return."""

import json
from datetime import timedelta
from pathlib import Path

import pytest
from aiohttp import web

from graphs.errors import BackendError
from graphs.models.cluster import Target, matches_selector
from graphs.models.kubernetes.workloads import BudgetObject
from integrations.kubernetes import objects, revisions
from integrations.kubernetes.api import KubernetesResponse
from integrations.kubernetes.reader import format_selector
from integrations.prometheus.client import PrometheusClient
from integrations.prometheus.settings import PrometheusSettings
from integrations.sources import parser as webhook
from tests.integrations.contract import ARGO_CD
from tests.support.kubernetes_parsers import (
    parse_application,
    parse_node,
    parse_object,
    parse_pod,
    parse_workload,
)
from tests.support.stub_server import start_stub_server

CAPTURES = Path(__file__).parents[1] / "captures"
SECRET = "hunter2"
TOKEN = "ghp_hunter2hunter2hunter2"
ADDRESS = f"postgres://app:{SECRET}@db:5432/shop"
WEB = Target(namespace="shop", kind="Deployment", name="web")
LABELS = {"app": "web", "api-token": SECRET, "note": TOKEN}
TIME = "2030-01-01T00:00:00Z"


def build_metadata(**overrides):
    annotations = {
        "kubernetes.io/change-cause": f"kubectl set env DB={ADDRESS}",
        "kubectl.kubernetes.io/last-applied-configuration": SECRET,
        "argocd.argoproj.io/tracking-id": f"{TOKEN}:apps/Deployment:shop/web",
    }
    identity = {"namespace": "shop", "name": "web", "uid": "1", "creationTimestamp": TIME}
    return identity | {"labels": LABELS | {"pod-template-hash": "b7"}, "annotations": annotations} | overrides


def build_template(version=1):
    container = {
        "name": "app",
        "image": f"shop/web:{version}-{TOKEN}",
        "imagePullPolicy": "Always",
        "args": [f"{SECRET}{version}"],
        "env": [{"name": "DB_URL", "value": ADDRESS}, {"name": "PLAIN", "value": f"{SECRET}{version}"}],
    }
    tolerations = [{"key": "join-token", "value": SECRET}]
    return {
        "metadata": build_metadata(),
        "spec": {"containers": [container], "nodeSelector": LABELS, "tolerations": tolerations},
    }


def build_workload():
    failure = {"type": "ReplicaFailure", "status": "True", "message": ADDRESS}
    spec = {"selector": {"matchLabels": LABELS}, "template": build_template()}
    return parse_workload(
        "Deployment", {"metadata": build_metadata(), "spec": spec, "status": {"conditions": [failure]}}
    )


def build_pod():
    state = {
        "name": "app",
        "state": {"waiting": {"reason": "RunContainerError", "message": ADDRESS}},
        "lastState": {"terminated": {"exitCode": 1, "message": SECRET}},
    }
    unschedulable = {"type": "PodScheduled", "reason": "Unschedulable", "message": ADDRESS}
    status = {"containerStatuses": [state], "conditions": [unschedulable]}
    return parse_pod(WEB.model_copy(update={"kind": "Pod"}), build_template() | {"status": status})


def build_node():
    taint = {"key": "join-token", "value": SECRET, "effect": "NoSchedule"}
    return parse_node({"metadata": build_metadata(), "spec": {"taints": [taint]}})


def build_budget(labels=LABELS):
    return objects.build_budget(
        parse_object(BudgetObject, {"metadata": build_metadata(), "spec": {"selector": {"matchLabels": labels}}})
    )


def build_revision():
    items = [
        {"metadata": build_metadata(), "revision": number, "spec": {"template": build_template(number)}}
        for number in (1, 2)
    ]
    return revisions.build_revisions([parse_object(revisions.RevisionObject, item) for item in items])[0]


def build_event():
    return objects.build_event(
        parse_object(
            objects.EventObject,
            {"metadata": build_metadata(), "involvedObject": {}, "reason": TOKEN, "message": ADDRESS},
        )
    )


def build_application():
    source = {"repoURL": f"https://{SECRET * 4}@git.example/shop.git"}
    return parse_application(ARGO_CD, {"metadata": build_metadata(), "spec": {"source": source}})


def build_notification():
    body = json.loads((CAPTURES / "alert-firing.json").read_text()) | {"groupKey": ADDRESS}
    body["alerts"][0] |= {
        "labels": LABELS | {"instance": ADDRESS, ADDRESS: "1"},
        "annotations": {"summary": "x" * 975 + f" {ADDRESS}"},
        "fingerprint": TOKEN,
        "generatorURL": f"https://prometheus/graph?g0.expr=up%7Bpassword%3D%22{SECRET}%22%7D",
    }
    return webhook.parse_notification(json.dumps(body).encode())


@pytest.mark.parametrize(
    "build_model",
    [
        build_workload,
        build_pod,
        build_node,
        build_budget,
        build_revision,
        build_event,
        build_application,
        build_notification,
    ],
)
def test_parsed_object_contains_no_secret(build_model):
    assert "hunter" not in build_model().model_dump_json()


def test_selectors_match_masked_labels():
    assert matches_selector(build_budget().selector, build_pod().labels)
    assert not matches_selector(build_budget({"api-token": "another"}).selector, build_pod().labels)
    assert matches_selector(build_workload().template.node_selectors[0], build_node().labels)
    assert build_workload().template.tolerations[0].tolerates_taint(build_node().taints[0])
    assert format_selector(build_workload().selector) == "app in (web)"


async def test_label_values_and_error_bodies_are_masked():
    padded = " " * 975 + ADDRESS
    async with start_stub_server() as server:
        client = PrometheusClient(PrometheusSettings(url=server.address, timeout=timedelta(seconds=5)))
        server.respond = lambda _: {"data": {"result": [{"metric": {"peer": ADDRESS}, "value": [1, "1"]}]}}
        assert (await client.query_instant("up"))[0].labels == {"peer": "postgres://app:[masked]@db:5432/shop"}
        server.respond = lambda _: web.Response(status=500, text=padded)
        with pytest.raises(BackendError, match=r"app:\[masked\]@db"):
            await client.query_instant("up")
    assert "app:[masked]@db" in KubernetesResponse(500, padded.encode()).message
