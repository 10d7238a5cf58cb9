"""Checks of the Slack tokens, scopes, channels and approvers."""

import asyncio
from contextlib import AsyncExitStack

from bot.bootstrap.slack import open_slack
from bot.cli.doctor.database import load_rejections
from bot.cli.doctor.result import DoctorResult
from bot.errors import UsageError
from bot.settings import Settings, SlackCredentials
from bot.store.chat_messages import MAIN_CHANNEL_REJECTION_KEY, get_rejection_key
from graphs import formatting
from graphs.ports.chat import ChatError
from integrations.slack import manifest, probe
from integrations.slack.blocks import is_group_id
from integrations.slack.chat import SlackChat

BOT_TOKEN_REMEDY = "Set SLACK_BOT_TOKEN to the Bot User OAuth Token (xoxb-…) on the app's OAuth & Permissions page."
APP_TOKEN_REMEDY = (
    "Set SLACK_APP_TOKEN to an app-level token (xapp-…) with connections:write, from its Basic Information page."
)
SCOPE_REMEDY = "Add it on the app's OAuth & Permissions page, and reinstall the app."
# The effect of each missing optional scope. All other scopes in the manifest are required.
OPTIONAL_SCOPE_EFFECTS = {
    "app_mentions:read": "mentions of the bot are not answered",
    "channels:history": "a post to a public channel may be doubled if Slack's answer is lost",
    "groups:history": "a post to a private channel may be doubled if Slack's answer is lost",
    "channels:read": "Open page takes a second tap in a public channel, which may be shared externally",
    "groups:read": "Open page takes a second tap in a private channel, which may be shared externally",
    "files:write": "threads have no charts",
    "usergroups:read": "user groups cannot approve",
}
GROUP_REMEDIES = {
    "missing_scope": f"It needs usergroups:read. {SCOPE_REMEDY}",
    "plan_upgrade_required": "User groups need a paid plan. List user ids under approvers.",
}


async def check_slack(settings: Settings, credentials: SlackCredentials) -> list[DoctorResult]:
    if not credentials.bot_token:
        text = "not checked: there is no token, and the server needs one"
        return [DoctorResult("warn", "Slack", text, BOT_TOKEN_REMEDY)]
    async with AsyncExitStack() as stack:
        try:
            chat = await stack.enter_async_context(open_slack(settings, credentials))
            identity = await probe.fetch_identity(chat)
        except UsageError as error:
            return [DoctorResult("fail", "Slack", str(error), "Correct that variable, or unset it.")]
        except ChatError as error:
            text = f"{error.code}, so scopes, channels and approvers were not checked"
            failure = DoctorResult("fail", "Slack", text, _select_remedy(error, BOT_TOKEN_REMEDY))
            return [failure, await _check_socket_mode(chat, credentials)]
        channels = _collect_channels(settings)
        identity_text = f"{identity.user} in {identity.team}"
        return [
            DoctorResult("ok", "Slack", identity_text)
            if identity.is_bot
            else DoctorResult("fail", "Slack", f"{identity_text} is not a bot", BOT_TOKEN_REMEDY),
            await _check_socket_mode(chat, credentials),
            *_check_scopes(identity.scopes),
            *[await _check_channel(chat, channel, key, identity.user) for channel, key in channels.items()],
            *await _check_rejections(settings),
            *[await _check_user_group(chat, group) for group in filter(is_group_id, settings.all_approvers)],
            *_check_approver_users(settings),
        ]


def _select_remedy(error: ChatError, default: str) -> str:
    return "See that slack.api_url can be reached from here, and try again." if error.is_retryable else default


async def _check_socket_mode(chat: SlackChat, credentials: SlackCredentials) -> DoctorResult:
    if credentials.app_token:
        try:
            await probe.require_app_token(chat, credentials.app_token.get_secret_value())
        except ChatError as error:
            return DoctorResult("fail", "Socket Mode", error.code, _select_remedy(error, APP_TOKEN_REMEDY))
        return DoctorResult("ok", "Socket Mode", "Slack accepts SLACK_APP_TOKEN")
    if credentials.signing_secret:
        text = "taps come by signed HTTP, which only Slack can try: type /triage help"
        return DoctorResult("off", "Socket Mode", text)
    text = "neither SLACK_APP_TOKEN nor SLACK_SIGNING_SECRET is set"
    return DoctorResult("fail", "Socket Mode", text, APP_TOKEN_REMEDY)


