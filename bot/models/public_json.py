"""The documented JSON keys of the models that commands print and the audit log stores."""

from collections.abc import Mapping
from typing import Any, overload

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from bot.models.incident import AffectedService
from bot.models.records import AuditEntry
from graphs.models.calls import Origin
from graphs.models.cluster import Log, Target
from graphs.models.diagnosis import Claim, Gap, Snapshot, Suspect, Symptom
from graphs.models.fix import ClusterChange, Decision, Person, Plan
from graphs.models.inspection import Concern, Inspection
from graphs.models.run import Alert, Outcome, TimelineEntry
from graphs.models.writes import Edit

# Each word is `key` or `key=attribute`. Users parse these keys, so a renamed attribute keeps its key.
PUBLIC_KEYS: Mapping[type[BaseModel], str] = frozendict(
    {
        AffectedService: "name target path alerts recovered",
        Alert: "fingerprint starts_at start_is_known ends_at firing labels source summary url runbook dashboard",
        AuditEntry: "at kind text by cluster target incident run details",
        Claim: "text source at url",
        ClusterChange: "wave name uid at result detail logs_saved edit field_version",
        Concern: "check target subject text evidence next_step urgency due_at",
        Decision: "kind at by first=first_approver only=selected_pod_uids",
        Edit: "field name uid before after text",
        Gap: "what reason",
        Inspection: "at extent workloads concerns ignored gaps checked unchecked undecided",
        Log: "pod container previous text",
        Origin: "name target path",
        Outcome: "kind at detail",
        Person: "id=qualified_id name",
        Plan: "action cluster workload_uid revision edit pods left_out=excluded_pods convicted_by=trigger_symptoms "
        "label warning notes undo expires_at approvals",
        Snapshot: "at ready desired seconds requests error_ratio mean_latency",
        Suspect: "name uid node symptoms logs=log_refs",
        Symptom: "kind text",
        Target: "namespace kind name",
        TimelineEntry: "at text",
    }
)


@overload
def dump_public_json(value: BaseModel | Mapping[str, Any]) -> dict[str, Any]: ...
@overload
def dump_public_json(value: object) -> Any: ...
def dump_public_json(value: object) -> Any:
    """Return `value` as JSON data in which each model has its `PUBLIC_KEYS`. Raise `KeyError` for an unlisted model."""
    match value:
        case BaseModel():
            words = (word.partition("=") for word in PUBLIC_KEYS[type(value)].split())
            return {key: dump_public_json(getattr(value, attribute or key)) for key, _, attribute in words}
        case dict():
            return {key: dump_public_json(item) for key, item in value.items()}
        case list() | tuple():
            return [dump_public_json(item) for item in value]
        case frozenset():
            return sorted(value)
    return to_jsonable_python(value, inf_nan_mode="null")
