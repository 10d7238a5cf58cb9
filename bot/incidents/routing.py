"""Attaches stored alerts to incidents."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import batched
from typing import NamedTuple

import structlog

from bot.incidents.lifecycle import compute_incident_key, request_run
from bot.models.incident import compute_alert_priority
from bot.store import Store
from bot.store.alerts import UnroutedAlert, assign_alerts, load_known_pods
from bot.store.database import WriteConnection
from bot.store.incidents import create_incident, load_latest_by_key, update_incident
from bot.store.thread_replies import add_thread_reply, has_alert_reply_backlog
from bot.views.thread import build_alert_reply
from graphs.cache import AsyncCache
from graphs.models.cluster import Target
from graphs.models.run import Subject, TargetResolution
from graphs.ports import Context
from graphs.targets import Directory, compute_routing_key, resolve_subject, specialize_target

# After this timeout the alert gets an incident keyed by its labels, and the graph retries the target lookup.
LOOKUP_TIMEOUT_SECONDS = 1.5
LOOKUP_CONCURRENCY = 8
GROUP_BATCH_SIZE = 20  # groups per transaction
TARGET_CACHE_TTL = timedelta(seconds=30)  # an alert storm repeats the same lookups
log = structlog.get_logger()


class AlertGroup(NamedTuple):
    subject: Subject
    alerts: list[UnroutedAlert]


class AlertRouter:
    def __init__(self, store: Store, context: Context, on_attached: Callable[[], None] = lambda: None) -> None:
        self._store, self._context, self._on_attached = store, context, on_attached
        self._target_cache = AsyncCache(context.clock)

    async def route_batch(self) -> dict[int, int]:
        """Route one batch of alerts, highest priority first. Return the alert count by incident id."""
        by_key: dict[str, list[UnroutedAlert]] = defaultdict(list)
        for row in await self._store.alerts.load_unrouted():
            by_key[compute_routing_key(row.alert.labels)].append(row)
        sorted_keys = sorted(by_key, key=lambda key: -compute_alert_priority([row.alert for row in by_key[key]]))
        targets = await self._resolve_targets({key: by_key[key][0].alert.labels for key in sorted_keys})

        by_subject: dict[str, AlertGroup] = {}
        for routing_key, shared_target in targets.items():
            for row in by_key[routing_key]:
                target = shared_target and specialize_target(shared_target, row.alert.labels)
                key = target.path if target else f"{row.alert.labels.get('alertname')} {routing_key}"
                if key not in by_subject:
                    subject = Subject(target=target) if target else Subject(labels=row.alert.labels)
                    by_subject[key] = AlertGroup(subject, [])
                by_subject[key].alerts.append(row)
        cluster = self._context.cluster.name
        alert_counts: dict[int, int] = {}
        for batch in batched(by_subject.values(), GROUP_BATCH_SIZE, strict=False):
            alert_counts |= await self._store.write(attach_groups, batch, cluster, self._context.clock())
            self._on_attached()
        return alert_counts

    async def _resolve_targets(self, labels_by_key: dict[str, dict[str, str]]) -> dict[str, Target | None]:
        """Return the target of each routing key in `labels_by_key`, or None for a key without a target.

        Keys not looked up within `LOOKUP_TIMEOUT_SECONDS` are omitted. If no lookup got a response, they map to None
        instead.
        """
        directory = Directory(self._context.kubernetes)
        semaphore = asyncio.Semaphore(LOOKUP_CONCURRENCY)
        targets: dict[str, Target | None] = {
            key: target for key in labels_by_key if (target := self._target_cache.peek(key))
        }
        loop, has_response = asyncio.get_running_loop(), False
        deadline = loop.time() + LOOKUP_TIMEOUT_SECONDS

        async def resolve_key(routing_key: str) -> None:
            nonlocal has_response
            async with semaphore:
                if loop.time() < deadline:
                    resolution = await self._resolve_labels(labels_by_key[routing_key], directory)
                    targets[routing_key] = resolution.target if resolution else None
                    has_response |= resolution is not None
                    if target := targets[routing_key]:
                        self._target_cache.put(routing_key, target, TARGET_CACHE_TTL)

        await asyncio.gather(*(resolve_key(routing_key) for routing_key in labels_by_key if routing_key not in targets))
        return {key: targets.get(key) for key in labels_by_key if key in targets or not has_response}

    async def _resolve_labels(self, labels: dict[str, str], directory: Directory) -> TargetResolution | None:
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT_SECONDS):
                return await resolve_subject(self._context, Subject(labels=labels), directory)
        except TimeoutError:
            return None
        except Exception:  # a bug triggered by one alert must not block the following alerts
            log.exception("alert target resolution failed")
            return None


def attach_groups(db: WriteConnection, groups: Sequence[AlertGroup], cluster: str, now: datetime) -> dict[int, int]:
    """Attach each of `groups` to its incident. Return the alert count by incident id."""
    return {_attach_to_incident(db, sorted(alerts), subject, cluster, now): len(alerts) for subject, alerts in groups}


def _attach_to_incident(
    db: WriteConnection, new_alerts: Sequence[UnroutedAlert], subject: Subject, cluster: str, now: datetime
) -> int:
    """Attach `new_alerts` to the incident of `subject`, opening one if needed. Return the incident id."""
    key, received = compute_incident_key(subject), [row.alert for row in new_alerts]
    incident, priority = load_latest_by_key(db, key), compute_alert_priority(received)
    if incident and incident.closed_at and incident.can_reopen(now):
        update_incident(db, incident.id, now, closed_at=None)
        incident = incident.model_copy(update={"closed_at": None})
    if incident and not incident.closed_at:
        if incident.has_new_alerts(received, load_known_pods(db, incident.id, received)):
            request_run(db, incident, "new_kind", now, priority)
        else:
            request_run(db, incident, "new_alert", now)
        priority_values = {} if incident.run else {"priority": int(max(priority, incident.priority))}
        update_incident(db, incident.id, now, last_activity_at=now, **priority_values)
        reply = build_alert_reply(incident, received, new_alerts[0].id, now)
        if reply and not has_alert_reply_backlog(db, incident.id, reply.mentions_approvers):
            add_thread_reply(db, incident.id, reply, now)
    else:
        incident = create_incident(db, key, subject, cluster, "server", "new_kind", priority, new_alerts[0].received_at)
    assign_alerts(db, [row.id for row in new_alerts], incident.id)
    return incident.id
