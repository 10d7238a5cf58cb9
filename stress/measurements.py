"""Input and output types of every suite: `async def run_suite(options: SuiteOptions) -> list[Measurement]`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

DatabaseKind = Literal["sqlite", "postgres"]
DATABASES: tuple[DatabaseKind, ...] = ("sqlite", "postgres")


@dataclass(frozen=True)
class SuiteOptions:
    is_short: bool = False
    seed: int = 0
    databases: tuple[DatabaseKind, ...] = DATABASES
    name_filter: str = ""  # runs only the trials whose name contains this


@dataclass(frozen=True)
class Measurement:
    name: str
    measured: str
    target: str
    passed: bool
    database: str = ""  # measurements with one name share a row, with a column per database

    @classmethod
    def expect_zero(cls, name: str, count: int) -> Self:
        return cls(name, f"{count:,}", "0", count == 0)

    @classmethod
    def expect_at_most(cls, name: str, value: float, limit: float, unit: str = "", digits: int = 0) -> Self:
        return cls(name, f"{value:,.{digits}f} {unit}".strip(), f"<= {limit:,g} {unit}".strip(), value <= limit)

    @classmethod
    def expect_at_least(cls, name: str, value: float, limit: float, unit: str = "", digits: int = 0) -> Self:
        return cls(name, f"{value:,.{digits}f} {unit}".strip(), f">= {limit:,g} {unit}".strip(), value >= limit)


def format_table(title: str, measurements: Sequence[Measurement]) -> str:
    """Format `measurements` as a Markdown table with aligned columns."""
    columns = list(dict.fromkeys(measurement.database for measurement in measurements))
    rows = [[title, *(column or "measured" for column in columns), "target"]]
    for name in dict.fromkeys(measurement.name for measurement in measurements):
        row = [measurement for measurement in measurements if measurement.name == name]
        cells = {item.database: item.measured if item.passed else f"FAILED {item.measured}" for item in row}
        rows.append([name, *(cells.get(column, "") for column in columns), row[0].target])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths, strict=False)) + " |" for row in rows)
