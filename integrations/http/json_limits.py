"""Counts the values in JSON text without parsing it. A parsed value takes up to 100 times the memory of its text."""

import re

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


def exceeds_value_count(text: str, max_values: int) -> bool:
    """Return whether the JSON `text` has more than `max_values` values. Each array element and object member at any
    depth counts as one value, and each empty array or object as one more."""
    return _exceeds_delimiter_count(text, ",[{", max_values)


def exceeds_object_count(text: str, max_objects: int) -> bool:
    return _exceeds_delimiter_count(text, "{", max_objects)


def _exceeds_delimiter_count(text: str, delimiters: str, max_count: int) -> bool:
    if sum(map(text.count, delimiters)) <= max_count:
        return False
    return sum(map(_STRING.sub("", text).count, delimiters)) > max_count
