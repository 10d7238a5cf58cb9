"""Sends incident events to destinations other than the chat, with one independent job per destination."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

import structlog

from bot.jobs.handlers import JobHandler
from bot.models.jobs import JobType, Priority, Queue
from bot.store.due_jobs import select_scheduled_jobs
from bot.store.events import PendingEvents
from bot.store.key_values import RateLimiter
from bot.store.schema import destinations
from bot.views import incident_events
from bot.views.page_access import PageAccess
from graphs.errors import BackendError
from graphs.models.card import Link
from integrations.notifications.errors import NotificationRejectedError, PartialDeliveryError
from integrations.notifications.webhook import DESTINATION_NAME, WebhookDestination
lazy from integrations.notifications.apprise_destination import AppriseDestination

# An alias, because a dataclass evaluates its annotations, which would import the optional Apprise.
type Messengers = Mapping[str, AppriseDestination]

# Rate limit for messengers. Events above it are combined into summaries.
MESSAGE_BURST, MESSAGE_INTERVAL = 5, timedelta(minutes=5)
EVENT_TTL = timedelta(days=3)  # an outage may last a weekend
PARTIAL_DELIVERY_TTL = 2 * MESSAGE_INTERVAL  # three attempts, because messengers cannot deduplicate by id
log = structlog.get_logger()


@dataclass
class NotificationJobHandler(JobHandler):
    job_type, queue = JobType.NOTIFICATION, Queue.EXTERNAL
    backlog = select_scheduled_jobs(destinations.c.name, Priority.SEVERE, destinations.c.due_at)

    page_access: PageAccess
    messengers: Messengers
    webhook: WebhookDestination | None

    async def start(self) -> None:
        await self.store.events.register_destinations([*self.messengers, *([DESTINATION_NAME] if self.webhook else [])])

    async def run_job(self, name: str) -> None:
        is_messenger = name != DESTINATION_NAME
        if not (pending := await self.store.events.load_pending(name, is_messenger, self.clock())):
            return
        rate_limiter = RateLimiter(name, MESSAGE_BURST, MESSAGE_INTERVAL) if is_messenger and pending.events else None
        dropped_count = 0
        try:
            if pending.events:
                await self._send_events(name, pending)
                self.telemetry.record_health(name, None)
        except NotificationRejectedError as error:
            self.telemetry.record_health(name, error)
            await self.store.events.advance_cursor(name, pending.last_event_id, None, self.clock())
            dropped_count = 1
        except BackendError as error:
            self.telemetry.record_health(name, error)
            ttl = PARTIAL_DELIVERY_TTL if isinstance(error, PartialDeliveryError) else EVENT_TTL
            dropped_count = await self.store.events.record_failure(name, rate_limiter, ttl, self.clock())
        else:
            await self.store.events.advance_cursor(name, pending.last_event_id, rate_limiter, self.clock())
        if dropped_count:
            log.error("notifications dropped", destination=name, count=dropped_count)
            self.telemetry.reports_dropped.labels(name).inc(dropped_count)

    async def _send_events(self, name: str, pending: PendingEvents) -> None:
        event = pending.events[0]
        url = self.page_access.build_link_by_id(event.incident, event.at)
        if name == DESTINATION_NAME and self.webhook:
            await self.webhook.send_payload(event.id, incident_events.build_webhook_payload(event, url), self.clock())
        elif not (messenger := self.messengers.get(name)):
            raise BackendError(f"{name} is set on another replica, but not on this one.")
        elif pending.incident_count == 1:
            link = Link(label="Open the incident", url=url) if url else None
            await messenger.send_notification(event.headline, event.lines or [event.state], link, event.is_recovery)
        else:
            link = Link(label="All incidents", url=self.page_access.list_url) if self.page_access.list_url else None
            title, lines = incident_events.summarize_events(pending.events, pending.incident_count)
            await messenger.send_notification(title, lines, link, is_success=False)
