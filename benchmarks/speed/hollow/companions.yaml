# Applied once the pods are there. Before, their controllers would work through every pod again for each new one.
apiVersion: v1
kind: ServiceAccount
metadata: {name: $service, namespace: $namespace}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: $service, namespace: $namespace}
spec:
  maxUnavailable: 10%
  selector: {matchLabels: {app: $service}}
---
apiVersion: v1
kind: Service
metadata: {name: $service, namespace: $namespace}
spec:
  clusterIP: None
  selector: {app: $service}
