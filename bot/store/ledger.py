"""Database adapter for the ledger port: each run's cluster changes, and the logs saved before them."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from bot.models.public_json import dump_public_json
from bot.store.audit import write_audit_entry
from bot.store.database import Repository, read_transaction, write_transaction
from bot.store.incidents import load_incident_by_run
from bot.store.schema import changes, logs, runs
from graphs.models.cluster import Log
from graphs.models.fix import ClusterChange


class StoredLedger(Repository):
    @read_transaction
    def load_changes(self, db: Connection, run_id: str) -> list[ClusterChange]:
        return list(db.scalars(select(changes.c.change).where(changes.c.run_id == run_id).order_by(changes.c.id)))

    @write_transaction
    def record_change(self, db: Connection, run_id: str, change: ClusterChange) -> None:
        key = {"run_id": run_id, "wave": change.wave, "uid": change.uid}
        previous = db.scalar(select(changes.c.change).filter_by(**key))
        statement = changes.update().filter_by(**key) if previous else changes.insert().values(key)
        db.execute(statement.values(change=change))
        if not previous or previous.result != change.result:
            incident = load_incident_by_run(db, run_id)
            details = {key: value for key, value in dump_public_json(change).items() if key != "at"}
            approver = incident.run.decision.by if incident and incident.run and incident.run.decision else None
            write_audit_entry(db, "change", f"{change.text}: {change.result}", change.at, incident, approver, **details)

    @write_transaction  # a write transaction, so that it fails on a replica that has lost this job
    def load_stop_reason(self, db: Connection, run_id: str) -> str | None:
        reason: str | None = db.scalar(select(runs.c.stop_reason).filter_by(id=run_id))
        return reason

    @write_transaction
    def save_logs(self, db: Connection, run_id: str, pod_logs: Sequence[Log]) -> None:
        for log in pod_logs:
            key = {"run_id": run_id, "name": f"{log.pod}/{log.container}/{log.previous}"}
            db.execute(logs.delete().filter_by(**key))
            db.execute(logs.insert().values(**key, log=log))

    @read_transaction
    def load_saved_logs(self, db: Connection, incident_id: int) -> list[Log]:
        query = select(logs.c.log).join(runs).where(runs.c.incident_id == incident_id)
        return list(db.scalars(query.order_by(runs.c.number, logs.c.name)))
