"""Parses, validates and formats periods that end at the current time."""

import re

from graphs.errors import DeclinedError

MIN_SECONDS, DEFAULT_SECONDS, MAX_SECONDS = 60, 300, 86_400
UNITS = ((3600, "h", "小时"), (60, "min", "分钟"), (1, "s", "秒"))

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SECONDS_PER_UNIT |= {"秒": 1, "分": 60, "小": 3600, "钟": 3600, "天": 86_400, "周": 604_800}
_ONE_TO_TWELVE = "one two three four five six seven eight nine ten eleven twelve"
_NUMBER_WORDS: dict[str, float] = {word: number for number, word in enumerate(_ONE_TO_TWELVE.split(), 1)}
_NUMBER_WORDS |= {"fifteen": 15, "twenty": 20, "thirty": 30, "forty": 40, "sixty": 60, "ninety": 90}
_NUMBER_WORDS |= {"half an": 0.5, "half": 0.5, "半": 0.5, "两": 2}
_DIGITS = "一二三四五六七八九"
_NUMBER = r"[0-9]{1,6}(?:\.[0-9]{1,3})?"
_SHORT_UNIT = "minutes?|mins?|m|hours?|hrs?|h"
_PERIOD_PATTERNS = (
    re.compile(
        r"(?<![\w./-])(?:(?:in|over|during|for|within|from) )?(?:the )?(?:last|past) "
        rf"(?:(?P<count>{_NUMBER}|{'|'.join(_NUMBER_WORDS)})[ -]?)?"
        rf"(?P<unit>{_SHORT_UNIT}|seconds?|secs?|s|days?|d|weeks?|w)(?![a-z0-9-])",
        re.ASCII,
    ),
    re.compile(
        rf"在?(?P<recent>(?:最近|过去|近|这)的?)? ?"
        rf"(?P<count>(?<![a-z0-9.]){_NUMBER}|[{_DIGITS}]?十[{_DIGITS}]?|[{_DIGITS}两半])"
        r" ?个?(?P<half>半)?(?P<unit>分钟|小时|钟头|天|周|秒钟?|(?:min|m|h)(?![a-z]))"
        "(?(recent)(?:[以之]?内|里|以?来)?|[以之]?内)"
    ),
    re.compile(rf"(?<![\w./-])(?P<count>{_NUMBER})(?P<unit>min|m|h)(?![a-z0-9-])", re.ASCII),
)


def extract_periods(text: str) -> tuple[str, set[int]]:
    """Return `text` without its period expressions, and their durations in seconds."""
    durations: set[int] = set()

    def extract_duration(match: re.Match[str]) -> str:
        count = _parse_number(match["count"] or "1") + 0.5 * bool(match.groupdict().get("half"))
        durations.add(round(count * _SECONDS_PER_UNIT[match["unit"][0]]))
        return " "

    for pattern in _PERIOD_PATTERNS:
        text = pattern.sub(extract_duration, text)
    return text, durations


def _parse_number(text: str) -> float:
    if text in _NUMBER_WORDS:
        return _NUMBER_WORDS[text]
    if text.isascii():
        return float(text)
    tens, ten, ones = text.rpartition("十")
    return (_DIGITS.index(tens) + 1) * 10 * bool(ten) + (_DIGITS.index(ones) + 1 if ones else 0)


def validate_period(seconds: int) -> int:
    if not MIN_SECONDS <= seconds <= MAX_SECONDS:
        raise DeclinedError("A period must be from 1 minute to 24 hours.", "时间范围须在 1 分钟到 24 小时之间。")
    return seconds


def format_period(seconds: int) -> tuple[str, str]:
    """Return `seconds` as an English and a Chinese phrase, in the largest unit that divides it exactly."""
    unit_seconds, unit, unit_zh = next(entry for entry in UNITS if seconds % entry[0] == 0)
    return f"the last {seconds // unit_seconds} {unit}", f"最近 {seconds // unit_seconds} {unit_zh}"
