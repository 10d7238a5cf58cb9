{{/* Renders a role and its binding. Parameters: root, purpose, rules, namespace ("*" for all), and optionally group, which is bound instead of the ServiceAccount. */}}
{{- define "triaged.roleAndBinding" -}}
{{- $kind := eq .namespace "*" | ternary "ClusterRole" "Role" -}}
{{- /* The name includes the release's namespace, because these objects are created outside it. */ -}}
{{- $metadata := dict "name" (printf "%s:%s:%s" (include "triaged.fullname" .root) .root.Release.Namespace .purpose) -}}
{{- $_ := set $metadata "labels" (include "triaged.labels" .root | fromYaml) -}}
{{- if eq $kind "Role" }}{{ $_ := set $metadata "namespace" .namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range .rules }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name | quote }}}
subjects:
  {{- if .group }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ .group | quote }}}
  {{- else }}
  - {kind: ServiceAccount, name: {{ include "triaged.serviceAccountName" .root | quote }}, namespace: {{ .root.Release.Namespace | quote }}}
  {{- end }}
{{- end -}}
