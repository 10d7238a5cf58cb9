"""Masks the value that belongs to a secret-like name, in any common syntax.

The scanner finds each identifier that contains a keyword, and then reads the text after it. It resumes after each
value that it has read, and every other look-ahead is bounded, so the time is linear in the length of the text.
"""

import re
import string

from graphs.masking import values
from graphs.masking.addresses import find_address_end
from graphs.masking.names import KEYWORDS, MAX_NAME_LENGTH, Confidence, NameClass, classify_name
from graphs.masking.registry import MASK
from graphs.masking.values import is_diagnostic_word, is_kubernetes_name, resembles_credential

type TextSpan = tuple[int, int]

_NAME_CHARACTERS = string.ascii_letters + string.digits + "_.-"

_KEYWORD_TO_NAME_END = re.compile(rf"(?:{'|'.join(KEYWORDS)})(?:[a-z0-9_-]|\.(?=[a-z0-9_]))*+")

_QUOTE = r"""(?:\\{0,7}["'`]|%22|%27|&quot;|&#34;|&#39;|[\u201c\u201d\u2018\u2019])"""
_OPERATOR = r"(?:=>|->|:=|={1,3}|:(?!:|//)|\uff1a|%(?:25)?3[adAD]|\\u003[dD])"
_SPACES = r"[ \t]{0,40}+"
_NAME_END = rf"(?:\[\d{{0,3}}\])?{_QUOTE}?\]?"
_TYPE_ANNOTATION = r"(?:(?::[ ]?[\w\[\]|&]{1,30}| [sS]tring)(?= = ))?"
_ASSIGNMENT = re.compile(rf"{_NAME_END}{_TYPE_ANNOTATION}{_SPACES}(?P<operator>{_OPERATOR})(?P<space>{_SPACES})")
_NEXT_LINE = re.compile(r"""\n[ \t]{0,80}+(?=["'\[]|string\(|(?<=[ \t])[^\s:]{1,500}+(?:\n|$))""")
_YAML_BLOCK = re.compile(r"[|>][+-]?(?=\n)|(?=\n *+- [^\s:]++(?:\n|$))")
_XML_TEXT = re.compile(
    r"""["']?(?: [\w:-]{1,40}="[^"<>]{0,100}"){0,4}>\s{0,80}+(?:<!\[CDATA\[(.{1,500}?)\]\]>|([^<>\n]++)\s{0,80}+</)"""
)
_ARGUMENT_SEPARATOR = re.compile(rf"{_QUOTE}?,\s{{0,40}}+|\((?!\))|[ \t]{{0,40}}+\|[ \t]{{1,40}}+")
_CONNECTOR = (
    r"(?:is|was|are|of|to|as|now|has|been|set|reset|changed|updated|rotated|provided|given|supplied|received|used|sent"
    r"|value|string|header|generated|created|issued|found|loaded|invalid|incorrect|wrong|expired|rejected|failed|got)"
)
_PROSE = re.compile(
    rf"(?i){_QUOTE}?(?P<connectors>(?: {_CONNECTOR}\b| \d{{1,2}}(?=:)| \([\w ]{{1,30}}\)(?=[: ])"
    rf"| for(?: \S{{1,60}}?){{1,3}}?(?=:\s| is | was | to )){{0,4}})"
    r"(?P<colon> ?[:=]| -)?[ \t]{1,40}+"
)
# The rest of the line, and the next non-empty line if the first line ends with a colon or is a MIME header.
_NEARBY_TEXT = re.compile(r"[^\n]{0,120}+(?:(?:(?<=:)|(?=\n\n))\s{1,40}+\S{1,120}+(?=\n|$))?\S{0,200}+")
_NEARBY_WORD = re.compile(r"""[^\s"'`\\,;()\[\]{}<>=.](?:[^\s"'`\\,;()\[\]{}<>=.]|\.(?!\.))*+""")
# What precedes a value that belongs to another name, or that identifies something.
_OTHER_OWNER = re.compile(
    r"""(?i)(?:\w=|(?<!value)["']: ?|"""
    r"""(?:id|name|user|account|request|trace|span|pod|host|node)\b:? ?|(?:for|from|in|of|at|on)\b ?)"""
    r"""[\\"'\[(]{0,3}\Z"""
)
# A type or a constructor around the value: b'…', SecretStr('…'), Some("…"), []string{"…"}, (string) "…".
_WRAPPER = re.compile(
    r"""(?:[bruf]{1,2}(?=\\?["'])|[A-Za-z][\w.]{0,40}\((?=b?\\?["'])"""
    r"""|\[\]\w{1,10}(?=\{)|\(?string\)?(?:\(\d+\))? (?=")"""
    r"|&?(?:v\d\.)?[A-Z][A-Za-z.]{0,40}(?=[{\[])|map(?=\[)|<<(?=\")){0,3}"
)
_QUOTED = re.compile(
    r'"""(.{0,4000}?)"""|"((?:[^"\\\n]|\\.)*+)"?'
    r'|\\{1,7}"((?:\\\\\\"|[^"\\\n]|\\++(?!"))*+)(?:\\++")?'  # JSON inside a JSON string
    r"|'((?:[^'\\\n]|\\.|'')*+)'?|\\'((?:[^'\\\n])*+)|`([^`\n]*+)`?|[\u201c\u2018]([^\u201c\u201d\u2018\u2019\n]*+)"
    r"|(?:%22|%27|&quot;|&#3[49];)((?:(?!%22|%27|&quot;|&#3[49];)\S)*+)"
    r"""|\{([^{}\n":=]{1,200})\}(?=;|$)"""  # ODBC
)
_COLLECTION = re.compile(r"[\[{(](?:[^\[\]{}()]|[\[{(][^\[\]{}()]{0,1000}+[\]})]){0,4000}+[\]})]?")
_ELEMENT = re.compile(r"""[^\s"'\\,\[\]{}()=:]++={0,2}+(?!\\*+["']?[ ]?[:=])(?<![^=]=(?=[^\s"'\\,\]})]))""")
# Ends at whitespace or at the next pair, whose name may contain spaces, as ADO's "User Id" does.
_UNQUOTED = re.compile(
    r"""[^\s,;&](?:[^\s,;&"\\]|\\(?!r\\n)|"(?![\s,}\]]|$)"""
    r"""|[,;&](?![\s"']|$|[\w.-]{1,40}(?: [A-Z]\w{1,20}){0,3}[=:]))*+"""
)
_HEADER_VALUE = {
    "authorization": re.compile(r"(?:Digest|OAuth|AWS4\S{0,30}|Signature) [^\n]++|[A-Za-z][\w-]{1,20} [^\s\"',\]}]++"),
    "cookie": re.compile(r"[^\s=;]{1,200}+=[^\s;']*+(?:; ?[^\s;']++)*+"),
}
_NEXT_WORD = re.compile(r" ([^\s,;=:\"'(){}\[\]]{1,100}+)(?![=:])")
_END_OF_CLAUSE = re.compile(r"\\*+[\"']|[ \t]{0,8}+(?:[\n,;)}\]]|$|[\w.-]{1,40}+[=:])")
_AUTHENTICATION_SCHEME = re.compile(r"(?i)(?:bearer|basic|token) (?=\S)")
# What precedes the object of a failed operation. After "with" or "using", the name introduces its value instead.
_FAILED_OPERATION = re.compile(
    r"(?i)\b(?:(?:failed|unable) to|could not|couldn't|cannot|can't|error)(?: (?!with |using )[\w-]{1,30}+){1,5} \Z"
)
_OBJECT_KIND = re.compile(
    r'(?i)\b(?:volume|secret|configmap|container|pod|service|deployment|job)s? (?:\\?"|[a-z0-9-]+/)\Z'
)

