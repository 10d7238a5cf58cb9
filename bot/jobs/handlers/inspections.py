"""Runs scheduled fleet inspections and stores a digest of the new concerns for each team."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger

from bot.jobs.handlers import JobHandler
from bot.models.jobs import JobType, Priority, Queue
from bot.store.due_jobs import select_scheduled_jobs
from bot.store.inspections import InspectionDelta
from bot.store.key_values import INSPECTION_KEY
from bot.store.schema import marks
from graphs.models.card import Card
from graphs.models.inspection import Concern, Inspection
from graphs.models.schedule import parse_schedule
lazy from bot.views.inspection import render_inspection_digest
lazy from graphs.inspection import run_inspection

RETRY_INTERVAL, RETRY_TIMEOUT = timedelta(minutes=15), timedelta(hours=1)
log = structlog.get_logger()


class InspectionJobHandler(JobHandler):
    job_type, queue = JobType.INSPECTION, Queue.EXTERNAL
    backlog = select_scheduled_jobs(None, Priority.ROUTINE, marks.c.at).where(marks.c.name == INSPECTION_KEY)

    async def start(self) -> None:
        schedule = self.settings.inspection.schedule if self.settings.inspection.enabled else None
        await self.store.inspections.save_schedule(schedule, self._compute_next_run(self.clock()))

    async def run_job(self, key: str) -> None:
        now = self.clock()
        next_at = retry_at = self._compute_next_run(now)
        # Retries are bounded, because the inspection may cause the crash.
        if self._compute_next_run(now + RETRY_INTERVAL - RETRY_TIMEOUT) <= now:
            retry_at = min(next_at, now + RETRY_INTERVAL)
        if not await self.store.inspections.claim_run(now, retry_at) or not self.settings.inspection.enabled:
            return
        inspection = await run_inspection(self.context)
        next_at = retry_at if inspection.gaps else next_at
        delta = await self.store.inspections.save_result(inspection, partial(self._render_digests, inspection), next_at)
        counts = {"workloads": inspection.workloads, "concerns": len(inspection.concerns), "new": len(delta.concerns)}
        log.info("inspection completed", **counts, unchecked=inspection.unchecked, next=next_at.isoformat())

    def _compute_next_run(self, after: datetime) -> datetime:
        return compute_next_fire_time(self.settings.inspection.schedule, after)

    def _render_digests(self, inspection: Inspection, delta: InspectionDelta) -> dict[str, Card]:
        by_channel: dict[str, list[Concern]] = defaultdict(list)
        if delta.has_new_gaps:  # gaps go to the main channel, for the operators of triaged
            by_channel[self.settings.resolve_team(None).channel] = []
        for concern in delta.concerns:
            by_channel[self.settings.resolve_team(concern.target).channel].append(concern)
        cluster = self.context.cluster.name
        return {
            channel: render_inspection_digest(cluster, inspection, concerns, delta.escalated_keys)
            for channel, concerns in by_channel.items()
        }


def compute_next_fire_time(schedule: str, after: datetime) -> datetime:
    days, times, zone = parse_schedule(schedule)
    weekdays = ",".join(map(str, sorted(days)))
    triggers = [CronTrigger(day_of_week=weekdays, hour=at.hour, minute=at.minute, timezone=zone) for at in times]
    fire_time: datetime = OrTrigger(triggers).get_next_fire_time(None, after + timedelta(seconds=1))
    return fire_time.astimezone(UTC)
