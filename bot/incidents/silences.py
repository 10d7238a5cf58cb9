"""Decides which alerts a click may silence, and records the result."""

import hashlib
from collections.abc import Sequence
from datetime import datetime

from bot.errors import RefusalReason, RefusedError
from bot.models.incident import AffectedService, Incident
from bot.models.records import Silence
from bot.settings import Settings
from bot.store import silences
from bot.store.audit import write_audit_entry
from bot.store.database import WriteConnection
from bot.store.incidents import load_incident
from bot.store.thread_replies import add_thread_reply
from bot.views import thread
from graphs.models.card import Click
from integrations.alertmanager.matchers import get_common_labels

MAX_SILENCED_ALERTS = 5000  # per click
STALE_CARD_MESSAGE = "The alerts have changed since this card was drawn. Read it again before you silence them."


def list_silenceable_services(incident: Incident, settings: Settings) -> list[AffectedService]:
    """Return the unrecovered services of `incident` whose approvers include every approver of `incident`.

    The restriction exists because a silence also stops paging for those services.
    """
    approvers = set(settings.resolve_team(incident.target, incident.namespace).approvers)
    services = incident.unrecovered_services if incident.is_unhealthy else []
    return [service for service in services if approvers <= set(settings.resolve_team(service.target).approvers)]


def request_silence(
    db: WriteConnection, incident_id: int, services: list[AffectedService], click: Click, at: datetime, until: datetime
) -> None:
    """Store a request to silence the alerts on the card of `click`. Idempotent per `click`."""
    idempotency_key = hashlib.sha256(f"{click.origin} {click.key}".encode()).hexdigest()[:16]
    if silences.has_silence(db, idempotency_key):
        return
    active = silences.load_active_silences(db, incident_id)
    newest_id = click.alerts_hash.partition("/")[0]
    on_card = silences.build_scope_condition(incident_id, services, int(newest_id) if newest_id.isdecimal() else 0)
    if silences.compute_alert_set_token(db, on_card) != click.alerts_hash:
        raise RefusedError(RefusalReason.STALE_CARD, STALE_CARD_MESSAGE)
    if not (selected := silences.load_unsilenced_alerts(db, on_card, active, MAX_SILENCED_ALERTS)):
        if silences.load_unsilenced_alerts(db, silences.build_scope_condition(incident_id, services), active, 1):
            raise RefusedError(RefusalReason.STALE_CARD, STALE_CARD_MESSAGE)
        message = active[-1].text if active else "No alert from Alertmanager is firing here now."
        raise RefusedError(RefusalReason.NO_SILENCEABLE_ALERTS, message)
    silence = Silence(
        idempotency_key=idempotency_key,
        incident=incident_id,
        by=click.by,
        at=at,
        until=until,
        scope=get_common_labels([alert.labels for alert in selected]),
        fingerprints=frozenset(alert.fingerprint for alert in selected),
    )
    silences.insert_silence(db, silence)


def record_silence_creation(
    db: WriteConnection, silence: Silence, silence_ids: Sequence[str], excluded_count: int, now: datetime
) -> None:
    details = {"until": silence.until.isoformat(), "silences": list(silence_ids), "alerts": len(silence.fingerprints)}
    incident = load_incident(db, silence.incident)
    assert incident
    write_audit_entry(db, "silence", silence.text, now, incident, silence.by, **details)
    add_thread_reply(db, incident.id, thread.build_silence_reply(incident, silence, excluded_count), now)
    silences.save_silence(db, silence, now)


def record_silence_failure(db: WriteConnection, silence: Silence, reason: str, now: datetime) -> None:
    incident = load_incident(db, silence.incident)
    assert incident
    write_audit_entry(db, "refusal", reason, now, incident, silence.by, action="silence")
    add_thread_reply(db, incident.id, thread.build_silence_failure_reply(incident, silence, reason), now)
    silences.save_silence(db, silence, now)


def record_early_expiry(db: WriteConnection, silence: Silence, silence_ids: Sequence[str], now: datetime) -> None:
    text = f"The trouble is over, so the silence by {silence.by.name} has been ended."
    incident = load_incident(db, silence.incident)
    write_audit_entry(db, "silence", text, now, incident, until=now.isoformat(), silences=list(silence_ids))
