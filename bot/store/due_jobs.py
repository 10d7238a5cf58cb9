"""Polls for due jobs. Jobs are derived from table state, so a job cannot be lost while its data exists."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Connection,
    Select,
    String,
    bindparam,
    cast,
    func,
    literal_column,
    select,
    union_all,
)

from bot.models.incident import INITIAL_CARD_DELAY
from bot.models.jobs import Backlog, Job, JobType, Priority
from bot.store.database import Database, Repository, read_transaction
from bot.store.schema import UtcTime

type JobSelect = Select[Any, Any, Any]
type JobColumn = ColumnElement[Any]

MAX_JOBS_PER_TYPE = 100  # per poll; the remaining jobs stay in their table
NOW, RECENT_CUTOFF = bindparam("now", type_=UtcTime), bindparam("recent_cutoff", type_=UtcTime)


class JobQueries(NamedTuple):
    job_type: JobType
    backlog: JobSelect  # the jobs that the metrics count
    due: JobSelect  # those of them that may start now


def select_jobs(key: JobColumn | None, priority: JobColumn | Priority, since: JobColumn) -> JobSelect:
    """Return a query that selects one job per row, with the columns `key`, `priority` and `since`.

    `since` is the time from which the job has been waiting. If `key` is None, all rows represent the same job.
    """
    return select(
        (literal_column("''", String) if key is None else cast(key, String)).label("key"),
        (literal_column(str(priority.value)) if isinstance(priority, Priority) else priority).label("priority"),
        since.label("since"),
    )


def select_scheduled_jobs(key: JobColumn | None, priority: JobColumn | Priority, due_at: JobColumn) -> JobSelect:
    return select_jobs(key, priority, due_at).where(due_at <= NOW)


class DueJobs(Repository):
    def __init__(self, database: Database, queries: Sequence[JobQueries]) -> None:
        super().__init__(database)
        self._queries = queries
        self._select_due_jobs = _build_due_jobs_query(*queries)

    @read_transaction
    def load_jobs(self, db: Connection, now: datetime) -> list[Job]:
        """Return the jobs due at `now` with one statement, by descending priority and then oldest first."""
        rows = db.execute(self._select_due_jobs, {"now": now, "recent_cutoff": now - INITIAL_CARD_DELAY})
        ordered_rows = sorted(rows, key=lambda row: (-row.priority, row.since))
        return [Job(JobType(row.job_type), row.key, row.priority) for row in ordered_rows]

    @read_transaction
    def load_backlogs(self, db: Connection, now: datetime) -> dict[JobType, Backlog]:
        backlogs = {}
        for job_type, query, _ in self._queries:
            size, oldest = db.execute(select(func.count(), func.min(query.subquery().c.since)), {"now": now}).one()
            backlogs[job_type] = Backlog(size, max((now - (oldest or now)).total_seconds(), 0))
        return backlogs


@cache
def _build_due_jobs_query(*queries: JobQueries) -> CompoundSelect[Any]:
    return union_all(*map(_limit_due_jobs, queries))


def _limit_due_jobs(queries: JobQueries) -> Select[Any]:
    """Return the first `MAX_JOBS_PER_TYPE` due jobs. Constants are inlined, because binding them slows every poll."""
    jobs = queries.due.subquery()
    query = select(literal_column(f"'{queries.job_type.value}'", String).label("job_type"), jobs)
    query = query.order_by(jobs.c.priority.desc(), jobs.c.since)
    return select(query.limit(literal_column(str(MAX_JOBS_PER_TYPE))).offset(literal_column("0")).subquery())
