from typing import Literal, NamedTuple


class DoctorResult(NamedTuple):
    """The result of one check. `level` is `off` if disabled, `warn` if degraded or unchecked, `fail` if broken."""

    level: Literal["ok", "off", "warn", "fail"]
    subject: str
    text: str
    remedy: str = ""
