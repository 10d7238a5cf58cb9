"""The label names that rule sets and exporters use. In each tuple, earlier names take precedence."""

# Databases and brokers use these for their own clusters too.
GENERIC_CLUSTER = ("cluster", "exported_cluster", "cluster_name", "clustername")
CLUSTER = (
    *GENERIC_CLUSTER,
    "k8s_cluster",
    "k8s_cluster_name",
    "kube_cluster",
    "kube_cluster_name",
    "kubernetes_cluster",
    "kubernetes_cluster_name",
    "destination_cluster",
    "dst_target_cluster",
)

# Prometheus moves a series' own label to exported_* when the scrape adds one of the same name.
SUBJECT_NAMESPACE = (
    "exported_namespace",
    "k8s_namespace_name",
    "k8s_ns_name",
    "container_label_io_kubernetes_pod_namespace",
)
SCRAPED_NAMESPACE = ("namespace", "kubernetes_namespace", "kube_namespace", "k8s_namespace", "namespace_name")
NAMESPACE = (*SUBJECT_NAMESPACE, *SCRAPED_NAMESPACE, "pod_namespace", "workload_namespace", "service_namespace")
SUBJECT_POD = ("exported_pod", "k8s_pod_name", "container_label_io_kubernetes_pod_name")
SCRAPED_POD = ("pod", "pod_name", "kubernetes_pod_name", "kubernetes_pod", "k8s_pod")
SUBJECT_SERVICE = ("exported_service", "service_name", "sloth_service", "exported_job")
SCRAPED_SERVICE = ("service", "kubernetes_name", "kubernetes_service_name", "kubernetes_service", "kube_service")
CONTAINER = ("exported_container", "k8s_container_name", "container", "container_name")
NODE = (
    "exported_node",
    "node",
    "k8s_node_name",
    "kubernetes_node",
    "kubernetes_node_name",
    "kube_node",
    "node_name",
    "nodename",
    "kubernetes_io_hostname",
)
MACHINE = ("host_name", "hostname", "host")
INSTANCE = ("exported_instance", "instance", "pod_ip", "k8s_pod_ip")
PROBED = ("target", "url", "http_url", "server", "addr", "address", *INSTANCE)
CHECK = (
    "target_service",
    "probed_service",
    "checked_service",
    "check",
    "check_name",
    "probe",
    "probe_name",
    "test",
    "test_name",
    "monitor",
    "monitor_name",
)


def _build_label_variants(name: str, *extra_names: str) -> tuple[str, ...]:
    return (f"exported_{name}", name, f"k8s_{name}_name", f"kube_{name}", *extra_names)


# The most specific come first.
OBJECTS = {
    "Deployment": _build_label_variants("deployment"),
    "StatefulSet": _build_label_variants("statefulset", "kube_stateful_set"),
    "DaemonSet": _build_label_variants("daemonset", "kube_daemon_set"),
    "Rollout": _build_label_variants("rollout"),
    "CronJob": _build_label_variants("cronjob"),
    "Job": ("exported_job_name", "job_name", "k8s_job_name", "k8s_job", "kube_job"),
    "ReplicaSet": _build_label_variants("replicaset", "kube_replica_set"),
}
KIND_AND_NAME = (
    ("workload_type", "workload"),
    ("workload_kind", "workload"),
    ("workload_kind", "workload_name"),
    ("owner_kind", "owner_name"),
    ("created_by_kind", "created_by_name"),
    ("target_kind", "target_name"),
    ("scaletargetref_kind", "scaletargetref_name"),
    ("involved_object_kind", "involved_object_name"),
    ("resource_kind", "resource_name"),
    ("kind", "name"),
)
WORKLOAD = ("workload", "workload_name")
AUTOSCALER = _build_label_variants("horizontalpodautoscaler", "hpa", "k8s_hpa_name")
BUDGET = _build_label_variants("poddisruptionbudget", "pdb")
CLAIM = _build_label_variants("persistentvolumeclaim", "pvc")
INGRESS = _build_label_variants("ingress")
UPSTREAM = ("envoy_cluster_name", "upstream", "backend", "proxy")
NON_WORKLOAD = ("resourcequota", "limitrange", "persistentvolume", "certificatesigningrequest", "secret", "configmap")

DESTINATION_NAMESPACE = (
    "destination_workload_namespace",
    "destination_service_namespace",
    "destination_namespace",
    "dst_namespace",
    "server_k8s_namespace_name",
    "server_service_namespace",
)
DESTINATION_OBJECTS = {
    "Deployment": "dst_deployment",
    "StatefulSet": "dst_statefulset",
    "DaemonSet": "dst_daemonset",
    "Pod": "dst_pod",
}
DESTINATION_SERVICE = ("destination_service_name", "dst_service", "peer_service")
DESTINATION_APP = ("destination_canonical_service", "destination_app")
DESTINATION_ADDRESS = ("destination_service", "authority", "target_addr", "server_address", "net_peer_name")

# Maps an alert label name to the pod label that it is derived from.
APP = {
    "app": "app",
    "app_kubernetes_io_name": "app.kubernetes.io/name",
    "k8s_app": "k8s-app",
    "application": "app",
    "app_kubernetes_io_instance": "app.kubernetes.io/instance",
}
# Pod labels that distinguish the workloads of one app.
VARIANT = ("version", "track", "component", "app_kubernetes_io_component", "app_kubernetes_io_instance", "release")
DISTINGUISHING = (*APP, *VARIANT, "app_kubernetes_io_version", "role", "tier", "color", "slot", "pod_template_hash")

MISCELLANEOUS = (
    "alertname",
    "job",
    "client",
    "direction",
    "reporter",
    "path",
    "module",
    "probe_type",
    "endpoint",
    "exported_endpoint",
    "scaledobject",
    "destination",
    "destination_workload",
    "destination_version",
    "source_workload",
)
