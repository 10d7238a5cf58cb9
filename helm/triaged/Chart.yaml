apiVersion: v2
name: triaged
description: An incident-response bot for Prometheus, Kubernetes and Slack.
type: application
version: 0.1.0
appVersion: "0.1.0"
