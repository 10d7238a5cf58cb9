"""Formats numbers, durations and lists for display."""

from collections.abc import Sequence
from datetime import timedelta


def format_percent(ratio: float) -> str:
    value = ratio * 100
    if 0 < value < 0.1:
        return "<0.1%"
    return f"{value:.0f}%" if value >= 10 or value == 0 else f"{value:.1f}%"


def format_latency(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def format_rate(per_second: float) -> str:
    return f"{per_second:,.0f}/s" if per_second >= 10 else f"{per_second:.1f}/s"


def format_bytes(byte_count: float) -> str:
    return f"{byte_count / 2**20:,.0f} MiB"


def format_duration(duration: timedelta | float) -> str:
    seconds = max(duration.total_seconds() if isinstance(duration, timedelta) else duration, 0)
    if seconds < 120 and seconds != 60:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 172_800 else f"{seconds / 86_400:.0f} days"


def format_count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'' if round(number) == 1 else 's'}"


def format_list(names: Sequence[str], max_count: int = 5) -> str:
    omitted_count = len(names) - max_count
    return ", ".join(names[:max_count]) + (f" and {omitted_count} more" if omitted_count > 0 else "")


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
