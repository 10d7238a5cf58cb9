"""Distinguishes a credential from other text that follows a secret-like name."""

import re

from graphs.masking.names import Confidence, NameClass, classify_name

MAX_INSPECTED_LENGTH = 256

_PLACEHOLDER = re.compile(
    r"(?i:true|false|yes|no|on|off|null|nil|none|undefined|unset|empty|redacted|filtered|hidden|masked(?: \w{4})?)"
    r"|[\W_]{0,4}|[\W_]?[*\u2022\u25cf.#_ -]+[\W_]?"
    r"|\$\{[A-Z_]+\}|\$\([A-Z_]+\)|[<\[(](?i:nil|none|null|empty|unset|redacted|filtered|hidden|masked.{0,5})[>\])]"
)
_QUANTITY = re.compile(
    r"-?\d{1,5}(?:[.,/]\d+)*%?|(?:\d+(?:\.\d+)?(?:[nuµm]?s|[mhdk]|[KMG]i?B?|bytes?|bits?))+|\d{4}-\d\d-\d\d[\dT:.Z+-]*"
    r"|v\d+(?:\.\d+)*(?:(?:alpha|beta)\d)?|[\d.]{7,15}:\d+"
)
_LOCATION = re.compile(r"\.{0,2}/[a-z_.-]+\d?(?:/[a-z0-9_.-]+)*/?|[a-z]+://\S*|[a-z][a-z0-9.-]*:\d{2,5}")
_HYPHENATED_NAME = re.compile(r"(?=(?:.*[-./])?[a-z]*[g-z][a-z]{2})[a-z0-9]{1,15}(?:[-./][a-z0-9]{1,15})+")
_OBJECT_NAME = re.compile(
    r"(?:system|arn|sha256):\S+|(?![a-z0-9]{20})[a-z0-9]+(?:[-./_]+[a-z0-9]+)+|[a-z]{1,19}\d{0,2}"
)
# Kubernetes' generateName, and Kustomize's content hash.
_GENERATED_SUFFIX = re.compile(r"-(?:[bcdfghj-np-tv-xz24-9]{5}|[bcdfghkmt24-9]{10})$")
_NAME_SEGMENT = re.compile(r"([A-Za-z]*+)(?:\d{1,4}|\d{0,2}([A-Za-z]*+))")
_CONSONANT_RUN = re.compile(r"[^aeiouy]{5}")
_CAPITALIZED_WORD = r"(?:[A-Z]{1,8}+[a-z]{2,19}+|As|Db|I[dnops]|O[fkn]|To|By|No|Up|At)"
_IDENTIFIER_PART = rf"(?:(?:[a-z]{{2,19}}+|{_CAPITALIZED_WORD}){_CAPITALIZED_WORD}*+[A-Z]{{0,8}}+|[A-Z]{{1,19}}+|[a-z])"
_WORDS = re.compile(rf"{_IDENTIFIER_PART}(?:[-_./:' ]{_IDENTIFIER_PART})*+(?:\(\))?")
_ALGORITHM = re.compile(
    r"(?i)(?:sha|md|hs|rs|es|aes|rsa|ed|base|utf|oauth|x|pkcs|scram-sha|argon|pbkdf|tls)-?\d{1,5}\w{0,2}"
)
# Words that start or continue an error message. The list is closed, because any other word can be a password.
_DIAGNOSTIC_WORD = re.compile(
    r"(?i)a|an|the|this|that|it|is|are|was|were|be|has|have|had|does|did|do|can|cannot|could|must|should|will|may|not|no"
    r"|and|or|but|for|from|to|in|on|at|of|by|with|via|as|if|when|while|after|too|now|still|already|ok|set|sent|found"
    r"|access|bad|wrong|weak|short|long|blank|old|stale|valid|invalid|incorrect|illegal|unknown|absent|present|empty"
    r"|context|dial|error|err|eof|open|read|write|stat|get|post|put|parse|rpc|http|tls|x509|request|response|server"
    r"|user|secrets?|token|password|key|file|flag|option|signature|forbidden|timeout|mismatch|failure|success"
    r"|mandatory|insufficient|internal|unable|auth|reset|change|[a-z]+n't"
    r"|connection|permission|authentication|authorization|validation|verification|operation|environment|upstream"
    r"|denied|expired|failed|missing|timed|refused|rejected|revoked|required|malformed|exceeded|canceled|cancelled"
    r"|unauthorized|unauthenticated|unexpected|unavailable|unsupported|unrecognized|undefined|expected|disabled"
    r"|accepted|changed|updated|rotated|provided|supplied|received|loaded|configured|specified|detected|jwt|bcrypt"
)
_INFLECTED_WORD = re.compile(r"(?i)[a-z]{2,14}(?:ed|ing|[st]ion|able|ly|ful)")


