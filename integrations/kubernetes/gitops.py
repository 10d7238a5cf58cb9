"""Detects the GitOps controller that syncs an object, and whether it reverts edits."""

import json
from collections.abc import Collection
from typing import Annotated

from pydantic import AliasChoices, AliasPath, Field

from graphs.masking import mask_secrets
from graphs.models.controllers import Application, GitOps
from graphs.models.kubernetes import KubernetesObject, KubernetesSchema, MaskedText
from graphs.models.kubernetes.base import NULL_AS_EMPTY, read_nested
from integrations.kubernetes.managed_fields import ManagedMeta

FLUX_PREFIX = "kustomize.toolkit.fluxcd.io"
HELM_PREFIX = "helm.toolkit.fluxcd.io"
LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"
EDITED_FIELDS = ("template", "replicas", "minReplicas", "maxReplicas")
OPTIONAL_FIELDS = ("replicas", "minReplicas")  # a manifest may omit them
ARGO_MANAGERS = ("argocd-controller", "argocd-application-controller")
REPOSITORY_PATHS = AliasChoices(AliasPath("spec", "source", "repoURL"), AliasPath("spec", "sources", 0, "repoURL"))


class IgnoreRule(KubernetesSchema):
    """Exempts `paths` from drift correction. Flux nests the other fields under `target`, and Argo CD does not."""

    paths: tuple[str, ...] = Field((), validation_alias=AliasChoices("paths", "jsonPointers"))
    kind: str = read_nested("", "target", "kind")
    name: str = read_nested("", "target", "name")
    namespace: str = read_nested("", "target", "namespace")
    label_selector: str | None = read_nested(None, "target", "labelSelector")
    annotation_selector: str | None = read_nested(None, "target", "annotationSelector")

    def matches_object(self, gitops: GitOps) -> bool:
        """Return whether this rule applies to the object of `gitops`. A rule with a pattern or a selector is treated as
        not matching, which errs towards refusing the edit."""
        return (
            self.kind in ("", "*", gitops.object_kind)
            and self.name in ("", "*", gitops.object_name)
            and self.namespace in ("", "*", gitops.object_namespace)
            and self.label_selector is None
            and self.annotation_selector is None
        )


IgnoreRules = Annotated[tuple[IgnoreRule, ...], NULL_AS_EMPTY]


class ArgoApplication(KubernetesObject, api_version="argoproj.io/v1alpha1", plural="applications", is_custom=True):
    is_automated: bool | None = read_nested(None, "spec", "syncPolicy", "automated", "enabled")
    self_heals: bool | None = read_nested(None, "spec", "syncPolicy", "automated", "selfHeal")
    ignore_rules: IgnoreRules = read_nested((), "spec", "ignoreDifferences")
    commit: MaskedText = read_nested("", "status", "sync", "revision")
    repository: MaskedText = Field("", validation_alias=REPOSITORY_PATHS)


class Kustomization(KubernetesObject, api_version=f"{FLUX_PREFIX}/v1", plural="kustomizations", is_custom=True):
    is_suspended: bool = read_nested(False, "spec", "suspend")
    ignore_rules: IgnoreRules = read_nested((), "spec", "ignore")


class HelmRelease(Kustomization, api_version=f"{HELM_PREFIX}/v2", plural="helmreleases", is_custom=True):
    drift_mode: str = read_nested("", "spec", "driftDetection", "mode")
    ignore_rules: IgnoreRules = read_nested((), "spec", "driftDetection", "ignore")


