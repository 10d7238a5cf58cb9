"""Loads and updates incidents."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, String, bindparam, case, cast, func, select

from bot.models.incident import MAX_CHILD_INCIDENTS, AffectedService, Incident, IncidentOwner, Run, RunReason
from bot.models.jobs import Priority
from bot.store.database import Repository, read_transaction, write_transaction
from bot.store.schema import Id, UtcTime, alerts, build_from_row, dependencies, incidents, runs
from graphs.masking import mask_secrets
from graphs.models.cluster import Target
from graphs.models.run import Alert, Subject

MAX_SAMPLED_ALERT_NAMES, FIRST_ALERT_COUNT = 50, 10
ACTIVE_STAGES = ("waiting", "fixing")

# Built once, because building a statement takes longer than running it.
INCIDENT_ID = bindparam("incident", type_=Id)
SELECT_INCIDENT = select(incidents).where(incidents.c.id == INCIDENT_ID)
SELECT_RUNS = select(runs).where(runs.c.incident_id == INCIDENT_ID).order_by(runs.c.number.desc())
SELECT_LAST_RUNS = SELECT_RUNS.limit(2)
SELECT_DECISIONS = SELECT_RUNS.with_only_columns(runs.c.id, runs.c.decision).where(runs.c.decision.is_not(None))
_ALERT_COLUMNS = alerts.c["id", "name", "alert", "firing", "ends_at"]
SELECT_ALERTS = select(*_ALERT_COLUMNS).where(alerts.c.incident_id == INCIDENT_ID).order_by(alerts.c.id)
SELECT_FIRST_ALERTS = SELECT_ALERTS.limit(FIRST_ALERT_COUNT)
_GROUPS = (
    select(func.min(alerts.c.id).label("id"), func.count().label("size"))
    .where(alerts.c.incident_id == INCIDENT_ID)
    .group_by(alerts.c.firing, alerts.c.name)
    .order_by(alerts.c.firing.desc(), func.min(alerts.c.id))
    .limit(MAX_SAMPLED_ALERT_NAMES)
    .subquery()
)
SELECT_ALERT_GROUPS = select(*_ALERT_COLUMNS, _GROUPS.c.size).join(_GROUPS, _GROUPS.c.id == alerts.c.id)
_CHILDREN = select(incidents.c.affected_service).where(incidents.c.parent_id == INCIDENT_ID)
SELECT_AFFECTED_SERVICES = _CHILDREN.order_by(incidents.c.id).limit(MAX_CHILD_INCIDENTS)
_UNSENT_SINCE = func.coalesce(incidents.c.unsent_since, bindparam("now", type_=UtcTime))
_CHANGE_VALUES = {"version": incidents.c.version + 1, "unsent_since": _UNSENT_SINCE, "send_after": None}
UPDATE_INCIDENT = incidents.update().where(incidents.c.id == INCIDENT_ID).values(_CHANGE_VALUES)


class OpenIncidents(NamedTuple):
    listed: list[Incident]  # highest priority first
    total_count: int
    stage_counts: Counter[str]  # of the runs in `ACTIVE_STAGES`


class IncidentRepository(Repository):
    @read_transaction
    def load_latest(
        self,
        db: Connection,
        limit: int,
        before_id: int | None = None,
        is_open: bool | None = None,
        name: str = "",
        all_runs: bool = False,
    ) -> list[Incident]:
        """Return the newest `limit` incidents that match `before_id`, `is_open` and `name`.

        `name` is searched in the target's path, or in the alert labels if there is no target.
        """
        query = select(incidents.c.id).order_by(incidents.c.id.desc()).limit(limit)
        if before_id:
            query = query.where(incidents.c.id < before_id)
        if is_open is not None:
            query = query.where(incidents.c.closed_at.is_(None) if is_open else incidents.c.closed_at.is_not(None))
        subject = cast(incidents.c.subject, String)
        search_text = case((~incidents.c.has_target, subject), else_=func.coalesce(incidents.c.key, subject))
        for word in mask_secrets(name).replace("/", " ").split():
            query = query.where(search_text.icontains(word, autoescape=True))
        loaded = (load_incident(db, incident_id, all_runs=all_runs) for incident_id in db.scalars(query).all())
        return list(filter(None, loaded))

    @read_transaction
    def load_open_incidents(self, db: Connection, is_visible: Callable[[Subject], bool], limit: int) -> OpenIncidents:
        """Return at most `limit` of the open incidents whose subject `is_visible` accepts, and the counts of all."""
        query = select(incidents.c.id, incidents.c.subject).filter_by(closed_at=None, owner="server")
        rows = db.execute(query.order_by(incidents.c.priority.desc(), incidents.c.id.desc()))
        visible_ids = dict.fromkeys(row.id for row in rows if is_visible(row.subject))
        active_runs = db.execute(select(runs.c.incident_id, runs.c.stage).where(runs.c.stage.in_(ACTIVE_STAGES)))
        stage_counts = Counter(run.stage for run in active_runs if run.incident_id in visible_ids)
        listed = [incident for incident_id in list(visible_ids)[:limit] if (incident := load_incident(db, incident_id))]
        return OpenIncidents(listed, len(visible_ids), stage_counts)

    @write_transaction
    def schedule_next_run(self, db: Connection, incident: Incident, scheduled_at: datetime | None) -> bool:
        """Set `scheduled_at` of `incident` and return True. Return False if the row changed since it was read."""
        unchanged = incidents.update().filter_by(id=incident.id, version=incident.version)
        return bool(db.execute(unchanged.values(scheduled_at=scheduled_at)).rowcount)


def load_incident(db: Connection, incident_id: int, load_all: bool = False, all_runs: bool = False) -> Incident | None:
    """Return the incident `incident_id`, or None, by default with its last two runs and a sample of its alerts.

    `all_runs` loads every run. `load_all` loads every run and every alert.
    """
    parameters = {"incident": incident_id}
    if not (row := db.execute(SELECT_INCIDENT, parameters).mappings().first()):
        return None
    run_rows = db.execute(SELECT_RUNS if load_all or all_runs else SELECT_LAST_RUNS, parameters).mappings().all()
    if load_all:
        loaded_alerts = [_build_current_alert(alert_row) for alert_row in db.execute(SELECT_ALERTS, parameters)]
    else:
        loaded_alerts = _load_alert_sample(db, parameters)
    loaded_runs = tuple(build_from_row(Run, run) for run in reversed(run_rows))
    services = tuple(db.scalars(SELECT_AFFECTED_SERVICES, parameters))
    denied_run = _find_denied_run(db, incident_id, loaded_runs)
    return build_from_row(
        Incident, row, runs=loaded_runs, alerts=tuple(loaded_alerts), affected_services=services, denied_run=denied_run
    )


def _find_denied_run(db: Connection, incident_id: int, loaded_runs: Sequence[Run]) -> Run | None:
    for run in reversed(loaded_runs):
        if run.decision and run.decision.kind == "denied":
            return run
    if loaded_runs and loaded_runs[0].report.request.denied_fingerprints:
        for run_id, decision in db.execute(SELECT_DECISIONS, {"incident": incident_id}).all():
            if decision.kind == "denied":
                return build_from_row(Run, db.execute(select(runs).filter_by(id=run_id)).mappings().one())
    return None


def _load_alert_sample(db: Connection, parameters: dict[str, int]) -> list[Alert]:
    """Return an incident's first `FIRST_ALERT_COUNT` alerts, plus the first alert of each name and firing state.

    The latter alerts include the omitted ones in their `represented_count`.
    """
    first_rows = db.execute(SELECT_FIRST_ALERTS, parameters).all()
    sample: dict[int, Alert] = {row.id: _build_current_alert(row) for row in first_rows}
    for group in db.execute(SELECT_ALERT_GROUPS, parameters) if len(first_rows) == FIRST_ALERT_COUNT else ():
        same_group = (row for row in first_rows if (row.firing, row.name) == (group.firing, group.name))
        sampled_count = sum(row.id != group.id for row in same_group)
        sample[group.id] = _build_current_alert(group, represented_count=group.size - sampled_count)
    return [sample[alert_id] for alert_id in sorted(sample)]


def _build_current_alert(row: Any, represented_count: int = 1) -> Alert:
    alert: Alert = row.alert
    update = {"firing": row.firing, "ends_at": row.ends_at, "represented_count": represented_count}
    return alert.model_copy(update=update)


def load_incident_by_run(db: Connection, run_id: str) -> Incident | None:
    incident_id = db.scalar(select(runs.c.incident_id).where(runs.c.id == run_id))
    return None if incident_id is None else load_incident(db, incident_id)


def load_latest_by_key(db: Connection, key: str) -> Incident | None:
    incident_id = db.scalar(select(func.max(incidents.c.id)).where(incidents.c.key == key))
    return None if incident_id is None else load_incident(db, incident_id)


def create_incident(
    db: Connection,
    key: str | None,
    subject: Subject,
    cluster: str,
    owner: IncidentOwner,
    reason: RunReason,
    priority: Priority,
    now: datetime,
) -> Incident:
    times = dict.fromkeys(("opened_at", "last_activity_at", "rerun_at", "scheduled_at", "unsent_since"), now)
    identity = {"key": key, "subject": subject, "has_target": subject.target is not None, "cluster": cluster}
    state = {"owner": owner, "rerun": reason, "priority": int(priority), "version": 1}
    row = db.execute(incidents.insert().returning(incidents), {**identity, **state, **times}).mappings().one()
    return build_from_row(Incident, row, runs=(), alerts=(), affected_services=(), denied_run=None)


def update_incident(db: Connection, incident_id: int, now: datetime, **values: Any) -> None:
    """Write `values` to the incident `incident_id`, increment its version and mark its card as outdated."""
    db.execute(UPDATE_INCIDENT, {"incident": incident_id, "now": now, **values})


def iterate_incidents(db: Connection, excluded_id: int | None = None, **columns: Any) -> Iterator[Incident]:
    """Yield the incidents whose rows match `columns`, except `excluded_id`, oldest first. Each is loaded lazily."""
    for incident_id in db.scalars(select(incidents.c.id).filter_by(**columns).order_by(incidents.c.id)).all():
        if incident_id != excluded_id and (incident := load_incident(db, incident_id)):
            yield incident


def list_incident_ids(db: Connection, **columns: Any) -> Sequence[int]:
    return db.scalars(select(incidents.c.id).filter_by(**columns)).all()


def load_affected_services(db: Connection, **columns: Any) -> dict[int, AffectedService]:
    """Return the `AffectedService` of each child incident whose row matches `columns`, by incident id."""
    return dict(db.execute(select(incidents.c.id, incidents.c.affected_service).filter_by(**columns)).all())


def save_origin(db: Connection, incident_id: int, origin_key: str | None) -> None:
    db.execute(incidents.update().filter_by(id=incident_id).values(origin=origin_key))


def release_key(db: Connection, key: str) -> None:
    db.execute(incidents.update().filter_by(key=key).values(key=None))


def save_dependencies(db: Connection, incident: Incident) -> None:
    if len(incident.runs) > 1:
        db.execute(dependencies.delete().filter_by(incident_id=incident.id))
    if incident.verdict and (keys := {target.path for target in incident.verdict.depends_on}):
        db.execute(dependencies.insert(), [{"incident_id": incident.id, "key": key} for key in keys])


def list_caller_ids(db: Connection, target: Target) -> Sequence[int]:
    """Return the ids of the open incidents that have no parent and whose verdict depends on `target`."""
    callers = select(incidents.c.id).join(dependencies).where(dependencies.c.key == target.path)
    return db.scalars(callers.where(incidents.c.closed_at.is_(None), incidents.c.parent_id.is_(None))).all()
