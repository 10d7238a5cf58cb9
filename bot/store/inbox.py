"""Webhook deliveries that are stored and not yet processed."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from sqlalchemy import Connection, select

from bot.models.records import NotificationBatch
from bot.store.database import Repository, append_transaction
from bot.store.schema import inbox
from graphs.models.run import Alert, Notification

ALERT_BATCH_SIZE = 500
CHARACTERS_PER_ALERT = 2000  # a longer alert counts as several towards ALERT_BATCH_SIZE, to bound memory


class InboxRepository(Repository):
    @append_transaction
    def insert_notifications(self, db: Connection, notifications: Sequence[Notification], now: datetime) -> None:
        """Insert `notifications` in rows of about `ALERT_BATCH_SIZE` alerts, which bounds the time to process a row."""
        rows: list[list[Notification]] = [[]]
        sizes = [0]
        for chunk in (chunk for notification in notifications for chunk in _split_notification(notification)):
            if sizes[-1] >= ALERT_BATCH_SIZE:
                rows.append([])
                sizes.append(0)
            rows[-1].append(chunk)
            sizes[-1] += sum(map(_compute_size, chunk.alerts))
        for row, size in zip(rows, sizes, strict=True):
            payload = NotificationBatch(notifications=row)
            db.execute(inbox.insert(), {"received_at": now, "size": size, "payload": payload})


def pop_oldest_deliveries(db: Connection) -> tuple[list[tuple[Notification, datetime]], bool]:
    """Delete one batch of deliveries. Return them with their arrival times, and whether more may be pending."""
    ids, total_size = [], 0
    for row_id, size in db.execute(select(inbox.c.id, inbox.c.size).order_by(inbox.c.id).limit(ALERT_BATCH_SIZE)).all():
        if total_size < ALERT_BATCH_SIZE:
            ids.append(row_id)
            total_size += size
    rows = db.execute(select(inbox).where(inbox.c.id.in_(ids)).order_by(inbox.c.id)).all()
    deliveries = [(notification, row.received_at) for row in rows for notification in row.payload.notifications]
    db.execute(inbox.delete().where(inbox.c.id.in_(ids)))
    return deliveries, total_size >= ALERT_BATCH_SIZE


def _compute_size(alert: Alert) -> int:
    texts = [*alert.labels, *alert.labels.values(), alert.summary, alert.url, alert.runbook, alert.dashboard]
    return 1 + sum(map(len, filter(None, texts))) // CHARACTERS_PER_ALERT


def _split_notification(notification: Notification) -> Iterator[Notification]:
    for start in range(0, alert_count := len(notification.alerts), ALERT_BATCH_SIZE):
        all_resolved = notification.all_resolved and start + ALERT_BATCH_SIZE >= alert_count
        alerts = notification.alerts[start : start + ALERT_BATCH_SIZE]
        yield Notification(group=notification.group, all_resolved=all_resolved, alerts=alerts)
