"""Reads the state that a card or a thread reply shows, without depending on its wording."""

from bot.views.components import format_alert_groups
from tests.support.messages import Message


async def load_card_incident(harness, card=None):
    """Return the incident of `card` (default: the last card)."""
    (idempotency_key,) = (card or harness.card).metadata["event_payload"].values()
    message = await harness.bot.store.messages.load_by_idempotency_key(idempotency_key)
    return await harness.load_incident(message.incident_id)


async def list_firing_alert_names(harness, card=None):
    """Return the set of firing alert names in the incident of `card`, which must show the state of its alerts."""
    card = card or harness.card
    incident = await load_card_incident(harness, card)
    for line in format_alert_groups(incident.alerts):
        assert line in card.content, "the card is out of date"
    return {alert.name for alert in incident.firing_alerts}


def is_alert_reply(reply, alert_name):
    """Return whether the thread reply `reply` announces a new alert named `alert_name`."""
    return Message.ALERT_REPLY.is_in(reply.text) and alert_name in reply.text


def list_digests(harness):
    """Return the alert storm digests, which are the only cards that show the command for an incident number."""
    return [card for card in harness.slack.cards if "/triage incident NUMBER" in card.content]
