"""The ports that read the Kubernetes API: objects of any kind, and the types derived from them."""

from typing import Protocol

from graphs.models.admission import Admission, ScheduledPod
from graphs.models.calls import WorkloadListItem
from graphs.models.cluster import (
    ConfigMap,
    KubernetesEvent,
    Node,
    Pod,
    PodDisruptionBudget,
    Quota,
    Resources,
    Revision,
    Target,
    Workload,
)
from graphs.models.controllers import Application, Autoscaler, GitOps
from graphs.models.kubernetes import KubernetesObject, ListQuery
from graphs.models.trends import PodListItem


class KubernetesReader(Protocol):
    """Reads Kubernetes objects of any kind.

    A failed read raises `BackendError`. A read that RBAC denies, or a read of Secrets, raises `NotAllowedError`.
    """

    @property
    def default_namespace(self) -> str:
        """Return `scope` if it is set, else the namespace of the credentials in use."""

    @property
    def scope(self) -> str | None:
        """Return the namespace to which this installation is restricted, or None."""

    async def get_object[T: KubernetesObject](self, schema: type[T], namespace: str | None, name: str) -> T | None:
        """Return the `schema` object `name`, or None if it is absent. A cluster-scoped kind ignores `namespace`."""

    async def list_objects[T: KubernetesObject](self, schema: type[T], query: ListQuery) -> list[T]:
        """Return all objects that `query` selects."""


class Cluster(Protocol):
    name: str

    async def list_workloads(self, namespace: str | None) -> list[WorkloadListItem]:
        """List the workloads in `namespace` that can be callees. Raise `NotAllowedError` if RBAC denies the list."""

    async def list_all_pods(self, namespace: str | None) -> list[PodListItem]:
        """List every unfinished pod in `namespace`, or in the cluster if `namespace` is None."""

    async def list_autoscalers(self, namespace: str | None) -> dict[Target, Autoscaler]: ...

    async def list_budgets_by_namespace(self, namespace: str | None) -> dict[str, list[PodDisruptionBudget]]: ...

    async def list_lease_holders(self, namespace: str | None) -> set[tuple[str, str]]:
        """Return (namespace, name) of each pod that is the holder of a Lease."""

    async def list_pods(self, workload: Workload) -> list[Pod]:
        """List the unfinished pods that `workload` owns."""

    async def list_revisions(self, workload: Workload) -> list[Revision]:
        """List the revisions of `workload`, oldest first."""

    async def list_config_maps(self, workload: Workload) -> list[ConfigMap]:
        """List the existing ConfigMaps that the pod template of `workload` references."""

    async def list_nodes(self) -> list[Node] | None:
        """List the nodes, or return None if a namespace-scoped installation may not read them."""

    async def list_budgets(self, namespace: str) -> list[PodDisruptionBudget]: ...

    async def list_warning_events(self, target: Target) -> list[KubernetesEvent]: ...

    async def list_scaling_events(self, workload: Workload) -> list[KubernetesEvent]:
        """List the recent events that changed the replica count of `workload`."""

    async def fetch_autoscaler(self, target: Target) -> Autoscaler | None: ...

    async def read_application(self, gitops: GitOps) -> Application | None:
        """Return the sync policy of `gitops`, or None if its object is not visible in this cluster."""

    async def read_admission(self, workload: Workload, sample_pod: str | None, include_policies: bool) -> Admission:
        """Return the admission inputs for a new pod of `workload`. Policies are read only if `include_policies`."""

    async def list_scheduled_pods(self, namespace: str) -> list[ScheduledPod]:
        """Return the pods of `namespace` that have a node, and are neither finished nor being deleted."""

    async def fetch_node_requests(self) -> dict[str, Resources] | None:
        """Return the summed resource requests by node, or None if the namespace scope forbids listing all pods."""

    async def list_quotas(self, namespace: str) -> list[Quota]: ...
