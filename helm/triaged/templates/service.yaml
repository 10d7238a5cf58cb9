apiVersion: v1
kind: Service
metadata: {{- include "triaged.metadata" (dict "root" .) | nindent 2 }}
spec:
  selector: {{- include "triaged.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
