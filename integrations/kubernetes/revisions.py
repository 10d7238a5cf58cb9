"""Reads a workload's revisions and diffs their pod templates. A diff never contains environment variable values."""

from collections.abc import Mapping
from typing import Any

from pydantic import AliasChoices, AliasPath, Field

from graphs.masking import mask_secrets
from graphs.models.cluster import Revision
from graphs.models.kubernetes.base import mask_label
from graphs.models.kubernetes.pods import HASH_LABELS, REVISION_LABELS
from integrations.kubernetes.api import Json
from integrations.kubernetes.managed_fields import ManagedObject
from integrations.kubernetes.templates import TemplateSpec, build_template

REVISION_ANNOTATIONS = ("deployment.kubernetes.io/revision", "rollout.argoproj.io/revision")
RESTART_ANNOTATION = "kubectl.kubernetes.io/restartedAt"
PROBES = frozendict(livenessProbe="liveness", readinessProbe="readiness", startupProbe="start-up")


class RevisionObject(ManagedObject):
    """A ReplicaSet or a ControllerRevision. Its template stays JSON, because a diff and a rollback need every field."""

    revision: int = 0
    raw_template: Json = Field(
        validation_alias=AliasChoices(AliasPath("data", "spec", "template"), AliasPath("spec", "template"))
    )

    @property
    def template(self) -> Json:
        return normalize_template(self.raw_template)

    @property
    def hash(self) -> str:
        """The value of the revision label on this revision's pods."""
        if self.owner and self.owner.kind == "StatefulSet":
            return mask_label(("controller-revision-hash", self.name))[1]
        return next(self.labels[key] for key in REVISION_LABELS if key in self.labels)

    @property
    def number(self) -> int:
        annotations = self.metadata.annotations
        return self.revision or next((int(annotations[key]) for key in REVISION_ANNOTATIONS if key in annotations), 0)


def build_revisions(items: list[RevisionObject]) -> list[Revision]:
    """Return `items` as `Revision` objects, oldest first, each with its differences from the newest."""
    items = sorted(items, key=lambda item: item.number)
    return [
        Revision(
            hash=item.hash,
            number=item.number,
            created_at=item.metadata.creation_timestamp,
            template=build_template(TemplateSpec.model_validate(item.template["spec"])),
            differences=tuple(diff_templates(item.template, items[-1].template)),
        )
        for item in items
    ]


def normalize_template(pod_template: Json) -> Json:
    """Return `pod_template` without the hash labels and null metadata fields that the controller added."""
    metadata = {key: value for key, value in pod_template.get("metadata", {}).items() if value is not None}
    metadata["labels"] = _omit_keys(metadata.get("labels", {}), *HASH_LABELS)
    return {"metadata": metadata, "spec": pod_template["spec"]}


def diff_templates(old: Json, new: Json) -> list[str]:
    """Describe the differences between `old` and `new`. The list is empty only if both produce the same pod."""
    metadata, specs = ([normalize_template(template)[key] for template in (old, new)] for key in ("metadata", "spec"))
    before, after = (
        {container["name"]: container for container in (*spec["containers"], *spec.get("initContainers", ()))}
        for spec in specs
    )
    changes = _diff_keys("container", dict.fromkeys(before), dict.fromkeys(after))
    for name in sorted(before.keys() & after.keys()):
        prefix = f"{name}: " if len(after) > 1 else ""
        changes += [prefix + text for text in _diff_containers(before[name], after[name])]
    schemas = [TemplateSpec.model_validate(spec) for spec in specs]
    changes += _diff_keys("config", *({item.name: None for item in spec.config_maps} for spec in schemas))
    changes += _diff_keys("config secret", *({item.name: None for item in spec.secrets} for spec in schemas))
    annotations = (_omit_keys(item.get("annotations", {}), RESTART_ANNOTATION) for item in metadata)
    changes += _diff_keys("annotation", *annotations)
    changes += _diff_keys("label", *(item["labels"] for item in metadata))
    changes += _diff_keys("field", *(_omit_keys(spec, "containers", "initContainers") for spec in specs))
    return list(map(mask_secrets, changes))


def _diff_containers(old: Json, new: Json) -> list[str]:
    changes = [f"image {old['image']} → {new['image']}"] if old["image"] != new["image"] else []
    changes += _diff_keys("env", *({env["name"]: env for env in container.get("env", ())} for container in (old, new)))
    for kind in ("requests", "limits"):
        before, after = (container.get("resources", {}).get(kind, {}) for container in (old, new))
        changed = sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
        changes += [f"{name} {kind[:-1]} {before.get(name, 'none')} → {after.get(name, 'none')}" for name in changed]
    probes = ({label: container[key] for key, label in PROBES.items() if key in container} for container in (old, new))
    other_fields = (_omit_keys(container, "image", "env", "resources", *PROBES) for container in (old, new))
    return changes + _diff_keys("probe", *probes) + _diff_keys("field", *other_fields)


def _diff_keys(label: str, old: Mapping[str, Any], new: Mapping[str, Any], /) -> list[str]:
    """Describe the keys that differ between `old` and `new`. Values are omitted because they may be secret."""
    changes = [f"{label} {name} removed" for name in old if name not in new]
    changes += [f"{label} {name} added" for name in new if name not in old]
    return changes + [f"{label} {name} changed" for name in new if name in old and old[name] != new[name]]


def _omit_keys(mapping: Json, *keys: str) -> Json:
    return {key: value for key, value in mapping.items() if key not in keys}
