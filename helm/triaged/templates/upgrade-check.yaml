{{- /* Recreate stops the old pods before a new one starts, so a Job first validates the settings with the new image. */}}
{{- if and .Values.upgradeCheck (not (include "triaged.canRollUpdate" .)) }}
{{- $name := printf "%s-check" (include "triaged.fullname" . | trunc 57 | trimSuffix "-") }}
{{- /* A hook runs before the release's own Secrets change, and under Argo CD before they exist. */}}
{{- $credentials := include "triaged.slackCredentials" . | fromYaml }}
{{- $_ := set $credentials "TRIAGED_WEBHOOKS__TOKEN" ((.Values.webhooks).token | default "placeholder-for-the-generated-token") }}
apiVersion: v1
kind: Secret
metadata: {{- include "triaged.metadata" (dict "root" . "name" $name) | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
data:
  triaged.yaml: {{ include "triaged.settings" . | b64enc }}
  {{- range $variable, $value := $credentials }}
  {{ $variable }}: {{ b64enc $value }}
  {{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "triaged.metadata" (dict "root" . "name" $name) | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240 # for a missing image or Secret; Helm's own timeout is 300
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      {{- /* The Service must not select this pod, and a service mesh sidecar would keep it from completing. */}}
      {{- $labels := dict "app.kubernetes.io/name" "triaged-check" "sidecar.istio.io/inject" "false" }}
      labels: {{- merge $labels (include "triaged.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {linkerd.io/inject: disabled}
    spec:
      restartPolicy: Never
      {{- if not .Values.serviceAccount.create }}
      serviceAccountName: {{ include "triaged.serviceAccountName" . | quote }} # it may hold the pull secrets
      {{- end }}
      automountServiceAccountToken: false
      {{- include "triaged.podSpec" . | nindent 6 }}
      affinity:
        {{- with (.Values.affinity).nodeAffinity }}
        nodeAffinity: {{- toYaml . | nindent 10 }}
        {{- end }}
        podAffinity: # on the server's node, where an extra volume may be attached
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "triaged.selectorLabels" . | nindent 20 }}
      containers:
        - name: check
          args: [serve, --dry-run]
          {{- $variables := include "triaged.secretKeyRefs" . | fromYaml }}
          {{- range $variable, $_ := $credentials }}
            {{- if not (hasKey ($.Values.existingSecrets | default dict) $variable) }}
              {{- $_ := set $variables $variable (dict "name" $name "key" $variable) }}
            {{- end }}
          {{- end }}
          {{- include "triaged.containerSpec" (dict "Values" .Values "Chart" .Chart "variables" $variables) | nindent 10 }}
      volumes:
        - {name: data, emptyDir: {}}
        {{- include "triaged.volumes" (dict "Values" .Values "secret" $name) | nindent 8 }}
{{- end }}
