"""Attaches each new alert to the incident of its target."""

from dataclasses import dataclass

import structlog

from bot.incidents.routing import AlertRouter
from bot.jobs.handlers import JobHandler
from bot.models.jobs import JobType, Priority, Queue
from bot.store.alerts import ROUTING_ORDER
from bot.store.due_jobs import select_jobs
from bot.store.schema import alerts

log = structlog.get_logger()


@dataclass
class RoutingJobHandler(JobHandler):
    job_type, queue = JobType.ROUTING, Queue.INTAKE
    backlog = select_jobs(None, Priority.SEVERE, alerts.c.received_at).where(alerts.c.incident_id.is_(None))
    due = backlog.order_by(*ROUTING_ORDER).limit(1)

    router: AlertRouter

    async def run_job(self, key: str) -> None:
        for incident_id, alert_count in (await self.router.route_batch()).items():
            log.info("alerts attached", incident=incident_id, alerts=alert_count)
