"""Builds webhook bodies in Alertmanager's format."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from lab.cluster import ALERTMANAGER_URL, PROMETHEUS_URL

GROUP_BY = ("alertname", "namespace", "service")  # as in config/alertmanager.yml
ZERO_TIME = "0001-01-01T00:00:00Z"


def build_alertmanager_body(
    labels: Mapping[str, str], annotations: Mapping[str, str], starts_at: datetime, resolved: bool
) -> dict[str, Any]:
    """Return a version 4 webhook body that contains one alert."""
    status = "resolved" if resolved else "firing"
    group = {name: labels[name] for name in GROUP_BY if name in labels}
    group_key = ", ".join(f"{name}={json.dumps(value)}" for name, value in group.items())
    alert = {
        "status": status,
        "labels": dict(labels),
        "annotations": dict(annotations),
        "startsAt": _format_timestamp(starts_at),
        "endsAt": _format_timestamp(datetime.now(UTC)) if resolved else ZERO_TIME,
        "generatorURL": f"{PROMETHEUS_URL}/graph",
        "fingerprint": hashlib.sha256(json.dumps(sorted(labels.items())).encode()).hexdigest()[:16],
    }
    return {
        "version": "4",
        "receiver": "triaged",
        "status": status,
        "alerts": [alert],
        "groupLabels": group,
        "commonLabels": dict(labels),
        "commonAnnotations": dict(annotations),
        "externalURL": ALERTMANAGER_URL,
        "groupKey": f"{{}}:{{{group_key}}}",
        "truncatedAlerts": 0,
    }


def _format_timestamp(time: datetime) -> str:
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
