"""Pauses and resumes all fixes."""

from datetime import datetime

from bot.errors import RefusalReason, RefusedError
from bot.incidents.approvals import request_stop
from bot.models.records import FixPauseRecord
from bot.store.audit import write_audit_entry
from bot.store.database import WriteConnection
from bot.store.incidents import load_incident_by_run
from bot.store.pauses import find_active_pause, load_known_pauses, load_pauses, save_known_pauses, save_pauses
from bot.store.runs import count_running_fixes, list_runs_in_stage
from graphs.models.fix import Person
from graphs.models.writes import ClusterFixPause

LEASE_AUTHOR = Person(id="lease", name="The Lease triaged-pause")


def pause_fixes(db: WriteConnection, pause: FixPauseRecord) -> int:
    """Add `pause` and return the number of running fixes that it stops.

    Pauses are stored per user, so one user's pause cannot shorten another user's.
    """
    _add_pause(db, pause)
    return count_running_fixes(db)


def reconcile_pause(db: WriteConnection, actual: ClusterFixPause | None, now: datetime) -> ClusterFixPause | None:
    """Return the expected content of the pause Lease, given its current content `actual`.

    If `actual` is active but unknown to the database, as after the loss of a volume, it is imported instead of removed.
    The returned pause is recorded as known before the caller writes the Lease, so a write whose response is lost is not
    later imported as an unknown pause.
    """
    known = load_known_pauses(db)
    if actual and actual.is_active(now) and actual not in known:
        _add_pause(db, FixPauseRecord(by=LEASE_AUTHOR, at=now, until=actual.until, lease_reason=actual.reason))
    expected = active_pause.fix_pause if (active_pause := find_active_pause(db, now)) else None
    if unknown := [pause for pause in dict.fromkeys((actual, expected)) if pause and pause not in known]:
        save_known_pauses(db, [*known, *unknown], now)
    return expected


def resume_fixes(db: WriteConnection, user: Person, remove_all_pauses: bool, now: datetime) -> None:
    """Remove the pause of `user`, or every pause if `remove_all_pauses` is set."""
    if not (pauses := load_pauses(db, now)):
        raise RefusedError(RefusalReason.NOT_PAUSED, "Fixes are not paused.")
    remaining = [] if remove_all_pauses else [pause for pause in pauses if pause.by.qualified_id != user.qualified_id]
    if remaining == pauses:
        message = "Only whoever paused fixes, or a top-level approver, can resume."
        raise RefusedError(RefusalReason.NOT_PAUSE_OWNER, message)
    save_pauses(db, remaining, now)
    write_audit_entry(db, "resume", f"{user.name} has ended {'their' if remaining else 'the'} pause.", now, None, user)


def remove_expired_pauses(db: WriteConnection, now: datetime) -> None:
    save_pauses(db, load_pauses(db, now), now)


def _add_pause(db: WriteConnection, pause: FixPauseRecord) -> None:
    """Replace the earlier pause of the same user with `pause`, and stop the running fixes."""
    others = [other for other in load_pauses(db, pause.at) if other.by.qualified_id != pause.by.qualified_id]
    save_pauses(db, [*others, pause], pause.at)
    write_audit_entry(db, "pause", pause.text, pause.at, None, pause.by)
    for run_id in list_runs_in_stage(db, "fixing"):
        if incident := load_incident_by_run(db, run_id):
            request_stop(db, incident, f"{pause.by.name} paused all fixes.", pause.by, pause.at)
