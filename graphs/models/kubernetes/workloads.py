"""The schemas of workloads, and of the objects that scale or protect them."""

from graphs.models.kubernetes.base import (
    KubernetesObject,
    KubernetesSchema,
    LabelSelector,
    ObjectReference,
    ObjectStatus,
    read_nested,
)
from graphs.models.kubernetes.nodes import NodeMetadata
from graphs.models.kubernetes.pods import ClaimMetadata, PodMetadata


class DeploymentMetadata(KubernetesObject, api_version="apps/v1", plural="deployments", kind="Deployment"):
    pass


class StatefulSetMetadata(KubernetesObject, api_version="apps/v1", plural="statefulsets", kind="StatefulSet"):
    pass


class DaemonSetMetadata(KubernetesObject, api_version="apps/v1", plural="daemonsets", kind="DaemonSet"):
    pass


class RolloutMetadata(
    KubernetesObject, api_version="argoproj.io/v1alpha1", plural="rollouts", kind="Rollout", is_custom=True
):
    pass


class JobMetadata(KubernetesObject, api_version="batch/v1", plural="jobs", kind="Job"):
    pass


class CronJobMetadata(KubernetesObject, api_version="batch/v1", plural="cronjobs", kind="CronJob"):
    pass


class ReplicaSetMetadata(KubernetesObject, api_version="apps/v1", plural="replicasets", kind="ReplicaSet"):
    """The metadata of a ReplicaSet, whose labels are those of its pod template."""


class RevisionMetadata(
    KubernetesObject, api_version="apps/v1", plural="controllerrevisions", kind="ControllerRevision"
):
    """A revision of a StatefulSet or a DaemonSet. Its labels are those of the pod template."""


SCHEMAS_BY_KIND: frozendict[str, type[KubernetesObject]] = frozendict(
    (schema.kind, schema)
    for schema in (
        DeploymentMetadata,
        StatefulSetMetadata,
        DaemonSetMetadata,
        RolloutMetadata,
        JobMetadata,
        CronJobMetadata,
        ReplicaSetMetadata,
        PodMetadata,
        NodeMetadata,
        ClaimMetadata,
    )
)


class ReplicaSetObject(ReplicaSetMetadata):
    replicas: int = read_nested(1, "spec", "replicas")


class AutoscalerSpec(KubernetesSchema):
    scale_target_ref: ObjectReference
    min_replicas: int = 1
    max_replicas: int


class AutoscalerStatus(ObjectStatus):
    current_replicas: int = 0
    desired_replicas: int = 0


class AutoscalerObject(KubernetesObject, api_version="autoscaling/v2", plural="horizontalpodautoscalers"):
    spec: AutoscalerSpec
    status: AutoscalerStatus = AutoscalerStatus()


class BudgetSpec(KubernetesSchema):
    selector: LabelSelector | None = None  # None matches no pods, whereas an empty selector matches all
    unhealthy_pod_eviction_policy: str = ""


class BudgetStatus(KubernetesSchema):
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0


class BudgetObject(KubernetesObject, api_version="policy/v1", plural="poddisruptionbudgets"):
    spec: BudgetSpec
    status: BudgetStatus = BudgetStatus()
