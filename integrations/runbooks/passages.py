"""Splits a runbook into passages that are short enough to quote in full."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from markdown_it import MarkdownIt

from graphs.formatting import truncate_text
from graphs.masking import mask_secrets
from graphs.models.knowledge import Passage

MAX_PASSAGE_LENGTH, MAX_HEADING_LENGTH = 1000, 100
FRONT_MATTER = re.compile(r"(?s)\A(---|\+\+\+)[ \t]*\n(?=[\w#\"'-])(.{0,4000}?)\n(?:\1|\.\.\.)[ \t]*(?:\n|\Z)")
_BLOCK_PARSER = MarkdownIt().disable("inline")


def split_runbook(name: str, text: str) -> tuple[str, list[Passage]]:
    """Return the front matter values of `text`, and its passages."""
    text, tags = mask_secrets(text), ""  # mask before splitting, because a private key spans several lines
    if front_matter := FRONT_MATTER.match(text):
        tags, text = re.sub(r"(?m)^[ \t]*[\w-]+ ?[:=]", "", front_matter[2]), text[front_matter.end() :]
    filename, lines = truncate_text(mask_secrets(name), 200), text.split("\n")
    return tags, [
        Passage(file=filename, headings=headings, text=chunk)
        for headings, start, end in _iter_sections(text, len(lines))
        for chunk in _chunk_lines(lines[start:end])
    ]


def _iter_sections(text: str, line_count: int) -> Iterator[tuple[tuple[str, ...], int, int]]:
    """Yield the heading path, the start line and the end line of each section of `text`."""
    tokens, start = _BLOCK_PARSER.parse(text), 0
    headings_by_tag: dict[str, str] = {}  # keys are h1 to h6
    for opening, content in pairwise(tokens):
        if opening.type == "heading_open" and opening.map and not opening.level:
            yield tuple(headings_by_tag.values()), start, opening.map[0]
            headings_by_tag = {tag: heading for tag, heading in headings_by_tag.items() if tag < opening.tag}
            headings_by_tag[opening.tag] = truncate_text(" ".join(content.content.split()), MAX_HEADING_LENGTH)
            start = opening.map[1]
    yield tuple(headings_by_tag.values()), start, line_count


def _chunk_lines(lines: Sequence[str]) -> Iterator[str]:
    """Join `lines` into chunks, splitting at line ends where possible: a truncated command may still execute."""
    chunk = ""
    for line in lines:
        if not line.strip() or re.fullmatch(r"\s*(```|~~~)[`~\w-]*\s*", line):
            continue
        for start in range(0, len(line), MAX_PASSAGE_LENGTH - 1):
            part = line[start : start + MAX_PASSAGE_LENGTH - 1] + "…" * (len(line) > start + MAX_PASSAGE_LENGTH - 1)
            if chunk and len(chunk) + len(part) >= MAX_PASSAGE_LENGTH:
                yield chunk
                chunk = ""
            chunk = f"{chunk}\n{part}" if chunk else part
    if chunk:
        yield chunk
