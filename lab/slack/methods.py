"""Implements the Web API methods."""

from collections.abc import Callable

from lab.slack.errors import RejectedRequestError
from lab.slack.files import Uploads
from lab.slack.limits import check_message
from lab.slack.messages import BOT_ID, BOT_USER_ID, CHANNEL_NAMES, JOINED_CHANNELS, TEAM_ID, Json, Message, Workspace
from lab.slack.payloads import serialize_message
from lab.slack.rates import RateLimits
from lab.slack.restrictions import Operation, check_restriction

BOT_TOKEN = "xoxb-stand-in"
APP_TOKEN = "xapp-stand-in"
IDENTITY = {"team": "Lab", "team_id": TEAM_ID, "user": "triaged", "user_id": BOT_USER_ID, "bot_id": BOT_ID}
# The bot token scope that each method requires, from Slack's reference. All channels here are public.
SCOPE_BY_METHOD = {
    "chat.postMessage": "chat:write",
    "chat.update": "chat:write",
    "chat.delete": "chat:write",
    "chat.postEphemeral": "chat:write",
    "conversations.history": "channels:history",
    "conversations.info": "channels:read",
    "conversations.replies": "channels:history",
    "usergroups.users.list": "usergroups:read",
    "files.getUploadURLExternal": "files:write",
    "files.completeUploadExternal": "files:write",
}


