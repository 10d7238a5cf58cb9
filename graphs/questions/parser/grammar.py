"""Parses a question whose names are replaced by placeholders. Unmatched words are reported, never ignored."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

from graphs.questions.expert import Topic
from graphs.questions.experts import TOPICS
from graphs.questions.parser.stop_words import FUNCTION_WORDS, STOP_WORDS
from graphs.tools import periods

NAME_PLACEHOLDER = "§"
WORD = re.compile(r"[a-z0-9](?:[a-z0-9./_-]*[a-z0-9])?")
PAST_TENSE = "was|were|had|did|(?:was|were|did)n'?t(?= (?:§|it|this|that|we|there))"
# Combinations of stop words that change the question: they refer to a service's effect on others, a subset of its
# requests, an action, or an earlier time.
UNSUPPORTED_PHRASES = (
    "(?:by|giving)(?= §)|[受被](?=§)|(?:big|huge|heavy|massive) (?:requests?|calls?)"
    "|(?:^|(?:(?<!did )you|please|pls|plz|let'?s|to) )(?:(?:in|de)crease|send (?:traffic|requests))"
    "|(?:(?<!did )you|please|pls|plz|let'?s|to|(?:can|should) (?:i|we)) (?:deploy|release|ship|push|roll out)"
    "|(?<=§ )(?:get|list|check"
    "|update)(?= (?:latency|errors?|requests?|calls?) ?(?:rate)?$)(?<!did § get)(?<!does § get)"
    "|(?:back|since|by|and) then(?=$|[,?])|那次|那时候?|好几|上次(?!.*(?:重启|发|部署|上线))"
)
CLAUSE_SEPARATORS = "and|or|或者?|plus|[,;?!&+、。~]|\\.+(?= |$)|以及|还有|和|与|及|跟"
NOW = "(?:now|current|现在|目前|当前)"
NOW_WITH_CONJUNCTION = re.compile(f"{NOW}.*(?:\\band\\b|和)|(?:\\band\\b|和).*{NOW}")
PERCENTILE = re.compile(
    r"(?<![a-z0-9.-])(?:t?p(?P<p>[1-9][0-9](?:\.?9)?)|(?P<th>[1-9][0-9](?:\.9)?) ?(?:th[ -]percentile|分位数?)"
    r"|median|中位数?)(?![a-z0-9-]|\.[0-9])"
)
_LITERAL_RUN = re.compile(r"(?:[^.^$*+?](?![*?]))+")
_SPACE_BESIDE_HAN = re.compile(r" (?=[^ -~§])|(?<=[^ -~§]) ")


@dataclass
class QuestionClause:
    topics: list[Topic] = field(default_factory=list)
    names: list[str] = field(default_factory=list)

    @property
    def main_topics(self) -> list[Topic]:
        subsumed = {name for topic in self.topics for name in topic.subsumes}
        return list(dict.fromkeys(topic for topic in self.topics if topic.name not in subsumed))


@dataclass
class ParsedQuestion:
    clauses: list[QuestionClause]
    periods: set[int]
    quantiles: set[float]
    is_past_tense: bool = False
    unknown_words: list[str] = field(default_factory=list)

    @property
    def topics(self) -> list[Topic]:
        return list(dict.fromkeys(topic for clause in self.clauses for topic in clause.main_topics))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for clause in self.clauses for name in clause.names))

    @property
    def search_topic(self) -> Topic | None:
        return next((topic for clause in self.clauses for topic in clause.topics if topic.is_search), None)


def parse_question(template: str, names: Sequence[str]) -> ParsedQuestion:
    """Parse `template`, which contains one NAME_PLACEHOLDER for each of `names`."""
    text, durations = periods.extract_periods(template)
    if durations and NOW_WITH_CONJUNCTION.search(text):
        durations.add(0)
    quantiles = {_parse_quantile(match) for match in PERCENTILE.finditer(text)}
    text = _SPACE_BESIDE_HAN.sub("", " ".join(PERCENTILE.sub(" latency ", text).split())).strip(" ,:?!.。")
    parsed = _parse_clauses(text, names, ParsedQuestion([QuestionClause()], durations, quantiles), allow_search=False)
    if parsed.topics and not parsed.unknown_words:  # a search topic matches any question, so it is the fallback
        return parsed
    return _parse_clauses(text, names, ParsedQuestion([QuestionClause()], durations, quantiles), allow_search=True)


def _parse_clauses(text: str, names: Sequence[str], parsed: ParsedQuestion, allow_search: bool) -> ParsedQuestion:
    remaining_names = iter(names)
    for token, kind in _tokenize_question(text, allow_search):
        parsed.clauses[-1].names += [next(remaining_names) for _ in range(token.count(NAME_PLACEHOLDER))]
        if isinstance(kind, Topic):
            parsed.clauses[-1].topics.append(kind)
        elif kind == "join":
            parsed.clauses.append(QuestionClause())
        elif kind == "past":
            parsed.is_past_tense = True
        elif kind == "unknown":
            parsed.unknown_words += re.findall(rf"{WORD.pattern}|[^\sa-z0-9§:()\"'“”「」-]+", token)
    return parsed


def is_topic_phrase(word: str) -> bool:
    return bool(PERCENTILE.fullmatch(word)) or any(_matches_any(topic.phrases, word) for topic in TOPICS.values())


def is_stop_word(word: str) -> bool:
    return _matches_any(STOP_WORDS, word) and not _matches_any(FUNCTION_WORDS, word) and not is_topic_phrase(word)


def _matches_any(patterns: Iterable[str], word: str) -> bool:
    return any(regex.fullmatch(word) for pattern in patterns for regex in _compile_candidates(pattern, word))


def _tokenize_question(text: str, allow_search: bool) -> Iterator[tuple[str, Topic | str]]:
    """Yield all of `text` in order as (token, type) pairs. Topic phrases take precedence, then longer matches."""
    assigned: dict[tuple[int, int], Topic | str] = {}

    def assign_spans(entries: Iterable[tuple[str, Topic | str]]) -> None:
        patterns = [(regex, kind) for pattern, kind in entries for regex in _compile_candidates(pattern, text)]
        matches = [(match.span(), kind) for regex, kind in patterns for match in regex.finditer(text)]
        for (start, end), kind in sorted(matches, key=lambda candidate: candidate[0][0] - candidate[0][1]):
            if start < end and all(end <= left or right <= start for left, right in assigned):
                assigned[start, end] = kind

    topics = [topic for topic in TOPICS.values() if allow_search or not topic.is_search]
    phrases = [(pattern, topic) for topic in topics for pattern in topic.phrases]
    assign_spans([*phrases, (UNSUPPORTED_PHRASES, "unknown")])
    topic_stop_words = sorted({topic.stop_words for topic in assigned.values() if isinstance(topic, Topic)})
    stop_words = [(pattern, "filler") for pattern in (*FUNCTION_WORDS, *topic_stop_words, *STOP_WORDS)]
    assign_spans([*stop_words, (PAST_TENSE, "past"), (CLAUSE_SEPARATORS, "join")])
    position = 0
    for start, end in sorted(assigned):
        yield text[position:start], "unknown"
        yield text[start:end], assigned[start, end]
        position = end
    yield text[position:], "unknown"


def _compile_candidates(pattern: str, text: str) -> Iterator[re.Pattern[str]]:
    """Yield the compiled branches of `pattern` that could match `text`.

    The other branches are skipped, because compiling all branches would dominate the response time.
    """
    return (_compile_branch(branch) for branch, literal in _index_branches(pattern) if literal in text)


@cache
def _index_branches(pattern: str) -> list[tuple[str, str]]:
    """Return each branch of `pattern` with the longest literal substring that all its matches contain."""
    branches = _split_branches(pattern)
    return [(branch, max(_LITERAL_RUN.findall(_collapse_groups(branch)), key=len, default="")) for branch in branches]


def _collapse_groups(pattern: str) -> str:
    pattern, replacement_count = re.subn(r"\\.|\[[^\]]*\]|.\{[^}]*\}|\([^()\[\\]*\)", ".", pattern)
    return _collapse_groups(pattern) if replacement_count else pattern


@cache
def _compile_branch(branch: str) -> re.Pattern[str]:
    # A match may not begin or end inside a word or a hyphenated name.
    boundary = r"(?:(?<![a-z0-9])(?<![a-z0-9][./_-])|(?![a-z0-9])(?![./_-][a-z0-9]))"
    return re.compile(f"{boundary}{branch}{boundary}")


def _split_branches(pattern: str) -> Iterator[str]:
    """Yield the top-level alternatives of `pattern`.

    They are matched separately, because a single regex would return the first match instead of the longest.
    """
    depth = start = 0
    for match in re.finditer(r"\\.|\[[^\]]*\]|[()|]", pattern):
        depth += (match[0] == "(") - (match[0] == ")")
        if match[0] == "|" and not depth:
            yield pattern[start : match.start()]
            start = match.end()
    yield pattern[start:]


def _parse_quantile(match: re.Match[str]) -> float:
    return float("0." + (match["p"] or match["th"] or "5").replace(".", ""))
