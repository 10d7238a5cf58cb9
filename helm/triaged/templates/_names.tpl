{{- define "triaged.fullname" -}}
{{- $defaultName := ternary .Release.Name (printf "%s-triaged" .Release.Name) (contains "triaged" .Release.Name) -}}
{{- .Values.fullnameOverride | default $defaultName | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "triaged.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (include "triaged.fullname" .) -}}
{{- end -}}

{{- define "triaged.selectorLabels" -}}
app.kubernetes.io/name: triaged
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "triaged.labels" -}}
{{ include "triaged.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Renders object metadata. Parameters: root, and optionally name and labels. */}}
{{- define "triaged.metadata" -}}
name: {{ .name | default (include "triaged.fullname" .root) | quote }}
namespace: {{ .root.Release.Namespace | quote }}
labels: {{- merge (include "triaged.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end -}}

{{- define "triaged.retentionAnnotations" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
{{- end -}}
