"""Implementation of `triaged incidents --stats`."""

from collections import Counter
from collections.abc import Mapping, Sequence

from bot.cli.database import open_existing_store
from bot.settings import Settings
from bot.store.stats import FixCounts, HistoryStats, VerdictCounts
from graphs.formatting import format_count, format_duration, format_percent
from graphs.models.history import RELAPSE_WINDOW

VERDICT_COLUMNS = ("CAUSE", "VERDICTS", "RIGHT", "WRONG", "DISPUTED", "UNMARKED")
FIX_COLUMNS = ("CAUSE", "ACTION", "FIXES", "FIXED", "RELAPSED", "NO HELP", "UNVERIFIED", "OTHER")


async def print_incident_stats(settings: Settings, as_json: bool) -> None:
    with open_existing_store(settings) as store:
        stats = await store.stats.compute_stats()
    print(stats.model_dump_json(indent=2) if as_json else _format_stats(stats))


def _format_stats(stats: HistoryStats) -> str:
    if not stats.since:
        return "No verdicts yet."
    heading = f"{format_count(stats.incidents, 'incident')} since {stats.since:%Y-%m-%d}."
    if stats.folded:
        folded = format_count(stats.folded, "verdict")
        heading += f" Left out: {folded} on victims of an outage that is counted already."
    verdict_rows = [[row.cause, *_format_feedback_cells(_sum_counts([row]))] for row in stats.verdicts]
    verdict_rows.append(["all", *_format_feedback_cells(_sum_counts(stats.verdicts))])
    feedback_note = "Right, wrong and disputed are shares of the verdicts that were marked."
    sections = [heading, _format_table(VERDICT_COLUMNS, verdict_rows), feedback_note]
    if not stats.fixes:
        return "\n\n".join([*sections, "No fixes yet."])
    fix_rows = [[row.cause, row.action, *_format_outcome_cells(_sum_counts([row]))] for row in stats.fixes]
    for action in sorted({row.action for row in stats.fixes}):
        totals = _sum_counts([row for row in stats.fixes if row.action == action])
        fix_rows.append(["all", action, *_format_outcome_cells(totals)])
    window = format_duration(RELAPSE_WINDOW)
    relapse_note = f"Relapsed is a share of the fixed: the workload was in trouble again within {window}."
    return "\n\n".join([*sections, _format_table(FIX_COLUMNS, fix_rows), relapse_note])


def _sum_counts(rows: Sequence[VerdictCounts | FixCounts]) -> Counter[str]:
    return sum((Counter(row.model_dump(exclude={"cause", "action"})) for row in rows), Counter[str]())


def _format_feedback_cells(counts: Mapping[str, int]) -> list[str]:
    marked_count = counts["verdicts"] - counts["unmarked"]
    shares = (_format_share(counts[name], marked_count) for name in ("right", "wrong", "disputed"))
    return [f"{counts['verdicts']:,}", *shares, f"{counts['unmarked']:,}"]


def _format_outcome_cells(counts: Mapping[str, int]) -> list[str]:
    outcomes = ("fixed", "no_help", "unverified", "other")
    fixed_share, *other_shares = (_format_share(counts[name], counts["fixes"]) for name in outcomes)
    return [f"{counts['fixes']:,}", fixed_share, _format_share(counts["relapsed"], counts["fixed"]), *other_shares]


def _format_share(count: int, total: int) -> str:
    return f"{count:,}/{total:,} ({format_percent(count / total)})" if count else "0"


def _format_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(headers, *rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in (headers, *rows))
