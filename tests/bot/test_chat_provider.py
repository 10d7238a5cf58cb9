"""The bot with a chat provider other than Slack, which implements only the required methods."""

from contextlib import AsyncExitStack, nullcontext
from dataclasses import replace

import pytest
from fastapi import APIRouter, Request
from httpx import ASGITransport, AsyncClient

from bot.bootstrap.application import open_bot
from bot.chat.authorization import NOT_AN_APPROVER
from bot.views.components import describe_run_state
from graphs.models.card import Click
from graphs.models.fix import Person
from graphs.ports.chat import ChatError, ChatErrorKind, ChatProvider, PostedMessage
from tests.simulation import STUCK, inject_fault

CAROL = Person(id="carol", name="Carol", provider="fake")


class FakeChat(ChatProvider):
    name = "fake"

    def __init__(self):
        self.cards, self.replies, self.ephemerals = {}, [], []
        self.lose_next_response = False

    async def post_message(self, channel, card, idempotency_key, thread_id=None, broadcast=False):
        message = PostedMessage(channel, str(len(self.cards) + len(self.replies)))
        if thread_id:
            self.replies.append(card)
        else:
            self.cards[message] = card
        if self.lose_next_response:
            self.lose_next_response = False
            raise ChatError(ChatErrorKind.OUTCOME_UNKNOWN, "timeout")
        return message

    async def update_message(self, message, card):
        self.cards[message] = card

    async def post_ephemeral(self, channel, user_id, card):
        self.ephemerals.append(card)

    def build_router(self, handlers):
        router = APIRouter()

        @router.post("/fake/clicks")
        async def handle_click(request: Request):
            await handlers.handle_click(Click.model_validate_json(await request.body()))

        return router


@pytest.fixture
async def switch_to_fake_chat(harness):
    """Return a function that restarts the bot of `harness` with a `FakeChat`, on the same database."""

    async def restart_bot():
        chat, headers = FakeChat(), harness.http.headers
        await harness.stop_bot()

        def open_chat(origin):
            chat.origin = origin
            return nullcontext(chat)

        settings = harness.settings.model_copy(update={"approvers": ("U0ALICE", CAROL.qualified_id)})
        context = replace(harness.context, policy=settings)
        harness.bot = await stack.enter_async_context(open_bot(settings, open_chat, context))
        client = AsyncClient(transport=ASGITransport(harness.bot.app), base_url="http://bot", headers=headers)
        harness.http = await stack.enter_async_context(client)
        return chat

    async with AsyncExitStack() as stack:
        yield restart_bot


@pytest.fixture
async def chat(switch_to_fake_chat):
    return await switch_to_fake_chat()


async def open_incident(harness):
    failing_uids = inject_fault(harness.fleet, harness.fleet.pods[:3], STUCK)
    await harness.send_alert()
    return failing_uids


async def click_approve(harness, chat, user):
    ((message, card),) = chat.cards.items()
    (button,) = [button for button in card.buttons if button.action == "approve"]
    click = Click(action="approve", value=button.value, by=user, channel=message.channel, origin=chat.origin, key="1")
    response = await harness.http.post("/fake/clicks", json=click.model_dump(mode="json"))
    response.raise_for_status()
    await harness.bot.wait_until_idle()


async def test_approved_plan_with_other_chat_provider_ends_as_fixed(harness, chat, fleet):
    failing_uids = await open_incident(harness)
    assert fleet.evicted == []

    await click_approve(harness, chat, CAROL)
    await harness.advance_time(minutes=4, step=15)

    run = (await harness.load_incident(1)).run
    assert run.report.status == "fixed"
    assert run.decision.by == CAROL
    assert set(fleet.evicted) == failing_uids
    assert [card.headline for card in chat.cards.values()] == [
        f"simulated shop/order-service: {describe_run_state(run.report)}"
    ]
    assert harness.slack.history == []


async def test_reply_mentions_only_approvers_of_its_provider(harness, chat):
    await open_incident(harness)
    assert chat.replies[0].mentions == (CAROL.id,)


@pytest.mark.parametrize(
    "user",
    [Person(id="U0ALICE", name="Alice", provider="fake"), Person(id="U0ALICE", name="Alice")],
    ids=["id of a Slack approver", "provider not set"],
)
async def test_approver_id_of_another_provider_is_refused(harness, chat, fleet, user):
    await open_incident(harness)
    await click_approve(harness, chat, user)

    assert [entry.text for entry in await harness.list_audit_entries("refusal")] == [NOT_AN_APPROVER["decide"]]
    assert len(chat.ephemerals) == 1
    assert fleet.evicted == []


async def test_post_with_lost_response_is_repeated_if_provider_lacks_find_messages(harness, chat):
    chat.lose_next_response = True
    await open_incident(harness)
    await harness.advance_time(seconds=90, step=30)
    assert len(chat.cards) == 2


async def test_card_of_previous_provider_is_posted_again(harness, switch_to_fake_chat):
    await harness.fail_three_pods()
    chat = await switch_to_fake_chat()
    await harness.send_alert("HighLatency")
    assert [message.message_id for message in chat.cards] == ["0"]