def detect_gitops(kind: str, metadata: ManagedMeta) -> GitOps | None:
    """Return the controller that syncs the object of `kind` with `metadata`, if any."""
    labels, annotations = metadata.labels, metadata.annotations
    options = {key: value.lower() for key, value in {**labels, **annotations}.items()}
    reference = {"object_kind": kind, "object_namespace": metadata.namespace, "object_name": metadata.name}

    def build_gitops(tool: str, name: str, managers: Collection[str], **fields: object) -> GitOps:
        unmanaged = _find_unmanaged_fields(metadata, managers)
        # Once another manager takes over a server-side applied field, it is unknown whether Git sets that field.
        if _is_applied_by(metadata, managers, "spec"):
            contested = tuple(field for field in unmanaged if metadata.list_entries("spec", field))
            unmanaged = tuple(field for field in unmanaged if field not in contested)
            fields["contested_fields"] = contested
        return GitOps.model_validate({"tool": tool, "name": name, "unmanaged_fields": unmanaged, **reference, **fields})

    # Argo CD writes an Application outside its own namespace as namespace_name.
    if tracking_id := annotations.get("argocd.argoproj.io/tracking-id"):
        return build_gitops("Argo CD", mask_secrets(tracking_id.partition(":")[0]).rpartition("_")[2], ARGO_MANAGERS)
    is_disabled = options.get(f"{FLUX_PREFIX}/reconcile") == "disabled"
    is_skipped = is_disabled or options.get(f"{FLUX_PREFIX}/ssa") in ("ifnotpresent", "ignore")
    if (name := labels.get(f"{FLUX_PREFIX}/name")) and not is_skipped:
        return build_gitops("Flux", name, ["kustomize-controller"], namespace=labels.get(f"{FLUX_PREFIX}/namespace"))
    if name := labels.get(f"{HELM_PREFIX}/name"):
        ignored = EDITED_FIELDS if options.get(f"{HELM_PREFIX}/driftDetection") == "disabled" else ()
        namespace = labels.get(f"{HELM_PREFIX}/namespace")
        return build_gitops("Flux Helm", name, ["helm-controller"], namespace=namespace, ignored_fields=ignored)
    if name := labels.get("argocd.argoproj.io/instance") or labels.get("app.kubernetes.io/instance"):
        is_written_by_argo = any(entry.manager in ARGO_MANAGERS for entry in metadata.list_entries())
        is_confirmed = "argocd.argoproj.io/instance" in labels or is_written_by_argo
        return build_gitops("Argo CD", name.rpartition("_")[2], ARGO_MANAGERS, is_confirmed=is_confirmed)
    return None


def _is_applied_by(metadata: ManagedMeta, managers: Collection[str], *field_path: str) -> bool:
    return any(entry.manager in managers and entry.operation == "Apply" for entry in metadata.list_entries(*field_path))


def _find_unmanaged_fields(metadata: ManagedMeta, managers: Collection[str]) -> tuple[str, ...]:
    """Return the optional fields that the manifest applied by one of `managers` appears to omit."""
    if _is_applied_by(metadata, managers, "spec"):
        return tuple(field for field in OPTIONAL_FIELDS if not _is_applied_by(metadata, managers, "spec", field))
    try:
        spec = json.loads(metadata.annotations[LAST_APPLIED_ANNOTATION])["spec"]
        return tuple(field for field in OPTIONAL_FIELDS if spec.get(field) is None)
    except KeyError, ValueError, TypeError, AttributeError:  # absent, or overwritten with other text
        return ()


def build_application(gitops: GitOps, item: ArgoApplication | Kustomization) -> Application:
    """Return the sync policy that `item` has for the object of `gitops`."""
    paths = {path for rule in item.ignore_rules if rule.matches_object(gitops) for path in rule.paths}
    ignored_fields = tuple(field for field in EDITED_FIELDS if paths & {"", "/spec", f"/spec/{field}"})
    if isinstance(item, Kustomization):
        self_heals = not item.is_suspended and (not isinstance(item, HelmRelease) or item.drift_mode == "enabled")
        return Application(name=item.name, self_heals=self_heals, ignored_fields=ignored_fields)
    return Application(
        name=item.name,
        self_heals=bool(item.self_heals) and item.is_automated is not False,
        repository=item.repository,
        commit=item.commit,
        ignored_fields=ignored_fields,
    )
