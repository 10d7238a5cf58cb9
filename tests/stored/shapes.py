"""Describes the fields of every stored model, without class names or module paths."""

from typing import Annotated, Literal, TypeAliasType, get_args, get_origin

from pydantic import BaseModel

from bot.models.records import FixPauseRecord
from bot.store.schema import JsonModelType, metadata
from graphs.incident.serializer import CHECKPOINT_TYPES
from graphs.models.recording import Recording
from graphs.models.upgrade import FORMAT_VERSION
from graphs.models.writes import ClusterFixPause
from tests.stored import DIRECTORY

SHAPE_FILE = DIRECTORY / f"format-{FORMAT_VERSION}-fields.txt"
ROOTS = {
    **CHECKPOINT_TYPES,
    **{
        str(column): column.type.model
        for table in metadata.sorted_tables
        for column in table.columns
        if isinstance(column.type, JsonModelType)
    },
    "recording": Recording,
    "marks.pauses": FixPauseRecord,
    "lease.pause": ClusterFixPause,
}


def describe_stored_fields():
    """Return the line `PATH: TYPE` for each stored field, and `PATH = VALUE` for each value of a `Literal`."""
    lines, first_paths = [], {}

    def describe_type(annotation, path):
        origin, arguments = get_origin(annotation), get_args(annotation)
        if isinstance(annotation, TypeAliasType) and annotation.__module__.startswith(("bot", "graphs")):
            return describe_type(annotation.__value__, path)
        if isinstance(origin, TypeAliasType) and origin.__module__.startswith(("bot", "graphs")):
            return describe_type(origin.__value__[arguments], path)
        if origin is Annotated:
            return describe_type(arguments[0], path)
        if origin is Literal:
            lines.extend(f"{path} = {value!r}" for value in arguments)
            return "Literal"
        if origin:
            return f"{origin.__name__}[{', '.join(describe_type(argument, path) for argument in arguments)}]"
        if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
            return getattr(annotation, "__name__", "...")
        if annotation not in first_paths:
            first_paths[annotation] = path
            for name, field in sorted(annotation.model_fields.items()):
                if not field.exclude:
                    lines.append(f"{path}.{name}: {describe_type(field.annotation, f'{path}.{name}')}")
        return f"<{first_paths[annotation]}>"

    for name, model in sorted(ROOTS.items()):
        lines.append(f"{name}: {describe_type(model, name)}")
    return set(lines)
