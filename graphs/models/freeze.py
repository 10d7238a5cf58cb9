"""Freeze windows: periods in which no fix is applied."""

import re
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY, WEEK = timedelta(days=1), timedelta(weeks=1)
REFERENCE_MONDAY = datetime.fromisoformat("2024-01-01")
BOUNDARY_PATTERN = r"(\d{4}-\d\d-\d\d|[a-z]{3,9})? ?(\d\d?:\d\d)?"
FREEZE_PATTERN = re.compile(rf"{BOUNDARY_PATTERN} (?:to|-) {BOUNDARY_PATTERN}(?: ([a-z][\w/+-]*))?")
FORMAT_HINT = "write it as `Fri 18:00 to Mon 08:00 Europe/Berlin`, `22:00 to 06:00` or `2027-12-24 to 2027-12-26`"


@dataclass(frozen=True)
class Freeze:
    start: datetime  # `start` and `end` are naive times in `zone`
    end: datetime
    period: timedelta | None
    zone: ZoneInfo

    def is_active(self, now: datetime) -> bool:
        elapsed = now.astimezone(self.zone).replace(tzinfo=None) - self.start
        length = self.end - self.start
        if self.period:
            return elapsed % self.period < (length % self.period or self.period)
        return timedelta(0) <= elapsed < length


def parse_freeze(text: str) -> Freeze:
    """Parse the freeze window `text`. An end without a time of day includes that whole day."""
    normalized = re.sub(r"(?<=:\d\d)-", " - ", text.lower())
    if not (match := FREEZE_PATTERN.fullmatch(" ".join(normalized.split()))):
        raise ValueError(FORMAT_HINT)
    first_day, first_time, last_day, last_time, zone = match.groups()
    (start, period), (end, end_period) = _parse_day(first_day), _parse_day(last_day)
    if period != end_period or (period == DAY and not (first_time and last_time)):
        raise ValueError(FORMAT_HINT)
    start += _parse_time_of_day(first_time or "0:00")
    end += _parse_time_of_day(last_time or "24:00")
    freeze = Freeze(start, end, period, parse_time_zone(zone))
    if not period and freeze.end <= freeze.start:
        raise ValueError(f"the end {freeze.end} is not after the start {freeze.start}")
    return freeze


def _parse_day(text: str | None) -> tuple[datetime, timedelta | None]:
    """Return the date of `text` and its recurrence period, which is None for a fixed date."""
    if not text:
        return REFERENCE_MONDAY, DAY
    if text[0].isdigit():
        if text >= "9999":
            raise ValueError(f"the date {text} is out of range")
        return datetime.fromisoformat(text), None
    return REFERENCE_MONDAY + parse_weekday(text) * DAY, WEEK


def parse_weekday(text: str) -> int:
    for index, name in enumerate(WEEKDAY_NAMES):
        if name.startswith(text):
            return index
    raise ValueError(f"{text} is not a day of the week")


def _parse_time_of_day(text: str) -> timedelta:
    if text == "24:00":
        return DAY
    time_of_day = time.fromisoformat(text.zfill(5))
    return timedelta(hours=time_of_day.hour, minutes=time_of_day.minute)


def parse_time_zone(name: str | None) -> ZoneInfo:
    if not (canonical_name := _load_zone_names().get(name or "utc")):
        raise ValueError(f"{name} is not a time zone such as Europe/Berlin")
    return ZoneInfo(canonical_name)


@cache
def _load_zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones()}
