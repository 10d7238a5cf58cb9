"""Used and reserved model tokens, summed over all replicas."""

from datetime import UTC, datetime, time

from sqlalchemy import Connection, func, select

from bot.store.database import Repository, write_transaction
from bot.store.schema import token_usage
from integrations.llm.settings import ModelSettings
lazy from integrations.llm.token_limits import TokenAccount, enforce_token_limits


class DatabaseTokenUsageStore(Repository):
    @write_transaction
    def reserve_tokens(self, db: Connection, account: TokenAccount, token_count: int, limits: ModelSettings) -> None:
        row = _build_row_key(account)
        total = select(func.coalesce(func.sum(token_usage.c.token_count), 0) + token_count)
        daily_total = db.execute(total.where(token_usage.c.day == row["day"])).scalar_one()
        incident_total = db.execute(total.where(token_usage.c.incident == row["incident"])).scalar_one()
        enforce_token_limits(account, daily_total, incident_total, limits)
        _add_usage(db, account, token_count)

    @write_transaction
    def adjust_tokens(self, db: Connection, account: TokenAccount, token_delta: int) -> None:
        _add_usage(db, account, token_delta)


def _build_row_key(account: TokenAccount) -> dict[str, object]:
    return {"day": datetime.combine(account.day, time(), UTC), "incident": account.incident or ""}


def _add_usage(db: Connection, account: TokenAccount, token_count: int) -> None:
    statement = token_usage.update().filter_by(**_build_row_key(account))
    if not db.execute(statement.values(token_count=token_usage.c.token_count + token_count)).rowcount:
        db.execute(token_usage.insert().values(**_build_row_key(account), token_count=token_count))
