"""Classifies the alerts of stored deliveries as new, repeated or resolved."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from bot.incidents.lifecycle import request_run
from bot.store.alerts import TrackedAlert, insert_alerts, load_firing_alerts, mark_alerts_ended, resolve_alert_group
from bot.store.database import WriteConnection
from bot.store.inbox import pop_oldest_deliveries
from bot.store.incidents import load_incident, update_incident
from graphs.models.run import Notification


def process_inbox_batch(db: WriteConnection, now: datetime) -> bool:
    """Process the oldest batch of deliveries, and return True if more may be pending. Duplicates have no effect."""
    deliveries, has_more = pop_oldest_deliveries(db)
    deduplicator = AlertDeduplicator(db, [notification for notification, _ in deliveries])
    for notification, received_at in deliveries:
        deduplicator.apply_notification(notification, received_at)
    deduplicator.save_changes(db)

    repeated_ids = deduplicator.repeated_incident_ids
    for incident_id in sorted(filter(None, repeated_ids | deduplicator.resolved_incident_ids)):
        if (incident := load_incident(db, incident_id)) and (incident_id in repeated_ids or not incident.firing_alerts):
            request_run(db, incident, "repeat" if incident.firing_alerts else "resolved", now)
        update_incident(db, incident_id, now, last_activity_at=now)
    return has_more


class AlertDeduplicator:
    """Classifies a batch of alerts in memory, between one read and one write."""

    def __init__(self, db: WriteConnection, batch: Sequence[Notification]) -> None:
        self.repeated_incident_ids: set[int | None] = set()
        self.resolved_incident_ids: set[int | None] = set()
        self._new_alerts: list[TrackedAlert] = []
        self._ended_alerts: list[TrackedAlert] = []
        self._by_fingerprint: dict[str, TrackedAlert] = {}
        self._groups: dict[str | None, list[TrackedAlert]] = defaultdict(list)
        self._ended_groups: dict[str, datetime] = {}
        fingerprints = {alert.fingerprint for notification in batch for alert in notification.alerts}
        for tracked in load_firing_alerts(db, fingerprints):
            self._track_alert(tracked)

    def _track_alert(self, tracked: TrackedAlert) -> None:
        self._by_fingerprint[tracked.alert.fingerprint] = tracked
        self._groups[tracked.group_key].append(tracked)

    def apply_notification(self, notification: Notification, now: datetime) -> None:
        for alert in notification.alerts:
            if not alert.start_is_known:
                alert = alert.model_copy(update={"starts_at": now})
            tracked = self._by_fingerprint.get(alert.fingerprint)
            if tracked and not tracked.alert.firing:
                tracked = None
            if not alert.firing:
                # A late "resolved" for an earlier firing does not apply to this one.
                if tracked and (not alert.start_is_known or tracked.alert.starts_at <= alert.starts_at):
                    self._resolve_alert(tracked, alert.ends_at or now)
            elif tracked and tracked.is_monitored and tracked.is_repeated_by(alert):
                self.repeated_incident_ids.add(tracked.incident_id)
            else:
                if tracked and not tracked.closed_at:  # its "resolved" notification never arrived
                    self._end_alert(tracked, alert.starts_at)
                self._new_alerts.append(TrackedAlert(alert, notification.group, now))
                self._track_alert(self._new_alerts[-1])
        if notification.all_resolved and (group := notification.group) and notification.alerts:
            # A group is "resolved" only when all its alerts are, including those that `max_alerts` cut.
            ended_at = max(alert.ends_at or now for alert in notification.alerts)
            self._ended_groups[group] = ended_at
            for tracked in self._groups[group]:
                if tracked.alert.firing and not tracked.closed_at and tracked.alert.starts_at < ended_at:
                    self._resolve_alert(tracked, ended_at)
            self._groups[group] = [member for member in self._groups[group] if member.alert.firing]

    def _resolve_alert(self, tracked: TrackedAlert, ended_at: datetime) -> None:
        self._end_alert(tracked, ended_at)
        self.resolved_incident_ids.add(tracked.incident_id)

    def _end_alert(self, tracked: TrackedAlert, ended_at: datetime) -> None:
        tracked.alert = tracked.alert.model_copy(update={"firing": False, "ends_at": ended_at})
        self._ended_alerts.append(tracked)

    def save_changes(self, db: WriteConnection) -> None:
        mark_alerts_ended(db, self._ended_alerts)
        for group, ended_at in self._ended_groups.items():
            self.resolved_incident_ids.update(resolve_alert_group(db, group, ended_at))
        insert_alerts(db, self._new_alerts)