def is_placeholder(value: str) -> bool:
    return len(value) <= MAX_INSPECTED_LENGTH and bool(_PLACEHOLDER.fullmatch(value))


def is_diagnostic_word(word: str) -> bool:
    return bool(_DIAGNOSTIC_WORD.fullmatch(word.rstrip(":.,;!")))


def is_inflected_word(word: str) -> bool:
    return bool(_INFLECTED_WORD.fullmatch(word.rstrip(":.,;!")))


def is_readable_name(value: str) -> bool:
    """Return whether each segment of `value` consists of pronounceable words and at most one short number."""
    if len(value) > MAX_INSPECTED_LENGTH:
        return False
    segments = [_NAME_SEGMENT.fullmatch(segment) for segment in re.split("[-_./]", _GENERATED_SUFFIX.sub("", value))]
    return all(segment and all(map(_is_pronounceable, filter(None, segment.groups()))) for segment in segments)


def _is_pronounceable(letters: str) -> bool:
    lowered = letters.lower()
    has_enough_vowels = len(letters) < 6 or 5 * sum(map(lowered.count, "aeiouy")) >= len(letters)
    return has_enough_vowels and not _CONSONANT_RUN.search(lowered) and bool(_WORDS.fullmatch(letters))


def is_kubernetes_name(value: str) -> bool:
    """Return whether `value` resembles a Kubernetes NAME or NAMESPACE/NAME.

    A single word that contains a digit is rejected, because it may be a password.
    """
    is_valid = re.fullmatch(r"[a-z]{1,20}|[a-z0-9]+(?:[-./][a-z0-9]+)+", value[:MAX_INSPECTED_LENGTH])
    return bool(is_valid) and is_readable_name(value)


def resembles_credential(value: str, kind: str = "") -> bool:
    """Return whether `value` resembles a credential rather than words, a quantity or a path.

    If `kind` is "secret" or "key", an object name is not a credential either.
    """
    value = value[:MAX_INSPECTED_LENGTH].rstrip(".:!?")
    if len(value) < (12 if kind == "key" else 6) or " " in value or is_placeholder(value):
        return False
    if any(pattern.fullmatch(value) for pattern in (_QUANTITY, _LOCATION, _WORDS, _ALGORITHM)):
        return False
    if kind == "key" and not re.fullmatch(r"[\w.+=-]+" if _has_interleaved_digits(value) else r"[\w+=-]+", value):
        return False
    return not (kind in ("secret", "key") and _OBJECT_NAME.fullmatch(value))


def is_random_word(word: str) -> bool:
    """Return whether `word` looks random.

    This test is stricter than `resembles_credential`, because no syntax links `word` to a secret-like name.
    """
    word = word.rstrip(".:")
    if not resembles_credential(word, "secret") or re.search("[:/@#$]", word) or word.isupper() or word.isdigit():
        return False
    letters = re.sub(r"\d", "", word)  # S3Client is a class name
    return len(word) >= 8 and (letters.islower() or not _WORDS.fullmatch(letters) or _has_interleaved_digits(word))


def _has_interleaved_digits(word: str) -> bool:
    return len(re.findall(r"[A-Za-z]\d++(?=.)", word)) >= 2


def is_secret_value(name_class: NameClass, value: str) -> bool:
    """Return whether `value`, explicitly assigned to a name of `name_class`, must be masked."""
    confidence, kind = name_class.confidence, name_class.kind
    if kind == "property":
        return not value.startswith(("/", ".", "~", "$")) and is_random_word(re.sub("[/@#$]", "-", value))
    if confidence == Confidence.NONE or is_placeholder(value):
        return False
    value = value[:MAX_INSPECTED_LENGTH]
    if confidence == Confidence.LOW:
        if kind.endswith("key") and value.isidentifier() and classify_name(value).confidence == Confidence.HIGH:
            return False  # the name in a key/value pair
        return resembles_credential(value, kind) and not _HYPHENATED_NAME.fullmatch(value)
    if name_class.is_reference and "/" in value and is_kubernetes_name(value):
        return False
    if confidence == Confidence.HIGH:
        return True
    if value.isdecimal():
        return len(value) >= (10 if name_class.is_count else 4)
    return not (_QUANTITY.fullmatch(value) or _LOCATION.fullmatch(value))
