apiVersion: apps/v1
kind: Deployment
metadata: {name: order-service, labels: {app: order-service}}
spec:
  replicas: 12
  selector: {matchLabels: {app: order-service}}
  template:
    metadata: {labels: {app: order-service}}
    spec:
      terminationGracePeriodSeconds: 5
      securityContext: {runAsUser: 65534}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: flags, hostPath: {path: "@S@/flags", type: Directory}}
      containers:
        - name: app
          image: localhost/order-service:1
          imagePullPolicy: Never
          ports: [{name: metrics, containerPort: 8000}]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: flags, mountPath: /flags, readOnly: true}
          readinessProbe: {httpGet: {path: /readyz, port: 8000}, periodSeconds: 2, timeoutSeconds: 2}
          resources:
            requests: {cpu: 20m, memory: 32Mi}
            limits: {cpu: 500m, memory: 64Mi}
---
apiVersion: v1
kind: Service
metadata: {name: order-service, labels: {app: order-service}}
spec:
  clusterIP: 10.96.0.80
  selector: {app: order-service}
  ports: [{name: http, port: 80, targetPort: 8000}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: order-service}
spec:
  minAvailable: 10
  selector: {matchLabels: {app: order-service}}
