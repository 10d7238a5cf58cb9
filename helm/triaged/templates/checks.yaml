{{- /* Renders nothing. Validates the values, and fails with all errors at once. */ -}}
{{- $values := deepCopy .Values -}}
{{- include "triaged.removeEmptyValues" $values -}}
{{- $variables := include "triaged.secretKeyRefs" . | fromYaml -}}
{{- $postgres := include "triaged.usesPostgres" . -}}
{{- $scope := ($values.kubernetes).namespace -}}
{{- $database := ($values.database).url | default "" | trim -}}
{{- $localhostPattern := "(?i)^\\s*[a-z0-9+]+://([^/]*@)?(localhost|127\\.[0-9.]+|\\[::1\\])([:/?]|$)" -}}

{{- $hasApprovers := include "triaged.hasApprovers" . -}}
{{- $protected := list "kube-system" -}}
{{- if kindIs "slice" ($values.fix).protected_namespaces -}}
  {{- $protected = $values.fix.protected_namespaces -}}
{{- else if kindIs "string" ($values.fix).protected_namespaces -}}
  {{- $protected = regexFindAll "[a-z0-9-]+" $values.fix.protected_namespaces -1 -}}
{{- end -}}
{{- $runbooks := ($values.runbooks).directory | default "" -}}
{{- $isMounted := or (not $runbooks) $values.runbooksConfigMap -}}
{{- range append ($values.extraVolumeMounts | default list) (dict "mountPath" "/data") -}}
  {{- $mount := printf "%s/" (clean (toString .mountPath)) -}}
  {{- $directory := printf "%s/" (clean $runbooks) -}}
  {{- $isMounted = or $isMounted (hasPrefix $mount $directory) (hasPrefix $directory $mount) -}}
{{- end -}}

{{- $checks := dict
  "The release's name, or fullnameOverride, must be a valid Service name: lowercase letters, digits and -, starting with a letter."
    (not (regexMatch "^[a-z]([a-z0-9-]*[a-z0-9])?$" (include "triaged.fullname" .)))
  "runbooks.directory is on no volume of the pod. Set runbooksConfigMap, or mount it with extraVolumeMounts."
    (not $isMounted)
  "ingress.host must be a lowercase hostname, such as triaged.example.com. Set a full URL in web.url."
    (not (regexMatch "^([a-z0-9]([a-z0-9.-]*[a-z0-9])?)?$" ($values.ingress.host | default "")))
  "cluster is required: the name that starts every card. If your alerts carry a cluster label, use its value."
    (not $values.cluster)
  "image.repository is required. No image is published: build the Dockerfile, and push it as REGISTRY/triaged."
    (not $values.image.repository)
  "prometheus.url is required."
    (not (or ($values.prometheus).url $variables.TRIAGED_PROMETHEUS__URL))
  "slack.channel is required: its id, or its name in quotes."
    (not (or ($values.slack).channel $variables.TRIAGED_SLACK__CHANNEL))
  "slack.bot_token is required, or existingSecrets.SLACK_BOT_TOKEN."
    (not $variables.SLACK_BOT_TOKEN)
  "slack.app_token (Socket Mode) or slack.signing_secret (HTTP) is required, or its variable in existingSecrets."
    (not (or $variables.SLACK_APP_TOKEN $variables.SLACK_SIGNING_SECRET))
  "replicas above 1 need PostgreSQL. Set database.url, or existingSecrets.TRIAGED_DATABASE__URL."
    (and (gt (int $values.replicas) 1) (not $postgres))
  "database.url must be postgresql://..., or a SQLite file on the volume, such as sqlite:////data/triaged.db."
    (and $database (not $postgres) (not (regexMatch "^sqlite:///(/data/)?[\\w.-]+$" $database)))
  "persistence.existingClaim is only for SQLite with persistence.enabled."
    (and $values.persistence.existingClaim (or $postgres (not $values.persistence.enabled)))
  "server.host must be 0.0.0.0 or ::, or the probes and the Service cannot reach the pod."
    (not (has (($values.server).host | default "::") (list "0.0.0.0" "::")))
  "allow.cordon needs permissions on nodes, and kubernetes.namespace confines the bot to a Role."
    (and $scope ($values.allow).cordon)
  "serviceAccount.name is required when serviceAccount.create is false."
    (not (or $values.serviceAccount.create $values.serviceAccount.name))
  "prometheusRule.enabled needs serviceMonitor.enabled, whose labels the rules select."
    (and $values.prometheusRule.enabled (not $values.serviceMonitor.enabled))
  "networkPolicy.from is empty. List who may call the bot: at least Alertmanager."
    (and $values.networkPolicy.enabled (not $values.networkPolicy.from))
  "ingress.host is required when ingress.enabled is true."
    (and $values.ingress.enabled (not $values.ingress.host))
  "ingress.paths has /slack/events, which needs slack.signing_secret."
    (and $values.ingress.enabled (has "/slack/events" $values.ingress.paths) (not $variables.SLACK_SIGNING_SECRET))
-}}
{{- $urls := dict "prometheus.url" ($values.prometheus).url "alertmanager.url" ($values.alertmanager).url "loki.url" ($values.loki).url
  "traces.jaeger_url" ($values.traces).jaeger_url "traces.tempo_url" ($values.traces).tempo_url "database.url" $database -}}
{{- range $key, $url := $urls -}}
  {{- $reason := printf "%s is on localhost, which in a pod is the bot itself. Use the host SERVICE.NAMESPACE." $key -}}
  {{- $_ := set $checks $reason (regexMatch $localhostPattern (toString $url)) -}}
{{- end -}}
{{- range $section := list "namespaces" "services" -}}
  {{- range $name, $team := get $values $section | default dict -}}
    {{- range $key, $value := pick ($team | default dict) "approvers" "channel" "second_approver" -}}
      {{- $hint := get (dict "approvers" ", or [] for nobody" "channel" ", with a #name in quotes") $key -}}
      {{- $reason := printf "%s.%s.%s has no value. Give one%s, or remove it to inherit." $section $name $key $hint -}}
      {{- $_ := set $checks $reason (or (kindIs "invalid" $value) (and (eq $key "channel") (not $value))) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- range $name, $url := ($values.reports).apprise -}}
  {{- if kindIs "invalid" $url -}}
    {{- $_ := set $checks "reports.apprise has an entry with no value. Write `name: URL`, with a space after the colon." true -}}
  {{- end -}}
{{- end -}}
{{- range $action, $namespaces := $values.allow -}}
  {{- range $namespaces -}}
    {{- $_ := set $checks "allow grants write permissions, and nobody may approve a fix. Set approvers." (not $hasApprovers) -}}
    {{- $_ := set $checks "allow has no effect when rbac.create is false." (not $values.rbac.create) -}}
    {{- $_ := set $checks (printf "allow.%s has %s, which is in fix.protected_namespaces." $action .) (has . $protected) -}}
    {{- $_ := set $checks (printf "allow.%s has %s, and kubernetes.namespace is %v." $action . $scope) (and $scope (ne . (toString $scope))) -}}
  {{- end -}}
{{- end -}}

{{- $reasons := list -}}
{{- range $reason, $applies := $checks -}}
  {{- if $applies -}}{{- $reasons = append $reasons $reason -}}{{- end -}}
{{- end -}}
{{- if $reasons -}}{{- fail (printf "\n- %s" (join "\n- " $reasons)) -}}{{- end -}}
