"""Runs an incident's graph until its next wait."""

from dataclasses import dataclass

import structlog

from bot.incidents.runner import IncidentRunner
from bot.jobs.handlers import JobHandler
from bot.models.jobs import Job, JobType, Priority, Queue
from bot.store.due_jobs import select_scheduled_jobs
from bot.store.schema import incidents
from bot.views.components import describe_incident_state

log = structlog.get_logger()


@dataclass
class IncidentJobHandler(JobHandler):
    job_type, queue = JobType.INCIDENT, Queue.CHECKS
    backlog = select_scheduled_jobs(incidents.c.id, incidents.c.priority, incidents.c.scheduled_at)
    backlog = backlog.where(incidents.c.owner == "server")

    runner: IncidentRunner

    def get_queue(self, job: Job) -> Queue:
        return Queue.FIXES if job.priority == Priority.FIXING else self.queue

    async def run_job(self, incident_id: str) -> None:
        incident = await self.runner.advance_incident(int(incident_id))
        path = incident.target and incident.target.path
        log.info("incident advanced", target=path, state=describe_incident_state(incident))
