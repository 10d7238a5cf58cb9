"""Builds authentication headers, and masks triaged's own credentials in each encoding that a backend can echo."""

import html
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from urllib.parse import parse_qsl, quote, quote_plus, unquote

from yarl import URL

from graphs.masking.names import classify_name
from graphs.masking.registry import AMBIGUOUS_VALUE, OWN_SECRETS, replace_encodings
from graphs.masking.values import is_readable_name

_USERINFO = re.compile(r"://(?P<user>[^:/]*?)(?::(?P<password>.*))?@[^@]*$")
_TOKEN_FORMAT = re.compile(r"(?=.*\d)(?:(?=.*[A-Z])[\w+=-]{8,}|[\w-]*[a-z0-9]{12}[\w-]*)")
MIN_SECRET_LENGTH = 4  # replacing a shorter value would corrupt most text
MIN_FRAGMENT_LENGTH = 8
_TO_URL_SAFE_BASE64 = str.maketrans("+/", "-_")
_GO_JSON_ESCAPES = str.maketrans({"&": r"\u0026", "<": r"\u003c", ">": r"\u003e"})


def build_basic_auth(user: str, password: str) -> str:
    return f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"


def split_url_credentials(text: str) -> tuple[URL, dict[str, str]]:
    """Return the URL in `text` without its user and password, and default headers with them as basic authentication."""
    url = URL(text)
    # Plain HTTP implies a local network, where compression costs more time than it saves.
    headers = {"accept-encoding": "gzip" if url.scheme == "https" else "identity"}
    if url.user or url.password:
        headers["authorization"] = build_basic_auth(url.user or "", url.password or "")
    return url.with_user(None), headers


class CredentialMasker:
    def __init__(self, backend: str) -> None:
        self._source = f"{backend} headers"
        self._registered_headers: Mapping[str, str] = {}

    def register_headers(self, headers: Mapping[str, str]) -> None:
        """Register the credentials in `headers` for masking in all external text. Call this method for each request if
        a token can rotate."""
        if headers != self._registered_headers:
            register_secrets(self._source, extract_header_secrets(headers))
            self._registered_headers = dict(headers)

    def mask_body(self, body: bytes, headers: Mapping[str, str]) -> bytes:
        """Return the error response `body` with the credentials in `headers` masked, including those that are ordinary
        words and so are not masked globally."""
        encodings = list_encodings(extract_header_secrets(headers))
        return replace_encodings(body.decode(errors="surrogateescape"), encodings).encode(errors="surrogateescape")


def extract_url_secrets(url: str) -> Iterator[str]:
    """Yield the secrets in `url`: its password, a user name that looks like a token, and secret-like query values."""
    if userinfo := _USERINFO.search(url):
        if password := userinfo["password"]:
            yield from (password, unquote(password))
        if _is_random_token(userinfo["user"]):
            yield userinfo["user"]
    yield from (value for name, value in parse_qsl(url.partition("?")[2]) if classify_name(name).confidence)


def extract_url_tokens(url: str) -> Iterator[str]:
    """Yield the random-looking components of `url`, which is itself a credential, such as a webhook URL."""
    return filter(_is_random_token, re.split(r"[/:@?&=#]", url))


def extract_header_secrets(headers: Mapping[str, str]) -> Iterator[str]:
    """Yield the credentials in `headers`, skipping non-secret values such as a tenant name."""
    for name, value in headers.items():
        if classify_name(name).confidence or _is_random_token(value):
            yield from _split_header_value(name.lower(), value)


def _is_random_token(value: str) -> bool:
    return bool(_TOKEN_FORMAT.fullmatch(value)) and not is_readable_name(value)


def _split_header_value(name: str, value: str) -> Iterator[str]:
    if name == "cookie":
        yield from (cookie.partition("=")[2].strip() for cookie in value.split(";"))
        return
    scheme, _, credential = value.partition(" ")
    yield credential.strip() if credential and scheme.isalpha() else value
    if scheme.lower() == "basic":
        with suppress(ValueError):
            yield b64decode(credential).decode().partition(":")[2]


def register_secrets(source: str, values: Iterable[str]) -> None:
    """Register `values` as the current secrets of `source`, to mask in all external text. Skip ordinary words."""
    encodings = list_encodings(value for value in values if not AMBIGUOUS_VALUE.fullmatch(value))
    OWN_SECRETS.register_secrets(source, encodings)


def list_encodings(values: Iterable[str]) -> tuple[str, ...]:
    """Return `values` as plain, percent-encoded, JSON, HTML and base64 text, longest first."""
    encodings: set[str] = set()
    for value in values:
        if len(value) < MIN_SECRET_LENGTH:
            continue
        data = value.encode(errors="replace")
        percent_encoded = {quote(data), quote(data, safe=""), quote_plus(data)}
        in_json = json.dumps(value)[1:-1]
        in_base64 = {b64encode(data).decode(), *_list_base64_fragments(data)}
        encodings |= {value, html.escape(value), *percent_encoded, *in_base64}
        encodings |= {in_json, in_json.replace("/", r"\/"), in_json.translate(_GO_JSON_ESCAPES)}
        encodings |= {re.sub("%..", lambda escape: escape[0].lower(), text) for text in percent_encoded}
        encodings |= {text.translate(_TO_URL_SAFE_BASE64) for text in in_base64} | {quote_plus(b64encode(data))}
    return tuple(sorted(encodings, key=lambda text: (-len(text), text)))


def _list_base64_fragments(data: bytes) -> list[str]:
    """Return the base64 characters that depend on `data` alone, for each of its three offsets in a longer text."""
    fragments = [
        b64encode(bytes(offset) + data).decode()[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]
        for offset in range(3)
    ]
    return [fragment for fragment in fragments if len(fragment) >= MIN_FRAGMENT_LENGTH]
