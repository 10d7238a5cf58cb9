"""Serializes checkpoints without module paths, and rejects a stored model with an unknown or missing field."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.types import Interrupt, Overwrite, Send
from pydantic import BaseModel

from graphs.models.cluster import Workload
from graphs.models.diagnosis import Diagnosis, HostCheck, HostTask, Observations, Verdict
from graphs.models.fix import ClusterChange, Decision, InterruptPayload, Plan, VerificationResult, Wave
from graphs.models.run import Outcome, RunRequest, TargetResolution, TimelineEntry
from graphs.models.upgrade import FORMAT_VERSION, upgrade_fields

# The keys are stored. A class can move or be renamed as long as its key stays.
CHECKPOINT_TYPES: frozendict[str, type[BaseModel]] = frozendict(
    ClusterChange=ClusterChange,
    Decision=Decision,
    Diagnosis=Diagnosis,
    HostCheck=HostCheck,
    HostTask=HostTask,
    InterruptPayload=InterruptPayload,
    Observations=Observations,
    Outcome=Outcome,
    Plan=Plan,
    RunRequest=RunRequest,
    TargetResolution=TargetResolution,
    TimelineEntry=TimelineEntry,
    Verdict=Verdict,
    VerificationResult=VerificationResult,
    Wave=Wave,
    Workload=Workload,
)
_TYPE_NAMES = frozendict({model: name for name, model in CHECKPOINT_TYPES.items()})


class CheckpointSerializer:
    """Wraps `JsonPlusSerializer`, and encodes pydantic models as a type key, a format version and JSON.

    `JsonPlusSerializer` alone stores module paths, and loads an invalid model as a dict or without validation.
    """

    def __init__(self) -> None:
        self._serializer = JsonPlusSerializer(allowed_msgpack_modules=None)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        return self._serializer.dumps_typed(_encode_models(obj))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return _decode_models(self._serializer.loads_typed(data))


def _encode_models(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return {"$type": _TYPE_NAMES[type(value)], "version": FORMAT_VERSION, "fields": value.model_dump(mode="json")}
    return _map_children(_encode_models, value)


def _decode_models(value: Any) -> Any:
    if not (isinstance(value, dict) and "$type" in value):
        return _map_children(_decode_models, value)
    type_name, version = value["$type"], value["version"]
    if type_name not in CHECKPOINT_TYPES or version > FORMAT_VERSION:
        raise ValueError(f"The checkpoint contains an unsupported type: {type_name}, format version {version}")
    model = CHECKPOINT_TYPES[type_name].model_validate(upgrade_fields(type_name, value["fields"], version))
    if missing_fields := sorted(set(find_missing_fields(model))):
        raise ValueError(f"The checkpoint's {type_name} lacks the fields {', '.join(missing_fields)}")
    return model


def _map_children(function: Callable[[Any], Any], value: Any) -> Any:
    """Return a copy of the container `value` with `function` applied to its items. Return any other value as it is."""
    match value:
        case dict():
            return {key: function(item) for key, item in value.items()}
        case list() | tuple():
            return [function(item) for item in value]
        case Interrupt() | Overwrite():
            value = copy(value)
            value.value = function(value.value)
        case Send():
            value = copy(value)
            value.arg = function(value.arg)
    return value


def find_missing_fields(value: Any) -> Iterator[str]:
    """Yield `Class.field` for each field in `value` that is always dumped but was filled with its default."""
    match value:
        case BaseModel():
            for name, field in type(value).model_fields.items():
                if name in value.model_fields_set:
                    yield from find_missing_fields(getattr(value, name))
                elif not (field.exclude or field.exclude_if):
                    yield f"{type(value).__name__}.{name}"
        case dict() | list() | tuple():
            for item in value.values() if isinstance(value, dict) else value:
                yield from find_missing_fields(item)
