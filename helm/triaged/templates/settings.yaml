# triaged.yaml is a Secret, because many of its settings are tokens, passwords or URLs with credentials.
apiVersion: v1
kind: Secret
metadata: {{- include "triaged.metadata" (dict "root" .) | nindent 2 }}
data:
  triaged.yaml: {{ include "triaged.settings" . | b64enc }}
  {{- range $variable, $value := include "triaged.slackCredentials" . | fromYaml }}
  {{ $variable }}: {{ b64enc $value }}
  {{- end }}
