{{/* The latest revision in bot/store/migrations. */}}
{{- define "triaged.schemaRevision" -}}0002{{- end -}}

{{/*
"true" if old and new pods can run together: on PostgreSQL, with no pending migration. Otherwise empty.
lookup is empty in `helm template` and Argo CD, so only deployedSchemaRevision can enable a rolling update there.
*/}}
{{- define "triaged.canRollUpdate" -}}
{{- if include "triaged.usesPostgres" . -}}
  {{- $deployment := lookup "apps/v1" "Deployment" .Release.Namespace (include "triaged.fullname" .) -}}
  {{- $revision := .Values.deployedSchemaRevision -}}
  {{- if $deployment -}}
    {{- $revision = dig "spec" "template" "metadata" "annotations" "triaged/schema-revision" "" $deployment -}}
  {{- end -}}
  {{- if eq (toString $revision) (include "triaged.schemaRevision" .) }}true{{ end -}}
{{- end -}}
{{- end -}}