_NAME_FIELD = (
    rf"(?i:name|key|header|field|param(?:eter)?|variable|property|path)"
    rf"(?:{_QUOTE}? ?(?:=>|[:=]) ?|>)b?{_QUOTE}?(?:[\w/]{{0,30}}/)?"
)
_VALUE_FIELD = rf"(?i:(?<![a-z])(?:string|parameter|default)?val(?:ue)?s?)(?:{_QUOTE}? ?(?:=>|[:=]) ?|>)"
# Between two fields of one object: up to two other fields, and no brace or list marker.
_FIELD_GAP = (
    rf"(?:</\w{{1,20}}>|>)?[,;]?\s{{0,80}}+(?:{_QUOTE}?(?!(?i:name|key|val))\w{{1,30}}+{_QUOTE}? ?[:=] ?"
    rf"[^\s,<{{}}\[\]]{{1,100}}+,?\s{{0,80}}+){{0,2}}(?:{_QUOTE}|<)?(?:Parameter)?"
)
_ENDS_WITH_NAME_FIELD = re.compile(rf"{_NAME_FIELD}\Z")
_VALUE_FIELD_AFTER_NAME = re.compile(rf"{_QUOTE}?{_FIELD_GAP}{_VALUE_FIELD}")
_VALUE_FIELD_START = re.compile(_VALUE_FIELD)
_NAME_FIELD_AFTER_VALUE = re.compile(rf"{_FIELD_GAP}{_NAME_FIELD}([\w.-]{{1,{MAX_NAME_LENGTH}}}+)")
_XML_CONTENT = re.compile(r"[^<\n]*+")


