import json
import time

import pytest

from graphs.masking import MASK, build_excerpt, mask_labels, mask_secrets

SECRET = "Zq7hunter2Xw9Lk3Vb5Nm8Rt"
SECRET_TEMPLATES = [
    "jdbc:postgresql://db:5432/shop?user=app&password=§&ssl=true",
    "jdbc:sqlserver://db;user=sa;password={a;§};encrypt=true",
    "jdbc:oracle:thin:scott/§@db:1521/shop",
    "Server=db;User Id=sa;Password=two words §;Pooling=true",
    "DefaultEndpointsProtocol=https;AccountName=shop;AccountKey=§==;EndpointSuffix=core.windows.net",
    "Endpoint=sb://bus/;SharedAccessKeyName=root;SharedAccessKey=§=",
    "host=db user=app password='it''s §' dbname=shop",
    "amqps://app:§@rabbit:5671/shop",
    "mongodb+srv://app:it's§@mongo/shop",
    "postgres://app:" + "x" * 900 + "§@db",
    "cannot connect to postgres://app:§",
    "https://§@github.com/shop/deploy.git",
    "https://§:x-oauth-basic@github.com/shop/deploy.git",
    "https://§@o1.ingest.sentry.io/7",
    r"redis:\/\/app:§@cache",
    "next=postgres%3A%2F%2Fapp%3A§%40db",
    "next=%2Flogin%3Fpassword%3D§",
    "q=%7B%22token%22%3A%22§%22%7D",
    "https://s3/b/o?X-Amz-Expires=60&X-Amz-Signature=§",
    "https://shop.blob.core.windows.net/c?sv=2024&sig=§%3D",
    r"https://cdn/o?Expires=1\u0026Signature=§",
    "https://maps/api?key=§",
    "https://discord.com/api/webhooks/1/§",
    '{"Authorization":["Basic §"]}',
    "map[Authorization:[Token §]]",
    "retrying with Basic §==",
    "Set-Cookie: session=§; Secure",
    '{"auths":{"registry":{"auth":"§"}}}',
    r'{"password":"a\"§"}',
    json.dumps({"msg": json.dumps({"password": 'a"§'}, ensure_ascii=False)}, ensure_ascii=False),
    "password=a,b&c;§ user=app",
    "level=info clientSecret=§",
    "aws_secret_access_key = §",
    "client-key-data: §",
    "db:\n  password: |\n    first\n    §\n  user: app",
    "<password>§</password>",
    '{"env":[{"name":"DB_PASSWORD","value":"§"}]}',
    "- name: API_TOKEN\n  value: §",
    "EnvVar{Name:DB_PASSWORD,Value:§,ValueFrom:nil,}",
    '"args":["--db-password","§"]',
    "curl -s -u app:§ https://shop",
    "mysql -u root -p§ shop",
    "CREATE USER app IDENTIFIED BY '§'",
    "ALTER ROLE app PASSWORD '§'",
    "MIIEvQ\n§\n-----END PRIVATE KEY-----\nstarted",
    "-----BEGIN PGP PRIVATE KEY BLOCK-----\n§",
    "LS0tLS1CRUdJTiB§",
    "eyJhbGciOiJIUzI1.§",
    "ya29.§",
    "hvs.§",
    "sk-proj-§-§",
]
ORDINARY_LINES = [
    "failed to fetch anonymous token: unexpected status: 401 Unauthorized",
    'MountVolume.SetUp failed for volume "api-token" : secret "db" not found',
    "authorization: denied by policy",
    'FATAL: password authentication failed for user "app"',
    "Basic authentication failed; bearer authentication is off",
    "pod sk-learn-inference-service-7d9f8b6c5d-x2x4z and xapp-frontend-7d9f8b6c5d are not ready",
    "docker-pullable://nginx:1.27@sha256:0a1b2c",
    "ssh://git@github.com/shop/deploy.git",
    "dial postgres://db:5432",
    "GET http://web:8080/users/me@example.com?code=500&key=colour",
    "trace_id=4bf92f3577b34da6a3ce929d0e0e4736 cache key=user:7 bypass=true",
]


