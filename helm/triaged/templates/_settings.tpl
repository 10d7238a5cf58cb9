{{/* Renders triaged.yaml from every value that is not specific to the chart. */}}
{{- define "triaged.settings" -}}
{{- $settings := omit (deepCopy .Values)
  "global" "enabled" "image" "imagePullSecrets" "allow" "existingSecrets" "replicas" "persistence" "resources" "rbac"
  "serviceAccount" "serviceMonitor" "prometheusRule" "networkPolicy" "ingress" "podSecurityContext" "fullnameOverride"
  "podAnnotations" "podLabels" "priorityClassName" "nodeSelector" "tolerations" "affinity" "extraEnv" "extraVolumes"
  "extraVolumeMounts" "runbooksConfigMap" "upgradeCheck" "deployedSchemaRevision" -}}
{{- include "triaged.removeEmptyValues" $settings -}}
{{- if .Values.runbooksConfigMap -}}
  {{- $_ := set $settings "runbooks" (set ($settings.runbooks | default dict) "directory" "/etc/runbooks") -}}
{{- end -}}
{{- /* Credentials are passed as environment variables. A kubeconfig context does not apply in a pod. */ -}}
{{- $excludedKeys := dict "slack" (list "bot_token" "app_token" "signing_secret") "webhooks" (list "token") "kubernetes" (list "context") -}}
{{- range $section := list "slack" "webhooks" "kubernetes" "database" "prometheus" "runbooks" -}}
  {{- $keys := get $settings $section | default dict -}}
  {{- range $key, $value := $keys -}}
    {{- if or (eq (toString $value) "") (has $key (get $excludedKeys $section | default list)) -}}
      {{- $_ := unset $keys $key -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- with .Values.ingress -}}
  {{- if and .enabled (has "/incidents" .paths) (not ($settings.web).url) -}}
    {{- $url := printf "%s://%s" (.tlsSecret | empty | ternary "http" "https") .host -}}
    {{- $_ := set $settings "web" (set ($settings.web | default dict) "url" $url) -}}
  {{- end -}}
{{- end -}}
{{- toYaml $settings -}}
{{- end -}}

{{/* Removes empty list items and empty URLs from a map, in place. `--set 'key={}'` produces [""]. */}}
{{- define "triaged.removeEmptyValues" -}}
{{- range $key, $value := . -}}
  {{- if kindIs "map" $value -}}
    {{- include "triaged.removeEmptyValues" $value -}}
  {{- else if kindIs "slice" $value -}}
    {{- $_ := set $ $key (without $value "") -}}
  {{- else if and (regexMatch "(^|_)url$" $key) (eq (toString $value) "") -}}
    {{- $_ := unset $ $key -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{/* "true" if anyone may approve a fix, else empty. */}}
{{- define "triaged.hasApprovers" -}}
{{- $values := deepCopy .Values -}}
{{- include "triaged.removeEmptyValues" $values -}}
{{- $approvers := or $values.approvers (include "triaged.secretKeyRefs" . | fromYaml).TRIAGED_APPROVERS -}}
{{- range concat (values ($values.namespaces | default dict)) (values ($values.services | default dict)) -}}
  {{- $approvers = or $approvers (.).approvers -}}
{{- end -}}
{{- if $approvers }}true{{ end -}}
{{- end -}}

{{/* Renders a map from each action to the namespaces in which it is allowed. */}}
{{- define "triaged.allowedNamespaces" -}}
{{- $allow := deepCopy (.Values.allow | default dict) -}}
{{- include "triaged.removeEmptyValues" $allow -}}
{{- toYaml $allow -}}
{{- end -}}

{{/* Renders the Slack credentials in the values, by environment variable name. */}}
{{- define "triaged.slackCredentials" -}}
{{- $credentials := dict -}}
{{- range $key, $value := pick (.Values.slack | default dict) "bot_token" "app_token" "signing_secret" -}}
  {{- if $value -}}{{- $_ := set $credentials (printf "SLACK_%s" (upper $key)) (toString $value) -}}{{- end -}}
{{- end -}}
{{- toYaml $credentials -}}
{{- end -}}

{{/* Renders a map from each environment variable name to its secretKeyRef. */}}
{{- define "triaged.secretKeyRefs" -}}
{{- $name := include "triaged.fullname" . -}}
{{- $refs := dict "TRIAGED_WEBHOOKS__TOKEN" (dict "name" (printf "%s-webhook" $name) "key" "token") -}}
{{- range $variable, $_ := include "triaged.slackCredentials" . | fromYaml -}}
  {{- $_ := set $refs $variable (dict "name" $name "key" $variable) -}}
{{- end -}}
{{- range $variable, $source := .Values.existingSecrets -}}
  {{- $_ := set $refs $variable (dict "name" $source.name "key" ($source.key | default $variable)) -}}
{{- end -}}
{{- toYaml $refs -}}
{{- end -}}

{{/* "true" for PostgreSQL, empty for SQLite. */}}
{{- define "triaged.usesPostgres" -}}
{{- $url := (.Values.database).url | default "" | trim | lower -}}
{{- if or (.Values.existingSecrets).TRIAGED_DATABASE__URL (hasPrefix "postgres" $url) }}true{{ end -}}
{{- end -}}

{{- define "triaged.port" -}}
{{- (.Values.server).port | default 8080 | int -}}
{{- end -}}
