"""An incident's graph runs and their reports."""

import gzip
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, func, select

from bot.models.incident import Incident
from bot.store.database import Repository, read_transaction, write_transaction
from bot.store.schema import incidents, recordings, runs
from graphs.models.run import Report, RunRequest


class RunRepository(Repository):
    @write_transaction
    def increment_attempts(self, db: Connection, run_id: str) -> None:
        db.execute(runs.update().filter_by(id=run_id).values(attempts=runs.c.attempts + 1))

    @read_transaction
    def load_recording(self, db: Connection, run_id: str) -> bytes | None:
        data = db.scalar(select(recordings.c.data).where(recordings.c.run_id == run_id))
        return None if data is None else gzip.decompress(data)


def insert_run(db: Connection, incident: Incident, request: RunRequest, now: datetime) -> None:
    row = {"id": request.run_id, "incident_id": incident.id, "reason": incident.rerun, "started_at": now}
    row |= {"number": incident.run.number + 1 if incident.run else 1, "attempts": 1, "stage": "checking"}
    db.execute(runs.insert(), {**row, "report": Report(request=request)})


def update_run(db: Connection, run_id: str, **values: Any) -> None:
    db.execute(runs.update().filter_by(id=run_id).values(values))


def load_report(db: Connection, run_id: str) -> Report | None:
    report: Report | None = db.scalar(select(runs.c.report).filter_by(id=run_id))
    return report


def has_run(db: Connection, run_id: str) -> bool:
    return bool(db.scalar(select(runs.c.id).filter_by(id=run_id)))


def list_runs_in_stage(db: Connection, stage: str) -> dict[str, int]:
    """Return the incident id of each run in `stage`, by run id."""
    return dict(db.execute(select(runs.c.id, runs.c.incident_id).filter_by(stage=stage)).all())


def count_running_fixes(db: Connection) -> int:
    """Return the number of server-owned runs in stage `fixing`.

    CLI fixes are counted by Lease instead, because a killed CLI leaves its run in that stage.
    """
    query = select(func.count()).select_from(runs.join(incidents))
    return db.scalar(query.where(runs.c.stage == "fixing", incidents.c.owner == "server")) or 0


def insert_recording(db: Connection, run_id: str, gzipped_json: bytes, now: datetime) -> None:
    db.execute(recordings.insert().values(run_id=run_id, at=now, data=gzipped_json))
