"""Classifies an identifier by how likely its value is to be a secret."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

MAX_NAME_LENGTH = 128
# Every secret-like identifier contains one of these, in lower case.
KEYWORDS = (
    *("pass", "pw", "psw", "psk", "secret", "token", "cred", "key", "auth", "cookie"),
    *("sess", "sid", "jwt", "otp", "signature", "salt", "hmac"),
)


class Confidence(IntEnum):
    NONE = 0  # cache_key, and secret_name, whose kind is "property"
    LOW = 1  # session_id, stripe_key: secret if the value resembles a credential
    MEDIUM = 2  # api_token_prod, max_tokens: secret unless the value is a quantity or a path
    HIGH = 3  # db_password


class NameClass(NamedTuple):
    confidence: Confidence
    kind: str = ""  # the group of `_SECRET_WORD` that matched, or "property": secret only if the value is random
    is_count: bool = False  # max_tokens: a number is not a secret
    is_reference: bool = False  # secret, external_secret: the value may name a Kubernetes Secret


_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_KEY_QUALIFIER = (
    "api|app|application|access|private|priv|account|secret|signing|sign|master|license|licence|auth|encryption|client"
    "|subscription|shared|session|admin|hmac|jwt|aes|ssh|tls|ssl|deploy|consumer|webhook|integration|unseal|crypto"
)
_SECRET_WORD = re.compile(
    r"(?P<password>[a-z]*?(?:pass(?:word|wd|phrase|code|wort)(?!less)[a-z]*|pwd|pswd)"
    r"|(?!(?:by|com|sur|over|under|tres|encom|multi)pass)[a-z]*pass|(?:db|root|admin|user|bind)?pw|psk)"
    r"|(?P<secret>[a-z]*?secret(?!ar)[a-z]*)"
    r"|(?P<token>[a-z]*?(?:token(?!i[sz])[a-z]*|credentials?|creds?)|jwts?)"
    r"|(?P<authorization>[a-z]*authorization)"
    r"|(?P<cookie>[a-z]*cookies?)"
    rf"|(?P<api_key>[a-z]*?(?:{_KEY_QUALIFIER})keys?)"
    r"|(?P<key>keys?)"
    r"|(?P<session>[a-z]*sess(?:ion)?id|session|sid|[a-z]*auth|authentication|t?otp|signature|salt|hmac)"
)
_QUALIFIED_KEY = re.compile(rf"[a-z]?(?:{_KEY_QUALIFIER})")  # the optional letter ends an escape, as in %3Fapi_key
_TRAILING_NOISE = re.compile(r"(?:s|key|base|b|data|value|hash|string|str|v|plain|text|raw|header){0,3}")
# After the secret word, these name a property of the secret.
_METADATA_WORD = re.compile(
    r"(?:name|namespace|file|filename|path|dir|directory|url|uri|endpoint|host|port|addr|address|arn|ref|selector"
    r"|type|kind|mode|method|scheme|format|encoding|algorithm|alg|provider|source|issuer|audience|scope|policy|version"
    r"|ttl|expiry|expire|expired|expiration|lifetime|age|timeout|interval|duration|at|time|date|second|ms|count|total"
    r"|length|len|size|limit|usage|used|enabled|disabled|required|status|state|error|err|reason|result|user|username"
    r"|service|svc|server|controller|manager|cleaner|volume|mount|go|py|java|js|rb|io|exception|class|field|prefix"
    r"|fingerprint|budget|capacity|iteration|round)s?"
)
# In a variable's name, these can also say whose secret it is, as in API_KEY_PAYMENT_SERVICE.
_OWNER_WORDS = frozenset(("user", "service", "svc", "server", "controller", "manager"))
_REFERENCE_NAME = re.compile(r"(?:(?:exported|external|sealed|target|tls|k8s|kubernetes|(?:image_?)?pull)_?)?secret")
_QUANTIFIER = re.compile("max|min|num|total|has|is|use|allow|require|enable|disable|skip|automount")
_PUBLIC_KEY_QUALIFIER = re.compile(
    "public|pub|cache|sort|partition|routing|primary|foreign|unique|duplicate|idempotency|topology|group|label|object"
    "|row|hash|range|shard|map|index|message|lock|lookup|dedup|host|taint|config|bucket|queue|project|span|metric"
)


def classify_name(identifier: str) -> NameClass:
    return _classify_name(identifier[-MAX_NAME_LENGTH:])


@lru_cache(maxsize=4096)
def _classify_name(identifier: str) -> NameClass:
    words = [word.lower() for word in _WORD.findall(identifier)]
    if "pass" in words[:-1] and words[(index := words.index("pass")) + 1] in ("word", "phrase", "code"):
        words[index : index + 2] = ["password"]
    classes = [
        _classify_word(match, words[:index], words[index + 1 :], identifier)
        for index, word in enumerate(words)
        if (match := _SECRET_WORD.fullmatch(word))
    ]
    return max(classes, key=lambda item: (item.confidence, bool(item.kind)), default=NameClass(Confidence.NONE))


def _classify_word(match: re.Match[str], before: list[str], after: list[str], identifier: str) -> NameClass:
    kind, word, is_upper_case = match.lastgroup or "", match[0], identifier.isupper()
    # Text after the keyword in an unseparated word, as in "secretname", counts as a word of its own.
    if remainder := re.split("pass(?:word|wd|phrase|code)|secret|token", word)[1:]:
        after = [remainder[-1], *after] if remainder[-1] not in ("", "s") else after
    if kind == "key" and before:
        if _PUBLIC_KEY_QUALIFIER.fullmatch(before[-1]):
            return NameClass(Confidence.NONE)
        kind = "api_key" if is_upper_case or _QUALIFIED_KEY.fullmatch(before[-1]) else "other_key"
    if after and _METADATA_WORD.fullmatch(after[-1]):
        if after[-1] in _OWNER_WORDS and "_" in identifier and kind in ("password", "secret", "api_key"):
            return NameClass(Confidence.MEDIUM, kind)
        return NameClass(Confidence.NONE, "" if kind in ("key", "other_key", "session") else "property")
    is_last = bool(_TRAILING_NOISE.fullmatch("".join(after)))
    if kind in ("key", "other_key", "session"):
        is_candidate = is_last or is_upper_case or after in (["id"], ["code"]) or kind == "other_key"
        return NameClass(Confidence.LOW if is_candidate else Confidence.NONE, kind)
    if after[-1:] == ["id"]:
        return NameClass(Confidence.LOW, kind)
    is_count = word.endswith(("tokens", "secrets", "keys")) or (word == "pass" and not before)
    is_count = is_count or bool(before and _QUANTIFIER.fullmatch(before[0]))
    if not is_last or is_count:
        return NameClass(Confidence.MEDIUM, kind, is_count=is_count and kind != "password")
    return NameClass(Confidence.HIGH, kind, is_reference=bool(_REFERENCE_NAME.fullmatch(identifier)))