def _check_scopes(granted: frozenset[str]) -> list[DoctorResult]:
    expected = manifest.list_bot_scopes()
    present = [scope for scope in expected if scope in granted]
    return ([DoctorResult("ok", "Scopes", ", ".join(present))] if present else []) + [
        DoctorResult("warn", "Scopes", f"{scope} is missing, so {OPTIONAL_SCOPE_EFFECTS[scope]}", SCOPE_REMEDY)
        if scope in OPTIONAL_SCOPE_EFFECTS
        else DoctorResult("fail", "Scopes", f"{scope} is missing", SCOPE_REMEDY)
        for scope in expected
        if scope not in granted
    ]


def _collect_channels(settings: Settings) -> dict[str, str]:
    """Map each configured channel to the first settings key that names it."""
    channels = {settings.slack.channel or "": "slack.channel"}
    for section, teams in (("namespaces", settings.namespaces), ("services", settings.services)):
        for name, team in teams.items():
            if team.channel:
                channels.setdefault(team.channel, f"{section}.{name}.channel")
    return channels


async def _check_channel(chat: SlackChat, channel: str, key: str, bot_name: str) -> DoctorResult:
    id_remedy = f"Set {key} to the id at the foot of the channel's details."
    if not channel:
        return DoctorResult("fail", "Channel", f"{key} is not set", id_remedy)
    if not chat.is_channel_id(channel):
        return DoctorResult("warn", "Channel", f"{channel} was not checked: only a post can try a name", id_remedy)
    try:
        await probe.require_channel_membership(chat, channel)
    except ChatError as error:
        invite_command = f"/invite @{bot_name}"
        if error.code == "missing_scope":
            return DoctorResult("warn", "Channel", f"{channel} was not checked: it takes a history scope", SCOPE_REMEDY)
        if error.code == "not_in_channel":
            remedy = f"In that channel, type {invite_command}"
            return DoctorResult("fail", "Channel", f"the bot is not in {channel} ({key})", remedy)
        remedy = _select_remedy(error, f"{id_remedy} If it is private, also type {invite_command} in it.")
        return DoctorResult("fail", "Channel", f"{channel}: {error.code}", remedy)
    return DoctorResult("ok", "Channel", f"the bot is in {channel}")


async def _check_rejections(settings: Settings) -> list[DoctorResult]:
    """Return a result for each channel that rejected the server's last post.

    The stored rejections are used because only a post can detect a posting restriction.
    """
    main_channel = settings.slack.channel or ""
    channels = {get_rejection_key(channel, main_channel): channel for channel in _collect_channels(settings)}
    results = []
    for key, rejection in (await asyncio.to_thread(load_rejections, settings.database, channels)).items():
        text = f"{channels[key]} rejected the last post, at {rejection.at:%F %T} UTC: {rejection.code}"
        remedy = "Allow the app to post there, or configure another channel."
        if key == MAIN_CHANNEL_REJECTION_KEY:
            results.append(DoctorResult("fail", "Channel", f"{text}. Its messages are queued", remedy))
        else:
            results.append(DoctorResult("warn", "Channel", f"{text}. Its messages go to slack.channel", remedy))
    return results


async def _check_user_group(chat: SlackChat, group_id: str) -> DoctorResult:
    try:
        members = await chat.list_group_members(group_id)
    except ChatError as error:
        remedy = GROUP_REMEDIES.get(error.code, "Copy the group's id from its profile, under People > User groups.")
        return DoctorResult("fail", "Approvers", f"{group_id}: {error.code}", _select_remedy(error, remedy))
    if not members:
        return DoctorResult("fail", "Approvers", f"{group_id} has no members", "Add those who may approve to it.")
    return DoctorResult("ok", "Approvers", f"{group_id} has {formatting.format_count(len(members), 'member')}")


def _check_approver_users(settings: Settings) -> list[DoctorResult]:
    if not settings.all_approvers:
        return [DoctorResult("off", "Approvers", "none, so cards have no action buttons")]
    users = [approver for approver in settings.all_approvers if not is_group_id(approver)]
    text = f"{', '.join(users)}: well formed; the app has no scope to look people up"
    results = [DoctorResult("ok", "Approvers", text)] if users else []
    if settings.second_approver and len(set(settings.approvers)) == 1 and not is_group_id(settings.approvers[0]):
        text = "second_approver takes two, and one is listed"
        results.append(DoctorResult("fail", "Approvers", text, "Add another."))
    return results
