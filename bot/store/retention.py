"""Deletes expired rows in small transactions, so that other writes can run between them."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, Connection, Table, column, exists, select, table

from bot.models.incident import INACTIVITY_TIMEOUT
from bot.settings import RetentionSettings
from bot.store import key_values, schema
from bot.store.database import Repository, read_transaction, write_transaction
from bot.store.schema import alerts, chat_messages, clicks, incidents, runs, thread_replies

AUDIT_CUTOFF_KEY = "audit kept since"  # the audit trigger allows deleting only older rows
DELETE_BATCH_SIZE = 200
MIN_CONCERN_RETENTION = timedelta(days=30)  # prevents a concern from expiring between inspections and recurring
CLICK_RETENTION = timedelta(days=1)  # far longer than Slack's retries; the audit log also records clicks


class RetentionRepository(Repository):
    async def delete_expired_rows(self, retention: RetentionSettings, now: datetime) -> None:
        await self.database.write(key_values.upsert_entry, AUDIT_CUTOFF_KEY, now - retention.audit)
        for target_table, condition in _build_expiry_conditions(retention, now).items():
            while await self._delete_batch(target_table, condition):
                pass

    @write_transaction
    def _delete_batch(self, db: Connection, target_table: Table, condition: ColumnElement[bool]) -> int:
        (key,) = target_table.primary_key
        batch = select(key).where(condition).limit(DELETE_BATCH_SIZE).correlate(None)
        return db.execute(target_table.delete().where(key.in_(batch))).rowcount

    @read_transaction
    def list_orphaned_checkpoints(self, db: Connection) -> Sequence[str]:
        """Return the thread ids whose checkpoints remain after their run ended.

        The SQLite and PostgreSQL checkpointers both have the `checkpoints` table.
        """
        thread_id = table("checkpoints", column("thread_id")).c.thread_id
        active_runs = select(runs.c.id).where(runs.c.stage.in_(("checking", "waiting", "fixing")))
        return db.scalars(select(thread_id).where(thread_id.not_in(active_runs)).distinct()).all()


def _build_expiry_conditions(retention: RetentionSettings, now: datetime) -> dict[Table, ColumnElement[bool]]:
    """Return the condition that selects the expired rows of each table.

    The conditions include old rows of open incidents, because an incident may stay open indefinitely.
    """
    cutoff, later_runs = now - retention.incidents, runs.alias()
    abandoned = (incidents.c.owner == "terminal") & (incidents.c.last_activity_at < cutoff - INACTIVITY_TIMEOUT)
    outdated = exists().where(later_runs.c.incident_id == runs.c.incident_id, later_runs.c.number > runs.c.number + 1)
    long_closed = alerts.c.incident_id.in_(select(incidents.c.id).where(incidents.c.closed_at < cutoff))
    unowned = chat_messages.c.incident_id.is_(None) & chat_messages.c.digest_id.is_(None)
    return {
        schema.recordings: schema.recordings.c.at < now - retention.recordings,
        alerts: (alerts.c.received_at < cutoff) & alerts.c.incident_id.is_not(None) & (~alerts.c.firing | long_closed),
        runs: (runs.c.started_at < cutoff) & outdated,
        thread_replies: (thread_replies.c.at < cutoff) & thread_replies.c.sent,
        chat_messages: (chat_messages.c.first_tried_at < cutoff) & (chat_messages.c.thread.is_not(None) | unowned),
        schema.fixes: schema.fixes.c.at < cutoff,
        schema.explanations: schema.explanations.c.at < cutoff,
        schema.token_usage: schema.token_usage.c.day < cutoff - timedelta(days=1),
        schema.concerns: schema.concerns.c.seen_at < min(cutoff, now - MIN_CONCERN_RETENTION),
        schema.inspection_digests: schema.inspection_digests.c.at < cutoff,
        schema.events: schema.events.c.at < cutoff,
        schema.silences: schema.silences.c.due_at.is_(None),
        incidents: (incidents.c.closed_at < cutoff) | abandoned,
        schema.digests: schema.digests.c.opened_at < cutoff,
        clicks: (clicks.c.at < now - CLICK_RETENTION) & clicks.c.due_at.is_(None),
        schema.questions: schema.questions.c.at < now - CLICK_RETENTION,
        schema.audit: schema.audit.c.at < now - retention.audit,
    }
