# Every key of triaged.yaml is also a value, so that file can be passed with -f. These are the usual ones.
cluster: "" # required: starts every card, and distinguishes two clusters on one database
prometheus:
  url: "" # required, as a pod reaches it
slack:
  channel: "" # required
  # These three become SLACK_BOT_TOKEN, SLACK_APP_TOKEN and SLACK_SIGNING_SECRET.
  bot_token: "" # required
  app_token: "" # for Socket Mode, which needs no ingress
  signing_secret: "" # for signed HTTP instead
approvers: [] # Slack ids of users and user groups
webhooks:
  token: "" # generated if empty, and then kept
database:
  url: "" # SQLite on a volume if empty; postgresql://... for several replicas
kubernetes:
  namespace: "" # check only this one, with a Role in place of the ClusterRole

# The keys below are specific to the chart.

image:
  repository: "" # required: none is published, so build the Dockerfile and push it
  tag: "" # the chart's appVersion if empty
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The namespaces in which each fix may be made, or ["*"] for all. With none, the bot can write nothing.
allow:
  restart: []
  rollback: []
  scale: []
  cordon: []

# Environment variables from existing Secrets. They override the values above. The key defaults to the variable's name.
#   SLACK_BOT_TOKEN: {name: slack}
#   TRIAGED_DATABASE__URL: {name: postgres-app, key: uri}
existingSecrets: {}

runbooksConfigMap: "" # a ConfigMap of Markdown files, which is mounted and becomes runbooks.directory

replicas: 1 # more need PostgreSQL, and get a disruption budget

upgradeCheck: true # a Job validates the new settings before an upgrade that stops all old pods first

# For PostgreSQL under Argo CD or `helm template`, which cannot read the Deployment: the running pods' annotation
# triaged/schema-revision. If it matches the chart's, updates are rolling. Otherwise all old pods stop first.
deployedSchemaRevision: ""

persistence: # for SQLite; the claim is retained after `helm uninstall`
  enabled: true
  size: 2Gi
  storageClass: null # the cluster's default
  existingClaim: ""

resources:
  requests: {cpu: 100m, memory: 320Mi}
  limits: {memory: 768Mi}

rbac:
  create: true
  pauseReaders: "system:authenticated" # the group that may read the Lease triaged-pause; "" for none
serviceAccount:
  create: true
  name: ""
  annotations: {}

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule: # alerts on the bot itself
  enabled: false
  labels: {}

networkPolicy:
  enabled: false
  from: [] # the peers that may call it: Alertmanager, Prometheus, an ingress controller
  egress: [] # rules; with none, it may call anything

ingress:
  enabled: false
  host: ""
  className: ""
  tlsSecret: ""
  annotations: {}
  paths: [/incidents] # also /webhooks for senders outside the cluster, and /slack/events for signed HTTP

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

fullnameOverride: ""
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: [] # such as for prometheus.ca_file
extraVolumeMounts: []
