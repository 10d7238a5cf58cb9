"""History of verdicts, their fixes and user feedback, in narrow rows for fast reads."""

from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, bindparam, exists, func, select

from bot.models.incident import MAX_PAST_VERDICTS, Incident, accepts_feedback
from bot.store.database import Repository, read_transaction
from bot.store.incidents import load_incident
from bot.store.schema import build_from_row, feedback, fixes, incidents, verdicts
from graphs.models.cluster import Target
from graphs.models.diagnosis import Verdict
from graphs.models.fix import Person
from graphs.models.history import RELAPSE_WINDOW, PastFix, PastVerdict


def _select_latest_verdicts(limit: int, *conditions: ColumnElement[bool]) -> Select[*tuple[object, ...]]:
    """Return a query for the newest `limit` verdicts that match `conditions`, newest first.

    Each verdict has one row per fix of its incident, including the fixes made while the incident had another cause.
    """
    newest_first = verdicts.c.incident_id.desc()
    latest = select(verdicts).where(*conditions).order_by(newest_first).limit(limit).subquery()
    sibling = verdicts.alias("sibling")
    other_cause = func.nullif(sibling.c.cause, latest.c.cause).label("other_cause")
    is_open = incidents.c.closed_at.is_(None).label("is_open")
    return (
        select(latest, *fixes.c["action", "outcome", "relapsed"], other_cause, is_open)
        .join_from(latest, incidents, incidents.c.id == latest.c.incident_id)
        .join(sibling, sibling.c.incident_id == latest.c.incident_id)
        .outerjoin(fixes, fixes.c.verdict_id == sibling.c.id)
        .order_by(latest.c.incident_id.desc(), latest.c.id.desc(), fixes.c.at)
    )


SELECT_SIMILAR = _select_latest_verdicts(
    MAX_PAST_VERDICTS + 2,  # plus the incident's own verdict, and one to detect that more exist
    *(verdicts.c[name] == bindparam(name) for name in ("cluster", "workload", "cause", "origin")),
    verdicts.c.incident_id <= bindparam("incident"),
    verdicts.c.severe | (verdicts.c.incident_id == bindparam("incident")),
)


class Feedback(NamedTuple):
    is_right: bool
    at: datetime


class HistoryRepository(Repository):
    async def load_similar(self, incident: Incident) -> list[PastVerdict]:
        """Return the latest verdict of `incident`, and the earlier ones with the same workload, cause and origin."""
        report = incident.run.report if incident.run else None
        if not report or not report.target or not report.verdict or not accepts_feedback(report):
            return []
        parameters = {"cluster": incident.cluster, "workload": report.target.path, "cause": report.verdict.cause}
        parameters |= {"origin": _get_origin_name(report.verdict)}
        return await self._load_verdicts(SELECT_SIMILAR, parameters | {"incident": incident.id})

    async def load_severe_verdicts(self, scope: Target | str | None, limit: int) -> list[PastVerdict]:
        """Return up to `limit` severe verdicts in `scope`, which is a workload, a namespace, or None for all.

        Verdicts of child incidents are included only if `scope` is a workload.
        """
        if isinstance(scope, Target):
            conditions = [verdicts.c.workload == scope.path]
        else:
            in_namespace = verdicts.c.workload.startswith(f"{scope}/" if scope else "", autoescape=True)
            conditions = [~verdicts.c.is_grouped, in_namespace]
        return await self._load_verdicts(_select_latest_verdicts(limit, verdicts.c.severe, *conditions), {})

    @read_transaction
    def load_alert_names(self, db: Connection, incident_id: int) -> list[str]:
        incident = load_incident(db, incident_id)
        return list(dict.fromkeys(alert.name for alert in incident.alerts)) if incident else []

    @read_transaction
    def _load_verdicts(
        self, db: Connection, query: Select[*tuple[object, ...]], values: dict[str, object]
    ) -> list[PastVerdict]:
        results = []
        for _, group in groupby(db.execute(query, values).mappings(), lambda row: row["id"]):
            rows = list(group)
            past_fixes = tuple(build_from_row(PastFix, row) for row in rows if row["action"])
            fields = {"incident": rows[0]["incident_id"], "origin": rows[0]["origin"] or None, "fixes": past_fixes}
            results.append(build_from_row(PastVerdict, rows[0], **fields))
        return results


