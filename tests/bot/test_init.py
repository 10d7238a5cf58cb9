"""`triaged init`, with the Service names that common Helm charts use."""

import re
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from bot.settings.loader import load_settings
from tests.bot.cli_runner import run_cli
from tests.integrations.api_server import EMPTY_LIST, use_kubeconfig
from tests.support.stub_server import start_stub_server


def build_service(name, *ports, app_label="prometheus", namespace="monitoring", headless=False):
    ports = [port if isinstance(port, tuple) else (port, port) for port in ports]
    spec = {"ports": [{"port": port, "targetPort": target} for port, target in ports], "selector": {"app": app_label}}
    return {
        "metadata": {"name": name, "namespace": namespace, "uid": name},
        "spec": spec | {"clusterIP": "None" if headless else ""},
    }


OPERATOR_SERVICES = [
    build_service("prometheus-operated", (9090, "web"), headless=True),
    build_service("alertmanager-operated", (9093, "web"), 9094, headless=True),
]
STACK_SERVICES = [
    build_service("kps-kube-prometheus-stack-prometheus", 8080, 9090),
    build_service("kps-kube-prometheus-stack-alertmanager", 9093, 8080),
    *OPERATOR_SERVICES,
]
UNRELATED_SERVICES = [
    build_service("kps-kube-prometheus-stack-operator", 443),
    build_service("kps-kube-prometheus-stack-thanos-discovery", 10901, 10902, headless=True),
    build_service("prometheus-prometheus-node-exporter", 9100),
    build_service("prometheus-prometheus-pushgateway", 9091),
    build_service("prometheus-kube-state-metrics", 8080),
    build_service("prometheus-grafana", (80, 3000)),
    build_service("prometheus-adapter", 443),
    build_service("prometheus-server-headless", (80, 9090), headless=True),
    build_service("checkout-prometheus", 9090, app_label="checkout"),
    build_service("thanos-query-grpc", 10901),
    build_service("thanos-storegateway", 9090),
    build_service("mimir-store-gateway", 8080),
    build_service("vminsert-main", 8480),
    build_service("vmagent-main", 8429),
    {"metadata": {"name": "prometheus", "namespace": "old", "uid": "1"}, "spec": {"type": "ExternalName"}},
]


@pytest.fixture
async def cluster(monkeypatch):
    async with start_stub_server() as server:
        server.services = STACK_SERVICES
        server.respond = lambda request: EMPTY_LIST | {"items": [*UNRELATED_SERVICES, *server.services]}
        use_kubeconfig(monkeypatch, server.address)
        yield server


@pytest.mark.parametrize(
    ("services", "prometheus", "alertmanager"),
    [
        (STACK_SERVICES, "kps-kube-prometheus-stack-prometheus:9090", "kps-kube-prometheus-stack-alertmanager:9093"),
        (OPERATOR_SERVICES, "prometheus-operated:9090", "alertmanager-operated:9093"),
        (
            [
                build_service("prometheus-k8s", (9090, "web")),
                build_service("alertmanager-main", (9093, "web")),
                *OPERATOR_SERVICES,
            ],
            "prometheus-k8s:9090",
            "alertmanager-main:9093",
        ),
        (
            [build_service("prometheus-server", (80, 9090)), build_service("prometheus-alertmanager", (80, 9093))],
            "prometheus-server:80",
            "prometheus-alertmanager:80",
        ),
        (
            [build_service("thanos-query", 10901, (9090, "http")), build_service("thanos-query-frontend", 9090)],
            "thanos-query:9090",
            "",
        ),
        ([build_service("thanos-querier", 10901, 10902)], "thanos-querier:10902", ""),
        (
            [
                build_service("mimir-nginx", 80),
                build_service("mimir-query-frontend", 8080),
                build_service("mimir-alertmanager", 8080),
            ],
            "mimir-nginx:80/prometheus",
            "mimir-alertmanager:8080/alertmanager",
        ),
        ([build_service("mimir-query-frontend", 9095, 8080)], "mimir-query-frontend:8080/prometheus", ""),
        (
            [build_service("vmsingle-vm", 8429), build_service("vmalertmanager-vm", 9093)],
            "vmsingle-vm:8429",
            "vmalertmanager-vm:9093",
        ),
        ([build_service("vm-victoria-metrics-single-server", 8428)], "vm-victoria-metrics-single-server:8428", ""),
        ([build_service("vmselect-main", 8481, headless=True)], "vmselect-main:8481/select/0/prometheus", ""),
    ],
)
async def test_init_discovers_each_product_with_port_and_prefix(cluster, services, prometheus, alertmanager):
    cluster.services = services
    result = await run_cli("init", "--channel", "#on-call")
    values = yaml.safe_load(Path("triaged.yaml").read_text())
    urls = {"prometheus": prometheus, "alertmanager": alertmanager}
    assert values == {"cluster": "test", "slack": {"channel": "#on-call"}, "approvers": []} | {
        name: {"url": "http://" + url.replace(":", ".monitoring.svc:")} for name, url in urls.items() if url
    }
    assert result.exit_code == 0
    assert "more found" not in result.stdout
    assert load_settings().slack.channel == "#on-call"


async def test_init_with_several_matches_picks_one_and_comments_out_others(cluster):
    cluster.services = [
        build_service("thanos-query", 9090),
        build_service("prometheus", 9090, namespace="istio-system"),
        *STACK_SERVICES,
    ]
    output = (await run_cli("init")).stdout
    assert "stack-prometheus.monitoring.svc:9090 (Prometheus; 2 more found" in output
    alternative_urls = re.findall(r"# url: (\S+)", Path("triaged.yaml").read_text())
    assert alternative_urls == ["http://prometheus.istio-system.svc:9090", "http://thanos-query.monitoring.svc:9090"]


async def test_init_without_matches_writes_valid_file_and_instructions(cluster):
    cluster.services = []
    result = await run_cli("init")
    assert result.exit_code == 1
    assert load_settings().prometheus.url is None
    assert "1. Set prometheus.url" in result.stdout


async def test_init_does_not_overwrite_existing_file(cluster):
    Path("triaged.yaml").write_text("mine: [")
    result = await run_cli("init")
    assert result.exit_code == 2
    assert "exists" in result.stderr
    assert "triaged doctor --config other.yaml" in (await run_cli("init", "--config", "other.yaml")).stdout
    assert Path("triaged.yaml").read_text() == "mine: ["


async def test_init_without_cluster_wide_access_asks_for_namespace_option(cluster):
    default_handler = cluster.respond
    cluster.respond = lambda request: (
        default_handler(request) if "/monitoring/" in request.path else web.Response(status=403)
    )
    result = await run_cli("init")
    assert result.exit_code == 2
    assert "with -n" in result.stderr
    assert not Path("triaged.yaml").exists()
    assert (await run_cli("init", "-n", "Monitoring")).exit_code == 0


@pytest.mark.parametrize(
    "context", ["arn:aws:eks:eu-west-1:1234:cluster/prod", "gke_shop_europe-west1_prod", "me@prod"]
)
async def test_init_derives_short_cluster_name_from_context(cluster, context):
    Path("kubeconfig").write_text(Path("kubeconfig").read_text().replace('"test"', f'"{context}"'))
    await run_cli("init")
    assert load_settings().cluster == "prod"
