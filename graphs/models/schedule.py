"""Weekly schedules: days of the week and local times of day."""

import re
from datetime import time
from typing import NamedTuple
from zoneinfo import ZoneInfo

from graphs.models.freeze import parse_time_zone, parse_weekday

DAY_RANGE_PATTERN, TIME_PATTERN = r"[a-z]{3,9}(?:-[a-z]{3,9})?", r"(?:[01]?\d|2[0-3]):[0-5]\d"
SCHEDULE_PATTERN = re.compile(
    rf"(?:({DAY_RANGE_PATTERN}(?:,{DAY_RANGE_PATTERN})*) )?({TIME_PATTERN}(?:,{TIME_PATTERN})*)(?: ([a-z][\w/+-]*))?",
    re.ASCII,
)
FORMAT_HINT = (
    "write it as `Mon-Fri 14:00 Europe/Berlin` or `daily 09:00,15:00`. To stop it, set inspection.enabled to false"
)


class Schedule(NamedTuple):
    days: frozenset[int]  # 0 is Monday
    times: frozenset[time]
    zone: ZoneInfo


def parse_schedule(text: str) -> Schedule:
    if not (match := SCHEDULE_PATTERN.fullmatch(re.sub(" ?([,-]) ?", r"\1", " ".join(text.lower().split())))):
        raise ValueError(FORMAT_HINT)
    days, times, zone = match.groups()
    return Schedule(
        frozenset(day for part in (days or "daily").split(",") for day in _parse_day_range(part)),
        frozenset(time.fromisoformat(part.zfill(5)) for part in times.split(",")),
        parse_time_zone(zone),
    )


def _parse_day_range(text: str) -> list[int]:
    bounds = [0, 6] if text == "daily" else [parse_weekday(name) for name in text.split("-")]
    return [(bounds[0] + offset) % 7 for offset in range((bounds[-1] - bounds[0]) % 7 + 1)]
