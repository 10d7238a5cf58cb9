{{- if not (.Values.existingSecrets).TRIAGED_WEBHOOKS__TOKEN }}
{{- $name := printf "%s-webhook" (include "triaged.fullname" .) }}
{{- $token := (.Values.webhooks).token | default "" | b64enc }}
{{- /* With a cluster, lookup returns a list object even if it has no items. In `helm template` and Argo CD it is empty. */}}
{{- if and (not $token) (lookup "v1" "ServiceAccount" .Release.Namespace "") }}
{{- $token = ((lookup "v1" "Secret" .Release.Namespace $name).data).token | default (randAlphaNum 48 | b64enc) }}
{{- end }}
{{- if $token }}
apiVersion: v1
kind: Secret
metadata: {{- include "triaged.metadata" (dict "root" . "name" $name) | nindent 2 }}
  annotations: {{- include "triaged.retentionAnnotations" . | nindent 4 }}
data:
  token: {{ $token }}
{{- else }}
# No webhook token was generated: without cluster access, each rendering would replace it.
# The pod waits until you set webhooks.token or existingSecrets.TRIAGED_WEBHOOKS__TOKEN, or run
#   kubectl create secret generic {{ $name }} -n {{ .Release.Namespace }} --from-literal=token=$(openssl rand -hex 24)
{{- end }}
{{- end }}
