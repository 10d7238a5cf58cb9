"""Secrets that resemble ordinary text, and ordinary text that resembles a secret."""

from itertools import product

import pytest

from graphs.masking import MASK, mask_labels, mask_secrets, mask_selector_value
from integrations.http.credentials import extract_header_secrets, extract_url_secrets, extract_url_tokens

NAMES = [
    *("password", "DB_PASS", "db password", "db-password", "secret", "JWT_SECRET", "client_secret", "token", "api-key"),
    *("DB_PASSWORD_PROD", "DB_PASSWORD_SERVICE", "MYSQL_PASSWORD_ROOT_USER", "API_KEY_PAYMENT_SERVICE"),
    "STRIPE_SECRET_KEY_SERVER",
]
SYNTAXES = [
    *("{}={}", "{}:{}", "{}: {}", "{}: {} expired", "{}: {}, retrying", '"{}": "{}"', "{}=[{}]", "conf/{}:{}"),
    *("failed to log in with {}: {} for bob", "failed to verify {}: {} is wrong", "{}: {}: invalid"),
]
VALUES = [
    *("Xk29fjqLm3", "Butterfly", "testing", "lovely", "12345", "abcdefghijklmnop", "!@#$%^&*"),
    *("k9x2m/p4q8z7w1", "abc/def123ghi", "/k3j4h5g6f7"),
]


@pytest.mark.parametrize("name", NAMES)
def test_mask_replaces_value_resembling_word_number_or_path(name):
    lines = [(syntax.format(name, value), value) for syntax, value in product(SYNTAXES, VALUES)]
    assert [line for line, value in lines if value in mask_secrets(line)] == []


@pytest.mark.parametrize("name", ["REDIS_PASSWORD_HOST", "GITHUB_TOKEN_GO", "apiKeyPaymentService"])
def test_mask_replaces_random_value_of_ambiguous_property(name):
    assert mask_secrets(f"{name}=Xk29fjqLm3zz") == f"{name}={MASK}"
    assert mask_labels({name: "Xk29fjqLm3zz"}) == {name: MASK}


@pytest.mark.parametrize("scheme", ["postgres", "https"])
@pytest.mark.parametrize("password", ["2024,Winter", "1?Winter", "12345,abc"])
def test_mask_replaces_url_password_resembling_port(scheme, password):
    assert mask_secrets(f"{scheme}://app:{password}@db/x") == f"{scheme}://app:{MASK}@db/x"


def test_mask_replaces_only_secret_csv_column():
    table = 'user,password,role\n"Lee, Ann",{},admin\n,{},\nimported 2 rows, 0 errors'
    assert mask_secrets(table.format("lovely", '"a,""b"')) == table.format(MASK, MASK)


@pytest.mark.parametrize(
    "line",
    [
        'Back-off pulling image "acme/token-api:9f3c2ab"',
        'Back-off pulling image "registry:5000/shop/reset-password:pr-812-x7k2p9q"',
        "ghcr.io/external-secrets/external-secrets:main",
        '"registry/reset-password:1.4.2": not found',
        "pod shop/token-api-7d9f8b6c5-x2k4p: container app crashed",
        "Deployment shop/auth-token: container app crashed",
        "password-reset: OOMKilled twice",
        "TokenRefresher: refreshing now",
        "nginx:1.27@sha256:0a1b2c",
        "lookup reset-password:8080: no such host",
        "GET /oauth/token: 503 Service Unavailable",
        'MountVolume.SetUp failed for volume "db-credentials" : references non-existent secret key: password',
        'MountVolume.SetUp failed for volume "tls-secret" : configmap "x" not found',
        "failed to read DB_PASSWORD: environment variable not set",
        "unattached volumes=[db-secret kube-api-access-x7k2p]: timed out",
        "failed to verify api key: upstream timeout",
        'failed to fetch token: serviceaccounts "app" not found',
        "Back-off restarting failed container token-service in pod "
        "token-service-abc_shop(0f8e3c1a-1111-2222-3333-444455556666)",
        "PASSWORD_SERVICE=http://passwords:8080 PASSWORD_HASH_ALGORITHM=PBKDF2WithHmacSHA256",
    ],
)
def test_mask_preserves_diagnostic_message(line):
    assert mask_secrets(line) == line


@pytest.mark.parametrize("name", ["secret", "external_secret"])
@pytest.mark.parametrize("value", ["db", "db-tls", "shop/s3-credentials-v2", "default-token-x7k2p", "db-h7g2k9m4tc"])
def test_mask_labels_preserves_kubernetes_secret_name(name, value):
    assert mask_labels({name: value}) == {name: value}
    assert mask_selector_value(name, value) == value


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *product(["secret", "external_secret"], ["Xk29fjqLm3", "hunter2", "k9x2m-p4q8z7w1", "xkqjfmzpwl"]),
        *product(["SECRET", "client_secret"], ["db-tls"]),
    ],
)
def test_mask_labels_replaces_secret_value(name, value):
    assert mask_labels({name: value}) == {name: MASK}


@pytest.mark.parametrize(
    ("value", "is_secret"),
    [
        *product(["checkoutservice1", "productioncluster1", "payments1234", "Production-EU1"], [False]),
        *product(["Zq7hunter2Xw9", "9f3c7a1e5b2d48c6", "xkqjfmzpwlrt7", "T024BE7LD"], [True]),
    ],
)
def test_unnamed_request_value_is_extracted_as_secret_only_if_random(value, is_secret):
    expected = [value] if is_secret else []
    assert list(extract_url_tokens(f"https://hooks.test/{value}/alerts")) == expected
    assert list(extract_url_secrets(f"https://{value}@hooks.test")) == expected
    assert list(extract_header_secrets({"X-Scope-OrgID": value})) == expected
