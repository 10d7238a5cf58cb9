"""The schema of a pod. It declares no environment variables, commands or arguments, which may hold secrets."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated

from pydantic import PlainSerializer

from graphs.models.cluster import Requirement
from graphs.models.kubernetes.base import KubernetesObject, KubernetesSchema, MaskedText, ObjectStatus, read_nested

UNFINISHED_POD_FIELDS = (Requirement(key="status.phase", operator="NotIn", values=("Succeeded", "Failed")),)
HASH_LABELS = ("pod-template-hash", "rollouts-pod-template-hash")
REVISION_LABELS = (*HASH_LABELS, "controller-revision-hash")

Quantities = Annotated[Mapping[str, str], PlainSerializer(dict)]


class ResourceRequirements(KubernetesSchema):
    requests: Quantities = frozendict()
    limits: Quantities = frozendict()


class ContainerPort(KubernetesSchema):
    container_port: int
    host_port: int | None = None


class ContainerSpec(KubernetesSchema):
    name: str
    ports: tuple[ContainerPort, ...] = ()
    resources: ResourceRequirements = ResourceRequirements()
    restart_policy: str = ""


class Volume(KubernetesSchema):
    name: str
    claim_name: str = read_nested("", "persistentVolumeClaim", "claimName")
    ephemeral: KubernetesSchema | None = None


class PodSpec(KubernetesSchema):
    containers: tuple[ContainerSpec, ...] = ()
    init_containers: tuple[ContainerSpec, ...] = ()
    volumes: tuple[Volume, ...] = ()
    node_name: str | None = None
    host_network: bool = False
    resources: ResourceRequirements = ResourceRequirements()
    overhead: Quantities = frozendict()


class StateDetails(KubernetesSchema):
    reason: MaskedText | None = None
    started_at: datetime | None = None


class WaitingState(StateDetails):
    message: MaskedText = ""


class TerminatedState(StateDetails):
    exit_code: int
    finished_at: datetime | None = None


class ContainerState(KubernetesSchema):
    running: StateDetails = StateDetails()
    waiting: WaitingState = WaitingState()
    terminated: TerminatedState | None = None


class ContainerStatus(KubernetesSchema):
    name: str = ""
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    resources: ResourceRequirements = ResourceRequirements()  # in effect; differs from the spec during a resize


class PodStatus(ObjectStatus):
    phase: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()

    def get_container(self, name: str) -> ContainerStatus:
        """Return the status of container `name`, or an empty one if the kubelet has not reported it."""
        statuses = (*self.container_statuses, *self.init_container_statuses)
        return next((status for status in statuses if status.name == name), None) or ContainerStatus()


class PodMetadata(KubernetesObject, api_version="v1", plural="pods", kind="Pod"):
    pass


class PodObject(PodMetadata):
    spec: PodSpec
    status: PodStatus = PodStatus()

    @property
    def ports(self) -> list[int]:
        return [port.container_port for container in self.spec.containers for port in container.ports]

    @property
    def claim_names(self) -> tuple[str, ...]:
        volumes = self.spec.volumes
        return (
            *(volume.claim_name for volume in volumes if volume.claim_name),
            *(f"{self.name}-{volume.name}" for volume in volumes if volume.ephemeral),
        )


class ClaimMetadata(KubernetesObject, api_version="v1", plural="persistentvolumeclaims", kind="PersistentVolumeClaim"):
    pass
