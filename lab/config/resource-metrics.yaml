apiVersion: v1
kind: Service
metadata: {name: resource-metrics, namespace: kube-system}
spec: {type: ExternalName, externalName: 127.0.0.1} # resource_metrics.py runs beside the API server
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec:
  group: metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  service: {name: resource-metrics, namespace: kube-system, port: 4443}
  insecureSkipTLSVerify: true # the lab's certificate names addresses, not Services
