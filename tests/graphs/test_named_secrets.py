"""Properties of masking by name, over combinations of names, syntaxes and values."""

import string
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.masking import MASK, mask_labels, mask_secrets, mask_selector_value
from tests.support.masking.cases import DIRECTORY, find_false_masks, find_misses, load_cases

TEMPLATES, ORDINARY_LINES = load_cases(DIRECTORY / "development.txt")
QUOTED_SYNTAXES = [
    'NAME="VALUE"',
    "NAME = 'VALUE'",
    '{"NAME": "VALUE", "port": 1}',
    r"{\"NAME\":\"VALUE\"}",
    "{'NAME': b'VALUE'}",
    '"NAME" => "VALUE"',
    "[('NAME', 'VALUE'), ('host', 'db')]",
    '{"name":"NAME","value":"VALUE"}',
    '{"value":"VALUE","name":"NAME"}',
    '<property name="NAME" value="VALUE"/>',
    "<NAME>VALUE</NAME>",
    '["--NAME", "VALUE"]',
]
UNQUOTED_SYNTAXES = ["NAME=VALUE", "NAME: VALUE", "--NAME VALUE", "?NAME=VALUE&page=2", "map[NAME:[VALUE]]"]
NAME_STYLES = [
    "_".join,
    "-".join,
    lambda words: "_".join(words).upper(),
    lambda words: "".join(word.title() for word in words),
]

names = st.builds(
    lambda style, prefix, word, suffix: style([*prefix, *word.split(), *suffix]),
    st.sampled_from(NAME_STYLES),
    st.lists(st.sampled_from(["db", "smtp", "billing", "old"]), max_size=2),
    st.sampled_from(["password", "passwd", "secret", "token", "api key", "access key", "credentials", "pwd"]),
    st.lists(st.sampled_from(["prod", "v2", "backup", "eu"]), max_size=2),
)


def create_values(alphabet):
    return st.builds("{}Zq7hunter{}".format, st.text(string.ascii_letters, max_size=8), st.text(alphabet, max_size=12))


def fill_syntax(syntax, name, value):
    return syntax.replace("VALUE", "\0").replace("NAME", name).replace("\0", value)


@settings(max_examples=200)
@given(st.sampled_from(QUOTED_SYNTAXES), names, create_values(string.ascii_letters + " !#$%*+,-./:;=?@^_|~ü()[]{}"))
def test_mask_replaces_only_quoted_value(syntax, name, value):
    assert (
        mask_secrets(f"start {fill_syntax(syntax, name, value)} end") == f"start {fill_syntax(syntax, name, MASK)} end"
    )


@settings(max_examples=200)
@given(st.sampled_from(UNQUOTED_SYNTAXES), names, create_values(string.ascii_letters + "!#$%*+-./@^_~"))
def test_mask_replaces_only_unquoted_value(syntax, name, value):
    assert (
        mask_secrets(f"{fill_syntax(syntax, name, value)} was refused")
        == f"{fill_syntax(syntax, name, MASK)} was refused"
    )


@given(
    st.sampled_from(["smtp", "postgres", "amqps", "https"]),
    st.sampled_from(["", "app", "ops@shop.example", "a.b%40c"]),
    create_values(string.ascii_letters + "!#$%*+,-.:;=?@^_~"),
)
def test_mask_replaces_url_password_and_preserves_host(scheme, user, password):
    assert (
        mask_secrets(f"dial {scheme}://{user}:{password}@db:5432/shop") == f"dial {scheme}://{user}:{MASK}@db:5432/shop"
    )


@pytest.mark.parametrize("template", TEMPLATES)
def test_mask_on_development_corpus_is_complete_and_idempotent(template):
    assert find_misses([template]) == []
    masked = mask_secrets(template.replace("§", "Zq7hunter2Xw9"))
    assert mask_secrets(masked) == masked


@pytest.mark.parametrize("path", sorted(DIRECTORY.glob("*.txt")), ids=lambda path: path.stem)
def test_mask_replaces_every_corpus_secret(path):
    templates, _ = load_cases(path)
    assert templates
    assert find_misses(templates) == []


def test_mask_preserves_ordinary_corpus_lines():
    kubernetes_errors = ["failed to list *v1.Secret: Unauthorized", "references non-existent secret key: tls.crt"]
    assert find_false_masks([*ORDINARY_LINES, *kubernetes_errors]) == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("app", "token-service"),
        ("pod", "password-reset-7d9f8b6c5d-x2x4z"),
        ("instance", "auth-token:8080"),
        ("auth", "oauth2-proxy"),
        ("secret_name", "db-v2"),
        ("secrets-store.csi.k8s.io/used", "true"),
        ("topology_key", "zone-1a"),
        ("TOKEN_SERVICE_ADDR", "tokens.shop:50051"),
        ("KEYCLOAK_URL", "http://keycloak:8080/auth"),
    ],
)
def test_mask_labels_preserves_workload_identifiers(name, value):
    assert mask_labels({name: value}) == {name: value}
    assert mask_selector_value(name, value) == value


def test_mask_labels_replaces_value_of_suffixed_secret_name():
    assert mask_labels({"db_password_prod": "hunter"}) == {"db_password_prod": MASK}


def measure_seconds(text):
    started_at = time.process_time()
    mask_secrets(text)
    return time.process_time() - started_at


FRAGMENTS = ["key", "token", "max_tokens", "password", "sid", "cookie", "authorization", "name", "value", "://", "a"]


@settings(max_examples=40)
@given(
    st.sampled_from(FRAGMENTS), st.lists(st.sampled_from([*FRAGMENTS, *"=: \n\"'[{(<>|,@\\-\u201c", ": "]), max_size=4)
)
def test_mask_on_repeated_fragment_takes_linear_time(first_fragment, other_fragments):
    unit, suffix = "".join([first_fragment, *other_fragments]), ' @ name="token"'
    short_seconds, long_seconds = (measure_seconds(unit * (length // len(unit)) + suffix) for length in (1_000, 16_000))
    assert long_seconds < 16 * 4 * short_seconds + 0.05


@given(st.lists(st.sampled_from(TEMPLATES), min_size=2, max_size=4))
def test_mask_replaces_secrets_in_multiline_text(templates):
    assert find_misses(["\n".join(templates)]) == []
