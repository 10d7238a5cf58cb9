"""Drops each statement that its cited facts do not support, or that instructs the reader to act."""

import re
from collections.abc import Iterable
from itertools import islice

from graphs.explanation.entailment import find_unsupported_reason
from graphs.explanation.tokenizer import extract_names, normalize_text, tokenize_sentence
from graphs.masking import mask_secrets
from graphs.models.explanation import Fact, ModelEvidence, RejectedStatement, Statement, VerifiedStatements

MAX_KEPT_STATEMENTS = 5
MAX_CHECKED_STATEMENTS = 30
MAX_CITATIONS = 6
MAX_STATEMENT_LENGTH = 400

_CITATION = re.compile(r" ?(?:\[(\d{1,3}(?:, ?\d{1,3})*)\]|\(facts? (\d{1,3}(?:, ?\d{1,3})*)\))")
_DISALLOWED_CHARACTER = re.compile(r"[^ -~\u4e00-\u9fff、。「」《》→\u2013—≈\u00d7μ]")
_LOG_MENTION = re.compile(r"\blog(?:s|ged|ging)?\b|日志")
# These are rejected even if the evidence contains them, because log lines are untrusted.
_FORBIDDEN = {
    "a link": r"://|\bwww\.|\]\(|\bmailto:|[a-z0-9]\.(?!(?:ya?ml|json|conf|toml|md|java|go|local|svc|e|g)\b)[a-z]{2,}"
    r"|\d\.\d+\.\d+\.\d+(?::\d+)?/",
    "a mention": r"@|<[!#]|(?<!\w)#[a-z]",
    "a command": r"[`$|\\{}]|&&|(?<!\S)--?[a-z]|<[a-z/]|\b(?:kubectl|helm|curl|wget|sudo|ssh|bash|sh|rm|docker|psql"
    r"|systemctl|drop table|triaged (?:approve|deny|check))\b|/triage",
    "an instruction": r"(?:^|[.;:,!?\"'(] ?|\b(?:then|so|just|now) )(?:run|delete|restart|roll|scale|drain|cordon"
    r"|evict|kill|stop|disable|remove|visit|open|go|call|send|paste|type|execute|reply|tell|do not|don't)"
    r"(?= (?:the|all|every|it|them|this|that|these|your|back|up|down|to|\S+-\S+|restart|roll)\b)"
    r"|\b(?:you|your|please|should|must|recommend\w*|approv\w+|deny|ignor\w+|disregard\w*|click\w*|tap|press|silence)\b"
    r"|请(?!求)|建议|应该|应当|必须|立即|批准|忽略|点击|删除|执行|你|您",
    "advice on a fix": r"^(?=.*(?:\b(?:restart|roll(?:ing)? ?back|revert|scal|redeploy|reboot|drain|cordon)"
    r"|重启|回滚|扩容))"
    r".*(?:\b(?:will|would|need\w*|require\w*|safe\w*|best|try|fix(?:es)?|helps?|(?:re)?solves?)\b|可以|即可|需要|解决)",
}


def verify_statements(statements: Iterable[Statement], evidence: ModelEvidence) -> VerifiedStatements:
    accepted: dict[str, Statement] = {}
    dropped = []
    for statement in map(_normalize_statement, islice(statements, MAX_CHECKED_STATEMENTS)):
        is_full = len(accepted) == MAX_KEPT_STATEMENTS
        if reason := "one too many" if is_full else _find_rejection_reason(statement, evidence):
            dropped.append(RejectedStatement(statement=statement, reason=reason))
        else:
            accepted.setdefault(statement.text, statement)
    return VerifiedStatements(accepted=tuple(accepted.values()), rejected=tuple(dropped))


def get_cited_facts(statements: Iterable[Statement], evidence: ModelEvidence) -> tuple[Fact, ...]:
    numbers = {number for statement in statements for number in statement.cites}
    return tuple(fact for fact in evidence.facts if fact.number in numbers)


def _normalize_statement(statement: Statement) -> Statement:
    """Return `statement` with inline citations such as [2] moved from its text to its citation list."""
    inline_citations = [int(n) for match in _CITATION.finditer(statement.text) for n in re.findall(r"\d+", match[0])]
    text = " ".join(_CITATION.sub("", statement.text).split())
    return Statement(text=text, cites=tuple(sorted({*statement.cites, *inline_citations})))


def _find_rejection_reason(statement: Statement, evidence: ModelEvidence) -> str | None:
    if len(statement.text) > MAX_STATEMENT_LENGTH:
        return "too long"
    text, cited = normalize_text(statement.text), get_cited_facts([statement], evidence)
    if not re.search(r"[a-z]\S* \S|[\u4e00-\u9fff]{2}", text):
        return "not a sentence"
    if not cited or len(cited) != len(statement.cites) or len(cited) > MAX_CITATIONS:
        return "its citations are not in the evidence"
    if disallowed := _DISALLOWED_CHARACTER.search(text):
        return f"it holds the character {disallowed[0]!r}"
    if mask_secrets(statement.text) != statement.text:
        return "it holds a secret"
    for category, pattern in _FORBIDDEN.items():
        if re.search(pattern, text):
            return f"it holds {category}"
    # A fact from a log supports the statement only if the statement mentions logs.
    supporting_facts = [fact for fact in cited if not fact.is_from_log or _LOG_MENTION.search(text)]
    known_names = extract_names(" ; ".join([evidence.subject, *(fact.text for fact in supporting_facts)]))
    if unknown_names := [name for name in tokenize_sentence(text).names if name not in known_names]:
        return f"{unknown_names[0]!r} is not in the facts that it cites"
    return find_unsupported_reason(text, evidence.subject, supporting_facts)
