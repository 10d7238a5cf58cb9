"""Converts English and Chinese number words to digits."""

import re

_BELOW_TWENTY = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_VALUES = {word: value for value, word in enumerate(_BELOW_TWENTY.split())}
_VALUES |= {word: 20 + 10 * index for index, word in enumerate(_TENS.split())}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_WORD = rf"(?:{'|'.join([*_VALUES, *_SCALES])})\b"
_ENGLISH = re.compile(rf"(?<![\w./-])(?:a (?={'|'.join(_SCALES)}))?{_WORD}(?:(?:[ -]|(?<=[dn]) and ){_WORD})*")
_SCALED = re.compile(rf"(\d[\d,]*(?:\.\d+)?) ({'|'.join(_SCALES)})\b")

_DIGITS = {char: value for value, char in enumerate("零一二三四五六七八九")}
_DIGITS |= {char: value for value, char in enumerate("\u3007壹贰叁肆伍陆柒捌玖")} | {"两": 2, "兩": 2, "俩": 2, "仨": 3}
_PLACE_VALUES = {"十": 10, "拾": 10, "廿": 20, "百": 100, "佰": 100, "千": 1000, "仟": 1000}
_GROUPS = {"万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8}
_NUMERAL = "".join([*_DIGITS, *_PLACE_VALUES, *_GROUPS])
_CHINESE = re.compile(rf"(?<![\d{_NUMERAL}])([{_NUMERAL}]+)(?:点([{''.join(_DIGITS)}]+))?")
_NON_NUMERIC_IDIOM = re.compile(
    rf"(?<![{_NUMERAL}])(?:一[些直样致般起切旦定同]|[唯同统之另每]一|进一步|万一|千万(?=[不别])|十分(?![钟之])|百分比)"
)

_PHRASES = [
    (re.compile(pattern), digits)
    for pattern, digits in (
        (r"\bhalf an hour\b|半个?小时", "30 min"),
        (r"\ban? (second|minute|hour|day|week|month|year)\b", r"1 \1"),
        (r"\bhalf\b|一半|半数|过半", "50%"),
        (r"\b(?:a|one)[ -]quarter\b", "25%"),
        (r"\b(?:a|one)[ -]third\b", "33%"),
        (r"\btwo[ -]thirds\b", "67%"),
        (r"\b(?:twice|doubled?)\b|翻倍|翻番", "2 times"),
        (r"\btripled?\b", "3 times"),
        (r"\bboth(?= pods| nodes)", "2"),
        (r"\ba single\b", "1"),
        (r"\b(the|this|that|no|new|old|each|which) one\b(?! \w+s?\b(?<=pod|ode))", r"\1"),
        (r"百分之", "%"),
    )
]


def convert_numerals(text: str) -> str:
    """Return the lower-case `text` with its number words replaced by digits.

    An inexact word such as "hundreds" is unchanged, so the verifier checks it as an ordinary word.
    """
    text = _NON_NUMERIC_IDIOM.sub(" ", text)
    for pattern, digits in _PHRASES:
        text = pattern.sub(digits, text)
    text = _SCALED.sub(lambda match: f"{float(match[1].replace(',', '')) * _SCALES[match[2]]:.0f}", text)
    text = _CHINESE.sub(_convert_chinese_numeral, _ENGLISH.sub(_convert_english_numeral, text))
    text = re.sub(r"(?<![\d.])%\s?(\d[\d.]*)", r"\1%", text)
    text = re.sub(r"(\d+)分之(\d+)", r"\2 of \1", text)
    text = re.sub(r"(\d+) point (\d+)", r"\1.\2", text)
    return re.sub(r"(\d)成(?![功为员])", r"\g<1>0%", text)


def _convert_english_numeral(match: re.Match[str]) -> str:
    total = current = 0
    words = re.findall(_WORD, match[0])
    for word in words:
        if word in _VALUES:
            if current % 10 or (current % 100 and _VALUES[word] > 9):  # "three four" is two numbers
                return " ".join(str(_VALUES.get(token) or _SCALES.get(token, 0)) for token in words)
            current += _VALUES[word]
        elif _SCALES[word] < 1000:
            current = (current or 1) * _SCALES[word]
        else:
            total, current = total + (current or 1) * _SCALES[word], 0
    return str(total + current)


def _convert_chinese_numeral(match: re.Match[str]) -> str:
    total = group = digit = 0
    for char in match[1]:
        if char in _DIGITS:
            digit = digit * 10 + _DIGITS[char]
        elif char in _PLACE_VALUES:
            group, digit = group + (digit or 1) * _PLACE_VALUES[char], 0
        else:
            total, group, digit = total + (group + digit or 1) * _GROUPS[char], 0, 0
    if len(match[1]) > 2 and match[1][-1] in _DIGITS:  # 一百二 is 120
        digit *= (_PLACE_VALUES | _GROUPS).get(match[1][-2], 10) // 10
    decimals = "." + "".join(str(_DIGITS[char]) for char in match[2]) if match[2] else ""
    return f"{total + group + digit}{decimals}"
