"""Generates the tables of docs/settings.md from the models: `python -m bot.settings.page docs/settings.md`."""

import re
import sys
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel, SecretStr

from bot.settings.keys import SettingKey, iter_setting_keys

# A table's marker lists its top-level keys. `*` matches the keys that no marker lists.
TABLE_PATTERN = re.compile(r"(<!-- keys: (.*?) -->\n)(?:\|.*\n)*")


def iter_documented_keys() -> Iterator[SettingKey]:
    """Yield one key per table row. A section is a single row if it was already listed or has no field descriptions."""
    listed_sections: set[type[BaseModel]] = set()
    collapsed_prefix: tuple[str, ...] = ()
    for key in iter_setting_keys():
        if collapsed_prefix and key.path[: len(collapsed_prefix)] == collapsed_prefix:
            continue
        fields = key.section.model_fields.values() if key.section else ()
        if key.section and key.section not in listed_sections and any(field.description for field in fields):
            listed_sections.add(key.section)
        elif key.field.description or not key.section:
            collapsed_prefix = key.path
            yield key


def fill_tables(page: str) -> str:
    listed_names = {name for table in TABLE_PATTERN.finditer(page) for name in table[2].split()}

    def render_table(match: re.Match[str]) -> str:
        lines = [
            f"| `{key}` | {_format_default(key)} | {(key.field.description or '').rstrip('.')} |\n"
            for name in match[2].split()
            for key in iter_documented_keys()
            if name == (key.path[0] if key.path[0] in listed_names else "*")
        ]
        return "".join([match[1], "| Key | Default | Meaning |\n|---|---|---|\n", *lines])

    return TABLE_PATTERN.sub(render_table, page)


def _format_default(key: SettingKey) -> str:
    value = key.field.get_default(call_default_factory=True)
    if isinstance(value, BaseModel):
        return ""
    is_inherited = key.path[0] in ("namespaces", "services")
    return "" if is_inherited or key.field.is_required() or value in (None, "", (), {}) else f"`{_format_value(value)}`"


def _format_value(value: object) -> str:
    match value:
        case timedelta():
            seconds = value.total_seconds()
            for unit, unit_seconds in {"d": 86_400, "h": 3600, "m": 60}.items():
                if seconds % unit_seconds == 0:
                    return f"{seconds / unit_seconds:g}{unit}"
            return f"{seconds:g}s"
        case bool():
            return str(value).lower()
        case float() if 0 < value < 1:
            return f"{value * 100:g}%"
        case tuple():
            return f"[{', '.join(map(_format_value, value))}]"
        case SecretStr():
            return str(value.get_secret_value())
    return str(value)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(fill_tables(path.read_text("utf-8")), "utf-8")
