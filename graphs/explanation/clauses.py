"""Splits a sentence into clauses, and extracts the subject and the concepts of each."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from graphs.explanation.numerals import convert_numerals
from graphs.explanation.tokenizer import SentenceTokens, normalize_text, tokenize_sentence
from graphs.explanation.vocabulary import get_concept

ClauseSubject = Literal["this", "peers", "earlier"]

_CLAUSE_SEPARATOR = re.compile(
    r"[;!?()。、]|[:.](?!\w)|,(?!\d{3})| (?:while|whereas|but|and) |(?= (?:so|because) )"
    r"|(?<!compared)(?= (?:to|from|against|versus|vs|than|above|beside|unlike|compared) )|(?=[到至从比而但])"
)
_QUANTITY_ONLY = re.compile(r"(?:at|with|only|just|about|of|in|ms|s|[\d.,% ])*")
_PEERS = re.compile(
    r"\b(?:others?|rest|remaining|siblings?|peers?|older|(?:healthy|stable) (?:pod|replica|one)s?)\b|其[余他它]"
)
_BASELINE = re.compile(
    r"\b(?:usual(?:ly)?|normal(?:ly)?|baseline|formerly|previously)\b|\bfrom (?:about )?\d|平[时常]|通常|从 ?\d"
)
_HEALTHY = re.compile(
    r"(?<!the )(?<!its )(?<!than )(?<!above )(?<!times )(?<!\bas )(?<![\w-])"
    r"(?:healthy|fine|ok|okay|normal(?:ly)?|well|good|stable|unaffected|smoothly|correctly|properly|working|operational"
    r"|recover(?:ed|ing)|resolved|healed|false alarm)(?![\w-])"
    r"(?! (?:\d|(?:pod|replica|one|peer|sibling|level|above|below|over|set)s?\b))|正常(?![的值水])|健康(?![的检])|恢复"
    r"|\bsuccessfully\b|已解决|(?<!\d pods )\b(?:is|are) (?:back )?(?:up|ready|average) *$"
)
_NEGATION = re.compile(r"\b(?:not|no|none|never|neither|cannot)\b|n't|[不未没无]")
_NEGATED_FAILURE = re.compile(
    r"\bno (?:\w+ )?(?:error|problem|issue|trouble|failure|impact)s?\b|\bnothing (?:is wrong|found)"
    r"|\b(?:issue|problem|incident|error|outage|trouble)s? (?:is|are|has|have) (?:gone|over|stopped|fixed)\b"
    r"|(?:\bnot|n't|\bno longer|\b(?:no|none of the) pods?(?: is| are)?) (?:fail\w*|down|affected|broken|slow"
    r"|the cause)\b|\bruled out|(?:没有?|无|未发现)(?:问题|错误|异常|故障)"
)


class StatementClause(NamedTuple):
    subject: ClauseSubject
    is_all_clear: bool
    tokens: SentenceTokens
    concepts: set[str]  # the concepts that the words of the clause assert

    @property
    def is_negated(self) -> bool:
        return "not" in self.concepts


def split_clauses(text: str) -> Iterator[StatementClause]:
    subject: ClauseSubject = "this"
    text = convert_numerals(normalize_text(text)).replace("→", " formerly to ")
    for clause in filter(str.strip, _CLAUSE_SEPARATOR.split(text)):
        tokens = tokenize_sentence(clause)
        all_clear_match = _HEALTHY.search(clause)
        if not all_clear_match or _NEGATION.search(clause[: all_clear_match.start()]):
            all_clear_match = _NEGATED_FAILURE.search(clause)
        # A bare quantity keeps the previous subject, as in "the other 9, 0.2%".
        if not _QUANTITY_ONLY.fullmatch(clause):
            prefix = clause[: all_clear_match.start()] if all_clear_match else clause
            for name in tokens.names:  # so that "from 2r7vv" is not parsed as a baseline value
                prefix = prefix.replace(name, "it")
            subject = "peers" if _PEERS.search(prefix) else "earlier" if _BASELINE.search(prefix) else "this"
        yield StatementClause(subject, bool(all_clear_match), tokens, set(map(get_concept, tokens.words)) - {""})
