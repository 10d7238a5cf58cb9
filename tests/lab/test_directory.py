from datetime import timedelta

import pytest

from graphs.models.cluster import Target
from graphs.models.run import Subject
from graphs.targets import resolve_target
from integrations.kubernetes.api import KubernetesApi
from integrations.kubernetes.reader import ApiReader
from lab.cluster import NAMESPACE, SERVICE

pytestmark = pytest.mark.usefixtures("close_kubernetes_apis")


async def test_target_resolves_from_any_name_or_label_on_real_api_server(pods):
    reader, pod = ApiReader(KubernetesApi(None, timedelta(seconds=10))), pods[0]
    service = Target(namespace=NAMESPACE, kind="Deployment", name=SERVICE)
    node = Target(namespace="", kind="Node", name=pod.node)
    expected = [
        (Subject(name=SERVICE), service),
        (Subject(name=service.path), service),
        (Subject(name=pod.name), service),
        (Subject(name=node.path), node),
        (Subject(name="no-such-thing"), None),
        (Subject(labels={"namespace": NAMESPACE, "service": SERVICE}), service),
        (Subject(labels={"namespace": NAMESPACE, "pod": pod.name}), service),
        (Subject(labels={"namespace": NAMESPACE, "pod": f"{SERVICE}-bbbbbbbbbb-bbbbb"}), service),
        (Subject(labels={"namespace": NAMESPACE, "poddisruptionbudget": SERVICE}), service),
        (Subject(labels={"namespace": NAMESPACE, "container": "app"}), service),
        (Subject(labels={"app": SERVICE}), service),
        (Subject(labels={"instance": f"{pod.ip}:8000"}), service),
        (Subject(labels={"instance": "10.96.0.80:80"}), service),
        (Subject(labels={"alertname": "KubeNodeNotReady", "node": pod.node}), node),
        (Subject(labels={"ingress": "no-such-thing"}), None),
        (Subject(labels={"horizontalpodautoscaler": "no-such-thing"}), None),
    ]
    for subject, target in expected:
        resolution = await resolve_target(subject, reader, None)
        assert resolution.target == target, (subject, resolution)
        assert resolution.lookup_failed is False, (subject, resolution)
