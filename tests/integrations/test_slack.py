"""Tests of rendering links and checkboxes as Block Kit, and of parsing the resulting clicks."""

import re

import aiohttp
import pytest
from aiohttp.test_utils import TestServer
from hypothesis import given
from hypothesis import strategies as st

from graphs.models.card import Button, Card, Choice, Link, Paragraph
from integrations.slack import blocks
from integrations.slack.chat import SlackChat
from integrations.slack.listener import build_slack_app
from lab.slack import SlackStandIn
from lab.slack.limits import check_message

MARKUP_TEXT = st.text("<>&`*@!|a \n", max_size=30) | st.text()
LONG_TEXT = st.builds(lambda text, times: text * times, MARKUP_TEXT, st.integers(1, 100))


def render_section_text(*links, **paragraph):
    card = Card(headline="x", paragraphs=(Paragraph(**{"lines": ()} | paragraph, links=links),))
    return blocks.render_blocks(card)[1]["text"]["text"]


def test_links_render_after_lines_and_outside_code_block():
    link = Link(label="trace 1", url="https://jaeger.example/trace/1?a=%20&b=2")
    expected_link = "<https://jaeger.example/trace/1?a=%20&amp;b=2|trace 1>"
    assert render_section_text(link, link) == f"{expected_link} · {expected_link}"
    assert render_section_text(link, lines=("boom",), style="code") == f"```boom```\n{expected_link}"


@pytest.mark.parametrize("url", ["javascript:alert(1)", "!channel", "@U0BOB", " https://a.example", "https://", ""])
def test_non_http_url_is_not_rendered_as_link(url):
    assert render_section_text(Link(label="x", url=url), lines=("text",)) == "text"


@given(LONG_TEXT, MARKUP_TEXT, st.integers(1, 60))
def test_link_and_section_text_is_escaped_and_truncated(text, path, count):
    links = [Link(label=text, url=f"https://a.example/{path}")] * count
    rendered_text = render_section_text(*links, title=text, lines=(text,) * count)
    assert len(rendered_text) <= 3000
    assert not {"<", ">"} & set(re.sub(r"<https://a\.example/[^\s<>|`]*\|[^<>|`\n]+>", "", rendered_text))


@given(LONG_TEXT, st.integers(1, 130))
def test_choices_are_truncated_to_slack_limits(label, count):
    choices = [Choice(label=label, value=value) for value in ("", "v" * 151, "0", *map(str, range(count)))]
    rendered = blocks.render_blocks(Card(headline="x", choices=choices))
    check_message({"text": "x", "blocks": rendered})
    values = [option["value"] for group in rendered[1]["elements"] for option in group["options"]]
    assert values == [str(number) for number in range(min(count, 100))]
    assert f"and {len(choices) - len(values)} more" in rendered[2]["text"]["text"]


class RecordingChatHandlers:
    def __init__(self):
        self.clicks = []

    async def handle_click(self, click):
        self.clicks.append(click)


@pytest.mark.parametrize(
    ("action", "selected_indexes"), [("approve_chosen", [0, 3, 24]), ("approve_chosen", []), ("choose", [])]
)
async def test_checkbox_selection_is_delivered_only_with_button_click(action, selected_indexes):
    handlers = RecordingChatHandlers()
    choices = [Choice(label=f"pod-{index}", value=f"uid-{index}") for index in range(25)]
    card = Card(headline="Which?", choices=choices, buttons=(Button(action=action, label="Go", value="run"),))
    async with SlackStandIn() as slack, aiohttp.ClientSession() as session:
        chat = SlackChat(slack.bot_token, slack.api_url, session, "1 prod")
        async with TestServer(
            build_slack_app(slack.bot_token, chat.origin, handlers, slack.signing_secret, session).web_app()
        ) as server:
            slack.request_url = str(server.make_url("/slack/events"))
            await chat.post_ephemeral(slack.channel, "U0ALICE", card)
            (message,) = slack.ephemerals
            await slack.click(message, "Go", selected_labels=[f"pod-{index}" for index in selected_indexes])
    assert message.choices == [choice.label for choice in choices]
    assert slack.rejections == []
    (click,) = handlers.clicks
    assert click.action == action
    assert click.value == "run"
    assert click.selected_values == tuple(f"uid-{index}" for index in selected_indexes)
