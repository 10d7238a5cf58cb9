"""Removes expired pauses, and prunes the database every hour."""

from dataclasses import dataclass
from datetime import timedelta

import structlog

from bot.incidents.pauses import remove_expired_pauses
from bot.incidents.runner import IncidentRunner
from bot.jobs.handlers import JobHandler
from bot.models.jobs import JobType, Priority, Queue
from bot.store.due_jobs import select_scheduled_jobs
from bot.store.key_values import CHORE_KEY_PREFIX, read_time, upsert_entry
from bot.store.pauses import PAUSE_EXPIRY_KEY
from bot.store.schema import marks

PRUNING_KEY, PRUNE_INTERVAL = f"{CHORE_KEY_PREFIX}pruning", timedelta(hours=1)
log = structlog.get_logger()


@dataclass
class MaintenanceJobHandler(JobHandler):
    job_type, queue = JobType.MAINTENANCE, Queue.INTAKE
    backlog = select_scheduled_jobs(marks.c.name, Priority.ROUTINE, marks.c.at)
    backlog = backlog.where(marks.c.name.startswith(CHORE_KEY_PREFIX))

    runner: IncidentRunner

    async def start(self) -> None:
        await self.store.key_values.save_time_if_absent(PRUNING_KEY, self.clock() + PRUNE_INTERVAL)

    async def run_job(self, key: str) -> None:
        if key == PAUSE_EXPIRY_KEY:
            await self.store.write(remove_expired_pauses, self.clock())
        else:
            await self._prune_database()

    async def _prune_database(self) -> None:
        if (due_at := await self.store.read(read_time, PRUNING_KEY)) and self.clock() < due_at:
            return  # another replica has just pruned
        await self.store.retention.delete_expired_rows(self.settings.retention, self.clock())
        for run_id in await self.store.retention.list_orphaned_checkpoints():
            await self.runner.checkpoints.adelete_thread(run_id)
        await self.store.write(upsert_entry, PRUNING_KEY, self.clock() + PRUNE_INTERVAL)
        log.info("database pruned")
