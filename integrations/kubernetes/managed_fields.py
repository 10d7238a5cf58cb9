"""Metadata with `managedFields`, in which the API server records who last wrote each field, and when."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from graphs.models.kubernetes import KubernetesObject, KubernetesSchema
from graphs.models.kubernetes.base import ObjectMeta


class ManagedFieldsEntry(KubernetesSchema):
    manager: str = ""
    operation: str = ""
    subresource: str = ""
    time: str = ""  # empty for a write through the scale subresource
    fields_v1: Mapping[str, Any] = frozendict()

    def owns_field(self, *field_path: str) -> bool:
        """Return whether this entry's manager owns all or part of the field at `field_path`."""
        fields: Any = self.fields_v1
        for name in field_path:
            if (fields := fields.get(f"f:{name}")) is None:
                return False
        return self.subresource != "status"


class ManagedMeta(ObjectMeta):
    """Object metadata with managed fields. Never store an instance, because `annotations` is not masked."""

    annotations: Mapping[str, str] = frozendict()
    generation: int | None = None
    resource_version: str = ""
    managed_fields: tuple[ManagedFieldsEntry, ...] = ()

    def list_entries(self, *field_path: str) -> list[ManagedFieldsEntry]:
        return [entry for entry in self.managed_fields if entry.owns_field(*field_path)]

    def get_change_time(self, *field_path: str) -> datetime:
        """Return an upper bound on the time at which the field at `field_path` was last written."""
        times = (datetime.fromisoformat(entry.time) for entry in self.list_entries(*field_path) if entry.time)
        return max(filter(None, (self.creation_timestamp, *times)))


class ManagedObject(KubernetesObject):
    metadata: ManagedMeta

    @property
    def managed_by(self) -> str | None:
        return f"{self.owner.kind} {self.owner.name}" if self.owner else None
