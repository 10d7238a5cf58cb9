"""Enumerates the settings keys from the pydantic models."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from bot.settings import Settings

NAME_PLACEHOLDER = "NAME"


class SettingKey(NamedTuple):
    path: tuple[str, ...]  # contains NAME_PLACEHOLDER where the user chooses the name
    field: FieldInfo
    section: type[BaseModel] | None  # the model that defines the nested keys

    def __str__(self) -> str:
        return ".".join(self.path)


def iter_setting_keys(model: type[BaseModel] = Settings, prefix: tuple[str, ...] = ()) -> Iterator[SettingKey]:
    for name, field in model.model_fields.items():
        section, placeholders = _find_section_model(field.annotation)
        yield SettingKey((*prefix, name), field, section)
        if section:
            yield from iter_setting_keys(section, (*prefix, name, *placeholders))


def fill_placeholders(key: SettingKey, path: Sequence[str]) -> tuple[str, ...]:
    """Return `key.path` with each placeholder replaced by the name at the same index of `path`."""
    names = path[:-1] if path[0] == key.path[0] else ()
    return tuple(
        names[index] if part == NAME_PLACEHOLDER and index < len(names) else part for index, part in enumerate(key.path)
    )


def _find_section_model(annotation: Any) -> tuple[type[BaseModel] | None, tuple[str, ...]]:
    """Return the model inside `annotation`, if any, and one placeholder per enclosing collection."""
    origin = get_origin(annotation)
    if not origin and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, ()
    for type_argument in get_args(annotation):
        section, placeholders = _find_section_model(type_argument)
        if section:
            is_collection = isinstance(origin, type) and issubclass(origin, Mapping | Sequence)
            return section, (NAME_PLACEHOLDER, *placeholders) if is_collection else placeholders
    return None, ()
