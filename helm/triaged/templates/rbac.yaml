{{- if .Values.rbac.create }}
{{- $rules := include "triaged.rbacRules" . | fromYaml }}
{{- $allow := include "triaged.allowedNamespaces" . | fromYaml }}
{{- with (.Values.kubernetes).namespace }}
{{- include "triaged.roleAndBinding" (dict "root" $ "purpose" "read" "namespace" . "rules" $rules.read) }}
{{- else }}
{{- include "triaged.roleAndBinding" (dict "root" $ "purpose" "read" "namespace" "*" "rules" (concat $rules.read $rules.readCluster)) }}
{{- end }}
{{- /* Only an approver can pause. A terminal must see the pause even if its user has a Role in one namespace only. */}}
{{- if include "triaged.hasApprovers" . }}
{{- $scope := (.Values.kubernetes).namespace }}
{{- include "triaged.roleAndBinding" (dict "root" $ "purpose" "pause" "namespace" ($scope | default "default") "rules" $rules.pause) }}
{{- if and (not $scope) .Values.rbac.pauseReaders }}
{{- include "triaged.roleAndBinding" (dict "root" $ "purpose" "read-pause" "namespace" "default" "rules" $rules.readPause "group" .Values.rbac.pauseReaders) }}
{{- end }}
{{- end }}
{{- range $action, $namespaces := $allow }}
{{- range uniq ($namespaces | default list) }}
{{- include "triaged.roleAndBinding" (dict "root" $ "purpose" $action "namespace" . "rules" (concat (get $rules $action) $rules.anyFix)) }}
{{- end }}
{{- end }}
{{- if $allow.cordon }}
{{- include "triaged.roleAndBinding" (dict "root" $ "purpose" "cordon-nodes" "namespace" "*" "rules" $rules.cordonNodes) }}
{{- include "triaged.roleAndBinding" (dict "root" $ "purpose" "cordon-lease" "namespace" "default" "rules" $rules.cordonLease) }}
{{- end }}
{{- end }}
