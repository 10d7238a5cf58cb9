"""Detects Prometheus, Prometheus-compatible backends and Alertmanager among a cluster's Services."""

import re
from typing import Literal, NamedTuple

from graphs.errors import NotAllowedError
from graphs.models.kubernetes import ListQuery
from graphs.models.kubernetes.network import ServiceObject
from integrations.kubernetes.reader import ApiReader


class Product(NamedTuple):
    section: Literal["prometheus", "alertmanager"]
    title: str
    name_pattern: str  # a regular expression for the full Service name
    ports: tuple[int, ...]  # most likely first
    path_prefix: str = ""
    selector_keyword: str = ""  # required in the selector, as app Services are often NAME-prometheus
    hint: str = ""


CLUSTER_HINT = "If it holds several clusters, also set prometheus.cluster_value."
TENANT_HINT = f"If it has tenants, also set prometheus.tenant. {CLUSTER_HINT}"
# In order of preference. An in-cluster Prometheus has the most recent samples, and only this cluster's.
PRODUCTS = (
    Product("prometheus", "Prometheus", r"(.+-)?prometheus(-server|-k8s|-service|-svc)?", (9090, 80), "", "prometheus"),
    Product("prometheus", "Prometheus", r"prometheus-operated", (9090,)),
    Product("prometheus", "VictoriaMetrics", r"(.+-)?vmsingle(-.+)?|.*victoria-metrics-single(-server)?", (8428, 8429)),
    Product(
        "prometheus", "VictoriaMetrics", r"(.+-)?vmselect(-.+)?", (8481,), "/select/0/prometheus", hint=CLUSTER_HINT
    ),
    Product("prometheus", "Thanos", r".*thanos.*-quer(y|ier)", (9090, 10902), hint=CLUSTER_HINT),
    Product("prometheus", "Thanos", r".*thanos.*-query-frontend", (9090, 10902), hint=CLUSTER_HINT),
    Product(
        "prometheus", "Mimir", r".*mimir.*(?<!-store)-(gateway|nginx)", (80, 8080), "/prometheus", hint=TENANT_HINT
    ),
    Product("prometheus", "Mimir", r".*mimir.*-query-frontend", (8080,), "/prometheus", hint=TENANT_HINT),
    Product("alertmanager", "Alertmanager", r"(.+-)?alertmanager(-main)?|vmalertmanager-.+", (9093,)),
    Product("alertmanager", "Alertmanager", r"alertmanager-operated", (9093,)),
    Product("alertmanager", "Mimir's Alertmanager", r".*mimir.*-alertmanager", (8080,), "/alertmanager"),
)


class MonitoringService(NamedTuple):
    product: Product
    namespace: str
    name: str
    port: int

    @property
    def url(self) -> str:
        return f"http://{self.name}.{self.namespace}.svc:{self.port}{self.product.path_prefix}"


async def discover_monitoring_services(reader: ApiReader, namespace: str | None) -> list[MonitoringService]:
    """Return the monitoring Services in order of preference, keeping the best match per product and namespace."""
    try:
        services = await reader.map_objects(ServiceObject, ListQuery(namespace), _match_product)
    except NotAllowedError:
        if namespace:
            raise
        services = await reader.map_objects(ServiceObject, ListQuery(reader.default_namespace), _match_product)
    best_products: dict[tuple[str, str], Product] = {}
    services.sort(key=lambda service: (PRODUCTS.index(service.product), service.namespace != "monitoring", service.url))
    return [
        service
        for service in services
        if best_products.setdefault((service.product.title, service.namespace), service.product) is service.product
    ]


def _match_product(service: ServiceObject) -> MonitoringService | None:
    spec = service.spec
    # A headless Service resolves directly to pod IPs, so only a port that the pods listen on is usable.
    ports = list(spec.ports)
    if spec.cluster_ip == "None":
        ports = [port for port in ports if not isinstance(port.target_port, int) or port.target_port == port.port]
    for product in PRODUCTS:
        has_keyword = not spec.selector or product.selector_keyword in str(spec.selector)
        if has_keyword and re.fullmatch(product.name_pattern, service.name):
            matches = (item for known in product.ports for item in ports if known in (item.port, item.target_port))
            if match := next(matches, None):
                return MonitoringService(product, service.namespace, service.name, match.port)
    return None