def mask_named_values(text: str) -> str:
    parts, position = [], 0
    for start, end in sorted(_SecretScanner(text).find_spans()):
        if start >= position:
            parts += [text[position:start], MASK]
        position = max(position, end)
    return "".join([*parts, text[position:]])


class _SecretScanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._spans: list[TextSpan] = []
        self._position = 0  # where the search for the next name resumes
        self._collection_end = 0
        self._value_end = 0
        self._nearby_end = 0
        self._has_unpaired_name = False

    def find_spans(self) -> list[TextSpan]:
        text = self._text
        lowered = text.encode("ascii", "replace").lower().decode()  # `str.lower` can change the length
        while match := _KEYWORD_TO_NAME_END.search(lowered, self._position):
            prefix = text[max(match.start() - MAX_NAME_LENGTH, 0) : match.start()]
            start = match.start() - len(prefix) + len(prefix.rstrip(_NAME_CHARACTERS))
            self._position = end = match.end()
            name_class = classify_name(text[start:end])
            if name_class.kind == "key" and (words := text[max(start - 16, 0) : end].split(" ")[-2:])[0].isalpha():
                qualified = classify_name("_".join(words).lower())  # "API key"
                if words[0].lower() == "secret":  # also the name of an entry in a Kubernetes Secret
                    name_class = NameClass(Confidence.LOW, "api_key")
                elif qualified.kind != "other_key":
                    name_class = qualified
            if not name_class.confidence and name_class.kind != "property":
                continue
            if address_end := find_address_end(text, start, end):
                self._position = address_end
            else:
                self._read_after_name(start, end, name_class)
        if self._has_unpaired_name:
            self._read_values_before_names()
        return self._spans

    def _read_after_name(self, start: int, end: int, name_class: NameClass) -> None:
        text = self._text
        if _ENDS_WITH_NAME_FIELD.search(text, max(start - 48, 0), start):
            if match := _VALUE_FIELD_AFTER_NAME.match(text, end):
                self._read_field_value(match, name_class)
                return
            self._has_unpaired_name = True
        if match := _ASSIGNMENT.match(text, end):
            self._read_assignment(start, match, name_class)
        elif match := _XML_TEXT.match(text, end):
            self._add_if_secret(match.span(match.lastindex or 0), name_class)
        elif name_class.kind == "property" and not text.startswith("--", start):
            return
        elif match := _ARGUMENT_SEPARATOR.match(text, end):
            self._read_argument(start, match, name_class)
        elif match := _PROSE.match(text, end):
            self._read_prose(start, match, name_class)
        if name_class.confidence == Confidence.HIGH and name_class.kind not in _HEADER_VALUE:
            # A plain word can be a user name that precedes the secret, as in "credentials: admin / …".
            is_plain_word = self._position > end and text[slice(*self._spans[-1])].isalpha()
            if self._position == end or is_plain_word:
                self._read_nearby_value(self._position)

    def _read_nearby_value(self, name_end: int) -> None:
        """Mask the first random-looking word after `name_end` that belongs to no other name, for unknown syntax."""
        text = self._text
        if name_end < self._nearby_end or not (nearby := _NEARBY_TEXT.match(text, name_end)) or MASK in nearby[0]:
            return
        self._nearby_end = nearby.end()
        for word in _NEARBY_WORD.finditer(text, *nearby.span()):
            start, end = word.span()
            is_name = text.startswith("=", end) and text[end + 1 : end + 2].strip("= \n")
            is_candidate = not is_name and values.is_random_word(word[0])
            if is_candidate and not _OTHER_OWNER.search(text, max(start - 16, 0), start):
                self._spans.append((start, start + len(word[0].rstrip(".:"))))
                return

    def _read_assignment(self, name_start: int, assignment: re.Match[str], name_class: NameClass) -> None:
        text, position = self._text, assignment.end()
        name, is_colon = text[name_start : assignment.start()], assignment["operator"] == ":"
        if is_colon and _YAML_BLOCK.match(text, position):
            self._read_yaml_block(name_start, position, name_class)
            return
        if next_line := _NEXT_LINE.match(text, position):
            position = next_line.end()
        if self._read_delimited_value(position, name_class) or not (span := self._find_unquoted_value(position)):
            return
        value = text[slice(*span)]
        if name in ("PWD", "OLDPWD") and value.startswith("/"):
            return
        if assignment["space"] and not is_colon and not assignment[0][0].isspace() and re.match(r"[\w.-]+=[^=]", value):
            return  # an empty value, then the next pair
        is_message = is_colon and assignment["space"]
        if is_message and self._starts_message(span, (name_start, assignment.start()), name_class):
            return
        self._add_if_secret(self._extend_value(span, name_class), name_class)

    def _starts_message(self, span: TextSpan, name_span: TextSpan, name_class: NameClass) -> bool:
        """Return whether the word at `span` starts an error message, as in "token: connection refused"."""
        word, name = self._text[slice(*span)], self._text[slice(*name_span)]
        if word.lower() in ("token", "basic", "bearer") and (next_word := _NEXT_WORD.match(self._text, span[1])):
            return is_diagnostic_word(next_word[1])
        if resembles_credential(word):
            return False
        if _END_OF_CLAUSE.match(self._text, span[1]) and not word.endswith(":"):
            is_noun = name.isalpha() or name.endswith(".Secret")  # the Kubernetes type, as in *v1.Secret
            return is_noun and is_diagnostic_word(word) and word.lower() not in ("secret", "password")
        prefix_span = max(name_span[0] - 80, 0), name_span[0]
        if is_diagnostic_word(word) or _OBJECT_KIND.search(self._text, *prefix_span):
            return True
        is_uncertain = name_class.confidence < Confidence.HIGH and not name.isupper()
        if is_uncertain and ("-" in name or name_class.kind != "password"):
            return True  # a workload or a logger, as in "token-api: container crashed"
        if not values.is_readable_name(word.rstrip(":")):
            return False
        is_failure = bool(_FAILED_OPERATION.search(self._text, *prefix_span))
        if name_class.kind == "password":
            return is_failure and word.endswith(":")  # a wrapped error, as in "crypto/bcrypt: …"
        if word.endswith(":"):
            return is_failure or name_class.is_count
        is_subject = self._text.startswith((" is ", " was ", " has "), span[1])
        is_http_status = self._text.endswith("/", *prefix_span) and bool(re.fullmatch(r"[1-5]\d\d", word))
        return (is_failure and not is_subject) or is_http_status or name_class.is_count

    def _extend_value(self, span: TextSpan, name_class: NameClass) -> TextSpan:
        """Return `span` extended over the rest of a header value or of a passphrase that contains spaces."""
        text, (start, end) = self._text, span
        value = text[start:end]
        if (pattern := _HEADER_VALUE.get(name_class.kind)) and (match := pattern.match(text, start)):
            is_scheme = name_class.kind == "cookie" or not resembles_credential(value) or "-" in value
            return (start, max(end, match.end())) if is_scheme else span
        if (scheme := _AUTHENTICATION_SCHEME.match(text, start)) and (
            credential := self._find_unquoted_value(scheme.end())
        ):
            return start, credential[1]
        if name_class.kind == "password" and value.isalpha() and not values.is_placeholder(value):
            while (match := _NEXT_WORD.match(text, end)) and not is_diagnostic_word(match[1]):
                end = match.end()
        return start, end

    def _read_yaml_block(self, name_start: int, position: int, name_class: NameClass) -> None:
        if name_class.confidence <= Confidence.LOW:
            return
        prefix = self._text[max(name_start - 80, 0) : name_start].rpartition("\n")[2]
        indent = len(prefix) - len(prefix.lstrip(" -"))
        if block := re.compile(rf"[^\n]*+(?:\n++ {{{indent}}}[ -][^\n]*+)++").match(self._text, position):
            self._add_span(block.span())

    def _read_argument(self, name_start: int, separator: re.Match[str], name_class: NameClass) -> None:
        """Mask the tuple element, call argument or table cell that follows `separator`, if it is a secret."""
        text = self._text
        if not (span := self._find_value(separator.end())):
            return
        if separator[0] == "(" and "-" in text[name_start : separator.start()]:
            return  # not a function: the kubelet writes pod_namespace(UID)
        opening = text[max(name_start - 4, 0) : name_start].rstrip("\\\"'").removesuffix("b")
        is_quoted = span[0] > separator.end()
        is_pair = opening.endswith("(") and text[span[1] : span[1] + 4].lstrip("\\\"'").startswith(")")
        is_option = text.startswith("--", name_start) and not text.startswith("-", span[0])
        is_explicit = is_quoted and (is_pair or is_option or (separator[0] == "(" and name_class.kind == "password"))
        value = _AUTHENTICATION_SCHEME.sub("", text[slice(*span)], 1)
        if not is_quoted and ((separator[0] == ", " and not opening.endswith(("(", "["))) or re.search("[=:]", value)):
            return
        if is_explicit or resembles_credential(value, name_class.kind):
            self._add_if_secret(span, name_class)
        elif is_quoted and name_class.kind in _HEADER_VALUE and re.search("[ =]", text[slice(*span)]):
            self._add_span(span)

    def _read_prose(self, name_start: int, prose: re.Match[str], name_class: NameClass) -> None:
        """Mask the value that follows the whitespace and connecting words matched by `prose`, if it is a secret."""
        text, confidence, kind = self._text, name_class.confidence, name_class.kind
        if not (span := self._find_value(prose.end())):
            return
        name, value = text[name_start : prose.start()], text[slice(*span)]
        is_quoted = span[0] > prose.end() and text[prose.end()] not in "([<"
        if name.startswith("-") and not prose["connectors"]:  # a command-line option
            if is_quoted or not (value.startswith("-") or is_diagnostic_word(value)):
                self._add_if_secret(span, name_class)
            return
        if not is_quoted:
            if re.match(r"[\w.-]{1,60}=[^=]", value):
                return  # the next pair
            span = span[0], span[0] + len(value := value.rstrip(".:"))
        if prose[0] == " " and "-" in name and is_kubernetes_name(name) and is_kubernetes_name(value.rstrip("]")):
            return  # a list of objects, such as volumes
        is_variable = name.isupper() and "_" in name
        if (confidence < Confidence.HIGH and not is_variable and not name.isalpha()) or name.lower() == "session":
            return
        if name.lower() in ("secret", "secrets", "credentials") or confidence < Confidence.HIGH:
            kind = kind if kind == "key" else "secret"  # an object's name may follow
        elif kind == "secret":
            kind = ""
        is_introduced = prose["colon"] or prose["connectors"].endswith((" is", " was", " to"))
        follows_preposition = text.endswith(("with ", "using "), 0, name_start)
        is_introduced = is_introduced or follows_preposition or is_variable
        is_last_word = is_introduced and _END_OF_CLAUSE.match(text, span[1]) and not is_diagnostic_word(value)
        if values.is_inflected_word(value) and not prose["colon"] and not follows_preposition:
            is_last_word = False  # a predicate, as in "password was compromised"
        is_explicit = confidence == Confidence.HIGH and (
            (kind == "password" and (is_quoted or is_last_word))
            or (is_last_word and (is_variable or (prose["colon"] and " for " not in prose["connectors"])))
        )
        if is_explicit or resembles_credential(value, kind):
            self._add_if_secret(span, name_class)

    def _read_field_value(self, field: re.Match[str], name_class: NameClass) -> None:
        if field[0].endswith(">") and not field[0].endswith("=>"):
            self._add_if_secret(self._find_xml_content(field.end()), name_class)
        elif not self._read_delimited_value(field.end(), name_class) and (
            span := self._find_unquoted_value(field.end())
        ):
            self._add_if_secret(self._extend_value(span, name_class), name_class)

    def _read_values_before_names(self) -> None:
        text, position = self._text, 0
        self._value_end = 0
        while field := _VALUE_FIELD_START.search(text, position):
            position = field.end()
            if field[0].endswith(">") and not field[0].endswith("=>"):
                span: TextSpan | None = self._find_xml_content(position)
            else:
                span = self._find_value(position)
            if not span:
                continue
            position = span[1]
            closing = re.compile(rf"{_QUOTE}?").match(text, position)
            name = _NAME_FIELD_AFTER_VALUE.match(text, closing.end() if closing else position)
            if name and not _VALUE_FIELD_AFTER_NAME.match(text, name.end()):
                self._add_if_secret(span, classify_name(name[1]))

    def _read_delimited_value(self, start: int, name_class: NameClass) -> bool:
        """Mask the secrets in the quoted value or collection at index `start`. Return whether such a value exists."""
        text, position = self._text, self._skip_wrapper(start)
        if text.startswith(MASK[:-1], position):
            return True
        if quoted := _QUOTED.match(text, position):
            self._add_if_secret(quoted.span(quoted.lastindex or 0), name_class)
            if text.startswith(" -> ", quoted.end()) and (replacement := self._find_value(quoted.end() + 4)):
                self._add_if_secret(replacement, name_class)  # a diff shows the old value, then the new one
            return True
        if re.match(r"<[a-z]+ |\(string\) ", text[position : position + 20]):
            return True  # a description such as <set to the key …>
        if not text.startswith(("[", "{", "("), position):
            return False
        if position < self._collection_end or not (collection := _COLLECTION.match(text, position)):
            return True
        self._collection_end = collection.end()
        if collection[0][-1] not in "]})" and not re.search(r"[\s\"']", collection[0][:3]):
            return False  # a password that starts with a bracket
        if text[collection.end() : collection.end() + 1].isalnum():
            return False
        is_flat = not re.search(r"""[{\[(]|["'] ?[:=]|^ ?\w+[:=]""", collection[0][1:]) or name_class.kind == "cookie"
        is_flat = is_flat or bool(re.fullmatch(r"""\[[^\s"',]++""", collection[0]))  # one value in brackets
        if is_flat and name_class.confidence >= Confidence.MEDIUM and not name_class.is_count:
            content = position + 1, collection.end() - (collection[0][-1] in "]})")
            # What looked like a type name can be the start of the password.
            self._add_if_secret((start, collection.end()) if text[start].isupper() else content, name_class)
        elif name_class.confidence:
            elements = _ELEMENT.finditer(text, *collection.span())
            self._spans += (element.span() for element in elements if resembles_credential(element[0], name_class.kind))
        return True

    def _skip_wrapper(self, position: int) -> int:
        wrapper = _WRAPPER.match(self._text, position)
        return wrapper.end() if wrapper else position

    def _find_value(self, position: int) -> TextSpan | None:
        if self._text.startswith(MASK[:-1], position):
            return None
        if quoted := _QUOTED.match(self._text, self._skip_wrapper(position)):
            return quoted.span(quoted.lastindex or 0)
        if (span := self._find_unquoted_value(position)) and self._text[span[0]] in "([<" and span[1] - span[0] > 2:
            return span[0] + 1, span[1] - (self._text[span[1] - 1] in ")]>")
        return span

    def _find_xml_content(self, position: int) -> TextSpan:
        content = _XML_CONTENT.match(self._text, position)
        return content.span() if content else (position, position)

    def _find_unquoted_value(self, position: int) -> TextSpan | None:
        """Return the span of the unquoted value at `position`, excluding unmatched closing brackets, or None."""
        # Inside a value that was already read and kept, the look-ahead is bounded.
        limit = position + MAX_NAME_LENGTH if position < self._value_end - MAX_NAME_LENGTH else len(self._text)
        if not (match := _UNQUOTED.match(self._text, position, limit)):
            return None
        self._value_end = max(self._value_end, match.end())
        value = match[0]
        if not re.search(r"[\[{(]", value):
            value = value.rstrip("]})'") or value
        return position, position + len(value)

    def _add_if_secret(self, span: TextSpan, name_class: NameClass) -> None:
        if values.is_secret_value(name_class, self._text[slice(*span)]):
            self._add_span(span)

    def _add_span(self, span: TextSpan) -> None:
        self._spans.append(span)
        self._position = max(self._position, span[1])
