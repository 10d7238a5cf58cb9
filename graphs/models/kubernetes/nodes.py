"""The schema of a node."""

from pydantic import ValidationInfo, field_validator

from graphs.models.kubernetes.base import (
    KubernetesObject,
    KubernetesSchema,
    MaskedText,
    ObjectStatus,
    mask_label,
    read_nested,
)
from graphs.models.kubernetes.pods import Quantities

CORDON_ANNOTATION = "triaged/cordoned"


class TaintSpec(KubernetesSchema):
    """A node's taint, or a pod's toleration."""

    key: str = ""
    value: str = ""
    effect: str = ""
    operator: str = ""

    @field_validator("value")
    @classmethod
    def _mask_value(cls, value: str, info: ValidationInfo) -> str:
        return mask_label((info.data.get("key", ""), value))[1]


class NodeSpec(KubernetesSchema):
    taints: tuple[TaintSpec, ...] = ()
    unschedulable: bool = False


class NodeAddress(KubernetesSchema):
    type: str = ""
    address: str


class NodeStatus(ObjectStatus):
    addresses: tuple[NodeAddress, ...] = ()
    allocatable: Quantities = frozendict()


class NodeMetadata(KubernetesObject, api_version="v1", plural="nodes", kind="Node", is_namespaced=False):
    pass


class NodeObject(NodeMetadata):
    cordoned_for: MaskedText | None = read_nested(None, "metadata", "annotations", CORDON_ANNOTATION)
    spec: NodeSpec
    status: NodeStatus = NodeStatus()
