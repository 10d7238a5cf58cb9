"""The base classes of Kubernetes schemas, and the structures that all kinds share."""

import re
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import (
    AfterValidator,
    AliasGenerator,
    AliasPath,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
    field_validator,
)
from pydantic.alias_generators import to_camel

from graphs.errors import NotAllowedError
from graphs.masking import mask_secrets, mask_selector_value
from graphs.models.base import Model
from graphs.models.cluster import Requirement, Selector

RESOURCE_PATTERN = re.compile(r"([a-z0-9.-]+/)?v[a-z0-9]+ [a-z0-9-]+")
MASKED_VALUE_PREFIX = "[masked "  # no valid label value contains a bracket
NULL_AS_EMPTY = BeforeValidator(lambda items: items or ())  # for the lists that Kubernetes writes as null when empty


@lru_cache(maxsize=4096)
def mask_label(label: tuple[str, str]) -> tuple[str, str]:
    """Return the (key, value) pair `label` with its value masked. An already masked `label` is returned unchanged.

    Selector values are masked in the same way, so selectors still match.
    """
    key, value = label
    is_masked = value.startswith(MASKED_VALUE_PREFIX) and len(value) == len("[masked 0000]")
    return label if is_masked else (key, mask_selector_value(key, value))


def _mask_label_values(labels: Mapping[str, str]) -> dict[str, str]:
    return dict(map(mask_label, labels.items()))


# These field types mask secrets during validation, so that a schema never holds the original text.
MaskedText = Annotated[str, AfterValidator(mask_secrets)]
MaskedLabels = Annotated[Mapping[str, str], AfterValidator(_mask_label_values), PlainSerializer(dict)]


def read_nested(default: object, key: str, *path: str) -> Any:
    """Return a pydantic field that is read from the nested keys `key` and `path`, or is `default` if one is absent."""
    return Field(default, validation_alias=AliasPath(key, *path))


class KubernetesSchema(Model):
    """A part of a Kubernetes object. Fields are read from their camelCase names, and undeclared ones are dropped."""

    model_config = ConfigDict(
        alias_generator=AliasGenerator(validation_alias=to_camel),
        validate_by_name=True,  # a dump has the field names
        extra="ignore",
        coerce_numbers_to_str=True,
    )


class ObjectReference(KubernetesSchema):
    kind: str
    name: str


class OwnerReference(ObjectReference):
    controller: bool = False


class ObjectMeta(KubernetesSchema):
    """The metadata of an object, without `annotations`, because an annotation can hold the whole manifest."""

    name: str
    uid: str
    namespace: str = ""  # empty for a cluster-scoped object
    labels: MaskedLabels = frozendict()
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class KubernetesObject(KubernetesSchema):
    """The schema of one kind, such as `class Claim(KubernetesObject, api_version="v1", plural="...")`.

    A subclass inherits the resource of its base. If `metadata` is the only field, only metadata is requested.
    """

    api_version: ClassVar[str]
    api_group: ClassVar[str]  # empty for the core group
    plural: ClassVar[str]
    kind: ClassVar[str]  # needed only by the kinds of an owner chain
    is_namespaced: ClassVar[bool]
    is_custom: ClassVar[bool]  # a custom resource; its list is empty if the cluster lacks its definition

    metadata: ObjectMeta

    def __init_subclass__(
        cls,
        *,
        api_version: str = "",
        plural: str = "",
        kind: str = "",
        is_namespaced: bool = True,
        is_custom: bool = False,
    ) -> None:
        super().__init_subclass__()
        if not (api_version or plural):
            return
        if not RESOURCE_PATTERN.fullmatch(f"{api_version} {plural}"):
            raise ValueError(f"Invalid Kubernetes resource: {api_version=}, {plural=}.")
        cls.api_version, cls.api_group, cls.plural = api_version, api_version.rpartition("/")[0], plural
        cls.kind, cls.is_namespaced, cls.is_custom = kind, is_namespaced, is_custom

    @classmethod
    def require_readable(cls) -> None:
        """Raise `NotAllowedError` if the schema is for Secrets, whose annotations can also contain their values."""
        if (cls.api_group, cls.plural) == ("", "secrets"):
            raise NotAllowedError("triaged never reads Kubernetes Secrets.")

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def labels(self) -> Mapping[str, str]:
        return self.metadata.labels

    @property
    def owner(self) -> ObjectReference | None:
        """Return the object's controller, if any."""
        return next((owner for owner in self.metadata.owner_references if owner.controller), None)


class Condition(KubernetesSchema):
    type: str
    status: str = ""
    reason: MaskedText = ""
    message: MaskedText = ""
    last_transition_time: datetime | None = None
    last_update_time: datetime | None = None

    @property
    def is_true(self) -> bool:
        return self.status == "True"


class ObjectStatus(KubernetesSchema):
    conditions: tuple[Condition, ...] | None = None

    def get_condition(self, condition_type: str) -> Condition:
        """Return the condition of `condition_type`, or one with an empty status if it is absent."""
        matches = (condition for condition in self.conditions or () if condition.type == condition_type)
        return next(matches, None) or Condition(type=condition_type)


class SelectorExpression(KubernetesSchema):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    @field_validator("values")
    @classmethod
    def _mask_values(cls, values: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        return tuple(mask_label((info.data.get("key", ""), value))[1] for value in values)


class LabelSelector(KubernetesSchema):
    match_labels: MaskedLabels = frozendict()
    match_expressions: tuple[SelectorExpression, ...] = ()

    @property
    def requirements(self) -> Selector:
        return (*build_selector(self.match_labels), *(Requirement(**dict(term)) for term in self.match_expressions))


def build_selector(labels: Mapping[str, str]) -> Selector:
    """Return a selector that requires each value of `labels`."""
    return tuple(Requirement(key=key, values=(value,)) for key, value in labels.items())


class ListQuery(NamedTuple):
    """Selects objects. Values may be untrusted: an invalid name, label or field value matches nothing."""

    namespace: str | None = None  # None or empty for all namespaces
    labels: Selector = ()  # may contain masked values
    fields: Selector = ()  # keyed by a path such as spec.nodeName; In with one value, or NotIn
