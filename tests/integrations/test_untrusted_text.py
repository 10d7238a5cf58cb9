"""Tests that untrusted text is validated or escaped in webhooks, PromQL and Slack."""

import contextlib
import html
import json
import re
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from graphs.models.card import Button, Card, Paragraph
from integrations.prometheus.queries import quote_string
from integrations.slack import blocks
from integrations.sources import parser as webhook

FIRING = (Path(__file__).parents[1] / "captures/alert-firing.json").read_text()
MARKUP_TEXT = st.text("<>&`*@!|a \n", max_size=30) | st.text()
LONG_TEXT = st.builds(lambda text, times: text * times, MARKUP_TEXT, st.integers(1, 400))
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text() | st.datetimes().map(lambda at: f"{at.isoformat()}-23:00"),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


def test_captured_notification_parses_to_firing_alert():
    (alert,) = webhook.parse_notification(FIRING.encode()).alerts
    assert alert.name == "HighErrorRate"
    assert alert.firing is True
    assert alert.ends_at is None
    assert webhook.parse_notification(FIRING.replace(".159Z", ".159000123Z").encode()).alerts == (alert,)


@given(st.sampled_from(list(json.loads(FIRING)["alerts"][0])), JSON)
def test_arbitrary_alert_field_parses_or_raises_bad_payload_error(field, value):
    payload = json.loads(FIRING)
    payload["alerts"][0][field] = value
    with contextlib.suppress(webhook.BadPayloadError):
        (alert,) = webhook.parse_notification(json.dumps(payload).encode()).alerts
        assert alert.url is None or alert.url.startswith("http")


@given(MARKUP_TEXT)
def test_promql_quote_escapes_string_delimiters(text):
    assert re.fullmatch(r'"(?:[^"\\\n]|\\[\\"bfnrtu])*"', quote_string(text))


@given(LONG_TEXT, st.integers(10, 3000))
def test_slack_escape_returns_prefix_within_max_length(text, max_length):
    escaped = blocks.escape_text(text, max_length)
    assert len(escaped) <= max_length
    assert re.fullmatch(r"(?:[^<>&]|&(?:amp|lt|gt);)*", escaped)
    assert text.startswith(html.unescape(escaped).removesuffix("…"))


@given(LONG_TEXT, st.integers(1, 300), st.integers(1, 60), st.sampled_from(["plain", "bullets", "code"]))
def test_oversized_card_fits_slack_limits_and_keeps_buttons(text, line_count, paragraph_count, style):
    paragraph = Paragraph(title=text, lines=(text,) * line_count, style=style)
    button = Button(action="approve", label="Restart", value="1")
    rendered = blocks.render_blocks(Card(headline=text, paragraphs=(paragraph,) * paragraph_count, buttons=(button,)))
    assert len(rendered) <= 50
    assert rendered[-1]["type"] == "actions"
    assert all(0 < len(block["text"]["text"]) <= 3000 and "<" not in block["text"]["text"] for block in rendered[:-1])
