from datetime import timedelta

from graphs.analysis.case import Case
from graphs.analysis.comparison import describe_suspects, format_suspect_count
from graphs.models.diagnosis import Finding, HostCheck

MAX_BURST_ERROR_RATIO = 0.25  # a burst of a few seconds cannot reach this error ratio over a window


def detect_just_began(case: Case) -> Finding | None:
    """Return a finding if the errors are moderate and confined to the latest window, so they may be transient."""
    are_errors_recent = (_has_only_recent_errors(case, check) for check in case.suspects)
    if case.symptom_kinds != {"errors"} or case.contrast == "none" or not all(are_errors_recent):
        return None
    return Finding(
        cause="just_began",
        remedy="wait",
        weight=7,
        headline=f"{format_suspect_count(case)}, only just now",
        claims=tuple(describe_suspects(case)),
        next_step="Too early to tell a blip from a fault. Check again in a minute.",
        check_again_at=case.now + timedelta(seconds=min(case.error_window, 60)),
        yields_to=("dependency_down", "same_time", "overloaded"),
    )


def _has_only_recent_errors(case: Case, check: HostCheck) -> bool:
    counts = case.get_error_state(check.host.windows).counts
    longer = next((item for item in check.host.windows if counts and item.seconds >= 2 * counts.seconds), None)
    if not counts or not longer or counts.error_ratio >= MAX_BURST_ERROR_RATIO:
        return False
    earlier_requests = longer.requests - counts.requests
    # The fault may have begun anywhere in the longer window, so a few earlier errors show that it is persistent.
    return earlier_requests >= case.thresholds.min_requests and longer.errors - counts.errors < counts.errors / 2
