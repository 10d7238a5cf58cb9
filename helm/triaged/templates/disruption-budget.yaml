{{- /* With one replica, a PodDisruptionBudget would only block a node drain. */}}
{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "triaged.metadata" (dict "root" .) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "triaged.selectorLabels" . | nindent 6 }}
{{- end }}
