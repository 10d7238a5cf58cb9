"""Decides which verdicts a model explains, and discards an explanation whose verdict has changed."""

import hashlib
from collections.abc import Sequence
from datetime import datetime

from bot.models.incident import Incident, ThreadReply
from bot.store.database import WriteConnection
from bot.store.explanations import delete_request, find_request, finish_request, increment_request_attempts
from bot.store.incidents import load_incident
from bot.store.thread_replies import add_thread_reply
from bot.views.thread import render_explanation_card
from graphs.models.explanation import ModelExplanation

MAX_ATTEMPTS = 2  # a second attempt follows only a crash


def compute_verdict_hash(incident: Incident) -> str | None:
    """Return a hash of the verdict's cause, origin and suspects, or None if `incident` needs no explanation now."""
    verdict = incident.verdict
    if not verdict or not verdict.severe or not verdict.evidence or incident.is_grouped or incident.closed_at:
        return None
    suspect_names = sorted(suspect.name for suspect in verdict.suspects)
    identity = (verdict.cause, verdict.origin and verdict.origin.key, suspect_names)
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:16]


def begin_explanation_attempt(db: WriteConnection, request_id: int) -> Incident | None:
    """Increment the attempt count of `request_id` and return the incident to explain.

    Return None if the request is finished or outdated, or has exceeded `MAX_ATTEMPTS`.
    """
    if (attempt_count := increment_request_attempts(db, request_id)) and attempt_count <= MAX_ATTEMPTS:
        return _load_if_current(db, request_id)
    finish_request(db, request_id)
    return None


def save_explanation(
    db: WriteConnection, request_id: int, explanations: Sequence[ModelExplanation], now: datetime
) -> None:
    finish_request(db, request_id)
    if (incident := _load_if_current(db, request_id)) and explanations:
        reply = ThreadReply(key=f"model:{request_id}", card=render_explanation_card(incident, explanations))
        add_thread_reply(db, incident.id, reply, now)


def _load_if_current(db: WriteConnection, request_id: int) -> Incident | None:
    """Return the incident of `request_id` if its verdict is unchanged.

    If the verdict has changed, delete the request, so that it can be made again, and return None.
    """
    request = find_request(db, request_id)
    incident = load_incident(db, request.incident_id) if request else None
    if request and incident and compute_verdict_hash(incident) == request.verdict_hash:
        return incident
    delete_request(db, request_id)
    return None
