"""Synchronizes the database with the cluster's Leases, the only state that the server shares with the CLI."""

import asyncio
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import structlog

from bot.incidents.pauses import reconcile_pause
from bot.models.records import AuditEntry, AuditEntryKind
from bot.store import Store, key_values
from bot.store.audit import insert_audit_entry
from bot.store.database import WriteConnection
from bot.store.runs import has_run
from bot.telemetry.metrics import Telemetry
from graphs.errors import BackendError
from graphs.masking import build_excerpt
from graphs.models.cluster import Target
from graphs.models.fix import Person
from graphs.models.writes import CountedFix
from graphs.ports import Context, Platform
from graphs.remediation.leases import TERMINAL_USER_ID

SYNC_INTERVAL = timedelta(seconds=15)
log = structlog.get_logger()
FIX_KEY_PREFIX = "terminal fix "  # the stored value is the kind of the last imported entry
# A Lease keeps an entry until the workload's next fix. Older entries are ignored, so that their keys can be deleted.
IMPORT_WINDOW = timedelta(days=90)
MAX_ID_LENGTH, MAX_TEXT_LENGTH = 100, 2000


class LeaseSync:
    def __init__(self, store: Store, context: Context, telemetry: Telemetry) -> None:
        self._store, self._context, self._telemetry = store, context, telemetry
        self._pause_lock = asyncio.Lock()
        self._imported_fixes: set[TerminalFix] = set()

    async def sync_leases(self) -> None:
        """Synchronize the pause Lease and import the CLI's fixes.

        The synchronization is level-triggered, so the next call recovers from a crash or an outage.
        """
        await self.sync_pause()
        try:
            await self._import_terminal_fixes()
        except BackendError as error:
            self._telemetry.record_health("terminal_fixes", error)
        else:
            self._telemetry.record_health("terminal_fixes", None)

    async def sync_pause(self) -> BackendError | None:
        """Write the database's pause to the pause Lease. Return the `BackendError` on failure, or None on success."""
        failure = None
        try:
            async with self._pause_lock:
                for platform in self._context.platforms.values():
                    await self._write_pause(platform)
        except BackendError as error:
            failure = error
        self._telemetry.record_health("pause_lease", failure)
        return failure

    async def _write_pause(self, platform: Platform) -> None:
        actual = await platform.read_pause(None)
        # Compares again after each write, because another replica may have changed the database's pause meanwhile.
        while (expected := await self._store.write(reconcile_pause, actual, self._context.clock())) != actual:
            await platform.write_pause(expected)
            log.info("pause Lease updated", is_paused=expected is not None)
            actual = expected

    async def _import_terminal_fixes(self) -> None:
        cluster, reader = self._context.cluster, self._context.kubernetes
        fixes = [
            TerminalFix(lock.target, record)
            for platform in self._context.platforms.values()
            for lock in await platform.list_locks(reader.default_namespace)
            if not reader.scope or (lock.target and lock.target.namespace == reader.scope)
            for record in lock.fixes
            if record.origin == "terminal"
        ]
        if changed_fixes := [fix for fix in fixes if fix not in self._imported_fixes]:
            await self._store.write(import_terminal_fixes, changed_fixes, cluster.name, self._context.clock())
        self._imported_fixes = set(fixes)


class TerminalFix(NamedTuple):
    target: Target | None
    record: CountedFix


def import_terminal_fixes(db: WriteConnection, fixes: Sequence[TerminalFix], cluster: str, now: datetime) -> None:
    """Write a "decision" audit entry for each of `fixes`, and an "outcome" entry once the fix has ended. Idempotent."""
    cutoff = now - IMPORT_WINDOW
    key_values.delete_entries_before(db, FIX_KEY_PREFIX, cutoff)
    for fix in fixes:
        if fix.record.at >= cutoff:
            _import_fix(db, fix, cluster, now)


def _import_fix(db: WriteConnection, fix: TerminalFix, cluster: str, now: datetime) -> None:
    record, run_id = fix.record, fix.record.holder[:MAX_ID_LENGTH]
    imported_kind = key_values.read_value(db, key := FIX_KEY_PREFIX + run_id)
    if imported_kind == "outcome":
        return
    if has_run(db, run_id):
        # The CLI shares this database and writes its own entries. The key outlives the run's retention.
        key_values.upsert_entry(db, key, max(now, record.at), "outcome")
        return

    def append_entry(kind: AuditEntryKind, text: str, at: datetime) -> None:
        # Whoever may write a Lease controls these strings.
        action = build_excerpt(record.action, MAX_ID_LENGTH)
        entry = AuditEntry(
            at=at,
            kind=kind,
            text=build_excerpt(text, MAX_TEXT_LENGTH),
            by=Person(id=TERMINAL_USER_ID, name=build_excerpt(record.approved_by, MAX_ID_LENGTH)),
            cluster=cluster,
            target=fix.target.path if fix.target else None,
            run=run_id,
            details={"source": "lease", "action": action, "summary": build_excerpt(record.summary, MAX_TEXT_LENGTH)},
        )
        insert_audit_entry(db, entry)
        key_values.upsert_entry(db, key, max(now, record.at), kind)

    if not imported_kind:
        append_entry("decision", "approved", record.at)
    if record.outcome:
        append_entry("outcome", record.outcome, now)
