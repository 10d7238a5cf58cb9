"""Grafana's webhook contact point, which uses Alertmanager's payload format."""

import re
from collections.abc import Mapping
from datetime import datetime

from integrations.sources.source import Source, is_signature_valid

SIGNATURE_HEADER, TIMESTAMP_HEADER = "x-grafana-alerting-signature", "x-grafana-alerting-timestamp"
MAX_SIGNATURE_AGE_SECONDS = 300


def _verify_signature(body: bytes, headers: Mapping[str, str], secret: bytes, now: datetime) -> bool:
    if timestamp := headers.get(TIMESTAMP_HEADER):
        is_number = re.fullmatch("[0-9]{1,12}", timestamp)
        if not is_number or abs(now.timestamp() - int(timestamp)) > MAX_SIGNATURE_AGE_SECONDS:
            return False
        body = f"{timestamp}:".encode() + body
    return is_signature_valid(body, secret, headers.get(SIGNATURE_HEADER, ""))


SOURCE = Source(lambda payload, settings: payload, _verify_signature, retries=False)
