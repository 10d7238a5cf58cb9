"""Datadog's webhooks, with the payload template from docs/sources.md."""

import re
from typing import Any

from graphs.models.run import NO_DATA_ALERT
from integrations.sources.source import BadPayloadError, Json, Source, SourceSettings, require_object

SEVERITY_BY_TRANSITION = frozendict({"warn": "warning", "triggered": "critical"})
# Matches a prefix such as [P1] [Triggered on {pod_name:a}], which differs between notifications.
TITLE_PREFIX_PATTERN = re.compile(r"^(?:\[[^\]]*+\]\s*+)++")
# $TAGS also includes the host's tags, which do not identify the monitored workload.
WORKLOAD_TAGS = ("kube_deployment", "kube_stateful_set", "kube_daemon_set")
MONITOR_TAGS = ("service", "kube_namespace", *WORKLOAD_TAGS, "kube_cluster_name")
MAX_TAGS = 10_000


def _translate_payload(payload: Any, settings: SourceSettings) -> Json:
    fields = {name: value for name, value in require_object(payload, "body").items() if isinstance(value, str)}
    if not (cycle := fields.get("cycle")) or not (transition := fields.get("transition", "").strip().lower()):
        raise BadPayloadError("cycle and transition are required. Give the webhook the payload in docs/sources.md")
    name = TITLE_PREFIX_PATTERN.sub("", fields.get("title", "")) or "Datadog monitor"
    labels = {tag: value for tag, value in _parse_tags(fields.get("tags", "")).items() if tag in MONITOR_TAGS}
    labels |= _parse_tags(fields.get("scope", "")) | {"alertname": name, "priority": fields.get("priority", "")}
    if severity := next((level for keyword, level in SEVERITY_BY_TRANSITION.items() if keyword in transition), None):
        labels.setdefault("severity", severity)
    if is_no_data := "no data" in transition:
        labels |= {"alertname": NO_DATA_ALERT, "rulename": name}
    alert = {"labels": labels, "fingerprint": f"datadog {cycle} {is_no_data}", "generatorURL": fields.get("link")}
    status = "resolved" if "recovered" in transition else "firing"
    # With a group key, a recovery resolves both the threshold alert and the no-data alert of the cycle.
    return {"status": status, "groupKey": f"datadog {cycle}", "alerts": [alert]}


def _parse_tags(text: str) -> dict[str, str]:
    """Parse the comma-separated tags in `text`. Omit a tag with several values: it identifies no single target."""
    if text.count(",") >= MAX_TAGS:
        raise BadPayloadError(f"tags and scope: Input should have at most {MAX_TAGS:,} tags")
    values_by_name: dict[str, set[str]] = {}
    for name, _, value in (tag.strip().partition(":") for tag in text.split(",")):
        values_by_name.setdefault(name, set()).add(value)
    return {name: tag_values.pop() for name, tag_values in values_by_name.items() if len(tag_values) == 1}


SOURCE = Source(_translate_payload)
