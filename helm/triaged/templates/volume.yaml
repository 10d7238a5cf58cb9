{{- with .Values.persistence }}
{{- if and .enabled (not .existingClaim) (not (include "triaged.usesPostgres" $)) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "triaged.metadata" (dict "root" $) | nindent 2 }}
  annotations: {{- include "triaged.retentionAnnotations" $ | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- if kindIs "string" .storageClass }}
  storageClassName: {{ .storageClass | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ .size | quote }}}
{{- end }}
{{- end }}
