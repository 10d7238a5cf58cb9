"""An in-memory SQLite FTS5 index of the runbooks. Each search first reindexes the modified files."""

import asyncio
import re
import sqlite3
import threading
import unicodedata
import weakref
from collections import defaultdict
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from graphs.errors import BackendError, ErrorReason
from graphs.masking import build_excerpt
from graphs.models.knowledge import Passage, RunbookSearchResult
from integrations.runbooks import files
lazy from integrations.runbooks.passages import split_runbook

MAX_PASSAGES = 4
MIN_QUERY_COVERAGE = 0.75  # the fraction of the query's words that a passage must contain
MIN_NEAR_HALF_WORDS = 4  # two words
NEAR_DISTANCE = 15  # in words or Chinese characters; about one sentence
SEARCH_TIMEOUT_SECONDS = 30
SCHEMA_SQL = """
    CREATE TABLE passages (id INTEGER PRIMARY KEY, file BLOB, passage TEXT);
    CREATE INDEX by_file ON passages (file);
    CREATE VIRTUAL TABLE words USING fts5(about, heading, body, tokenize = 'porter unicode61');
"""
RANKED_MATCH_SQL = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words, 3, 6, 1), rowid"
HAN_RANGE = "\u3400-\u9fff"
WORD_PATTERN = re.compile(rf"[{HAN_RANGE}]+|[^\W_{HAN_RANGE}]+(?:[-_./][^\W_{HAN_RANGE}]+)*")
CAMEL_CASE_BOUNDARY = re.compile("(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


class RunbookIndex:
    def __init__(self, directory: Path) -> None:
        self._directory, self._lock = directory, threading.Lock()
        self._indexed_files: dict[str, files.RunbookFile] = {}
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)

    async def search_passages(self, text: str, required_name: str = "") -> RunbookSearchResult:
        try:
            async with asyncio.timeout(SEARCH_TIMEOUT_SECONDS):
                return await asyncio.to_thread(self._search_blocking, text, required_name)
        except TimeoutError:
            raise _build_timeout_error() from None
        except sqlite3.Error as error:
            raise BackendError(f"Cannot search the runbooks: {error}.") from None

    def _search_blocking(self, text: str, required_text: str) -> RunbookSearchResult:
        if not self._lock.acquire(timeout=SEARCH_TIMEOUT_SECONDS):  # a hung mount must not block one thread per query
            raise _build_timeout_error()
        try:
            skipped = self._refresh_index()
            row_ids = self._select_best_matches(parse_query_terms(text), parse_query_terms(required_text))
            passages = self._load_passages(row_ids)
            reasons = tuple(f"{build_excerpt(name, 100)} ({reason})" for name, reason in sorted(skipped.items()))
            return RunbookSearchResult(passages=passages, file_count=len(self._indexed_files), skipped=reasons)
        finally:
            self._lock.release()

    def _refresh_index(self) -> dict[str, str]:
        """Reindex the added, modified and deleted files. Return the reason for each skipped file."""
        if not self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
            self._db.executescript(SCHEMA_SQL)
        current_files, skipped = files.scan_directory(self._directory)
        for name in [name for name, file in self._indexed_files.items() if current_files.get(name) != file]:
            parameters = [_encode_filename(name)]
            self._db.execute("DELETE FROM words WHERE rowid IN (SELECT id FROM passages WHERE file = ?)", parameters)
            self._db.execute("DELETE FROM passages WHERE file = ?", parameters)
            del self._indexed_files[name]
        for name in sorted(current_files.keys() - self._indexed_files.keys()):
            try:
                self._index_file(name, *split_runbook(name, files.read_runbook(current_files[name])))
                self._indexed_files[name] = current_files[name]
            except files.UnreadableFileError as error:
                skipped[name] = str(error)
        self._db.commit()
        return skipped

    def _index_file(self, name: str, tags: str, passages: list[Passage]) -> None:
        file_tokens = tokenize_document(f"{Path(name).with_suffix('')} {tags}")
        for passage in passages:
            row = _encode_filename(name), passage.model_dump_json()
            cursor = self._db.execute("INSERT INTO passages VALUES (NULL, ?, ?)", row)
            *parent_headings, heading = map(tokenize_document, passage.headings or ("",))
            about = " ".join([file_tokens, *parent_headings])
            columns = cursor.lastrowid, about, heading, tokenize_document(passage.text)
            self._db.execute("INSERT INTO words (rowid, about, heading, body) VALUES (?, ?, ?, ?)", columns)

    def _select_best_matches(self, query_terms: list[SearchTerm], required_terms: list[SearchTerm]) -> list[int]:
        """Return the ids of the passages that best match `query_terms` and contain all `required_terms`. BM25 only
        orders the passages, because its scores have no absolute scale; term coverage filters them."""
        if not query_terms and not required_terms:
            return []
        any_term_query = " OR ".join(term.phrase for term in [*query_terms, *required_terms])
        covered: dict[int, set[tuple[str, int]]] = defaultdict(set)
        phrases: dict[int, list[str]] = defaultdict(list)
        query_cached = cache(self._query_row_ids)
        for term in query_terms:
            for row_id in query_cached(term.phrase):
                covered[row_id] |= term.half_words
                phrases[row_id].append(term.phrase)
        half_word_count = len({half for term in query_terms for half in term.half_words})
        ranked = self._db.execute(RANKED_MATCH_SQL, [any_term_query])
        row_ids = [row_id for (row_id,) in ranked if len(covered[row_id]) >= half_word_count * MIN_QUERY_COVERAGE]
        row_ids = [row_id for row_id in row_ids if all(row_id in query_cached(term.phrase) for term in required_terms)]

        def has_nearby_terms(row_id: int) -> bool:
            near_query = f"NEAR({' '.join(phrases[row_id])}, {NEAR_DISTANCE})"
            return len(covered[row_id]) >= MIN_NEAR_HALF_WORDS and row_id in query_cached(near_query)

        # A passage whose title has no query term may mention the terms only incidentally.
        title_matches = query_cached(f"{{about heading}}: ({any_term_query})")
        row_ids = [row_id for row_id in row_ids if row_id in title_matches or has_nearby_terms(row_id)]
        scores = {row_id: (len(covered[row_id]), row_id in title_matches) for row_id in row_ids}
        best_score = max(scores.values(), default=None)
        return [row_id for row_id in row_ids if scores[row_id] == best_score][:MAX_PASSAGES]

    def _query_row_ids(self, query: str) -> set[int]:
        return {row_id for (row_id,) in self._db.execute("SELECT rowid FROM words WHERE words MATCH ?", [query])}

    def _load_passages(self, row_ids: list[int]) -> tuple[Passage, ...]:
        """Return the passages `row_ids`, with the best file first and each file's passages in document order."""
        rows = (self._db.execute("SELECT passage FROM passages WHERE id = ?", [row_id]) for row_id in row_ids)
        passages = dict(zip(row_ids, (Passage.model_validate_json(row.fetchone()[0]) for row in rows), strict=True))
        file_order = [passage.file for passage in passages.values()]
        ordered_ids = sorted(row_ids, key=lambda row_id: (file_order.index(passages[row_id].file), row_id))
        return tuple(passages[row_id] for row_id in ordered_ids)


