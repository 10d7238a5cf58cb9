"""A simple payload format for scripts and other tools: one alert, or a list of alerts."""

import json
from typing import Any

from integrations.sources.source import (
    BadPayloadError,
    Json,
    Source,
    SourceSettings,
    build_workload_labels,
    require_object,
)

KEYS = ("name", "service", "namespace", "status", "severity", "summary", "labels", "url", "runbook", "dashboard")


def _translate_payload(payload: Any, settings: SourceSettings) -> Json:
    alerts: list[Json | BadPayloadError] = []
    for entry in payload if isinstance(payload, list) else [payload]:
        try:
            alerts.append(_translate_alert(entry))
        except BadPayloadError as error:
            alerts.append(error.with_traceback(None))  # the parser skips this entry and keeps the others
    return {"alerts": alerts}


def _translate_alert(entry: Any) -> Json:
    entry = require_object(entry, "body")
    fields = {key.strip().lower(): value for key, value in entry.items() if value not in (None, "")}
    if not isinstance(fields.get("name"), str):
        raise BadPayloadError(f"name: Field required. The keys are {', '.join(KEYS)}")
    labels = require_object(fields.get("labels", {}), "labels") | {"alertname": fields["name"]}
    labels |= {"namespace": str(fields["namespace"]).strip().lower()} if "namespace" in fields else {}
    labels |= build_workload_labels(str(fields["service"])) if "service" in fields else {}
    return {
        "status": fields.get("status", "firing"),
        "fingerprint": json.dumps(labels, sort_keys=True),  # excludes the severity, which a "resolved" payload may omit
        "labels": labels | ({"severity": fields["severity"]} if "severity" in fields else {}),
        "annotations": {key: fields.get(key) for key in ("summary", "runbook", "dashboard")},
        "generatorURL": fields.get("url"),
    }


SOURCE = Source(_translate_payload)
