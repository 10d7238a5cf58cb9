"""The authorization of every chat request: slash commands, mentions and buttons."""

from dataclasses import dataclass
from typing import Literal

import structlog

from bot.chat.approvers import ApproverMatcher
from bot.errors import RefusalReason, RefusedError
from bot.settings import Settings
from bot.store import Store
from graphs.models.cluster import Target
from graphs.models.fix import Person
from graphs.models.questions import Channel, Requester
from graphs.models.run import Subject
from graphs.ports import ReadContext
from graphs.tools.scope import restrict_context

Permission = Literal["read", "decide", "stop", "silence", "pause"]

UNCONFIGURED_CHANNEL = "I answer only in the channels where I post cards, and elsewhere only to approvers."
EXTERNAL_USER = "I answer people from another organisation only if they are approvers."
NOT_AN_APPROVER: dict[Permission, str] = {
    "decide": "You are not an approver. The plan stays open for someone who is.",
    "stop": "You are not an approver. The fix goes on.",
    "silence": "Only an approver can silence these alerts.",
    "pause": "Only an approver can pause or resume fixes.",
}
log = structlog.get_logger()


@dataclass(frozen=True)
class RequestScope:
    """The workloads that a request may read. A filter that is None accepts every workload."""

    settings: Settings
    is_public: bool = False  # the channel receives cards, so all of its members may see the reply
    channels: frozenset[str] | None = None  # accepts the workloads whose cards go to one of these channels
    approver_lists: frozenset[tuple[str, ...]] | None = None  # accepts the workloads with one of these lists

    @property
    def is_restricted(self) -> bool:
        return self.channels is not None or self.approver_lists is not None

    @property
    def notice(self) -> str:
        """Return a sentence that explains the restriction, or an empty string if the scope is unrestricted."""
        if self.approver_lists is not None:
            return "Here you see only workloads that you are an approver for."
        return "This channel sees only its team's workloads." if self.is_restricted else ""

    def includes_subject(self, subject: Subject) -> bool:
        team = self.settings.resolve_team(subject.target, subject.labels.get("namespace", ""))
        is_channel_accepted = self.channels is None or team.channel in self.channels
        return is_channel_accepted and (self.approver_lists is None or team.approvers in self.approver_lists)

    def restrict_context(self, context: ReadContext) -> ReadContext:
        def is_visible(target: Target) -> bool:
            return self.includes_subject(Subject(target=target))

        return restrict_context(context, is_visible) if self.is_restricted else context


class Authorizer:
    def __init__(self, store: Store, settings: Settings, approvers: ApproverMatcher) -> None:
        self._messages, self._settings, self._approvers = store.messages, settings, approvers
        teams = [settings.resolve_team(None), *settings.namespaces.values(), *settings.services.values()]
        self._channels = {team.channel for team in teams if team.channel}
        self._approver_lists = {team.approvers for team in teams if team.approvers}

    async def authorize_request(
        self, requester: Requester, permission: Permission, subject: Subject | None = None
    ) -> RequestScope:
        """Return the scope of a request by `requester`, or raise `RefusedError` if `permission` is not granted.

        `subject` identifies the incident, if there is one. The permission "read" depends on the channel. The other
        permissions depend on the user alone, so an approver can still stop a fix after its team has moved to another
        channel.
        """
        if permission == "read":
            scope = await self._get_read_scope(requester)
            if subject and not scope.includes_subject(subject):
                raise RefusedError(RefusalReason.OTHER_TEAM, f"This incident belongs to another team. {scope.notice}")
            return scope
        approver_ids = self._settings.all_approvers
        if subject:
            approver_ids = self._settings.resolve_team(subject.target, subject.labels.get("namespace", "")).approvers
        await self._approvers.require_approver(requester.person, approver_ids, NOT_AN_APPROVER[permission])
        return RequestScope(self._settings, approver_lists=await self._get_approver_lists(requester.person))

    async def _get_read_scope(self, requester: Requester) -> RequestScope:
        channels, approver_lists = await self._get_configured_names(requester.person.provider, requester.channel), None
        if requester.is_external or not channels:
            denial = EXTERNAL_USER if requester.is_external else UNCONFIGURED_CHANNEL
            await self._approvers.require_approver(requester.person, self._settings.all_approvers, denial)
            approver_lists = await self._get_approver_lists(requester.person)
        is_team_channel = bool(channels) and self._settings.resolve_team(None).channel not in channels
        return RequestScope(self._settings, bool(channels), channels if is_team_channel else None, approver_lists)

    async def _get_approver_lists(self, user: Person) -> frozenset[tuple[str, ...]] | None:
        """Return the configured `approvers` lists that match `user`, or None if the top-level list matches."""
        if await self._approvers.is_approver(user, self._settings.approvers):
            return None
        return frozenset([ids for ids in self._approver_lists if await self._approvers.is_approver(user, ids)])

    async def _get_configured_names(self, provider: str, channel: Channel) -> frozenset[str]:
        """Return the configured channel names and ids that refer to `channel`.

        A chat event has no channel name, so a configured name matches only after a post has resolved the name to an id.
        """
        names = set()
        for name in self._channels:
            is_literal_match = name.removeprefix("#") in (channel.id, channel.name)
            if is_literal_match or await self._messages.find_channel_id(provider, name) == channel.id:
                names.add(name)
        return frozenset(names)


def format_bot_origin(installation: str, cluster: str) -> str:
    return f"{installation} {cluster[:100]}"


def require_same_origin(origin: str, own_origin: str) -> None:
    """Raise `RefusedError` unless `origin` equals `own_origin`.

    Bots that share a Slack app receive each other's clicks.
    """
    if origin == own_origin:
        return
    installation, _, card_cluster = origin.partition(" ")
    own_installation, _, own_cluster = own_origin.partition(" ")
    if installation == own_installation:
        message = f"This card is from before the cluster was renamed to {own_cluster}. Use /triage for a new one."
        raise RefusedError(RefusalReason.CLUSTER_RENAMED, message)
    log.error("click for another installation: each installation needs its own chat app", cluster=card_cluster)
    raise RefusedError(
        RefusalReason.OTHER_INSTALLATION,
        f"This card is from the bot for {card_cluster}, but your tap reached another, for {own_cluster}. "
        "Each needs its own Slack app. Until then, tap again or run `triaged approve` on its server.",
    )
