"""Creates the silences that approvers request, and polls Alertmanager for the alert changes that silences suppress."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog

from bot.incidents.silences import record_early_expiry, record_silence_creation, record_silence_failure
from bot.jobs.handlers import JobHandler
from bot.models.incident import ALERT_RESOLUTION_LAG, FLAPPING_WINDOW
from bot.models.jobs import JobType, Priority, Queue
from bot.models.records import Silence
from bot.store.due_jobs import select_scheduled_jobs
from bot.store.schema import silences
from graphs.errors import BackendError
from graphs.models.run import Alert, Notification
from integrations.alertmanager.client import AlertmanagerAlert, AlertmanagerClient, AlertmanagerSilence
from integrations.alertmanager.matchers import Matcher, build_silence_matchers, matches_labels

# A restarted Alertmanager knows no alerts until Prometheus sends them again, which it does every minute or two.
MISSING_ALERT_TIMEOUT = timedelta(minutes=3)
NO_ALERTS_MESSAGE = "Alertmanager has none of these alerts. They have resolved, or alertmanager.url names another one."
TOO_BROAD_MESSAGE = "Any silence for these alerts would also catch others."
log = structlog.get_logger()


@dataclass
class SilenceJobHandler(JobHandler):
    job_type, queue = JobType.SILENCE, Queue.EXTERNAL
    backlog = select_scheduled_jobs(silences.c.idempotency_key, Priority.INTERACTIVE, silences.c.due_at)

    alertmanager: AlertmanagerClient | None

    async def run_job(self, idempotency_key: str) -> None:
        if not (silence := await self.store.silences.load_if_due(idempotency_key, self.clock())):
            return
        structlog.contextvars.bind_contextvars(incident=silence.incident)
        if silence.state == "wanted":
            await self._create_silences(silence)
            return
        try:
            await self._poll_silence(silence)
        except BackendError as error:
            log.warning("silence poll failed", error=str(error))
            updated = silence.apply_expiry(self.clock()).model_copy(update={"lookup_failed": True})
            await self.store.silences.record_poll(updated, False, self.clock())

    @property
    def _api(self) -> AlertmanagerClient:
        if not self.alertmanager:
            raise BackendError("alertmanager.url is no longer set.")
        return self.alertmanager

    async def _create_silences(self, silence: Silence) -> None:
        """Create the Alertmanager silences for `silence`, and record the result.

        The API has no idempotency key, so a retry finds the existing silences by their comment.
        """
        try:
            existing = await self._api.list_silences(silence.scope, silence.idempotency_key)
            matchers_by_id = {item.id: item.matchers for item in existing}
            live_alerts = await self._api.list_alerts(silence.scope)
            selected_labels = [alert.labels for alert in live_alerts if alert.fingerprint in silence.fingerprints]
            other_labels = [alert.labels for alert in live_alerts if alert.fingerprint not in silence.fingerprints]
            if self.clock() >= silence.until:
                raise BackendError("Its time was over before I could make it.")
            comment = f"From the card of incident {silence.incident} in triaged ({silence.idempotency_key})"
            author = f"{silence.by.name} ({silence.by.id})"
            for matchers in build_silence_matchers(selected_labels, other_labels):
                matched_labels = (labels for labels in selected_labels if matches_labels(matchers, labels))
                if not all(_is_silenced(labels, matchers_by_id) for labels in matched_labels):
                    silence = await self.store.silences.mark_attempted(silence)
                    silence_id = await self._api.create_silence(matchers, silence.at, silence.until, author, comment)
                    matchers_by_id[silence_id] = matchers
            if not matchers_by_id:
                raise BackendError(TOO_BROAD_MESSAGE if selected_labels else NO_ALERTS_MESSAGE)
        except BackendError as error:
            failed = silence.model_copy(update={"state": "in_doubt" if silence.was_attempted else "failed"})
            await self.store.write(record_silence_failure, failed, f"{str(error).rstrip('.')}.", self.clock())
        else:
            await self._record_creation(silence, matchers_by_id, live_alerts)

    async def _record_creation(
        self, silence: Silence, matchers_by_id: dict[str, list[Matcher]], live_alerts: Sequence[AlertmanagerAlert]
    ) -> None:
        unsilenced = {alert.fingerprint for alert in live_alerts if not _is_silenced(alert.labels, matchers_by_id)}
        covered = silence.fingerprints - unsilenced
        # An alert that Alertmanager does not list was not silenced, so its later absence does not imply resolution.
        silenced = (covered & {alert.fingerprint for alert in live_alerts}) or covered
        created = silence.model_copy(update={"state": "made", "fingerprints": silenced})
        excluded_count = len(silence.fingerprints - silenced)
        await self.store.write(record_silence_creation, created, sorted(matchers_by_id), excluded_count, self.clock())

    async def _poll_silence(self, silence: Silence) -> None:
        live_silences = await self._api.list_silences(silence.scope, silence.idempotency_key)
        live_alerts, now = await self._api.list_alerts(silence.scope), self.clock()
        if silence.state == "made" and await self._is_obsolete(silence, live_alerts):
            await self._expire_silences(silence, live_silences)
            live_silences = []
            live_alerts = await self._api.list_alerts(silence.scope)  # the alerts are no longer suppressed
        if silence.state == "in_doubt":
            if live_silences:
                await self._record_creation(silence, {item.id: item.matchers for item in live_silences}, live_alerts)
            else:
                await self.store.silences.record_poll(silence.model_copy(update={"state": "failed"}), False, now)
            return
        # A user may have expired or extended the silence in Alertmanager.
        end_times = (item.ends_at for item in live_silences if item.state != "expired")
        until = max(end_times, default=min(silence.until, now))
        silence = silence.model_copy(update={"until": until}).apply_expiry(now)
        firing = {alert.fingerprint: alert for alert in live_alerts if alert.fingerprint in silence.fingerprints}
        missing_since = {item: silence.missing_since.get(item, now) for item in silence.fingerprints - firing.keys()}
        silence = silence.model_copy(update={"missing_since": missing_since, "lookup_failed": False})
        stored = await self.store.silences.load_alerts(silence)
        if changes := [change for alert in stored if (change := _infer_alert_change(alert, silence, firing, now))]:
            await self.store.inbox.insert_notifications([Notification(alerts=tuple(changes))], now)
        await self.store.silences.record_poll(silence, bool(firing), now)

    async def _is_obsolete(self, silence: Silence, live_alerts: Sequence[AlertmanagerAlert]) -> bool:
        """Return whether `silence` could now only hide a recurrence. Lagging and flapping alerts stay silenced."""
        fixed_at, now = await self.store.silences.find_fix_time(silence), self.clock()
        if fixed_at:
            return now >= fixed_at + ALERT_RESOLUTION_LAG
        if any(alert.fingerprint in silence.fingerprints for alert in live_alerts):  # firing again since the last poll
            return False
        return all(now - silence.missing_since.get(item, now) >= FLAPPING_WINDOW for item in silence.fingerprints)

    async def _expire_silences(self, silence: Silence, live_silences: Sequence[AlertmanagerSilence]) -> None:
        ids = [item.id for item in live_silences if item.state != "expired"]
        for silence_id in ids:
            await self._api.expire_silence(silence_id)
        if ids:
            await self.store.write(record_early_expiry, silence, ids, self.clock())


def _is_silenced(labels: dict[str, str], matchers_by_id: dict[str, list[Matcher]]) -> bool:
    return any(matches_labels(matchers, labels) for matchers in matchers_by_id.values())


def _infer_alert_change(
    stored_alert: Alert, silence: Silence, firing: dict[str, AlertmanagerAlert], now: datetime
) -> Alert | None:
    """Return the update of `stored_alert` that Alertmanager would have sent without `silence`, or None."""
    if live_alert := firing.get(stored_alert.fingerprint):
        is_firing_again = not stored_alert.firing and silence.state == "ended" and live_alert.state == "active"
        update = {"firing": True, "starts_at": live_alert.starts_at}
        return stored_alert.model_copy(update=update) if is_firing_again else None
    missing_since = silence.missing_since[stored_alert.fingerprint]
    is_resolved = stored_alert.firing and now - missing_since >= MISSING_ALERT_TIMEOUT
    return stored_alert.model_copy(update={"firing": False, "ends_at": missing_since}) if is_resolved else None
