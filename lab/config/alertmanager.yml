route:
  receiver: triaged
  group_by: [alertname, namespace, service]
  group_wait: 5s
  group_interval: 10s
  repeat_interval: 1h
receivers:
  - name: triaged
    webhook_configs:
      - url: "@WEBHOOK@"
        send_resolved: true
        http_config: {authorization: {credentials: not-a-secret-only-for-the-lab}}
