"""Removes secrets from external text before it is stored or shown: by value, by format and by name."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from graphs.formatting import truncate_text
from graphs.masking.formats import FORMAT_HINTS, mask_known_formats
from graphs.masking.names import KEYWORDS, Confidence, classify_name
from graphs.masking.registry import MASK, OWN_SECRETS
from graphs.masking.scanner import mask_named_values
from graphs.masking.values import is_kubernetes_name, is_placeholder, is_secret_value

__all__ = ["MASK", "OWN_SECRETS", "build_excerpt", "limit_length", "mask_labels", "mask_secrets", "mask_selector_value"]

MAX_EXCERPT_INPUT = 2**16

_HINTS = tuple(FORMAT_HINTS.union(KEYWORDS))
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_CSV_HEADER = re.compile(r'"?[A-Za-z_]\w{0,60}+"?(?:,"?[A-Za-z_]\w{0,60}+"?){1,100}+')
_CSV_CELL = re.compile(r',((?:"[^"]{0,500}+"){1,20}+(?=,|$)|[^,]*+)')


def mask_secrets(text: str) -> str:
    """Return `text` with its secrets masked and its control characters removed.

    Control characters could alter a terminal or split a secret's name.
    """
    if not text.isprintable():
        text = _UNPRINTABLE.sub("", text)
    text = OWN_SECRETS.mask_text(text)
    if found_hints := _find_hints(text):
        text = mask_known_formats(text, found_hints)
        if not found_hints.isdisjoint(KEYWORDS):
            text = mask_named_values(_mask_csv_columns(text))
    return text


def mask_json(value: Any) -> Any:
    """Return `value` with each string masked, including those nested in dictionaries and lists."""
    match value:
        case dict():
            return {
                key: MASK if isinstance(item, str) and _is_secret_label(key, item) else mask_json(item)
                for key, item in value.items()
            }
        case list():
            return [mask_json(item) for item in value]
    return mask_secrets(value) if isinstance(value, str) else value


def limit_length(text: str) -> str:
    """Return `text` truncated at a word boundary to MAX_EXCERPT_INPUT characters, to bound the cost of masking."""
    return text if len(text) <= MAX_EXCERPT_INPUT else text[:MAX_EXCERPT_INPUT].rsplit(" ", 1)[0]


def build_excerpt(text: str, max_length: int) -> str:
    """Return `text` masked and on one line of at most `max_length` characters.

    Masking precedes truncation, because a truncated secret may not match its pattern.
    """
    return truncate_text(" ".join(mask_secrets(limit_length(text)).split()), max_length)


def mask_labels(labels: Mapping[str, str]) -> dict[str, str]:
    joined = " ".join([*labels, *labels.values()])
    if joined.isprintable() and not _find_hints(joined) and OWN_SECRETS.mask_text(joined) == joined:
        return dict(labels)
    masked_items = ((mask_secrets(name), value) for name, value in labels.items())
    return {name: MASK if _is_secret_label(name, value) else mask_secrets(value) for name, value in masked_items}


def mask_selector_value(name: str, value: str) -> str:
    """Return the `value` of label `name`, replaced by a short hash if it is secret.

    The hash is deterministic, so selectors still match the label. Its four digits distinguish a few values, but are too
    few to confirm a guessed secret.
    """
    if value and (_is_secret_label(name, value) or mask_secrets(value) != value):
        return f"[masked {hashlib.sha256(value.encode(errors='replace')).hexdigest()[:4]}]"
    return value


def _is_secret_label(name: str, value: str) -> bool:
    name_class = classify_name(name.rpartition("/")[2])  # the prefix of a Kubernetes label is a DNS name
    if name_class.is_reference and is_kubernetes_name(value):
        return False
    return name_class.confidence == Confidence.HIGH or is_secret_value(name_class, value)


def _find_hints(text: str) -> set[str]:
    return set(filter(text.lower().__contains__, _HINTS))


def _mask_csv_columns(text: str) -> str:
    """Return `text` with each CSV column masked whose header is a secret-like name.

    A table ends at a line whose cell count differs from the header's.
    """
    if "\n" not in text or "," not in text:
        return text
    lines = text.split("\n")
    is_secret_column: list[bool] = []
    for index, line in enumerate(lines):
        if any(is_secret_column) and len(cells := _CSV_CELL.findall(f",{line}")) == len(is_secret_column):
            pairs = zip(cells, is_secret_column, strict=True)
            lines[index] = ",".join(MASK if secret and not is_placeholder(cell) else cell for cell, secret in pairs)
        else:
            names = line.split(",") if _CSV_HEADER.fullmatch(line) else []
            is_secret_column = [classify_name(name).confidence == Confidence.HIGH for name in names]
    return "\n".join(lines)