@pytest.mark.parametrize("template", SECRET_TEMPLATES, ids=lambda form: form[:40])
def test_mask_replaces_secret_in_known_format(template):
    masked = mask_secrets(template.replace("§", SECRET))
    assert "hunter2" not in masked
    assert MASK in masked


@pytest.mark.parametrize("line", ORDINARY_LINES)
def test_mask_preserves_ordinary_text(line):
    assert mask_secrets(line) == line


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("amqp://app:pw@rabbit:5672/shop refused", f"amqp://app:{MASK}@rabbit:5672/shop refused"),
        ("Password=pw;Data Source=db", f"Password={MASK};Data Source=db"),
        ("/x?token=pw&page=2 took 9 s", f"/x?token={MASK}&page=2 took 9 s"),
        ("token: |\n  pw\nerror: refused", f"token: {MASK}\nerror: refused"),
    ],
)
def test_mask_preserves_text_around_secret(text, expected):
    assert mask_secrets(text) == mask_secrets(expected) == expected


def test_build_excerpt_masks_secret_before_truncating():
    assert build_excerpt(" " * 2000 + f"ftp://app:{SECRET * 100}@files", 30) == f"ftp://app:{MASK}@files"


def test_mask_labels_detects_secret_name_with_control_character():
    assert mask_labels({"pass\0word": SECRET, "Authorization": SECRET}) == {"password": MASK, "Authorization": MASK}


def test_mask_on_repeated_secret_prefixes_takes_linear_time():
    """Check the CPU time on input that would take minutes if a regex rescanned the text from each prefix."""
    all_keywords = "\n" + " ".join(SECRET_TEMPLATES)
    fragments = {template.partition("§")[0][-24:] for template in SECRET_TEMPLATES} | {
        "a",
        " ",
        "-",
        "\\",
        "://a:",
        "eyJ",
        "sk-",
        "\x1b[",
    }
    started_at = time.process_time()
    mask_secrets("\n".join(fragment * (8000 // len(fragment)) for fragment in sorted(fragments)) + all_keywords)
    for fragment in ("://a:", "%3A%2F%2Fa%3A", "token>", "password: |\n", " "):
        mask_secrets(fragment * (100_000 // len(fragment)) + " \n@ %40 </ |")
    for prefix in PREFIXES:
        mask_secrets(prefix * (50_000 // len(prefix)))
    assert time.process_time() - started_at < 5


PREFIXES = [
    "ghp_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "gldt-",
    "glrt-",
    "glptt-",
    "glcbt-",
    "xoxb-",
    "xoxp-",
    "xoxe.xoxp-1-",
    "xapp-1-",
    "sk_live_",
    "rk_live_",
    "whsec_",
    "sk-",
    "sk-proj-",
    "sk-ant-api03-",
    "sk-or-v1-",
    "hf_",
    "gsk_",
    "xai-",
    "pplx-",
    "r8_",
    "lsv2_pt_",
    "ABSK",
    "AIza",
    "ya29.",
    "GOCSPX-",
    "abc8Q~",
    "glc_",
    "pypi-AgE",
]


@pytest.mark.parametrize(
    "key",
    [
        *(prefix + SECRET * 2 for prefix in PREFIXES),
        f"glpat-{SECRET}.01.{SECRET}",
        f"eyJ{SECRET}.eyJ{SECRET}.{SECRET}",
        "AKIA" + SECRET[:16].upper(),
        "LTAI" + SECRET[:20],
        "AGE-SECRET-KEY-1" + SECRET.upper(),
    ],
)
def test_mask_detects_unnamed_key_by_prefix(key):
    assert mask_secrets(f"upstream refused {key} twice.") == f"upstream refused {MASK} twice."


@pytest.mark.parametrize(
    "name", ["xai-gateway-7d9f8c6b5d-x2x4z", "glagent-production-7d9f8c6b5d-x2x4z", "pypi-mirror-0"]
)
def test_mask_preserves_pod_name_with_key_prefix(name):
    assert mask_secrets(name) == name
