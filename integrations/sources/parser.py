"""Parses Alertmanager's payload format. Every source is translated to it, so all share its limits and masking."""

import hashlib
import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import structlog
from pydantic_core import from_json

from graphs.formatting import truncate_text
from graphs.masking import build_excerpt, limit_length, mask_labels, mask_secrets
from graphs.models.run import Alert, Notification
from integrations.http.json_limits import exceeds_object_count, exceeds_value_count
from integrations.sources.source import BadPayloadError

MAX_NAME_LENGTH = 200
MAX_TEXT_LENGTH = 1000
MAX_URL_LENGTH = 3000
MAX_LABELS = 200
MAX_LABEL_BYTES = 16_000  # for an alert's label names, and for its values; jobs load hundreds of alerts at once
MAX_ALERTS = 50_000  # about three times the number of real alerts in 4 MiB
MAX_JSON_VALUES = 500_000  # about twice the number of values in 4 MiB of real alerts
MAX_JSON_OBJECTS = 4 * MAX_ALERTS
MIN_BYTES_PER_VALUE = 10  # raises both limits for a body above 5 MB, if webhooks.max_bytes permits one
MAX_JSON_DEPTH = 200  # the JSON parser's own limit
FIRING_BY_STATUS = frozendict({"firing": True, "resolved": False})
FINGERPRINT_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,64}")
HTTP_URL_PATTERN = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d+)?(?:[/?#]\S*)?", re.ASCII)
SURROGATE_PATTERN = re.compile(r"\\u[dD][89a-fA-F][0-9a-fA-F]{2}")

log = structlog.get_logger()


class _InvalidAlertError(Exception):
    """An alert has an invalid field, which the message names."""


def parse_notification(
    body: bytes, translate: Callable[[Any], Any] = lambda payload: payload, source: str = ""
) -> Notification:
    """Parse `body`, skipping invalid alerts, because senders do not retry a rejected delivery. Raise `BadPayloadError`
    if `body` is malformed or all of its alerts are invalid."""
    try:
        payload = translate(_decode_body(body))
    except (LookupError, TypeError, ValueError, AttributeError) as error:  # `translate` need not validate its input
        raise BadPayloadError(build_excerpt(f"{type(error).__name__}: {error}", 200)) from None
    if not isinstance(payload, dict):
        raise BadPayloadError("body: Input should be an object")
    if not isinstance(entries := payload.get("alerts"), list):
        raise BadPayloadError(f"alerts: {'Input should be a list' if 'alerts' in payload else 'Field required'}")
    if len(entries) > MAX_ALERTS:
        raise BadPayloadError(f"alerts: Input should have at most {MAX_ALERTS:,} items; set max_alerts")
    group_firing = _parse_status(payload.get("status"))
    alerts, first_error = [], ""
    for index, entry in enumerate(entries):
        try:
            alerts.append(_parse_alert(entry, group_firing, source))
        except _InvalidAlertError as error:
            first_error = first_error or f"alerts.{index}{error}"
    if first_error and not alerts:
        raise BadPayloadError(first_error)
    if first_error:
        log.warning("skipped invalid alerts", count=len(entries) - len(alerts), first=first_error)
    if group_firing is not False and alerts and not any(alert.firing for alert in alerts):
        alerts += _build_placeholder_alerts(payload, alerts, source)
    group_key = _coerce_string(payload.get("groupKey"))
    group = _compute_fingerprint({"key": group_key}) if group_key else None
    return Notification(group=group, all_resolved=group_firing is False, alerts=tuple(alerts))


def _decode_body(body: bytes) -> Any:
    # Tolerate a byte order mark, PowerShell's UTF-16, invalid bytes and unpaired surrogates.
    text = body.decode(json.detect_encoding(body), errors="replace")
    max_values = max(MAX_JSON_VALUES, len(body) // MIN_BYTES_PER_VALUE)
    max_objects = max_values * MAX_JSON_OBJECTS // MAX_JSON_VALUES
    if exceeds_value_count(text, max_values) or exceeds_object_count(text, max_objects):
        _parse_json(text[: 2**16], allow_partial=True)  # an early syntax or nesting error gives a more specific message
        raise BadPayloadError(
            f"body: Input should have at most {max_values:,} JSON values and {max_objects:,} objects; "
            "send fewer alerts at once (max_alerts)"
        )
    payload = _parse_json(text)
    if isinstance(payload, list) and len(payload) > MAX_ALERTS:
        raise BadPayloadError(f"body: Input should have at most {MAX_ALERTS:,} items")
    return payload


def _parse_json(text: str, allow_partial: bool = False) -> Any:
    try:
        return from_json(text, allow_partial=allow_partial)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise BadPayloadError(f"body: Invalid JSON: past the recursion limit of {MAX_JSON_DEPTH} levels") from None
    try:
        return from_json(SURROGATE_PATTERN.sub(r"\\ufffd", text), allow_partial=allow_partial)
    except ValueError as error:
        raise BadPayloadError(f"body: Invalid JSON: {build_excerpt(str(error), 100)}") from None


def _parse_alert(entry: Any, group_firing: bool | None, source: str) -> Alert:
    if isinstance(entry, BadPayloadError):  # returned by the source's `translate` function
        raise _InvalidAlertError(f": {entry}")
    if not isinstance(entry, dict):
        raise _InvalidAlertError(": Input should be an object")
    firing = _parse_status(entry["status"]) if entry.get("status") else group_firing
    if firing is None:
        raise _InvalidAlertError(".status: Input should be 'firing' or 'resolved'")
    labels = entry.get("labels")
    if not isinstance(labels, dict) or len(labels) > MAX_LABELS:
        raise _InvalidAlertError(f".labels: Input should be an object of at most {MAX_LABELS} items")
    labels = _coerce_string_map(labels)
    try:
        starts_at = _parse_time(entry.get("startsAt"))
    except ValueError:
        raise _InvalidAlertError(".startsAt: Input should be an RFC 3339 time") from None
    fingerprint, annotations = _coerce_string(entry.get("fingerprint")), _coerce_string_map(entry.get("annotations"))
    if not FINGERPRINT_PATTERN.fullmatch(fingerprint) or mask_secrets(fingerprint) != fingerprint:
        fingerprint = _compute_fingerprint(fingerprint or labels)
    annotated_dashboards = annotations.get("dashboard_url"), annotations.get("dashboard")
    return Alert(
        fingerprint=fingerprint,
        starts_at=starts_at or _truncate_to_milliseconds(datetime.now(UTC)),
        start_is_known=bool(starts_at),
        ends_at=None if firing else _parse_end_time(entry.get("endsAt")),
        firing=firing,
        labels=_sanitize_labels(labels),
        source=source,
        summary=_extract_summary(annotations),
        url=_select_url(entry.get("generatorURL")),
        runbook=_select_url(annotations.get("runbook_url"), annotations.get("runbook")),
        dashboard=_select_url(*annotated_dashboards, entry.get("panelURL"), entry.get("dashboardURL")),
    )


def _build_placeholder_alerts(payload: dict[str, Any], alerts: list[Alert], source: str) -> list[Alert]:
    """Return a list with one firing placeholder alert if `payload` is truncated, or an empty list. Resolved alerts can
    fill Alertmanager's `max_alerts`, so that all the firing ones are omitted."""
    truncated_count, labels = payload.get("truncatedAlerts"), _coerce_string_map(payload.get("commonLabels"))
    if not isinstance(truncated_count, int) or not 0 < truncated_count < 2**63 or len(labels) > MAX_LABELS:
        return []
    placeholder = Alert(
        fingerprint=f"truncated-{_compute_fingerprint(labels)}",
        starts_at=max(alert.starts_at for alert in alerts),
        firing=True,
        labels=_sanitize_labels(labels),
        source=source,
        summary=f"Alertmanager left out {truncated_count} alerts of this group (max_alerts), and some still fire.",
    )
    return [placeholder]


def _parse_status(status: Any) -> bool | None:
    """Return True for "firing", False for "resolved", and None for any other `status`."""
    return FIRING_BY_STATUS.get(_coerce_string(status).strip().lower())


def _coerce_string(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value) if isinstance(value, int | float) else ""


def _coerce_string_map(values: Any) -> dict[str, str]:
    """Convert `values` to strings and omit the empty ones, which Prometheus treats as absent."""
    items = values.items() if isinstance(values, dict) else ()
    return {name: text for name, value in items if (text := _coerce_string(value))}


def _sanitize_labels(labels: dict[str, str]) -> dict[str, str]:
    masked = mask_labels({limit_length(name): limit_length(value) for name, value in labels.items()})
    names = _truncate_to_budget(list(masked), MAX_NAME_LENGTH)
    values = _truncate_to_budget(list(masked.values()), MAX_TEXT_LENGTH)
    return dict(zip(names, values, strict=True))


def _truncate_to_budget(texts: list[str], max_length: int) -> list[str]:
    """Truncate `texts` to `max_length`, then the largest ones further until all fit in `MAX_LABEL_BYTES`."""
    if 4 * sum(map(len, texts)) > MAX_LABEL_BYTES:
        remaining = MAX_LABEL_BYTES
        for index, size in enumerate(sorted(min(len(text), max_length) * _get_character_size(text) for text in texts)):
            if size > (share := remaining // (len(texts) - index)):
                return [truncate_text(text, min(share // _get_character_size(text), max_length)) for text in texts]
            remaining -= size
    return [truncate_text(text, max_length) for text in texts]


def _get_character_size(text: str) -> int:
    """Return an upper bound on the bytes per character of `text`. Python stores every character of a string at the
    width of the widest one."""
    return 1 if text.isascii() else 4


def _extract_summary(annotations: dict[str, str]) -> str:
    summary = annotations.get("summary") or annotations.get("description") or annotations.get("message", "")
    return truncate_text(mask_secrets(limit_length(summary)), MAX_TEXT_LENGTH)


def _select_url(*candidates: Any) -> str | None:
    """Return the first of `candidates` that is a valid HTTP URL and contains no secret, or None. Slack rejects a card
    with an invalid URL."""
    for candidate in filter(None, candidates):
        url = _coerce_string(candidate).strip().replace(" ", "%20")
        if len(url) <= MAX_URL_LENGTH and HTTP_URL_PATTERN.fullmatch(url) and mask_secrets(url) == url:
            return url
    return None


def _compute_fingerprint(identity: dict[str, str] | str) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


def _parse_time(value: Any) -> datetime | None:
    """Parse `value` as an ISO 8601 time, in UTC if it has no offset. Return None if it is empty or Go's zero time."""
    if not value:
        return None
    timestamp = datetime.fromisoformat(_coerce_string(value).upper())
    if timestamp.year == 1:
        return None
    if not 1970 <= timestamp.year < 3000:  # later date arithmetic could overflow
        raise ValueError("out of range")
    return _truncate_to_milliseconds(timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC))


def _parse_end_time(value: Any) -> datetime | None:
    try:
        return _parse_time(value)
    except ValueError:
        return None


def _truncate_to_milliseconds(timestamp: datetime) -> datetime:
    """Truncate `timestamp` to Prometheus's precision, because senders differ in the number of fractional digits."""
    return timestamp.replace(microsecond=timestamp.microsecond // 1000 * 1000)
