"""The test API of the fake Slack server: workspace state, simulated user actions and fault injection."""

import asyncio
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from aiohttp import web

from lab.slack import events, payloads
from lab.slack.delivery import Ack, Sockets, post_signed_request
from lab.slack.errors import RejectedRequestError
from lab.slack.files import File, Uploads
from lab.slack.messages import JOINED_CHANNELS, ON_CALL_CHANNEL, Json, Message, Workspace
from lab.slack.methods import APP_TOKEN, BOT_TOKEN, WebApi
from lab.slack.rates import RateLimits
from lab.slack.responses import ResponseUrls
from lab.slack.server import Fault, Server


class SlackStandIn:
    bot_token = BOT_TOKEN
    app_token = APP_TOKEN
    signing_secret = "stand-in-signing-secret"
    channel = ON_CALL_CHANNEL
    ack_timeout = 3.0

    def __init__(
        self, rate_limits: bool = True, clock: Callable[[], float] = time.time, host: str = "127.0.0.1"
    ) -> None:
        self._host = host
        self.request_url: str | None = None
        self._clock = clock
        self._rates = RateLimits(rate_limits, clock)
        self._workspace = Workspace(clock)
        self._server = Server(self._workspace.notify_change)
        self._sockets = Sockets(self._workspace.notify_change)

    async def __aenter__(self) -> Self:
        listener = socket.create_server((self._host, 0))
        address = f"{self._host}:{listener.getsockname()[1]}"
        self.api_url = f"http://{address}/api/"
        self._uploads = Uploads(self._workspace, f"http://{address}/upload/v1/")
        self._api = WebApi(self._workspace, self._rates, self._uploads, f"ws://{address}/link")
        self._responses = ResponseUrls(self._workspace, self._clock, f"http://{address}/respond/")
        app = web.Application()
        app.router.add_route("*", "/api/{method}", self._serve_method)
        app.router.add_post("/respond/{key}", self._serve_response_url)
        app.router.add_post("/upload/v1/{file_id}", self._serve_upload)
        app.router.add_get("/link", self._sockets.handle_connection)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        for gate in self._server.gates.values():
            gate.set()
        await self.disconnect()
        await self._runner.cleanup()

    @property
    def env(self) -> dict[str, str]:
        return {
            "SLACK_BOT_TOKEN": self.bot_token,
            "SLACK_APP_TOKEN": self.app_token,
            "TRIAGED_SLACK__API_URL": self.api_url,
            "TRIAGED_SLACK__CHANNEL": self.channel,
        }

    @property
    def groups(self) -> dict[str, list[str]]:
        return self._workspace.groups

    @groups.setter
    def groups(self, groups: dict[str, list[str]]) -> None:
        self._workspace.groups = groups

    @property
    def scopes(self) -> list[str]:
        """The app's OAuth scopes. Remove an entry to revoke it."""
        return self._workspace.scopes

    @property
    def restrictions(self) -> dict[str, str]:
        """Maps a channel id to a key of `lab.slack.restrictions.RESTRICTIONS`."""
        return self._workspace.restrictions

    @property
    def shared_channels(self) -> set[str]:
        """The ids of the channels that are shared with another organisation."""
        return self._workspace.shared_channels

    # Workspace state

    @property
    def cards(self) -> list[Message]:
        return [
            message
            for message in self._workspace.messages.values()
            if not (message.user or message.thread_ts or message.author)
        ]

    def list_replies(self, card: Message) -> list[Message]:
        """Return the app's non-ephemeral replies to `card`."""
        messages = self._workspace.messages.values()
        return [
            message for message in messages if not (message.user or message.author) and message.thread_ts == card.ts
        ]

    @property
    def ephemerals(self) -> list[Message]:
        return [message for message in self._workspace.messages.values() if message.user]

    @property
    def history(self) -> list[Message]:
        return list(self._workspace.history)

    @property
    def files(self) -> list[File]:
        """The completed uploads, which are not listed as messages."""
        return list(self._uploads.completed)

    @property
    def calls(self) -> list[str]:
        return self._server.calls

    @property
    def rejections(self) -> list[str]:
        return self._server.rejections

    @property
    def rate_limited_count(self) -> int:
        return self._server.rate_limited_count

    @property
    def connection_count(self) -> int:
        return self._sockets.connection_count

    async def wait_until[T](self, predicate: Callable[[], T | None], timeout: float = 10) -> T:
        """Return the first truthy result of `predicate`, which is re-evaluated only when the Slack state changes."""
        try:
            async with asyncio.timeout(timeout):
                while not (value := predicate()):
                    await self._workspace.next_change.wait()
        except TimeoutError:
            raise TimeoutError(
                f"timed out after {timeout} s. Slack shows:\n{self._workspace.format_transcript()}\n"
                f"rejections: {self.rejections}, rate limited: {self.rate_limited_count}"
            ) from None
        return value

    async def card_with(self, text: str, timeout: float = 10) -> Message:
        try:
            return await self.wait_until(
                lambda: next((card for card in self.cards if text in card.content), None), timeout
            )
        except TimeoutError as error:
            raise TimeoutError(f"no card contains {text!r}: {error}") from None

    async def wait_for_connection(self, timeout: float = 10) -> None:
        try:
            await self.wait_until(lambda: self._sockets.connections, timeout)
        except TimeoutError as error:
            raise TimeoutError(f"no Socket Mode connection: {error}") from None

    # User actions

    async def click(
        self,
        message: Message,
        label_prefix: str,
        user: str = "U0ALICE",
        channel: str | None = None,
        selected_labels: Sequence[str] = (),
    ) -> Ack:
        """Select the checkboxes in `selected_labels`, then click the button of `message` whose label starts with
        `label_prefix`. Each selection is sent and acknowledged separately."""
        channel = channel or message.channel
        button_action = payloads.build_button_action(message, label_prefix)
        for count in range(1, len(selected_labels) + 1):
            await self._send_action(
                message,
                payloads.build_checkbox_action(message, selected_labels[:count]),
                selected_labels[:count],
                user,
                channel,
            )
        return await self._send_action(message, button_action, selected_labels, user, channel)

    async def send_command(self, text: str, user: str = "U0ALICE", channel: str | None = None) -> Ack:
        channel = channel or self.channel
        payload = payloads.build_slash_command(text, user, channel, self._responses.issue_url(user, channel))
        return await self._deliver_payload(payload, user, channel)

    async def send_mention(
        self, text: str, thread: Message | None = None, user: str = "U0ALICE", channel: str | None = None
    ) -> events.MentionResult:
        """Post `text` as `user`. The app receives an event only if `text` contains `@triaged`, and the app is a member
        of `channel` and has the mention scope."""
        channel = channel or (thread.channel if thread else self.channel)
        body = {"text": events.encode_user_text(text)} | ({"thread_ts": thread.ts} if thread else {})
        message = self._workspace.post_message(channel, body, author=user)
        if "@triaged" not in text or channel not in JOINED_CHANNELS or events.MENTION_SCOPE not in self.scopes:
            return events.MentionResult(message, None)
        event = events.build_app_mention(message, user)
        return events.MentionResult(message, event, (await self._deliver_payload(event, user, channel)).seconds)

    async def redeliver_event(self, event: Json, retry: int = 1) -> Ack:
        """Resend `event`, as Slack does up to three times when it receives no ack."""
        return await self._deliver_payload(event, event["event"]["user"], event["event"]["channel"], retry)

    def delete_message(self, message: Message) -> None:
        self._workspace.delete_message(message)

    # Fault injection

    def fail_calls(
        self,
        method: str,
        times: int = 1,
        error: str | None = None,
        status: int | None = None,
        retry_after: int | None = None,
        drop: bool = False,
        applied: bool = False,
    ) -> None:
        """Fail the next `times` calls of `method`. With `applied`, a call takes effect but its response is lost."""
        self._server.faults[method].extend([Fault(error, status, retry_after, drop, applied)] * times)

    def block_calls(self, method: str) -> asyncio.Event:
        """Block calls of `method` until the returned event is set. A blocked call appears in `calls` immediately."""
        gate = self._server.gates.setdefault(method, asyncio.Event())
        gate.clear()
        return gate

    def allow_new_calls(self, method: str) -> None:
        """Stop blocking new calls of `method`. Calls that are already blocked stay blocked."""
        del self._server.gates[method]

    async def disconnect(self) -> None:
        await self._sockets.close()

    async def _send_action(
        self, message: Message, action: Json, selected_labels: Sequence[str], user: str, channel: str
    ) -> Ack:
        response_url = self._responses.issue_url(user, channel, message)
        action_ts = self._workspace.generate_ts()
        payload = payloads.build_block_actions(message, action, selected_labels, user, channel, action_ts, response_url)
        return await self._deliver_payload(payload, user, channel)

    async def _deliver_payload(self, payload: Json, user: str, channel: str, retry: int = 0) -> Ack:
        if not self.request_url:
            await self.wait_for_connection()
        started_at = time.perf_counter()
        try:
            async with asyncio.timeout(self.ack_timeout):
                if self.request_url:
                    ack_payload = await post_signed_request(self.request_url, self.signing_secret, payload, retry)
                else:
                    ack_payload = await self._sockets.send_envelope(payload, retry)
        except TimeoutError:
            raise TimeoutError(f"no ack within {self.ack_timeout} s") from None
        ack = Ack(time.perf_counter() - started_at, ack_payload)
        if ack_payload and ("text" in ack_payload or "blocks" in ack_payload):
            try:
                self._responses.post_reply(user, channel, ack_payload)
            except RejectedRequestError as rejection:
                self._server.record_rejection("ack", rejection)
        return ack

    async def _serve_method(self, request: web.Request) -> web.Response:
        method = request.match_info["method"]
        response = await self._server.handle_call(request, method, partial(self._api.call_method, method))
        if request.headers.get("Authorization") == f"Bearer {BOT_TOKEN}":
            response.headers["x-oauth-scopes"] = ",".join(self.scopes)
        return response

    async def _serve_upload(self, request: web.Request) -> web.Response:
        return await self._server.handle_upload(
            request, partial(self._uploads.receive_content, request.match_info["file_id"])
        )

    async def _serve_response_url(self, request: web.Request) -> web.Response:
        handler = partial(self._responses.handle_response, request.match_info["key"])
        return await self._server.handle_call(request, "response_url", handler)
