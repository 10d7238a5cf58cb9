"""Describes the results of earlier fixes."""

from collections import Counter
from collections.abc import Iterable

from graphs.actions import ACTIONS
from graphs.formatting import format_duration, format_list
from graphs.models.history import RELAPSE_WINDOW, PastFix

MAX_LISTED_FIXES = 3
RESULT_DESCRIPTIONS = {
    "fixed": "fixed it",
    "relapsed": f"held for under {format_duration(RELAPSE_WINDOW)}",
    "partly_fixed": "helped in part",
    "undone": "was undone",
    "no_help": "did not help",
    "unverified": "could not be verified",
    "stopped": "was stopped",
}


def classify_result(fix: PastFix) -> str:
    """Return the key of `RESULT_DESCRIPTIONS` for `fix`. Any unlisted outcome counts as "stopped"."""
    return "relapsed" if fix.relapsed else fix.outcome if fix.outcome in RESULT_DESCRIPTIONS else "stopped"


def describe_past_fixes(fixes: Iterable[PastFix]) -> str:
    """Return a phrase that lists `fixes` in order. Identical results are merged into one item with a count."""
    counts = Counter(map(_describe_fix, fixes))
    descriptions = [text if count == 1 else f"{text} {count} times" for text, count in counts.items()]
    return format_list(descriptions, MAX_LISTED_FIXES) or "no fix is on record"


def _describe_fix(fix: PastFix) -> str:
    cause = f" (for {fix.other_cause})" if fix.other_cause else ""
    return f"{ACTIONS[fix.action].noun}{cause} {RESULT_DESCRIPTIONS[classify_result(fix)]}"
