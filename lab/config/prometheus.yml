global: {scrape_interval: 5s, evaluation_interval: 5s}
rule_files: [rules.yml]
alerting:
  alertmanagers: [{static_configs: [{targets: ["127.0.0.1:9093"]}]}]
scrape_configs:
  - job_name: pods # every running pod with a container port named "metrics"
    kubernetes_sd_configs: [{role: pod, kubeconfig_file: "@S@/kubeconfig"}]
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_phase]
        regex: metrics;Running
        action: keep
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
      - {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
      - {source_labels: [__meta_kubernetes_pod_label_app], target_label: service}
  - job_name: cadvisor
    scrape_interval: 10s
    scheme: https
    metrics_path: /metrics/cadvisor
    tls_config: {ca_file: ca.crt, cert_file: lab.crt, key_file: lab.key}
    kubernetes_sd_configs: [{role: node, kubeconfig_file: "@S@/kubeconfig"}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_node_label_lab_hollow], regex: "true", action: drop} # no kubelet
      - {source_labels: [__meta_kubernetes_node_name], target_label: node}
    metric_relabel_configs: # the nodes share a kernel, so only pod series mean anything
      - {source_labels: [pod], regex: .+, action: keep}
  - job_name: exporters # speak for pods that have no containers; no file, no scrape
    honor_labels: true
    file_sd_configs: [{files: [targets/*.json]}]
