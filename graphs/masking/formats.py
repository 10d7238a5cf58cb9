"""Masks secrets that are recognised by their format: private keys, URL userinfo, command lines and vendor tokens."""

import re

from graphs.masking.registry import MASK

_QUOTE = r"""(?:\\{0,7}["']|%22|&quot;)"""
_URL_USER = r":(?:\\?/){2}[^\s:/\"\[]{0,200}+"  # may be an email address
_URL_PASSWORD = r"(?:(?!:\\?/\\?/)[^\s\"]){1,4000}(?=@(?!sha256:))"
_DATABASE = r"\b(?:postgres(?:ql)?|mysql|mariadb|mongodb(?:\+srv)?|rediss?|amqps?)"

# Each pattern has hint substrings, one of which occurs in any match; checking them first is much faster on a clean log.
# Group 1 is preserved. No pattern scans an unbounded range twice, so matching is linear.
_PATTERNS = [
    (hints.split(), re.compile(pattern))
    for hints, pattern in (
        # Private keys: complete, with the start truncated by a log tail, and in base64.
        ("-----begin", r"(?s)()-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,6}-----.*?(?:-----END [A-Z ]{0,40}-----|\Z)"),
        ("-----end", r"(?s)\A().{0,13000}?-----END [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,6}-----"),
        ("ls0tls1crudjti", r"()LS0tLS1CRUdJTi[\w+/=]+"),
        # Addresses and connection strings. The host is preserved, because it identifies what failed.
        ("@", rf"({_URL_USER}:)(?!\d{{1,5}}/){_URL_PASSWORD}"),
        # Outside HTTP, a path contains no @, so digits and a slash are part of the password and not a port.
        ("@", rf"((?<!http)(?<!https)(?<!ws)(?<!wss)(?<!oci){_URL_USER}:)(?=\d{{1,5}}/){_URL_PASSWORD}"),
        # No scheme. An image's digest is not a host and a port.
        ("@", r"((?<![\w./:@-])[\w.-]{1,64}+:)(?!//)[^\s:/\"'=,]{1,200}(?=@(?!sha256:)[\w.-]{1,200}+(?::\d|/\w))"),
        ("@", r"(://)[\w.~%+=-]{20,}+(?=(?::\[masked\]|:)?@)"),  # a token as the user name
        ("%40", r"(?i)(%3A%2F%2F[\w.~-]{0,200}%3A)(?:(?!%3A%2F%2F)[\w.~%+!*-]){1,4000}(?=%40)"),
        (
            "postgres mysql mariadb mongodb redis amqp",  # cut off before the @
            rf"(?m)({_DATABASE}://[\w.-]{{0,200}}:)(?!\d{{1,5}}\b)[^\s@/]{{1,200}}+$",
        ),
        ("@tcp( @unix(", r"(:)[^\s:]{1,200}(?=@(?:tcp|unix)\()"),
        ("jdbc:oracle", r"(?i)(jdbc:oracle:\w{1,10}:\w{1,128}/)[^\s@]{1,200}+(?=@)"),
        ("password= pwd=", r"""(?i)(;[ ]?(?:password|pwd)=)[^;=\n"'{]{1,200}+(?=;)"""),  # ADO allows spaces
        ("sig= signature=", r"(?i)((?:[?&;]|\\u0026)(?:x-amz-|x-goog-)?sig(?:nature)?=)[\w%+/=.~-]{8,}"),
        ("key= code= auth=", r"(?i)((?:[?&]|\\u0026)(?:key|code|auth)=)[\w%+/=.~-]{20,}"),
        (
            "hooks.slack webhook",
            r"(hooks\.slack\.com/|discord(?:app)?\.com/api/webhooks/|\.webhook\.office\.com/)[\w/@-]+",
        ),
        # Headers.
        ("bearer", r"(?i)(\bbearer(?:\s{1,3}|%20))(?!(?:authentication|authorization)\b)[\w.~+/=%-]{8,}"),
        ("basic", r"(\b[Bb]asic )(?=[A-Za-z0-9+/]{1,40}?[A-Z0-9=])[A-Za-z0-9+/]{11,}+={0,2}"),
        ('auth" auth\\', rf"(\bauth{_QUOTE}: ?{_QUOTE})[\w+/=]{{12,}}"),  # a registry login
        # Commands whose option or argument has no secret-like name.
        ("curl", r"""(\bcurl\b[^\n]{0,200}? (?:-u|--user)[ =]?["']?[^\s:]{1,100}:)[^\s"']+"""),
        ("mysql", r"(\bmysql\w{0,10} [^\n]{0,200}?(?<= )-p)\S+"),
        ("redis-cli valkey-cli", r"(\b(?:redis|valkey)-cli\b[^\n]{0,200}? -a )\S+"),
        (
            "sshpass login mongo sqlcmd",
            r"(\b(?:sshpass|(?:docker|podman|registry|az|oc) login|mongo(?:sh|dump|restore)?(?= -)|sqlcmd)\b"
            r"[^\n]{0,200}?(?<= )-[pP] )(?!\d{1,5}\b)\S+",
        ),
        ("alias", r"(\bmc alias set(?: --\S{1,40}+){0,4}(?: \S{1,200}+){3} )\S+"),  # MinIO: alias, URL, user, password
        ("identified", r"""(?i)(\bidentified (?:with \w{1,40} )?by )(?:'[^'\n]*+'?|"[^"\n]*+"?)"""),
        ("auth", r"""(\bAUTH"? "?(?:PLAIN |LOGIN |[a-z]{1,30}"? "?)?)(?=[^\s"]{0,60}?[\d=])[^\s"]{6,}+"""),
        (
            "valid",  # the value comes first
            r"""(?i)(["'`])[^\s"'`]{6,500}+"""
            r"""(?=["'`] is (?:not a valid|an invalid) (?:\w{1,20} )?(?:password|token|api.key))""",
        ),
        # Keys with a known format.
        ("eyj", r"()(?:(?<![\w-])|(?<=%3D))eyJ[\w-]{8,}+\.[\w-]{8,}+(?:\.[\w-]*+)*+"),
        (
            "xox xapp- ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- k_live_ k_test_ whsec_ aiza ya29. glsa_ dckr_pat_",
            r"()\b(?:(?:xoxe\.)?xox[a-z]-|xapp-\d-|gh[pousr]_|github_pat_|glpat-|[sr]k_(?:live|test)_|whsec_|AIza|ya29\.|glsa_"
            r"|dckr_pat_)[\w-]{10,}+(?:\.[\w-]++)*+",
        ),
        ("hvs. npm_ hf_ dop_v1_ shpat_", r"()\b(?:hvs\.|npm_|hf_|dop_v1_|shpat_)[A-Za-z0-9]{24}[\w-]*"),
        (
            "gldt- glrt- glptt- glcbt- gloas- glsoat- glft- glimt- glagent- gocspx- glc_ pypi-",
            r"()(?<![\w-])(?:gl(?:dt|rt|ptt|cbt|oas|soat|ft|imt|agent)-|GOCSPX-|glc_|pypi-(?=AgE))"
            r"(?=[\w-]{0,40}?[A-Z])[\w.+/=-]{20,}",
        ),
        ("gsk_ xai- pplx- r8_ lsv2_", r"()\b(?:gsk_|xai-|pplx-|r8_|lsv2_(?:pt|sk)_)[A-Za-z0-9]{32}\w*"),
        (":aa", r"((?:\b|bot)\d{6,12}:)AA[\w-]{30,}"),  # Telegram
        ("absk", r"()\bABSK[A-Za-z0-9+/]{40,}={0,2}"),  # Bedrock
        ("q~", r"()(?<![\w~.-])[\w~.-]{3}\dQ~[\w~.-]{31,}"),  # an Azure client secret
        ("ltai", r"()\bLTAI[A-Za-z0-9]{12,20}\b"),  # Alibaba Cloud
        ("age-secret-key-", r"()\bAGE-SECRET-KEY-1[0-9A-Z]+"),
        ("sg.", r"()\bSG\.[\w-]{22}\.[\w-]+"),
        ("sk-", r"()(?<![\w-])sk-(?=[\w-]{0,40}?(?:[A-Z]|\w{24}))[\w-]{32,}"),  # but not the pod sk-learn-api-…
        ("akia asia", r"()\b(?:AKIA|ASIA)[0-9A-Z]{16}\b"),
    )
]
FORMAT_HINTS = frozenset(hint for hints, _ in _PATTERNS for hint in hints)


def mask_known_formats(text: str, found_hints: set[str]) -> str:
    """Mask the known secret formats in `text`. `found_hints` are the members of `FORMAT_HINTS` that occur in `text`."""
    for hints, pattern in _PATTERNS:
        if not found_hints.isdisjoint(hints):
            text = pattern.sub(rf"\1{MASK}", text)
    return text
