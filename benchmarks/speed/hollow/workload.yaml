apiVersion: v1
kind: Namespace
metadata: {name: $namespace, labels: {lab/hollow: "true"}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: first, namespace: $namespace}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: $service, namespace: $namespace, labels: {app: $service}}
spec:
  replicas: $replicas
  selector: {matchLabels: {app: $service}}
  template:
    metadata:
      labels:
        app: $service
        app.kubernetes.io/name: $service
        app.kubernetes.io/component: api
        app.kubernetes.io/part-of: shop
        app.kubernetes.io/version: 2.7.3
      annotations:
        checksum/config: 9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08
    spec:
      serviceAccountName: $service # not there yet, so the controller's own pods are refused
      terminationGracePeriodSeconds: 0 # no kubelet would confirm a graceful deletion
      nodeSelector: {lab/hollow: "true"}
      tolerations: [{key: lab/hollow, operator: Exists, effect: NoSchedule}]
      securityContext: {runAsNonRoot: true, runAsUser: 65534}
      volumes: [{name: scratch, emptyDir: {}}]
      containers:
        - name: app
          image: localhost/$service:2.7.3
          imagePullPolicy: Never
          args: [--listen=:8000, --log-format=json]
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: LOG_LEVEL, value: info}
            - {name: POOL_SIZE, value: "20"}
            - {name: REQUEST_TIMEOUT, value: 3s}
          ports: [{name: http, containerPort: 8000}] # Prometheus would scrape a port named "metrics"
          volumeMounts: [{name: scratch, mountPath: /tmp}]
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 10}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: 500m, memory: 256Mi}
