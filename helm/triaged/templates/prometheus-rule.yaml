{{- if .Values.prometheusRule.enabled }}
{{- $matchers := printf "namespace=%q, service=%q" .Release.Namespace (include "triaged.fullname" .) }}
{{- $rejectedRequests := printf "triaged_requests_refused_total{%s, status=~\"400|401|413|503\"}" $matchers }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "triaged.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    - name: triaged
      rules:
        - alert: TriagedDown
          expr: absent(up{ {{- $matchers -}} } == 1)
          for: 5m
          labels: {severity: critical, namespace: {{ .Release.Namespace | quote }}}
          annotations:
            summary: No replica of triaged answers, so alerts get no cards.
        - alert: TriagedBehind
          expr: max by (namespace, queue) (triaged_queue_age_seconds{ {{- $matchers -}} }) > 60
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: {{ "Work in triaged's {{ $labels.queue }} queue has waited {{ $value | humanizeDuration }}." | quote }}
        - alert: TriagedPartFailing
          expr: min by (namespace, part) (triaged_up{ {{- $matchers }}, part!="queues"}) == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: {{ "triaged's last use of {{ $labels.part }} failed. Its log says why." | quote }}
        - alert: TriagedJobsFailing
          expr: sum by (namespace, queue) (increase(triaged_job_failures_total{ {{- $matchers -}} }[15m])) > 5
          labels: {severity: warning}
          annotations:
            summary: {{ "triaged's {{ $labels.queue }} jobs keep failing. Its log says why." | quote }}
        - alert: TriagedRefusesRequests
          # A series is created by the first rejected request, which increase() alone would miss.
          expr: >-
            sum by (namespace, status) (increase({{ $rejectedRequests }}[15m]) > 0
            or ({{ $rejectedRequests }} unless {{ $rejectedRequests }} offset 15m))
          labels: {severity: warning}
          annotations:
            summary: {{ "triaged answered requests with {{ $labels.status }}. If they were alerts, they got no card." | quote }}
{{- end }}
