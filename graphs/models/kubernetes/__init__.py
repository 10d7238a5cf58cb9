"""Partial schemas of Kubernetes JSON. Declaring a `KubernetesObject` is enough for `KubernetesReader` to read it."""

from graphs.models.kubernetes.base import (
    KubernetesObject,
    KubernetesSchema,
    ListQuery,
    MaskedLabels,
    MaskedText,
    ObjectStatus,
    read_nested,
)

__all__ = [
    "KubernetesObject",
    "KubernetesSchema",
    "ListQuery",
    "MaskedLabels",
    "MaskedText",
    "ObjectStatus",
    "read_nested",
]
