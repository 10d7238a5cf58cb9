"""Implements the `response_url` that accompanies each click and command."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

from lab.slack.errors import RejectedRequestError
from lab.slack.limits import check_message
from lab.slack.messages import Json, Message, Workspace

MAX_USES = 5
LIFETIME_SECONDS = 30 * 60


@dataclass
class ResponseUrlState:
    user: str
    channel: str
    clicked: Message | None
    expires_at: float
    uses: int = 0


class ResponseUrls:
    def __init__(self, workspace: Workspace, clock: Callable[[], float], base_url: str) -> None:
        self._workspace = workspace
        self._clock = clock
        self._base_url = base_url
        self._grants: dict[str, ResponseUrlState] = {}

    def issue_url(self, user: str, channel: str, clicked: Message | None = None) -> str:
        key = secrets.token_hex(12)
        self._grants[key] = ResponseUrlState(user, channel, clicked, self._clock() + LIFETIME_SECONDS)
        return self._base_url + key

    def handle_response(self, key: str, body: Json) -> Json:
        grant = self._grants.get(key)
        if grant is None or self._clock() > grant.expires_at:
            raise RejectedRequestError("expired_url", "a response_url expires after 30 minutes")
        if grant.uses >= MAX_USES:
            raise RejectedRequestError("used_url", f"a response_url can be used at most {MAX_USES} times")
        grant.uses += 1
        if grant.clicked and body.get("delete_original"):
            self._workspace.delete_message(self._get_current_message(grant.clicked))
        # A response to a click replaces the clicked message unless `replace_original` is false.
        elif grant.clicked and body.get("replace_original", True):
            check_message(body)
            self._workspace.edit_message(self._get_current_message(grant.clicked), {"blocks": []} | body)
        else:
            self.post_reply(grant.user, grant.channel, body)
        return {}

    def post_reply(self, user: str, channel: str, body: Json) -> None:
        check_message(body)
        self._workspace.post_message(channel, body, user=None if body.get("response_type") == "in_channel" else user)

    def _get_current_message(self, message: Message) -> Message:
        if message.ts not in self._workspace.messages:
            raise RejectedRequestError("message_not_found", repr(message.ts))
        return self._workspace.messages[message.ts]
