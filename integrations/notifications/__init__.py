"""Notification destinations other than Slack: Apprise URLs and a signed webhook."""
