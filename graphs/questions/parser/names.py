"""Finds the names in a question, resolves them to targets, and corrects typos in its other words."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from graphs.errors import DeclinedError, NotAllowedError
from graphs.models.cluster import Target
from graphs.ports import ReadContext
from graphs.questions.parser import grammar
from graphs.targets import Directory
from graphs.targets.owners import list_workloads
from graphs.tools.targets import is_pod_of_target, resolve_name
from graphs.tools.text import detect_language

_QUOTED_OR_WORD = re.compile(rf"`+({grammar.WORD.pattern})`+|({grammar.WORD.pattern})")
# Short words are excluded, because a typo in a short word is often another valid word.
TOPIC_KEYWORDS = """
    errors erroring failing failures latency response sluggish percentile average traffic requests throughput memory
    restarts restarted restarting crashing crashed crashloop crashlooping affected impacted healthy health status
    problems replicas instances events changed changes deployed deploys deployment rollout released happened before
    previously incident runbook minutes started please anything recently currently
"""
VOWELS = "aeiou"
UNCORRECTED_WORDS = "restart deploy cashing crushing crushed filing falling stated statues heath"


@dataclass(frozen=True)
class KnownNames:
    workloads: frozenset[str]
    namespaces: frozenset[str]

    def __contains__(self, word: str) -> bool:
        return word in self.workloads or word in self.namespaces


async def fetch_known_names(context: ReadContext) -> KnownNames:
    """Return the names of all listable workloads and their namespaces.

    If listing is forbidden, fall back to the default namespace, then to empty sets. A NAMESPACE/NAME in a question
    resolves even if it was not listed.
    """
    lookups, entries = Directory(context.kubernetes), []
    try:
        entries = await list_workloads(lookups, None, None)
    except NotAllowedError:
        with suppress(NotAllowedError):
            entries = await list_workloads(lookups, context.kubernetes.default_namespace, None)
    return KnownNames(frozenset(entry.name for entry in entries), frozenset(entry.namespace for entry in entries))


def normalize_spacing(text: str, known_names: KnownNames) -> str:
    """Return `text` with multi-word workload names joined and compound words split.

    For example, "order service" is joined into one name, and "cpu/memory" is split. In Chinese text, a name followed by
    a topic word, such as "paymentsCPU", is also split.
    """
    for name in sorted((name for name in known_names.workloads if "-" in name), key=len, reverse=True):
        first_word, spaced = name.partition("-")[0], name.replace("-", " ")
        if spaced in text and first_word not in known_names and not any(map(grammar.is_topic_phrase, name.split("-"))):
            text = re.sub(rf"(?<![a-z0-9/-]){re.escape(spaced)}(?![a-z0-9-])", name, text)
    is_chinese = detect_language(text) == "zh"

    def split_word(match: re.Match[str]) -> str:
        word = match[0]
        if word in known_names:
            return word
        if word.endswith("-wise"):
            return word.removesuffix("-wise")
        if "/" in word and all(part not in known_names and grammar.is_topic_phrase(part) for part in word.split("/")):
            return word.replace("/", " and ")
        candidates = range(1, len(word)) if is_chinese else ()
        offsets = [at for at in candidates if word[:at] in known_names and grammar.is_topic_phrase(word[at:])]
        return f"{word[: offsets[0]]} {word[offsets[0] :]}" if len(offsets) == 1 else word

    return grammar.WORD.sub(split_word, text)


def correct_spelling(text: str, known_names: KnownNames) -> str:
    """Return `text` with the typos in topic keywords corrected. Names and requests for a fix are never corrected."""

    def is_recognized(word: str) -> bool:
        return not grammar.parse_question(word, []).unknown_words

    def correct_match(match: re.Match[str]) -> str:
        word = match[0]
        corrections = [item for item in (_correct_typo(word), *_collapse_repeats(word)) if item != word]
        if not corrections or match[1] or word in known_names or is_recognized(word):
            return word
        non_names = (item for item in corrections if item not in known_names)
        return next((item for item in non_names if item in TOPIC_KEYWORDS.split() or is_recognized(item)), word)

    return _QUOTED_OR_WORD.sub(correct_match, text)


def parse_with_names(text: str, names: Collection[str]) -> grammar.ParsedQuestion:
    """Parse `text`, treating the words in `names` as names."""
    matched_names: list[str] = []

    def replace_name(match: re.Match[str]) -> str:
        if (word := match[1] or match[2]) not in names:
            return word
        matched_names.append(word)
        return grammar.NAME_PLACEHOLDER

    template = _QUOTED_OR_WORD.sub(replace_name, text.replace(grammar.NAME_PLACEHOLDER, "¤"))
    return grammar.parse_question(re.sub("[`*]", "", template), matched_names)


def find_name_candidates(text: str, known_names: KnownNames) -> tuple[set[str], set[str]]:
    """Return the definite names in `text`, and the ambiguous ones, such as a service named `events`."""
    matches = list(_QUOTED_OR_WORD.finditer(text))
    mentioned = {word for match in matches if (word := match[1] or match[2]) in known_names}
    quoted = mentioned & {match[1] for match in matches}
    unquoted = (word for word in mentioned - quoted if not grammar.is_stop_word(word))
    ambiguous = {word for word in unquoted if word not in grammar.parse_question(word, []).unknown_words}
    return mentioned - ambiguous, ambiguous


async def resolve_workload_name(context: ReadContext, name: str, namespace: str | None) -> Target:
    target = await resolve_name(context, f"{namespace}/{name}" if namespace and "/" not in name else name)
    if namespace and target.namespace != namespace:
        raise DeclinedError(f"{target} is not in namespace {namespace}.", f"{target} 不在命名空间 {namespace} 中。")
    short_name = name.rpartition("/")[2]
    if short_name != target.name and is_pod_of_target(target, short_name):
        raise DeclinedError(
            f"I answer for a whole workload, not for one pod. Ask about {target}.",
            f"我只回答整个工作负载的问题，不回答单个 Pod 的。请问 {target}。",
        )
    return target


def _correct_typo(word: str) -> str:
    return word if word in UNCORRECTED_WORDS.split() else _build_typo_index().get(word, word)


def _collapse_repeats(word: str) -> list[str]:
    """Return `word` with each run of three or more equal letters ("slowww") reduced to one, and to two."""
    return [re.sub(r"([a-z])\1{2,}", replacement, word) for replacement in (r"\1", r"\1\1")]


@cache
def _build_typo_index() -> dict[str, str]:
    keywords = TOPIC_KEYWORDS.split()
    return {typo: word for word in keywords for typo in _generate_typos(word) if typo not in keywords}


def _generate_typos(word: str) -> Iterator[str]:
    """Yield variants of `word` with one letter deleted, doubled or transposed, or one vowel substituted.

    Consonants are not substituted, because "charges" would then be corrected to "changes".
    """
    for index in range(1, len(word)):
        head, letter, tail = word[:index], word[index], word[index + 1 :]
        yield from (head + tail, head + letter * 2 + tail, head + tail[:1] + letter + tail[1:])
        if letter in VOWELS:
            yield from (head + vowel + tail for vowel in VOWELS)