def find_verdict_id(db: Connection, incident: Incident, verdict: Verdict) -> int | None:
    """Return the row id of `verdict` in `incident`, or None.

    A CLI check shares the row of the server's incident that was open at the time of the check.
    """
    query = select(verdicts.c.id).filter_by(cause=verdict.cause, origin=_get_origin_name(verdict))
    verdict_id: int | None = db.scalar(query.filter_by(incident_id=incident.id))
    if not verdict_id and incident.owner == "terminal" and incident.target:
        was_open = incidents.c.closed_at.is_(None) | (incidents.c.closed_at > incident.opened_at)
        same_workload = query.filter_by(cluster=incident.cluster, workload=incident.target.path)
        verdict_id = db.scalar(same_workload.join(incidents).where(incidents.c.owner == "server", was_open).limit(1))
    return verdict_id


def _find_owning_incident(db: Connection, incident: Incident, target: Target) -> int:
    """Return the id of the incident under which a new verdict of `incident` is stored.

    For a CLI check, this is the server's open incident for `target`, if there is one.
    """
    if incident.owner != "terminal":
        return incident.id
    open_incident = select(incidents.c.id).filter_by(key=target.path, cluster=incident.cluster, closed_at=None)
    return db.scalar(open_incident.where(incidents.c.owner == "server")) or incident.id


def _get_origin_name(verdict: Verdict) -> str:
    return verdict.origin.name if verdict.origin else ""


def upsert_verdict(db: Connection, incident: Incident, target: Target, verdict: Verdict, now: datetime) -> None:
    origin = _get_origin_name(verdict)
    values = {"headline": verdict.headline} | ({"severe": True} if verdict.severe else {})
    values |= {"is_grouped": True} if incident.parent_id else {}
    if verdict_id := find_verdict_id(db, incident, verdict):
        db.execute(verdicts.update().filter_by(id=verdict_id).values(values))
    else:
        incident_id = _find_owning_incident(db, incident, target)
        row = {"incident_id": incident_id, "cluster": incident.cluster, "workload": target.path, "cause": verdict.cause}
        defaults = {"at": now, "severe": False, "is_grouped": False, "marked_right": 0, "marked_wrong": 0}
        db.execute(verdicts.insert(), row | {"origin": origin} | defaults | values)
    if origin and incident.affected_services:  # it may have replaced a parent that found the same origin earlier
        is_child = verdicts.c.incident_id.in_(select(incidents.c.id).filter_by(parent_id=incident.id))
        db.execute(verdicts.update().where(is_child, verdicts.c.origin == origin).values(is_grouped=True))


def record_recurrence(db: Connection, incident: Incident, target: Target, verdict: Verdict, now: datetime) -> None:
    """Set `relapsed` on the successful fixes of `target` within `RELAPSE_WINDOW` if `verdict` is severe.

    If `verdict` has an origin, only the fixes for the same cause are marked.
    """
    if verdict.severe:
        same_workload = exists().where(
            verdicts.c.id == fixes.c.verdict_id,
            verdicts.c.cluster == incident.cluster,
            verdicts.c.workload == target.path,
            *([verdicts.c.cause == verdict.cause] if verdict.origin else []),
        )
        recently_fixed = fixes.c.at.between(now - RELAPSE_WINDOW, now), fixes.c.outcome == "fixed"
        db.execute(fixes.update().where(*recently_fixed, same_workload).values(relapsed=True))


def insert_fix(db: Connection, verdict_id: int, run_id: str, action: str, outcome: str, now: datetime) -> None:
    row = {"id": run_id, "verdict_id": verdict_id, "action": action, "outcome": outcome, "at": now, "relapsed": False}
    db.execute(fixes.insert().values(row))


def find_feedback(db: Connection, verdict_id: int, user: Person) -> Feedback | None:
    query = select(*feedback.c["is_right", "at"]).filter_by(verdict_id=verdict_id, person=user.qualified_id)
    row = db.execute(query).first()
    return Feedback(*row) if row else None


def replace_feedback(db: Connection, verdict_id: int, user: Person, rating: Feedback) -> None:
    """Store `rating` as the only rating by `user`, and recount the ratings of `verdict_id`."""
    db.execute(feedback.delete().filter_by(verdict_id=verdict_id, person=user.qualified_id))
    db.execute(feedback.insert().values(verdict_id=verdict_id, person=user.qualified_id, **rating._asdict()))
    count_query = select(func.count()).where(feedback.c.verdict_id == verdict_id)
    right_count = db.scalar(count_query.where(feedback.c.is_right))
    wrong_count = db.scalar(count_query.where(~feedback.c.is_right))
    db.execute(verdicts.update().filter_by(id=verdict_id).values(marked_right=right_count, marked_wrong=wrong_count))
