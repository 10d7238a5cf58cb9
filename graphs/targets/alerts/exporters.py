"""Recognizes exporters, which report on other workloads and are the subject only if the alert is about them."""

import re
from collections.abc import Mapping

from graphs.models.kubernetes.network import ServiceObject
from graphs.targets.alerts import label_names as names
from graphs.targets.alerts.labels import AlertLabels
from graphs.targets.directory import Directory

_EXPORTED_SYSTEMS = (
    "redis|postgres|postgresql|pgbouncer|mysqld?|mongodb|kafka|kafka-lag|elasticsearch|rabbitmq|memcached|nats|snmp"
    "|json|sql|statsd|cloudwatch|stackdriver|certificate|cert|ssl|process|event|consul|prometheus(-.+)?"
    "|mssql|oracledb|mariadb|clickhouse|cassandra|couchdb|opensearch|valkey|zookeeper|solr|varnish|haproxy|nginx|apache"
    "|jmx|celery|sidekiq|sqs|aws|azure|graphite|ping|domain|script|query|metrics"
)
NODE_AGENT = re.compile(r"(node|windows|dcgm|smartctl|ipmi)[-_]exporter|node-problem-detector")
KUBELET = re.compile(r"\b(kubelet|cadvisor)\b")
STATE_METRICS = re.compile(r"kube-state-metrics|\bksm\b")
PROBER = re.compile(r"blackbox|cloudprober")
RELAY = re.compile(r"pushgateway|(otel|opentelemetry)-?(col|agent|gateway)|grafana-agent|\balloy\b|telegraf")
EXPORTER = re.compile(rf"\b({_EXPORTED_SYSTEMS})[-_]exporter")
PROXY = re.compile(r"ingress|traefik|haproxy|\bkong\b|contour|envoy")
CONTROLLER = re.compile(
    r"argocd|argo-rollouts|cert-manager|external-secrets|keda|velero|kyverno|(helm|kustomize|source)-controller"
)

POD_ALERT = re.compile(r"pod(?!s)|container|crash_? ?loop|oom_? ?kill|throttl", re.IGNORECASE)
SCRAPE_TARGET_ALERT = re.compile(
    r"(Target|^Instance|^PrometheusJob)s?(Down|Missing)|Exporter|KubeStateMetrics|Scrape|ConfigurationReload"
    r"|Pushgateway|Collector|(?i:otelcol)"
)


def is_exporter(name: str) -> bool:
    return any(pattern.search(name) for pattern in (NODE_AGENT, KUBELET, STATE_METRICS, PROBER, RELAY, EXPORTER))


def get_app_names(pod_labels: Mapping[str, str]) -> str:
    """Return the space-separated app names in `pod_labels`, which a Helm chart sets regardless of the workload name."""
    return " ".join(pod_labels.get(key, "") for key in ("app.kubernetes.io/name", "app", "k8s-app"))


def is_exporter_pod(labels: AlertLabels) -> bool:
    """Return whether the pod or container name in `labels` identifies an exporter.

    Container names are checked because they do not depend on the Helm release name. Only a prober or node agent
    container counts: exporters and collectors also run as sidecars, and kube-state-metrics adds its own container label
    to the series of other pods.
    """
    container = "" if labels.get_first(names.SUBJECT_POD) else labels["container"]
    return is_exporter(labels.pod) or any(pattern.search(container) for pattern in (PROBER, NODE_AGENT))


def is_scrape_target_alert(labels: AlertLabels) -> bool:
    return bool(SCRAPE_TARGET_ALERT.search(labels["alertname"]))


def is_pod_subject(labels: AlertLabels) -> bool:
    """Return whether the pod in `labels` is the subject of the alert, rather than only its reporter."""
    pod = labels.pod
    if not pod or not is_exporter_pod(labels):
        return bool(pod)
    is_external = any(pattern.search(labels["job"]) and not pattern.search(pod) for pattern in (KUBELET, STATE_METRICS))
    return is_external or "exported_pod" in labels or bool(POD_ALERT.search(labels["alertname"]))


async def is_exporter_namespace(labels: AlertLabels, directory: Directory) -> bool:
    """Return whether the namespace in `labels` is the exporter's namespace.

    With `honor_labels`, it can be the subject's namespace, which then does not contain the scraped pod or Service.
    """
    if not labels.namespace or labels.get_first(names.SUBJECT_NAMESPACE):
        return False
    if labels.pod and is_exporter_pod(labels):
        return bool(await directory.find_metadata("Pod", labels.namespace, labels.pod))
    service = labels["service"]
    return is_exporter(service) and bool(await directory.find_objects(ServiceObject, labels.namespace, service))
