"""Parses numbers with units, and compares them within a rounding tolerance."""

import re
from typing import NamedTuple

MAX_ROUNDING_ERROR = 0.05

_UNITS = {
    spelling: (kind, factor)
    for kind, factor, spellings in (
        ("share", 1, "%|percent|per cent|pct"),
        ("time", 1e-6, "us|μs|microsecond|微秒"),
        ("time", 1e-3, "ms|millisecond|毫秒"),
        ("time", 1, "s|sec|second|秒钟|秒"),
        ("time", 60, "min|minute|分钟|分"),
        ("time", 3600, "h|hr|hour|小时"),
        ("time", 86_400, "d|day|天"),
        ("time", 604_800, "week|周|星期"),
        ("time", 2_592_000, "month|月"),
        ("time", 31_536_000, "year|年"),
        ("size", 1, "byte|字节"),
        ("size", 2**10, "kib|ki|kb|kilobyte"),
        ("size", 2**20, "mib|mi|mb|megabyte|mebibyte|兆"),
        ("size", 2**30, "gib|gi|gb|gigabyte|gibibyte"),
        ("size", 2**40, "tib|tb|terabyte"),
        ("rate", 1, "/s|/sec|/秒|次/秒|rps|qps|req/s|requests/s|per second|requests per second"),
        ("rate", 1 / 60, "/min|/分钟|rpm|per minute|requests per minute"),
        ("rate", 1 / 3600, "/h|per hour|requests per hour"),
        ("cpu", 1e-3, "m|millicore"),
        ("cpu", 1, "cpu|core|核"),
        ("pods", 1, "pod|replica|instance|副本|实例"),
        ("nodes", 1, "node|节点"),
        ("requests", 1, "request|请求"),
        ("times", 1, "time|x|\u00d7|fold|restart|倍|次"),
    )
    for spelling in spellings.split("|")
}
_LABELS = {"revision": "revision", "版本": "revision", "exit": "exit", "exit code": "exit", "退出码": "exit"}
_COUNT_KINDS = ("count", "pods", "nodes", "requests")
_MULTIPLIERS = {"k": 1e3, "千": 1e3, "万": 1e4, "亿": 1e8}
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_UNIT = "|".join(map(re.escape, sorted(_UNITS, key=len, reverse=True)))
QUANTITY = re.compile(
    rf"(?:(?P<label>{'|'.join(_LABELS)})s? ?|(?P<each>每秒)[^\d\s]{{0,3}} ?)?"
    rf"(?:(?P<part>{_DIGITS})(?: (?:out )?of (?:the |its )?|/| in (?=\d+ (?:pod|node|request))))?"
    rf"(?P<sign>(?<![\w%])-)?(?P<digits>{_DIGITS})(?P<multiple>k(?![a-z])|[千万亿])?"
    rf"(?:[ -]?[个台]? ?(?:(?:healthy|bad|failing|failed|other|stable|new|more) )?(?P<unit>{_UNIT})"
    r"(?:(?<=[a-z]{2})s)?(?:(?![a-z])|(?<![a-z])))?"
)


class Quantity(NamedTuple):
    kind: str
    value: float
    precision: float  # the place value of the last significant digit
    numerator: float | None  # the 3 of "3 of 12"
    text: str

    def matches_source(self, source: Quantity) -> bool:
        """Return whether this quantity equals `source` after unit conversion, within MAX_ROUNDING_ERROR."""
        kinds = {self.kind, source.kind}
        if len(kinds) > 1 and not ("count" in kinds and kinds <= set(_COUNT_KINDS)):
            return False
        if self.numerator is not None:
            return self.numerator == source.numerator and self.value == source.value
        return any(
            abs(self.value - value) <= min(self.precision / 2, MAX_ROUNDING_ERROR * abs(value)) + abs(value) * 1e-9
            for value in (source.value, source.numerator)
            if value is not None
        )


def parse_quantity(match: re.Match[str]) -> Quantity:
    kind, factor = _UNITS.get(match["unit"], ("count", 1))
    digits = match["digits"].replace(",", "")
    integer_part, _, decimals = digits.partition(".")
    # Parsed from text, because ** could overflow.
    precision = float(f"1e{-len(decimals) if decimals else len(integer_part) - len(integer_part.rstrip('0'))}")
    if match["label"]:
        kind, factor, precision = _LABELS[match["label"]], 1, 0
    elif match["each"]:
        kind = "rate"
    factor *= _MULTIPLIERS.get(match["multiple"], 1)
    value = float(digits) * factor * (-1 if match["sign"] else 1)
    if kind in ("pods", "nodes") or (kind == "count" and value < 1000):  # counts must match exactly
        precision = 0
    numerator = float(match["part"].replace(",", "")) * factor if match["part"] else None
    return Quantity(kind, value, precision * factor, numerator, match[0])