def _encode_filename(name: str) -> bytes:
    return name.encode(errors="surrogateescape")  # a file name may not be valid Unicode


def _build_timeout_error() -> BackendError:
    message = f"The runbooks were not read within {SEARCH_TIMEOUT_SECONDS} s. Ask again in a moment."
    return BackendError(message, reason=ErrorReason.TIMEOUT)


class SearchTerm(NamedTuple):
    phrase: str  # in FTS5 syntax, quoted so that no part is parsed as an operator
    half_words: frozenset[tuple[str, int]]  # those matched; a Chinese character is one, as most words have two


def tokenize_document(text: str) -> str:
    """Return the tokens of `text`, plus the parts of camel-case words, so HighErrorRate matches "high error rate"."""
    words = WORD_PATTERN.findall(unicodedata.normalize("NFKC", text))
    tokens = [word if word.isascii() else " ".join(_tokenize_word(word)) for word in words]
    tokens += [parts for word in words if not word.islower() and (parts := CAMEL_CASE_BOUNDARY.sub(" ", word)) != word]
    return " ".join(tokens)


def parse_query_terms(text: str) -> list[SearchTerm]:
    terms, query_words = [], list(dict.fromkeys(WORD_PATTERN.findall(unicodedata.normalize("NFKC", text).lower())))
    for pair in pairwise(query_words):  # "back up" also matches "backup"
        if re.fullmatch("[a-z]+", joined := "".join(pair)):
            terms.append(SearchTerm(f'"{joined}"', frozenset((word, half) for word in pair for half in (0, 1))))
    for word in query_words:
        if not re.fullmatch(f"[{HAN_RANGE}]", word):  # a single Chinese character is usually a function word
            for index, token in enumerate(_tokenize_word(word)):
                terms.append(SearchTerm(f'"{token}"', frozenset({(word, index), (word, index + 1)})))
    return terms


def _tokenize_word(word: str) -> list[str]:
    """Return the overlapping bigrams of `word` if it is Chinese, which has no word separators, else `[word]`."""
    return [word[index : index + 2] for index in range(len(word) - 1)] if re.match(f"[{HAN_RANGE}]", word) else [word]
