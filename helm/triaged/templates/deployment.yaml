{{- $name := include "triaged.fullname" . }}
{{- $postgres := include "triaged.usesPostgres" . }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "triaged.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if include "triaged.canRollUpdate" . }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  {{- else }}
  strategy: {type: Recreate} # SQLite allows one server, and a schema migration allows no old replica
  {{- end }}
  selector:
    matchLabels: {{- include "triaged.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "triaged.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        triaged/schema-revision: {{ include "triaged.schemaRevision" . | quote }}
        {{- /* Settings are read at start-up, so a change must replace the pod. */}}
        checksum/settings: {{ list (include "triaged.settings" .) (include "triaged.slackCredentials" .) (.Values.webhooks).token | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "triaged.serviceAccountName" . | quote }}
      automountServiceAccountToken: true
      {{- include "triaged.podSpec" . | nindent 6 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if gt (int .Values.replicas) 1 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "triaged.selectorLabels" . | nindent 14 }}
      {{- end }}
      containers:
        - name: triaged
          {{- $variables := include "triaged.secretKeyRefs" . | fromYaml }}
          {{- include "triaged.containerSpec" (dict "Values" .Values "Chart" .Chart "variables" $variables) | nindent 10 }}
          ports:
            - {name: http, containerPort: {{ include "triaged.port" . }}}
          startupProbe: # allows 15 minutes for a migration, which starts over if the pod is killed
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe: # long timeouts, so that an alert storm does not cause a restart
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
      volumes:
        - name: data
          {{- if and .Values.persistence.enabled (not $postgres) }}
          persistentVolumeClaim: {claimName: {{ .Values.persistence.existingClaim | default $name | quote }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- include "triaged.volumes" (dict "Values" .Values "secret" $name) | nindent 8 }}
