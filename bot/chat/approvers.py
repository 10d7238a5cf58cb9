"""Matches a chat user against an `approvers` list, which holds user ids and user group ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from bot.errors import RefusalReason, RefusedError
from bot.store.key_values import UserGroupCache
from graphs.models.fix import Person, qualify_id
from graphs.ports import Clock
from graphs.ports.chat import ChatError, ChatProvider, select_member_ids


@dataclass(frozen=True)
class ApproverMatcher:
    cache: UserGroupCache
    chat: ChatProvider
    clock: Clock
    max_age: timedelta = timedelta(minutes=1)  # Slack allows 20 calls of usergroups.users.list a minute

    async def require_approver(self, user: Person, approver_ids: Sequence[str], denial: str) -> None:
        """Raise `RefusedError(denial)` unless `approver_ids` matches `user`. An unreadable group matches nobody."""
        member_ids = select_member_ids(user.provider, approver_ids) if user.provider == self.chat.name else ()
        if user.id in member_ids:
            return
        for group_id in filter(self.chat.is_group_id, member_ids):
            try:
                if user.id in await self._get_members(group_id):
                    return
            except ChatError as error:
                denial = f"I could not check whether you are in an approver group. {error} Try again."
        raise RefusedError(RefusalReason.NOT_APPROVER, denial)

    async def is_approver(self, user: Person, approver_ids: Sequence[str]) -> bool:
        try:
            await self.require_approver(user, approver_ids, "")
        except RefusedError:
            return False
        return True

    async def _get_members(self, group_id: str) -> list[str]:
        key = qualify_id(self.chat.name, group_id)
        if (user_ids := await self.cache.get_members(key, self.clock() - self.max_age)) is None:
            user_ids = await self.chat.list_group_members(group_id)
            await self.cache.save_members(key, user_ids, self.clock())
        return user_ids
