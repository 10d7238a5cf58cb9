"""Translates Slack's error codes and network errors to `ChatError`."""

import re
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import aiohttp
from slack_sdk.errors import SlackApiError

from graphs.masking import mask_secrets
from graphs.ports.chat import DEFAULT_RETRY_DELAY, ChatError, ChatErrorKind

MAX_RETRY_DELAY_SECONDS = 3600
MALFORMED_RESPONSE_CODE = "malformed response"
# Every other code is a rejection.
ERROR_KINDS = frozendict(
    ratelimited=ChatErrorKind.RATE_LIMITED,
    team_added_to_org=ChatErrorKind.UNAVAILABLE,
    org_login_required=ChatErrorKind.UNAVAILABLE,
    internal_error=ChatErrorKind.OUTCOME_UNKNOWN,
    fatal_error=ChatErrorKind.OUTCOME_UNKNOWN,
    service_unavailable=ChatErrorKind.OUTCOME_UNKNOWN,
    request_timeout=ChatErrorKind.OUTCOME_UNKNOWN,
    message_not_found=ChatErrorKind.MESSAGE_MISSING,
    cant_update_message=ChatErrorKind.MESSAGE_MISSING,
    edit_window_closed=ChatErrorKind.MESSAGE_MISSING,
) | {MALFORMED_RESPONSE_CODE: ChatErrorKind.OUTCOME_UNKNOWN}
REMEDIES = {
    "not_in_channel": "Invite the bot to the channel.",
    "channel_not_found": "Check slack.channel, and invite the bot if the channel is private.",
    "invalid_auth": "Check SLACK_BOT_TOKEN.",
    "missing_scope": "Give the Slack app the scopes in docs/setup.md.",
    "plan_upgrade_required": "User groups need a paid plan; list user ids under approvers.",
}


def build_error(
    code: str, kind: ChatErrorKind | None = None, retry_after: timedelta = DEFAULT_RETRY_DELAY
) -> ChatError:
    message = f"Slack: {mask_secrets(code)}. {REMEDIES.get(code, '')}".strip()
    return ChatError(kind or ERROR_KINDS.get(code, ChatErrorKind.REJECTED), code, message, retry_after)


async def call_api(request: Awaitable[Any]) -> Any:
    """Return the response to `request`. Raise `ChatError` for a Slack or network error."""
    try:
        with translate_parse_errors():
            return await request
    except SlackApiError as error:
        response = error.response
        data = getattr(response, "data", None)
        code = data.get("error") if isinstance(data, dict) else None
        retry_header = response.headers.get("Retry-After", "")
        retry_after = DEFAULT_RETRY_DELAY
        if retry_header.isdecimal():
            retry_after = timedelta(seconds=min(max(int(retry_header), 1), MAX_RETRY_DELAY_SECONDS))
        if getattr(response, "status_code", None) == 429 or code == "rate_limited":
            code = "ratelimited"
        is_valid_code = isinstance(code, str) and re.fullmatch(r"\w{1,80}", code)
        raise build_error(str(code) if is_valid_code else MALFORMED_RESPONSE_CODE, retry_after=retry_after) from None
    except (aiohttp.ClientError, TimeoutError) as error:
        never_sent = isinstance(error, aiohttp.ClientConnectorError)
        kind = ChatErrorKind.UNAVAILABLE if never_sent else ChatErrorKind.OUTCOME_UNKNOWN
        raise build_error(f"unreachable ({type(error).__name__})", kind) from None


@contextmanager
def translate_parse_errors() -> Iterator[None]:
    try:
        yield
    except KeyError, TypeError, ValueError, AttributeError:
        raise build_error(MALFORMED_RESPONSE_CODE) from None
