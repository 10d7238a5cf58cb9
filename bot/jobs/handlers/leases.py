"""Synchronizes the database with the cluster's Leases at a fixed interval."""

from dataclasses import dataclass

from bot.incidents.lease_sync import SYNC_INTERVAL, LeaseSync
from bot.jobs.handlers import JobHandler
from bot.models.jobs import JobType, Priority, Queue
from bot.store.due_jobs import select_scheduled_jobs
from bot.store.key_values import LEASE_SYNC_KEY, upsert_entry
from bot.store.schema import marks


@dataclass
class LeaseSyncJobHandler(JobHandler):
    job_type, queue = JobType.LEASE_SYNC, Queue.EXTERNAL
    backlog = select_scheduled_jobs(None, Priority.INTERACTIVE, marks.c.at).where(marks.c.name == LEASE_SYNC_KEY)

    lease_sync: LeaseSync

    async def start(self) -> None:
        await self.store.write(upsert_entry, LEASE_SYNC_KEY, self.clock())

    async def run_job(self, key: str) -> None:
        await self.store.write(upsert_entry, LEASE_SYNC_KEY, self.clock() + SYNC_INTERVAL)
        await self.lease_sync.sync_leases()
