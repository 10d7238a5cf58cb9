"""PagerDuty's v3 webhooks. An incident has a service and a title, and no labels."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from integrations.sources.source import (
    Json,
    Source,
    SourceSettings,
    build_workload_labels,
    is_signature_valid,
    require_object,
)

STATUS_BY_EVENT_TYPE = {"incident.triggered": "firing", "incident.reopened": "firing", "incident.resolved": "resolved"}
MAX_SIGNATURES = 5


def _translate_payload(payload: Any, settings: SourceSettings) -> Json:
    event = require_object(require_object(payload, "body").get("event"), "event")
    if not (status := STATUS_BY_EVENT_TYPE.get(str(event.get("event_type")))):
        return {"alerts": []}  # rejecting other event types would make PagerDuty disable the subscription
    incident = require_object(event.get("data"), "event.data")
    service = require_object(incident.get("service") or {}, "event.data.service")
    labels = {
        "alertname": incident.get("title") or "PagerDuty incident",
        "pagerduty_service": service.get("summary"),
        "severity": incident.get("urgency"),
    }
    workloads_by_service = {name.lower(): workload for name, workload in settings.services.items()}
    service_id, service_name = str(service.get("id")).lower(), str(service.get("summary")).strip().lower()
    if workload := workloads_by_service.get(service_id) or workloads_by_service.get(service_name):
        labels |= build_workload_labels(workload)
    alert = {
        "status": status,
        "labels": labels,
        "fingerprint": incident.get("id") and f"pagerduty-{incident['id']}",
        "startsAt": incident.get("created_at"),
        "endsAt": event.get("occurred_at"),
        "generatorURL": incident.get("html_url"),
    }
    return {"alerts": [alert]}


def _verify_signature(body: bytes, headers: Mapping[str, str], secret: bytes, now: datetime) -> bool:
    """Return whether any signature in `headers` is valid for `body` and `secret`. During a rotation, PagerDuty sends
    one signature per secret."""
    signatures = map(str.strip, headers.get("x-pagerduty-signature", "").split(",")[:MAX_SIGNATURES])
    digests = (signature.removeprefix("v1=") for signature in signatures if signature.startswith("v1="))
    return any(is_signature_valid(body, secret, digest) for digest in digests)


SOURCE = Source(_translate_payload, _verify_signature)
