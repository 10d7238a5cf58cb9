"""Connection settings and secret types shared by the HTTP backends."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from graphs.models.policy import Duration, SettingsSection

HEADER_VALUE_PATTERN = "[ -~]+"
LABEL_NAME_PATTERN = r"[a-zA-Z_][a-zA-Z0-9_]*"


def _strip_whitespace(value: object) -> object:
    return (str(value).strip() or None) if isinstance(value, str | int) else value


def _validate_header_value(value: str | SecretStr | None) -> str | SecretStr | None:
    """Return `value`, or raise `ValueError` unless it is one line of ASCII. The HTTP client's own error message would
    include the token."""
    text = value.get_secret_value() if isinstance(value, SecretStr) else value
    if text and not re.fullmatch(HEADER_VALUE_PATTERN, text):
        raise ValueError("write one line of ASCII characters")
    return value


LabelName = Annotated[str, Field(pattern=f"^{LABEL_NAME_PATTERN}$")]
Secret = Annotated[SecretStr | None, BeforeValidator(_strip_whitespace)]
HeaderSecret = Annotated[Secret, AfterValidator(_validate_header_value)]
HeaderText = Annotated[str | None, BeforeValidator(_strip_whitespace), AfterValidator(_validate_header_value)]


class BackendSettings(SettingsSection):
    """Timeout and authentication settings for the log, trace and Alertmanager backends."""

    timeout: Duration = Field(timedelta(seconds=3), description="The total timeout of all the requests in one lookup")
    tenant: HeaderText = Field(None, description="Sent as `X-Scope-OrgID`")
    token: HeaderSecret = Field(None, description="Sent as a bearer token")

    def build_headers(self) -> dict[str, str]:
        """Return the request headers, with lowercase names."""
        headers = {"accept": "application/json"}
        if self.tenant:
            headers["x-scope-orgid"] = self.tenant
        if self.token:
            headers["authorization"] = f"Bearer {self.token.get_secret_value()}"
        return headers
