"""Synchronizes an incident's card and thread replies with the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import exists, func

from bot.chat.chart_uploader import ChartUploader
from bot.chat.publisher import MessagePublisher, RetryLaterError
from bot.incidents.digests import assign_card_or_digest
from bot.incidents.explanations import compute_verdict_hash
from bot.incidents.silences import list_silenceable_services
from bot.jobs.handlers import JobHandler
from bot.models.incident import INITIAL_CARD_DELAY, Incident, ThreadReply
from bot.models.jobs import JobType, Queue
from bot.settings import TeamSettings
from bot.store.chat_messages import MessageKey
from bot.store.due_jobs import NOW, RECENT_CUTOFF, select_jobs
from bot.store.outbox import PendingUpdate
from bot.store.schema import incidents, runs
from bot.store.thread_replies import mark_replies_sent
from bot.views import outage
from bot.views.card import add_silence_controls, render_incident_card
from bot.views.digest import build_digest_line
from bot.views.history import add_history
from bot.views.page_access import PageAccess
from graphs.models.card import Button, Card
from graphs.ports.chat import PostedMessage

CONCURRENT_CARD_DELAY = timedelta(seconds=6)  # incidents that open together may be grouped under one card
BROADCAST_AFTER = timedelta(minutes=30)  # an older card has scrolled away, so replies also go to the channel
PARENT_LINK_TIMEOUT = timedelta(minutes=1)  # how long to wait for the parent's card to be posted
HAS_RUNNING_CHECK = exists().where(runs.c.incident_id == incidents.c.id, runs.c.stage == "checking")
IS_CHECKING = incidents.c.rerun.is_not(None) | HAS_RUNNING_CHECK
CHECK_JUST_STARTED = (incidents.c.rerun_at > RECENT_CUTOFF) & IS_CHECKING


@dataclass
class CardJobHandler(JobHandler):
    job_type, queue = JobType.CARD, Queue.CHAT
    backlog = select_jobs(incidents.c.id, incidents.c.priority, incidents.c.unsent_since)
    backlog = backlog.where(incidents.c.unsent_since.is_not(None), incidents.c.owner == "server")
    due = backlog.where(func.coalesce(incidents.c.send_after, NOW) <= NOW, ~CHECK_JUST_STARTED)

    publisher: MessagePublisher
    charts: ChartUploader
    page_access: PageAccess

    async def run_job(self, incident_id: str) -> None:
        update = await self.store.outbox.load_pending_update(int(incident_id), self.clock())
        incident, retry_at = update.incident, None
        delay = CONCURRENT_CARD_DELAY if update.opened_with_others else INITIAL_CARD_DELAY
        initial_card_at = incident.rerun_at + delay
        if incident.is_checking and self.clock() < initial_card_at:
            retry_at = initial_card_at
        elif update.has_own_card or await self._assign_card(update):
            try:
                await self._publish_update(update)
            except RetryLaterError as error:
                retry_at = error.retry_at
        await self.store.outbox.schedule_next_sync(incident, retry_at)

    async def _assign_card(self, update: PendingUpdate) -> bool:
        """Return True if `update.incident` gets its own card, False if its parent's card or a digest represents it."""
        incident, team = update.incident, self._get_team(update.incident)
        line, is_on_parent_card = build_digest_line(incident, team.approvers), self._is_on_parent_card(update)
        return await self.store.write(
            assign_card_or_digest, incident, line, update.replies, team.channel, is_on_parent_card, self.clock()
        )

    def _is_on_parent_card(self, update: PendingUpdate) -> bool:
        """Return whether `update.incident` is grouped under a parent whose card is in the same channel."""
        if not update.incident.is_grouped or not update.parent:
            return False
        return self._get_team(update.parent).channel == self._get_team(update.incident).channel

    async def _publish_update(self, update: PendingUpdate) -> None:
        incident, parent, replies = update.incident, update.parent, update.replies
        team, message_key = self._get_team(incident), MessageKey(incident.id)
        card = await self._build_card(update, team)
        link = await self._build_parent_link(parent) if parent else None
        card = card.model_copy(update={"buttons": (link, *card.buttons)}) if link else card
        is_deferrable = not incident.is_interactive and not replies
        try:
            message = await self.publisher.upsert_card(message_key, team.channel, card, is_deferrable)
        except RetryLaterError:
            # Edits have a separate rate limit, and only replies notify users, so the replies are still posted.
            if replies and (posted := await self.publisher.load_posted(message_key)):
                await self._post_replies(incident, team, posted, replies)
            raise
        await self._post_replies(incident, team, message, replies)
        explanations_enabled = self.context.model and self.settings.models.explain_incidents
        if explanations_enabled and (verdict_hash := compute_verdict_hash(incident)):
            await self.store.explanations.request_explanation(incident.id, verdict_hash, self.clock())
        if parent and not link and self.clock() - parent.last_activity_at < PARENT_LINK_TIMEOUT:
            raise RetryLaterError(self.clock() + INITIAL_CARD_DELAY)

    async def _build_card(self, update: PendingUpdate, team: TeamSettings) -> Card:
        incident = update.incident
        if update.parent and incident.is_grouped:
            card = outage.render_child_card(incident, update.parent)
            return card if self._is_on_parent_card(update) else card.model_copy(update={"mentions": team.approvers})
        notices = [update.pause.text] if update.pause else []
        card = render_incident_card(incident, notices, self.page_access.build_link(incident))
        card = await self._add_silence_controls(card, incident, team)
        return add_history(card, incident, await self.store.history.load_similar(incident))

    def _get_team(self, incident: Incident) -> TeamSettings:
        return self.settings.resolve_team(incident.target, incident.namespace)

    async def _build_parent_link(self, parent: Incident) -> Button | None:
        message = await self.publisher.load_posted(MessageKey(parent.id))
        url = await self.publisher.fetch_permalink(message) if message else None
        return Button(action="link", label="Open the outage", value=url) if url else None

    async def _post_replies(
        self, incident: Incident, team: TeamSettings, card: PostedMessage, replies: Sequence[ThreadReply]
    ) -> None:
        # If the origin has no approvers, mention those of the affected services.
        child_teams = (self.settings.resolve_team(service.target) for service in incident.unrecovered_services)
        child_approvers = (approver for child_team in child_teams for approver in child_team.approvers)
        approvers = team.approvers or tuple(dict.fromkeys(child_approvers))
        for reply in replies:
            content = reply.card.model_copy(update={"mentions": approvers}) if reply.mentions_approvers else reply.card
            broadcast = reply.mentions_approvers and self.clock() - incident.opened_at > BROADCAST_AFTER
            key = MessageKey(incident.id, name=reply.key)
            stored_message = await self.publisher.post_card_once(key, card.channel, content, card.message_id, broadcast)
            if not stored_message.thread:  # the reply was rejected; a rejected edit then reposts the card
                await self.store.messages.invalidate_card(incident.id, self.clock())
            await self.store.write(mark_replies_sent, incident.id, [reply])
            if reply.chart:
                self.charts.defer_chart(incident.id, reply.chart)
        self.charts.flush_deferred(incident.id, card)

    async def _add_silence_controls(self, card: Card, incident: Incident, team: TeamSettings) -> Card:
        if not self.settings.alertmanager.url:
            return card
        status = await self.store.silences.load_status(incident, list_silenceable_services(incident, self.settings))
        # A silence also stops paging. Without approvers, anyone in the channel could create one.
        token = status.alert_set_token if team.approvers else None
        return add_silence_controls(card, incident, status.silences, self.settings.alertmanager.silence_for, token)
