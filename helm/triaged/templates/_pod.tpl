{{/* The pod spec fields that the Deployment and the upgrade check Job share. */}}
{{- define "triaged.podSpec" -}}
enableServiceLinks: false # their TRIAGED_ variables would be parsed as settings
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
{{- if $value }}{{ dict $key $value | toYaml | nindent 0 }}{{ end }}
{{- end }}
{{- end -}}

{{/* Renders the shared container fields. Parameters: Values, Chart, and variables (from triaged.secretKeyRefs). */}}
{{- define "triaged.containerSpec" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - {name: TRIAGED_CONFIG, value: /etc/triaged/triaged.yaml}
  {{- range $variable, $source := .variables }}
  - {name: {{ $variable }}, valueFrom: {secretKeyRef: {{ toJson $source }}}}
  {{- end }}
  {{- with .Values.extraEnv }}{{ toYaml . | nindent 2 }}{{ end }}
terminationMessagePolicy: FallbackToLogsOnError # an invalid setting appears in `kubectl describe`
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
workingDir: /data
volumeMounts:
  - {name: settings, mountPath: /etc/triaged, readOnly: true}
  - {name: data, mountPath: /data}
  - {name: tmp, mountPath: /tmp}
  {{- if .Values.runbooksConfigMap }}
  - {name: team-runbooks, mountPath: /etc/runbooks, readOnly: true}
  {{- end }}
  {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end -}}

{{/* Renders every volume except data. Parameters: Values, and secret (the name of the settings Secret). */}}
{{- define "triaged.volumes" -}}
- name: settings
  secret:
    secretName: {{ .secret | quote }}
    items: [{key: triaged.yaml, path: triaged.yaml}]
- {name: tmp, emptyDir: {}}
{{- with .Values.runbooksConfigMap }}
- {name: team-runbooks, configMap: {name: {{ quote . }}}}
{{- end }}
{{- with .Values.extraVolumes }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end -}}
