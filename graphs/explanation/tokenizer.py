"""Tokenizes facts and statements into names, quantities and words."""

import re
import unicodedata
from typing import NamedTuple

from graphs.explanation.numerals import convert_numerals
from graphs.explanation.quantities import QUANTITY, Quantity, parse_quantity
from graphs.explanation.vocabulary import WORD

NAME = re.compile(r"[a-z0-9]+(?:(?:[-_./:]+|,(?=\d{3}))[a-z0-9]+)*")
_ASCII_PUNCTUATION = str.maketrans("\u2010\u2011\u2212\u2018\u2019\u201c\u201d", "---''\"\"")


class SentenceTokens(NamedTuple):
    names: list[str]  # tokens that mix letters with digits or punctuation: pods, images, addresses, times of day
    quantities: list[Quantity]
    words: list[str]


def normalize_text(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_ASCII_PUNCTUATION).lower()


def tokenize_sentence(text: str) -> SentenceTokens:
    names = []

    def extract_name(match: re.Match[str]) -> str:
        token = match[0]
        if token.isalpha() or QUANTITY.fullmatch(token) or QUANTITY.fullmatch(f"1 {token}"):
            return token
        names.append(token)
        return ";"

    remainder = NAME.sub(extract_name, convert_numerals(normalize_text(text)))
    quantities = [parse_quantity(match) for match in QUANTITY.finditer(remainder)]
    return SentenceTokens(names, quantities, WORD.findall(QUANTITY.sub(";", remainder)))


def extract_names(text: str) -> set[str]:
    return {alias for name in tokenize_sentence(text).names for alias in _list_aliases(name)}


def _list_aliases(name: str) -> set[str]:
    """Return `name` and its short forms: `cart` for `shop/cart`, a pod's suffix, a timestamp's date and time."""
    segments = {name, *name.split("/"), *re.split("[/:]", name)}
    if timestamp := re.fullmatch(r"(\d{4}-\d\d-\d\d)?t?((\d\d:\d\d)(?::\d\d)?)[.\d]*z?", name):
        return {name, *filter(None, timestamp.groups())}
    return segments | {segment[-5:] for segment in segments if re.search(r"-[a-z0-9]{5}$", segment)}
