"""Counts of verdict feedback and fix outcomes over all stored incidents."""

from datetime import datetime

from sqlalchemy import ColumnElement, Connection, Label, func, select

from bot.store.database import Repository, read_transaction
from bot.store.schema import fixes, verdicts
from graphs.models.base import Model


class VerdictCounts(Model):
    cause: str
    verdicts: int
    right: int
    wrong: int
    disputed: int  # marked both right and wrong, by different users
    unmarked: int


class FixCounts(Model):
    cause: str
    action: str
    fixes: int
    fixed: int
    relapsed: int  # a subset of `fixed`
    no_help: int
    unverified: int
    other: int  # stopped, or only some pods were chosen


class HistoryStats(Model):
    since: datetime | None
    incidents: int
    folded: int  # verdicts excluded because their outage is counted at its origin
    verdicts: tuple[VerdictCounts, ...]
    fixes: tuple[FixCounts, ...]


class StatsRepository(Repository):
    @read_transaction
    def compute_stats(self, db: Connection) -> HistoryStats:
        right, wrong, is_counted = verdicts.c.marked_right > 0, verdicts.c.marked_wrong > 0, ~verdicts.c.is_grouped
        feedback_counts = _build_count_columns(
            right=right & ~wrong, wrong=wrong & ~right, disputed=right & wrong, unmarked=~right & ~wrong
        )
        by_cause = select(verdicts.c.cause, func.count().label("verdicts"), *feedback_counts)
        by_cause = by_cause.where(is_counted).group_by("cause")
        results = {name: fixes.c.outcome == name for name in ("fixed", "no_help", "unverified")}
        outcomes = _build_count_columns(**results, relapsed=fixes.c.relapsed, other=fixes.c.outcome.not_in(results))
        by_action = select(verdicts.c.cause, fixes.c.action, func.count().label("fixes"), *outcomes)
        by_action = by_action.join_from(fixes, verdicts).group_by("cause", "action")
        totals = select(
            func.min(verdicts.c.at).label("since"),
            func.count(verdicts.c.incident_id.distinct()).filter(is_counted).label("incidents"),
            *_build_count_columns(folded=verdicts.c.is_grouped),
        )
        by_count = func.count().desc(), verdicts.c.cause
        return HistoryStats(
            **db.execute(totals).mappings().one(),
            verdicts=tuple(VerdictCounts(**row) for row in db.execute(by_cause.order_by(*by_count)).mappings()),
            fixes=tuple(FixCounts(**row) for row in db.execute(by_action.order_by(*by_count, "action")).mappings()),
        )


def _build_count_columns(**conditions: ColumnElement[bool]) -> list[Label[int]]:
    return [func.count().filter(condition).label(name) for name, condition in conditions.items()]