class WebApi:
    def __init__(self, workspace: Workspace, rates: RateLimits, uploads: Uploads, socket_url: str) -> None:
        self._workspace = workspace
        self._rates = rates
        self._uploads = uploads
        self._methods: dict[str, Callable[[Json], Json]] = {
            "auth.test": lambda _: IDENTITY,
            "apps.connections.open": lambda _: {"url": socket_url},
            "chat.postMessage": self._post_message,
            "chat.update": self._update_message,
            "chat.delete": self._delete_message,
            "chat.getPermalink": self._get_permalink,
            "conversations.history": self._list_history,
            "conversations.info": self._get_channel_info,
            "conversations.replies": self._list_replies,
            "chat.postEphemeral": self._post_ephemeral,
            "usergroups.users.list": self._list_group_members,
            "files.getUploadURLExternal": uploads.reserve_upload,
            "files.completeUploadExternal": self._complete_upload,
        }

    def call_method(self, method: str, args: Json) -> Json:
        if method not in self._methods:
            raise RejectedRequestError("unknown_method", method)
        if not args.get("token"):
            raise RejectedRequestError("not_authed", "no token")
        if args["token"] not in (BOT_TOKEN, APP_TOKEN):
            raise RejectedRequestError("invalid_auth", "unknown token")
        if args["token"] != (APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN):
            raise RejectedRequestError("not_allowed_token_type", "this method requires the other token type")
        if method in SCOPE_BY_METHOD and SCOPE_BY_METHOD[method] not in self._workspace.scopes:
            raise RejectedRequestError("missing_scope", SCOPE_BY_METHOD[method])
        return self._methods[method](args)

    def _post_message(self, args: Json) -> Json:
        channel = _resolve_joined_channel(args, by_name=True)
        self._check_restriction(channel, "reply" if args.get("thread_ts") else "post")
        check_message(args)
        self._rates.admit_post(channel)
        message = self._workspace.post_message(channel, args)
        return {"channel": channel, "ts": message.ts, "message": serialize_message(message)}

    def _check_restriction(self, channel: str, operation: Operation) -> None:
        check_restriction(self._workspace.restrictions.get(channel), operation)

    def _get_message(self, args: Json, error_code: str = "message_not_found") -> Message:
        channel = _resolve_joined_channel(args, by_name=False)
        message = self._workspace.messages.get(args.get("ts", ""))
        if message is None or message.user or message.channel != channel:
            raise RejectedRequestError(error_code, repr(args.get("ts")))
        return message

    def _delete_message(self, args: Json) -> Json:
        message = self._get_message(args)
        self._rates.admit_call("chat.delete")
        self._workspace.delete_message(message)
        return {"channel": message.channel, "ts": message.ts}

    def _get_permalink(self, args: Json) -> Json:
        message = self._get_message({"channel": args.get("channel"), "ts": args.get("message_ts", "")})
        link = f"https://lab.slack.example/archives/{message.channel}/p{message.ts.replace('.', '')}"
        return {"channel": message.channel, "permalink": link}

    def _list_history(self, args: Json) -> Json:
        channel = _resolve_joined_channel(args, by_name=False)
        self._rates.admit_call("conversations.history")
        messages = [item for item in self._workspace.messages.values() if item.channel == channel and not item.user]
        return _paginate_messages([item for item in reversed(messages) if item.broadcast or not item.thread_ts], args)

    def _get_channel_info(self, args: Json) -> Json:
        if (channel := args.get("channel")) not in CHANNEL_NAMES:
            raise RejectedRequestError("channel_not_found", repr(channel))
        self._rates.admit_call("conversations.info")
        sharing = {"is_ext_shared": channel in self._workspace.shared_channels, "is_pending_ext_shared": False}
        return {"channel": {"id": channel, "name": CHANNEL_NAMES[channel], **sharing}}

    def _list_replies(self, args: Json) -> Json:
        parent = self._get_message(args, error_code="thread_not_found")
        self._rates.admit_call("conversations.replies")
        replies = [item for item in self._workspace.messages.values() if item.thread_ts == parent.ts and not item.user]
        return _paginate_messages([parent, *replies], args)

    def _update_message(self, args: Json) -> Json:
        message = self._get_message(args)
        self._check_restriction(message.channel, "edit")
        check_message(args, max_text_length=4000)
        self._rates.admit_call("chat.update")
        message = self._workspace.edit_message(message, args)
        return {
            "channel": message.channel,
            "ts": message.ts,
            "text": message.text,
            "message": serialize_message(message),
        }

    def _post_ephemeral(self, args: Json) -> Json:
        channel = _resolve_joined_channel(args, by_name=True)
        if not args.get("user", "").startswith(("U", "W")):
            raise RejectedRequestError("user_not_found", repr(args.get("user")))
        check_message(args)
        return {"message_ts": self._workspace.post_message(channel, args, user=args["user"]).ts}

    def _complete_upload(self, args: Json) -> Json:
        # Without a channel the file stays private.
        channel = (
            _resolve_joined_channel({"channel": args["channel_id"]}, by_name=False) if "channel_id" in args else None
        )
        return self._uploads.complete_upload(args.get("files"), channel, args.get("thread_ts"))

    def _list_group_members(self, args: Json) -> Json:
        self._rates.admit_call("usergroups.users.list")
        if args.get("usergroup") not in self._workspace.groups:
            raise RejectedRequestError("no_such_subteam", repr(args.get("usergroup")))
        return {"users": self._workspace.groups[args["usergroup"]]}


def _paginate_messages(messages: list[Message], args: Json) -> Json:
    """Return one page of `messages`. Metadata is included only if `args` sets `include_all_metadata`."""
    items = [serialize_message(item) for item in messages if float(item.ts) > float(args.get("oldest", 0))]
    if args.get("include_all_metadata") not in (True, "true", "1"):
        items = [{key: value for key, value in item.items() if key != "metadata"} for item in items]
    start = int(args.get("cursor") or 0)
    end = start + min(int(args.get("limit", 100)), 999)
    pagination = {"response_metadata": {"next_cursor": str(end)}} if end < len(items) else {}
    return {"messages": items[start:end], "has_more": bool(pagination), **pagination}


def _resolve_joined_channel(args: Json, by_name: bool) -> str:
    requested = args.get("channel")
    for channel, name in CHANNEL_NAMES.items():
        if requested == channel or (by_name and requested in (name, f"#{name}")):
            if channel not in JOINED_CHANNELS:
                raise RejectedRequestError("not_in_channel", channel)
            return channel
    raise RejectedRequestError("channel_not_found", repr(requested))
