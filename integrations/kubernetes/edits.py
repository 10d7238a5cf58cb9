"""Applies writes other than evictions. Each has a precondition, so a delayed or repeated write is harmless."""

import hashlib
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from graphs.masking import build_excerpt
from graphs.models.cluster import Target
from graphs.models.kubernetes.nodes import CORDON_ANNOTATION, NodeMetadata
from graphs.models.kubernetes.workloads import SCHEMAS_BY_KIND, AutoscalerObject
from graphs.models.writes import Edit, OperationState, OperationStatus, WriteResult
from integrations.kubernetes.api import Json, KubernetesApi, translate_parse_errors
from integrations.kubernetes.managed_fields import ManagedFieldsEntry, ManagedMeta
from integrations.kubernetes.reader import build_resource_path
from integrations.kubernetes.revisions import RevisionObject, diff_templates, normalize_template

FIELD_MANAGER = "triaged"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
MAX_ATTEMPTS = 5  # an autoscaler, or a node's kubelet, may write the object between the read and the patch
CLOCK_SKEW = timedelta(seconds=5)


@dataclass(frozen=True)
class ObjectEditor:
    """Applies `edit` for the workload `target`, and reads whether it is still applied."""

    api: KubernetesApi
    target: Target
    edit: Edit
    revisions: list[RevisionObject]  # needed only for an edit of the template

    async def apply_edit(self) -> WriteResult:
        item = await self._read_object()
        for _ in range(MAX_ATTEMPTS):
            if not item or not self._meets_precondition(item):
                return WriteResult(result="gone")
            with translate_parse_errors():
                content_type, patch = self._build_patch(item)
            patch_path = self._object_path + ("/scale" if self.edit.field == "replicas" else "")
            query = {"fieldManager": FIELD_MANAGER}
            response = await self.api.send_request("PATCH", patch_path, query, patch, content_type=content_type)
            if not 400 <= response.status < 500:
                response.require_success()
                return WriteResult(result="done")
            if response.status not in (404, 409, 422):
                break
            # A failed `test`, an invalid value and a policy denial all return 422. A reread distinguishes them.
            item = await self._read_object()
            with translate_parse_errors():
                if item and self._meets_precondition(item) and self._build_patch(item)[1] == patch:
                    break
        return WriteResult(result="failed", detail=response.message)

    async def read_state(self, since: datetime) -> OperationState:
        """Return the state of `self.edit`, with the field manager that overwrote it after `since`, if any."""
        if not (item := await self._read_object()):
            return OperationState(status="replaced")
        with translate_parse_errors():
            metadata, status = ManagedMeta.model_validate(item["metadata"]), self._get_status(item)
            entries = metadata.list_entries("spec", self.edit.field)
            markers = metadata.list_entries("metadata", "annotations", CORDON_ANNOTATION)
            writes = sorted((entry.manager, entry.time) for entry in [*entries, *markers])
            # A scale subresource write records no time, so use the generation. Template edits must ignore scaling.
            generation = metadata.generation if self.edit.field == "replicas" else None
            return OperationState(
                status=status,
                manager=None if status == "applied" else _find_last_manager(entries, since),
                version=hashlib.sha256(repr((generation, writes)).encode()).hexdigest()[:16],
            )

    @property
    def _object_path(self) -> str:
        if self.edit.field in ("template", "replicas"):
            return build_resource_path(SCHEMAS_BY_KIND[self.target.kind], self.target.namespace, self.target.name)
        if self.edit.field == "unschedulable":
            return build_resource_path(NodeMetadata, None, self.edit.name)
        return build_resource_path(AutoscalerObject, self.target.namespace, self.edit.name)

    async def _read_object(self) -> Json | None:
        """Return the object, or None if it was deleted or recreated with another uid."""
        item = await self.api.get_json(self._object_path)
        with translate_parse_errors():
            return item if item is not None and item["metadata"]["uid"] == self.edit.uid else None

    def _get_value(self, item: Json) -> Any:
        """Return the edited field's value in `item`. A template is normalized for comparison with `_resolve_value`."""
        value = item["spec"].get(self.edit.field, False)
        return normalize_template(value) if self.edit.field == "template" else value

    def _resolve_value(self, value: object) -> Any:
        """Return `value` unchanged, unless the edited field is the template. In that case `value` is a revision hash:
        return that revision's template, or None if the revision was deleted."""
        if self.edit.field != "template":
            return value
        return next((revision.template for revision in self.revisions if revision.hash == value), None)

    def _meets_precondition(self, item: Json) -> bool:
        edit = self.edit
        with translate_parse_errors():
            if edit.is_uncordon and item["metadata"].get("annotations", {}).get(CORDON_ANNOTATION) != self.target.path:
                return False
            before, after = self._resolve_value(edit.before), self._resolve_value(edit.after)
            return after is not None and self._get_value(item) == before

    def _get_status(self, item: Json) -> OperationStatus:
        value = self._get_value(item)
        if self.edit.field != "template":
            return self.edit.classify_value(value)
        if value == self._resolve_value(self.edit.after):
            return "applied"
        before = self._resolve_value(self.edit.before)
        return "reverted" if before and not diff_templates(before, value) else "replaced"

    def _build_patch(self, item: Json) -> tuple[str, Any]:
        """Return the content type and body of a patch that fails if the edited field changed after `item` was read."""
        edit, metadata = self.edit, item["metadata"]
        if edit.field == "unschedulable":
            annotations = {CORDON_ANNOTATION: self.target.path if edit.after else None}
            precondition = {"resourceVersion": metadata["resourceVersion"], "annotations": annotations}
            return MERGE_PATCH, {"metadata": precondition, "spec": {"unschedulable": edit.after}}
        # The API server's `test` compares strings in their escaped form, so it cannot compare two templates.
        if edit.field == "template":
            tested_path, tested_value = "/metadata/generation", metadata["generation"]
        else:
            tested_path, tested_value = f"/spec/{edit.field}", edit.before
        return JSON_PATCH, [
            {"op": "test", "path": "/metadata/uid", "value": edit.uid},
            {"op": "test", "path": tested_path, "value": tested_value},
            # Replace the whole template: a merge would keep the fields that the bad revision added.
            {"op": "replace", "path": f"/spec/{edit.field}", "value": self._resolve_value(edit.after)},
        ]


def _find_last_manager(entries: list[ManagedFieldsEntry], since: datetime) -> str | None:
    """Return the last manager in `entries`, other than triaged, that wrote after `since`, or None. An entry without a
    time, such as the scale subresource's, counts as written at `since`."""
    writes = [
        (datetime.fromisoformat(entry.time) if entry.time else since, entry.manager)
        for entry in entries
        if entry.manager not in ("", FIELD_MANAGER)
    ]
    latest = max((time for time, _ in writes), default=None)
    if not latest or latest < since - CLOCK_SKEW:
        return None
    # The API server records whole seconds, so several managers can share the latest time.
    return build_excerpt(" or ".join(sorted({manager for time, manager in writes if time == latest})), 200)
